"""Rebuilds a run's policy and environment from its directory."""

import contextlib
import copy
import dataclasses
import functools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tf_marl import serving
from tf_marl._errors import UsageError
from tf_marl._runtime import gin_state
from tf_marl.agents import Agent
from tf_marl.config import gin_bindings, gin_names, named_code
from tf_marl.config.gin_files import PathLike
from tf_marl.config.gin_text import read_text
from tf_marl.config.stored_text import is_incidental, python_values
from tf_marl.config.trust import UntrustedError, is_granting
from tf_marl.environments.making.factory import MakeEnv, resolve
from tf_marl.optim.schedules import Horizon
from tf_marl.policies import ActorPolicy, GreedyPolicy, Policy, SamplingPolicy
from tf_marl.policies.introspection import unwrapped_policy
from tf_marl.runs.checkpoints import Checkpoints
from tf_marl.runs.directory import BEST_CHECKPOINT, RunDirectory, run_of
from tf_marl.runs.exports import load_export, trust_export
from tf_marl.runs.run_config import HORIZON, listed, train_key
from tf_marl.runs.stored_bindings import StoredBindings, is_resolvable
from tf_marl.seats.assignment import SeatAssignment
from tf_marl.serving.team_json import read_team
from tf_marl.teams import Team

_LOG = logging.getLogger("tf_marl")
_ARGUMENTS = gin_state.Key("", "tf_marl.environments.Adapter", "arguments")


def load_policy(root_dir: PathLike) -> Policy:
    """Returns the policy of a run's latest checkpoint. It needs the agent's code, but not the environment's.

    Given a run's `policy/` or `best_policy/`, it returns that policy, which unlike the export itself can be split by
    agent. If `config.gin` cannot rebuild the agent, or no checkpoint is left, it returns the export in `policy/`.
    """
    run, path = run_of(root_dir), Path(root_dir).expanduser().resolve()
    if run and path == run.best_policy:
        return _rebuilt(_unedited(run.root), checkpoints=run.best_policy / BEST_CHECKPOINT).policy
    is_served = run is not None and path == run.policy
    directory = _unedited(run.root if run and is_served else root_dir)
    try:
        if is_served and not is_exported(directory):  # The run has been extended since.
            return load_export(directory.policy)
        policy = _rebuilt(directory).policy
    except UsageError as error:
        if isinstance(error, UntrustedError) or directory.exported_steps() is None:
            raise
        step = serving.provenance(directory.policy)["env_steps"] or directory.exported_steps()
        _LOG.warning("Warning: using the export in %s, which is from step %s. %s", directory.policy, step, error)
        return load_export(directory.policy)
    if is_served or serves_last(directory):
        take_served_weights(directory, policy)
    return SamplingPolicy(policy) if is_served and serving.provenance(path)["act"] == "sample" else policy


def trust(path: PathLike) -> None:
    """Lets a run or an export that you did not make run the code that it names now, as `--trust` does.

    That is remembered, also for copies of it. Read its `config.gin` first.
    """
    run, folder = run_of(path), RunDirectory(path).root
    if not (run or (folder / "saved_model.pb").is_file()):
        raise UsageError(f"{folder} is neither a run directory nor an export.")
    if run:
        named_code.trust_config(run.root)
    for model in (run.root if run else folder).rglob("saved_model.pb"):
        with contextlib.suppress(UsageError):  # A damaged one cannot be loaded.
            trust_export(model.parent)


def serves_last(directory: RunDirectory) -> bool:
    """Returns whether `policy/` holds the run's last policy. After PSRO that has a member more than the checkpoint."""
    steps = directory.exported_steps()
    return is_exported(directory) and serving.provenance(directory.policy)["env_steps"] in (None, steps)


def served_path(root_dir: PathLike) -> PathLike:
    """Returns a finished run's `policy/`. Any other path, an unfinished run's too, stays as it is."""
    directory = RunDirectory(root_dir)
    return directory.policy if directory.exists and is_exported(directory) else root_dir


def load_agent(root_dir: PathLike) -> Agent:
    """Returns the agent of a run's latest checkpoint. If the run is finished, its policy has the served weights."""
    agent = _rebuilt(directory := _unedited(root_dir), alone=True)
    if is_exported(directory):
        take_served_weights(directory, agent.policy)
    return agent


def take_served_weights(directory: RunDirectory, policy: Policy) -> None:
    """Gives a finished run's policy the weights of its export."""
    served = Checkpoints(directory.policy_weights, policy=policy)
    if served.steps == [directory.exported_steps()]:
        served._restore(partly=True)
    elif not serves_last(directory):
        raise UsageError(f"{directory.policy_weights} is missing, which held the weights of the policy.")


def is_exported(directory: RunDirectory) -> bool:
    """Returns whether `policy/` was written at the run's present end."""
    exported = directory.exported_steps()
    return exported is not None and exported >= max(Checkpoints(directory.checkpoints).steps, default=0)


def resized(root_dir: PathLike, team: Team) -> Policy | None:
    """Returns the run's policy for the numbers of agents and entities in `team`, if it reads sets."""
    policy = unwrapped_policy(given := load_policy(root_dir))
    action_mode = SamplingPolicy if isinstance(given, SamplingPolicy) else GreedyPolicy
    if not (isinstance(policy, ActorPolicy) and policy.networks.architecture.sets):
        return None
    team = dataclasses.replace(team, tasks=policy.networks.team.tasks)
    try:
        return action_mode(policy.resized(team.time_step_spec(), team.action_spec()))
    except UsageError as error:
        raise UsageError(f"The policy does not fit the environment. {error}") from None


