"""The one export."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf

from tf_marl._errors import UsageError, require_choice, require_local
from tf_marl._runtime.replace import replacing
from tf_marl.policies import Policy, SamplingPolicy
from tf_marl.policies.introspection import team_of, unwrapped_policy
from tf_marl.serving._litert import is_litert_export, write_litert
from tf_marl.serving._load import load
from tf_marl.serving._provenance import provenance_to_json
from tf_marl.serving._saved_model import write_saved_model
from tf_marl.serving._signatures import Signatures, has_stage_across_agents
from tf_marl.serving.interface import GREEDY, PROVENANCE_FILE, SAMPLE, SEED, TEAM_FILE, Names
from tf_marl.serving.team_json import team_to_json

_OWN_FILES = re.compile(
    rf"saved_model\.pb|fingerprint\.pb|variables/variables\.(index|data-\d+-of-\d+)|"
    rf"{re.escape(TEAM_FILE)}|{re.escape(PROVENANCE_FILE)}"
)


def export(
    policy: Policy,
    path: str | os.PathLike[str],
    *,
    agent: str | None = None,
    format: Literal["saved_model", "tflite"] | None = None,
    act: Literal["greedy", "sample"] | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> Policy | None:
    """Writes a policy in a form that runs without tf_marl, at any batch size.

    The signature `serving_default` acts greedily, and `sample` draws an action from a `seed`. If the policy has a
    distribution, `distribution` gives its parameters, and `sample_with_log_probability` a draw and its log-probability.

    Args:
      policy: Usually `agent.policy`. Specs that are not in the team layout make a team of one, named `agent`.
      path: The SavedModel's directory, or the LiteRT file. An earlier export there is replaced in one step.
      agent: The name of the only agent to export, with just its own inputs and weights.
      format: `"tflite"` gives a LiteRT file, which has the greedy signature alone. That is the default for a path
        that ends in `.tflite`, and `"saved_model"` for any other.

    Raises:
      UsageError: Names clash, the agent is unknown, or `path` holds something that is not an export.
    """
    require_local(path)
    format = format or ("tflite" if Path(path).suffix.lower() == ".tflite" else "saved_model")
    require_choice("format", format, ["saved_model", "tflite"])
    if not isinstance(policy, Policy):
        raise UsageError(f"`export` takes a Policy, such as `agent.policy`, got {type(policy).__name__}.")
    act = act or ("sample" if isinstance(policy, SamplingPolicy) else "greedy")
    require_choice("value of `act`", act, [GREEDY, SAMPLE])
    origin = provenance_to_json(provenance or {}, act)
    names = Names.of(team_of(policy))  # One agent has the same names alone as in its team.
    policy = unwrapped_policy(policy) if agent is None else _only(unwrapped_policy(policy), agent)
    team, target = team_of(policy), Path(path).expanduser().resolve()
    _require_replaceable(target, format)
    with replacing(target) as new:
        if format == "tflite":
            write_litert(policy, names, new)
            return None
        function = Signatures(policy, names)
        write_saved_model(function, function.inputs | {SEED: tf.TensorSpec([2], tf.int32)}, new, act)
        (new / TEAM_FILE).parent.mkdir()
        (new / TEAM_FILE).write_text(team_to_json(team), encoding="utf-8")
        (new / PROVENANCE_FILE).write_text(origin, encoding="utf-8")
        return load(new)


def _only(policy: Policy, agent: str) -> Policy:
    team = team_of(policy)
    if agent not in team.agents:
        matches = [name for name in team.agents if agent in (Names()(name), Names(any_script=True)(name))]
        agent = matches[0] if len(matches) == 1 else agent
    team.locate(agent)
    if len(team.agents) > 1 and has_stage_across_agents(policy):
        raise UsageError(
            f"Agent {agent!r} cannot be exported alone, since its network has a stage across agents: its action "
            "depends on what its teammates observe. Export the whole team."
        )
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
        files = (x.relative_to(path).as_posix() for x in path.rglob("*") if x.is_symlink() or not x.is_dir())
        ours = (path / TEAM_FILE).is_file() and all(map(_OWN_FILES.fullmatch, files))
        kind = "just an exported SavedModel. Give a new or empty directory"
        replaceable = path.is_dir() and (ours or not any(path.iterdir()))
    if not replaceable:
        raise UsageError(f"{path} exists, and is not {kind}.")
