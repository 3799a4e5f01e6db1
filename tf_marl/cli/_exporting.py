"""Finds the policy that `export` is to write, and where its weights are from."""

import argparse
from pathlib import Path
from typing import Any

from tf_marl import environments, serving, training
from tf_marl._errors import UsageError, require_range
from tf_marl.cli._playing import configured_env
from tf_marl.policies import Policy
from tf_marl.policies.introspection import unwrapped_policy
from tf_marl.runs import loading
from tf_marl.runs.directory import RunDirectory, run_of
from tf_marl.runs.origin import origin_of
from tf_marl.seats.members import members_of


def exported_policy(arguments: argparse.Namespace) -> Policy:
    root = arguments.root_dir if arguments.last else loading.served_path(arguments.root_dir)
    if arguments.env or arguments.gin_param:
        with (
            configured_env(run_of(root) or RunDirectory(root), arguments) as make_env,
            environments.load(make_env) as env,
        ):
            team = env.team
        if arguments.member is not None or (resized := loading.resized(root, team)) is None:
            raise UsageError("Only a team that was trained with `attention` can be exported for another environment.")
        return resized
    policy, run = training.load_policy(root), RunDirectory(arguments.root_dir)
    if arguments.last and isinstance(unwrapped_policy(policy), serving.LoadedPolicy) and not loading.serves_last(run):
        raise UsageError(f"The last policy of {run.root} cannot be rebuilt, and its export is an earlier one.")
    if arguments.member is None:
        return policy
    member, weights = members_of(unwrapped_policy(policy))
    require_range(0, len(next(iter(weights.values()))) - 1, member=arguments.member)
    return member(arguments.member)


def provenance(arguments: argparse.Namespace, is_whole: bool) -> dict[str, Any]:
    """Returns where the exported weights are from. The score stays only if the policy is to act as it was scored."""
    path = Path(arguments.root_dir if arguments.last else loading.served_path(arguments.root_dir)).expanduser()
    if (run := RunDirectory(path)).exists:
        steps = training.Checkpoints(run.checkpoints).steps
        if steps:
            return _origin(run, steps[-1])
        path = run.policy
    known = serving.provenance(path)
    if "settings" not in known and (home := run_of(path)):
        known |= _origin(home, known["env_steps"])
    is_as_scored = is_whole and arguments.act in (None, known["act"])
    return {
        name: x for name, x in known.items() if is_as_scored or name not in ("score", "scoring", "on_log", "limits")
    }


def _origin(run: RunDirectory, env_steps: int | None) -> dict[str, Any]:
    try:
        return origin_of(run, env_steps)
    except UsageError:  # A run that has lost its config still has its export.
        return {"run": run.root.resolve().name, "env_steps": env_steps}