def setting(name: str) -> Any:
    """Returns an argument of `train`, inside the block of `configured_env`."""
    return copy.deepcopy(gin_state.bound().get(train_key(name)))


def latest_policy(root_dir: PathLike) -> Policy:
    """Returns the export of a finished run, or else the policy of its latest checkpoint."""
    directory = _opened(root_dir)
    if is_exported(directory):
        return load_export(directory.policy)
    policy = load_policy(root_dir)
    _LOG.warning("The run has no final policy yet, so this is its latest checkpoint.")
    return policy


@contextlib.contextmanager
def configured_env(root_dir: PathLike, name: MakeEnv | None, bindings: Sequence[str] = ()) -> Iterator[MakeEnv]:
    """Gives what makes the run's environment, or the one called `name`. In the block the run's bindings are in force.

    `bindings` override them.
    """
    directory = _opened(root_dir)
    with _configured(directory) as stored:
        if not (name or stored.literal(train_key("env"))):
            raise UsageError(f"The run in {directory.root} does not name its environment. Name one with `--env`.")
        if isinstance(name, str) and ":" not in name and not is_resolvable(name):
            stored.import_modules()  # The run's modules may register the id.
        make_env = name or _argument("env", "Name it with `--env MODULE:CALLABLE`.")
        resolve(make_env)
    # Again, now that the environment's module has registered its configurables.
    with _configured(directory) as stored, gin_bindings.configured(bindings=bindings):
        has_arguments = stored.literal(_ARGUMENTS) and _ARGUMENTS not in gin_bindings.as_configured()
        if is_other := bool(name and has_arguments and not _is_trained_on(name, stored)):
            _LOG.warning(
                "Warning: %s is not the run's environment, so it does not get the run's `Adapter.arguments`. Give its "
                "own with `--gin_param`.",
                name,
            )
        with gin_state.overriding({_ARGUMENTS: None} if is_other else {}):
            yield make_env


def _is_trained_on(name: MakeEnv, stored: StoredBindings) -> bool:
    """Returns whether `name` stands for the same callable as the run's `train.env`, however the two are spelled."""
    written = stored.literal(train_key("env"))
    try:
        return name == written or _identity(resolve(name)) == _identity(resolve(_argument("env", "")))
    except UsageError:  # The run's spelling is not found from here, or may not be imported.
        return isinstance(name, str) and _last_names(name) == _last_names(str(written))


def _identity(make: Any) -> Any:
    """Returns what equal callables share. A Gymnasium id gives a new partial each time, and may lack its version."""
    if not isinstance(make, functools.partial):
        return make
    return make.func, [re.sub(r"-v\d+$", "", str(x)) for x in make.args], make.keywords


def _last_names(name: str) -> tuple[str, str]:
    """Returns ("plant", "make") for "project.plant:make" and for "../plant.py:make"."""
    home, _, attribute = name.rpartition(":")
    return re.split(r"[./\\]", home.removesuffix(".py"))[-1], attribute


def _opened(root_dir: PathLike) -> RunDirectory:
    directory = RunDirectory(root_dir)
    directory.manifest()
    if is_granting() and directory.exists:
        trust(directory.root)
    return directory


def _unedited(root_dir: PathLike) -> RunDirectory:
    directory = _opened(root_dir)
    if directory.config.is_file() and (edits := directory.edits()):
        raise UsageError(
            f"{directory.config} is not the config that the run was trained with:\n{listed(edits)}Undo the edits."
        )
    return directory


@contextlib.contextmanager
def _configured(directory: RunDirectory, alone: bool = False) -> Iterator[StoredBindings]:
    """Puts the run's bindings in force. With `alone`, they replace all others."""
    with gin_bindings.sandbox():
        gin_state.unbind(list(gin_state.bound()) if alone else [])
        (stored := StoredBindings(directory.root)).bind()
        yield stored


def _argument(name: str, remedy: str) -> Any:
    try:
        return copy.deepcopy(gin_state.bound()[train_key(name)])
    except UntrustedError:
        raise
    except (KeyError, ValueError):
        raise UsageError(f"The run's config.gin names no `train.{name}` that can be found here. {remedy}") from None


def _rebuilt(directory: RunDirectory, alone: bool = False, checkpoints: Path | None = None) -> Agent:
    if not Checkpoints(folder := checkpoints or directory.checkpoints).steps:
        raise UsageError(f"The run in {directory.root} has no checkpoint yet{f' in {folder}' * bool(checkpoints)}.")
    with _configured(directory, alone) as stored:
        names = [field.name for field in dataclasses.fields(SeatAssignment)]
        others = {str(train_key(x)) for x in gin_names.parameters(gin_names.TRAIN)[0] if x not in names}
        lost = [x for x in python_values(read_text(directory.config)) if x not in others and not is_incidental(x)]
        lost = [x for x in lost if "Adapter." not in x] + ["train.agent"] * (
            train_key("agent") not in gin_state.bound()
        )
        if lost:
            raise UsageError(f"The run's config.gin names no `{lost[0]}` that can be found here.")
        # Only the names of the fixed seats matter here, and not who played them.
        given = {"fixed": stored.literal(train_key("fixed"))}
        names = [x for x in names if x not in given and train_key(x) in gin_state.bound()]
        given |= {x: _argument(x, "Its module must be importable.") for x in names}
        if HORIZON not in gin_state.bound():  # The agent only acts, so its schedules are over, whatever their length.
            gin_state.bind({HORIZON: Horizon.finished()})
        agent = SeatAssignment(**given).build(read_team(directory.team))
    Checkpoints(folder, agent=agent)._restore(partly=True)
    return agent
