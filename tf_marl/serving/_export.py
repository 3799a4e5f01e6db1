"""Exporting a policy, in each of the formats."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError, require_choice, require_local
from tf_marl._runtime.replace import replacing
from tf_marl.policies import Policy, SamplingPolicy
from tf_marl.policies.introspection import team_of, unwrapped_policy
from tf_marl.serving._litert import write_litert
from tf_marl.serving._load import load
from tf_marl.serving._metadata import litert_metadata, onnx_metadata
from tf_marl.serving._onnx import write_onnx
from tf_marl.serving._provenance import provenance_to_json
from tf_marl.serving._ranges import described
from tf_marl.serving._saved_model import write_saved_model
from tf_marl.serving._signatures import Signatures, has_stage_across_agents
from tf_marl.serving._verification import called, verify
from tf_marl.serving.inspection import unsafe_operations
from tf_marl.serving.interface import DEFAULT, GREEDY, PROVENANCE_FILE, SAMPLE, SEED, TEAM_FILE, Names
from tf_marl.serving.team_json import team_to_json

_OWN_FILES = re.compile(
    rf"saved_model\.pb|fingerprint\.pb|variables/variables\.(index|data-\d+-of-\d+)|"
    rf"{re.escape(TEAM_FILE)}|{re.escape(PROVENANCE_FILE)}"
)
_FILES: dict[str, Any] = {
    "tflite": ("a LiteRT export", write_litert, litert_metadata),
    "onnx": ("an ONNX export", write_onnx, onnx_metadata),
}


def export(
    policy: Policy,
    path: str | os.PathLike[str],
    *,
    agent: str | None = None,
    format: Literal["saved_model", "tflite", "onnx"] | None = None,
    act: Literal["greedy", "sample"] | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> Policy | None:
    """Writes a policy in a form that runs without tf_marl, at any batch size.

    The signature `serving_default` acts as `act` says, `greedy` takes the most likely action, and `sample` draws one
    from a `seed`. If the policy has a distribution, `distribution` gives its parameters, and
    `sample_with_log_probability` a draw and its log-probability. The export is run, and compared with the policy,
    before it is put in place.

    Args:
      policy: Usually `agent.policy`. Specs that are not in the team layout make a team of one, named `agent`.
      path: The SavedModel's directory, or the file. An earlier export there is replaced.
      agent: The name of the only agent to export, with just its own inputs and weights.
      format: `"tflite"` gives a LiteRT file and `"onnx"` an ONNX file, which have `serving_default` alone. By default
        it follows the path's suffix, and is `"saved_model"` for any other.
      act: `"greedy"` or `"sample"`. By default a `SamplingPolicy` samples, and any other policy is greedy.
      provenance: What to record in the export, such as `run`, `env_steps` and `score`, in values that JSON holds.
        `act` and `tf_marl_version` are always those of this export.

    Returns:
      For a SavedModel, the policy that `load(path)` would give. For a file, `None`.

    Raises:
      UsageError: Names clash, the agent is unknown, `path` holds something that is not an export, or the export does
        not act as the policy does.
      OSError: It cannot be written.
    """
    require_local(path)
    suffix = Path(path).suffix.lower().removeprefix(".")
    kind = format or (suffix if suffix in _FILES else "saved_model")
    require_choice("format", kind, ["saved_model", *_FILES])
    if not isinstance(policy, Policy):
        raise UsageError(f"`export` takes a Policy, such as `agent.policy`, got {type(policy).__name__}.")
    act = act or ("sample" if isinstance(policy, SamplingPolicy) else "greedy")
    require_choice("value of `act`", act, [GREEDY, SAMPLE])
    origin = provenance_to_json(provenance or {}, act)
    names = Names.of(team_of(policy))  # One agent has the same names alone as in its team.
    policy = unwrapped_policy(policy) if agent is None else _only(unwrapped_policy(policy), agent)
    target = Path(path).expanduser().resolve()
    _require_replaceable(target, kind)
    signatures = Signatures(policy, names)
    with replacing(target) as new:
        if kind in _FILES:
            return _FILES[kind][1](signatures, act, origin, new)
        write_saved_model(signatures, signatures.inputs | {SEED: tf.TensorSpec([2], tf.int32)}, new, act)
        team = team_of(policy)
        fields = json.loads(team_to_json(team)) | {"inputs": described(signatures.ranges, team, names)}
        (new / TEAM_FILE).parent.mkdir()
        (new / TEAM_FILE).write_text(json.dumps(fields, indent=1) + "\n", encoding="utf-8")
        (new / PROVENANCE_FILE).write_text(origin, encoding="utf-8")
        return _verified(signatures, act, new)


def _verified(signatures: Signatures, act: str, directory: Path) -> Policy:
    """Loads a new SavedModel, and compares it with the policy in the action mode that it is to serve."""
    if any("PyFunc" in kind for kind in unsafe_operations(directory)):
        raise UsageError(
            "The policy calls Python, which a SavedModel cannot hold. Write it in TensorFlow's operations."
        )
    loaded: Any = load(directory)
    functions, runtime = loaded.wrapped_policy.signatures, "the SavedModel"

    def default(inputs: dict[str, np.ndarray]) -> Any:
        return functions[DEFAULT](**inputs)

    if act == SAMPLE:  # The default signature is the same function, with a seed that cannot be known.
        seed = {SEED: np.array([1, 2], np.int32)}
        verify(signatures, lambda inputs: functions[SAMPLE](**inputs, **seed) | seed, runtime)
        called(default, signatures.example(1, np.random.default_rng(0)), runtime)
    else:
        verify(signatures, default, runtime)
    return loaded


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
    if format in _FILES:
        name, _, metadata = _FILES[format]
        kind, replaceable = f"{name}. Give the name of a new file", path.is_file() and metadata(path) is not None
    else:
        files = (x.relative_to(path).as_posix() for x in path.rglob("*") if x.is_symlink() or not x.is_dir())
        ours = (path / TEAM_FILE).is_file() and all(map(_OWN_FILES.fullmatch, files))
        kind = "just an exported SavedModel. Give a new or empty directory"
        replaceable = path.is_dir() and (ours or not any(path.iterdir()))
    if not replaceable:
        raise UsageError(f"{path} exists, and is not {kind}.")
