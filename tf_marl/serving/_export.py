"""The one export."""

import os
import re
from pathlib import Path
from typing import Literal

import tensorflow as tf

from tf_marl._errors import UsageError, require_choice
from tf_marl.policies import Policy
from tf_marl.policies._introspection import team_of, unwrapped_policy
from tf_marl.serving._interface import GREEDY, SAMPLE, SEED, TEAM_FILE, require_exportable, tensor_name
from tf_marl.serving._litert import is_litert_export, write_litert
from tf_marl.serving._replace import replacing
from tf_marl.serving._saved_model import write_saved_model
from tf_marl.serving._signatures import Signatures
from tf_marl.serving._team_json import team_to_json

_OWN_FILES = re.compile(rf"saved_model\.pb|fingerprint\.pb|variables/variables\.[\w-]+|{re.escape(TEAM_FILE)}")


def export(
    policy: Policy,
    path: str | os.PathLike[str],
    *,
    agent: str | None = None,
    format: Literal["saved_model", "tflite"] = "saved_model",
) -> None:
    """Writes a policy in a form that runs without tf_marl, at any batch size.

    The signature `serving_default` acts greedily, and `sample` draws an action from a `seed`.

    Args:
      policy: Usually `agent.policy`. Specs that are not in the team layout make a team of one, named `agent`.
      path: The SavedModel's directory, or the LiteRT file. An earlier export there is replaced in one step.
      agent: The name of the only agent to export, with just its own inputs and weights.
      format: `"tflite"` gives a LiteRT file, which has the greedy signature alone.

    Raises:
      UsageError: Names clash, the agent is unknown, or `path` holds something that is not an export.
    """
    require_choice("format", format, ["saved_model", "tflite"])
    if not isinstance(policy, Policy):
        raise UsageError(f"`export` takes a Policy, such as `agent.policy`, got {type(policy).__name__}.")
    policy = unwrapped_policy(policy) if agent is None else _only(unwrapped_policy(policy), agent)
    team, target = team_of(policy), Path(path).resolve()
    require_exportable(team)
    _require_replaceable(target, format)
    with replacing(target) as new:
        if format == "tflite":
            write_litert(policy, new)
            return
        function = Signatures(policy)
        seeded = {**function.inputs, SEED: tf.TensorSpec([2], tf.int32)}
        write_saved_model(function, {GREEDY: function.inputs, SAMPLE: seeded}, new)
        (new / TEAM_FILE).parent.mkdir()
        (new / TEAM_FILE).write_text(team_to_json(team), encoding="utf-8")


def _only(policy: Policy, agent: str) -> Policy:
    team = team_of(policy)
    if agent not in team.agents:
        matches = [name for name in team.agents if tensor_name(name) == agent]
        agent = matches[0] if len(matches) == 1 else agent
    team.locate(agent)
    if hasattr(policy, "only"):
        return policy.only(agent)
    if len(team.agents) > 1:
        raise UsageError(
            f"A {type(policy).__name__} cannot be split by agent, since it has no method `only(agent)`. "
            "Export one agent from the policy that was trained."
        )
    return policy


def _require_replaceable(path: Path, format: str) -> None:
    if blocker := next((parent for parent in path.parents if parent.is_file()), None):
        raise UsageError(f"Cannot export to {path}, since {blocker} is a file.")
    if not path.exists():
        return
    if format == "tflite":
        kind, replaceable = "a LiteRT export. Give the name of a new file", path.is_file() and is_litert_export(path)
    else:
        files = (file.relative_to(path).as_posix() for file in path.rglob("*") if not file.is_dir())
        ours = (path / TEAM_FILE).is_file() and all(map(_OWN_FILES.fullmatch, files))
        kind = "just an exported SavedModel. Give a new or empty directory"
        replaceable = path.is_dir() and (ours or not any(path.iterdir()))
    if not replaceable:
        raise UsageError(f"{path} exists, and is not {kind}.")
