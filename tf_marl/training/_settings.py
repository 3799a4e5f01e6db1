"""The settings of a run."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_marl import compilation
from tf_marl._errors import UsageError, require_count, require_flag, require_local, require_range
from tf_marl.agents import Agent
from tf_marl.config import gin_scopes
from tf_marl.config.gin_files import PathLike
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.evaluation.limits import require_limits
from tf_marl.replay import ReplayBuffer
from tf_marl.runs.checkpoints import Checkpointing
from tf_marl.runs.players import absolute
from tf_marl.seats.assignment import NO_AGENT, SeatAssignment
from tf_marl.seats.league import Opponents
from tf_marl.training._callbacks import Callback
from tf_marl.training._iteration import Iteration
from tf_marl.training._periodic_evaluation import PeriodicEvaluation
from tf_marl.training._tracking.tracker import installed_trackers

_MAX_ENVS = 500_000
_MAX_FRAMES = 100_000_000
_MAX_UPDATES = 1_000_000


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """The arguments of `train`, in order. Gin binds each as `train.<name>`.

    Attributes:
      root_dir: The run directory.
      agent: A class or a factory, called as `agent(time_step_spec, action_spec)`, with `seed=` if it takes one.
      env: Anything that `environments.load` takes, such as "module:callable".
      steps: The total of environment steps. The run ends with the first iteration that reaches it.
      num_envs: The number of copies of the environment.
      rollout_steps: The moves of each copy in an iteration.
      replay: For an off-policy agent, the class or a factory of its buffer.
      updates_per_step: With `replay`, the updates for each environment step. Fractions carry over.
      initial_steps: With `replay`, the environment steps before the first update.
      seed: All randomness derives from it.
      workers: The processes that step a Python environment, or with `ray` the number of collectors.
      ray: The address of a Ray cluster to collect on.
      mode: `"auto"`, `"xla"`, `"graph"`, or for debugging `"eager"`, as in `compilation.mode`.
      checkpointing: When to save.
      evaluation: How the policy is scored, and the best one chosen.
      iteration: A subclass of `Iteration`, or a factory of one, to run in its place.
      data: A log. `Bc` and `ImplicitQ` learn from it alone, with no `env`. With `replay`, the buffer starts with it.
      init_from: A run whose weights and normalisers this one starts from, as far as they fit.
      critic_steps: After `init_from`, the steps for which the policy waits if its critic has to learn anew.
      pack_groups: Whether, with more than five groups, unlike agents are padded to the same spaces and compiled as one
        group, which starts far sooner. The result is then an agent that holds the algorithm in `learners["team"]`.
      seats: Whether an agent or a group whose name is a gin scope, as in `prey/train.agent`, has a seat with an agent
        of its own. A dict also gives seats other names, as `{"prey": ["agent_0", "agent_1"]}` does.
      fixed: By the name of an agent, a group or a seat, who plays it and does not learn: `"random"`, a run directory,
        an export, a `Policy`, or a function or its name. That is called as `function(agent, observation)`.
      opponents: `SelfPlay()` or `Psro()`, for the agent to play against its own past.
      callbacks: `Callback` objects, which watch and steer the run.
      sides: Who plays against whom, as in `[["adversary"], ["agent"]]`. By default a new run finds that out from the
        rewards, and records it here. With `Objective.teams` left as it is, each side is a team.
      share_learner: With `opponents`, whether sides with the same spaces share one learner. By default they do,
        unless `init_from` gives them different weights.
      track: The trackers that get the run's metrics, settings and score: "mlflow", "wandb" or both.
      limits: By a key of the environment's `info`, the most that its sum over an episode may be on average, as in
        `{"overload": 0.5}`. The run learns to keep them, and serves the best policy that does.
      collect_ahead: With `replay` and a Python environment, whether the next rollout is collected during the updates,
        by the weights from before them. Runs with Ray, seats or opponents never do that.
    """

    root_dir: PathLike
    agent: Callable[..., Agent] | None = None
    env: MakeEnv | None = None
    steps: int = 1_000_000
    num_envs: int = 32
    rollout_steps: int = 32
    replay: Callable[..., ReplayBuffer] | None = None
    updates_per_step: float = 0.25
    initial_steps: int = 0
    seed: int = 0
    workers: int = 0
    ray: str | None = None
    mode: compilation.Mode = "auto"
    checkpointing: Checkpointing | None = None
    evaluation: PeriodicEvaluation | None = None
    iteration: Callable[..., Iteration] | None = None
    data: PathLike | None = None
    init_from: PathLike | None = None
    critic_steps: int = 20_000
    pack_groups: bool = True
    seats: Mapping[str, str | Sequence[str]] | bool = True
    fixed: Mapping[str, Any] | None = None
    opponents: Opponents | None = None
    callbacks: Sequence[Callback] = ()
    sides: Sequence[Sequence[str]] | None = None
    share_learner: bool | None = None
    track: Sequence[str] | str = ()
    limits: Mapping[str, float] | None = None
    collect_ahead: bool = True


def as_dict(settings: RunSettings) -> dict[str, Any]:
    """Returns the settings by name. Unlike `dataclasses.asdict`, it copies no value."""
    return dict(vars(settings))


def normalized(settings: RunSettings) -> RunSettings:
    """Returns the settings with counts such as 1e6 as integers, and with paths that a resume finds from anywhere."""
    changes: dict[str, Any] = {"fixed": settings.fixed and absolute(settings.fixed)}
    for field in dataclasses.fields(settings):
        if field.type is int and isinstance(value := getattr(settings, field.name), float) and value.is_integer():
            changes[field.name] = int(value)
    for name in "data", "init_from":
        if (path := getattr(settings, name)) is not None:
            if not isinstance(path, str | os.PathLike):
                raise UsageError(f"`{name}` must be a path, got {path!r}.")
            require_local(path)
            changes[name] = str(Path(path).expanduser().resolve())
    return dataclasses.replace(settings, **changes)


def cost_keys(settings: RunSettings) -> tuple[str, ...]:
    """Returns the keys that have a limit, in the order of `observation["costs"]`."""
    return tuple(sorted(settings.limits or ()))


def seat_assignment(settings: RunSettings) -> SeatAssignment:
    """Returns the settings that say which agent plays which seat."""
    return SeatAssignment(**{field.name: getattr(settings, field.name) for field in dataclasses.fields(SeatAssignment)})


def validate(settings: RunSettings) -> None:
    """Refuses settings that are missing, of the wrong type, or out of range."""
    has_seat_agents = any(gin_scopes.has_own(scope, "agent") for scope in gin_scopes.in_use())
    if settings.agent is None and not (settings.opponents or has_seat_agents):
        raise UsageError(NO_AGENT)
    if settings.env is None and settings.data is None:
        raise UsageError(
            "`train.env` is not set. Pass `--env MODULE:CALLABLE`, or for `bc` or `offline` a log with `--data`."
        )
    for name, example in {"agent": "Happo", "replay": "ReplayBuffer", "iteration": "Iteration"}.items():
        if (factory := getattr(settings, name)) is not None and not callable(factory):
            raise UsageError(f"`train.{name}` must be a class or a factory, such as @{example}, got {factory!r}.")
    callbacks = settings.callbacks
    if not (isinstance(callbacks, list | tuple) and all(isinstance(x, Callback) for x in callbacks)):
        raise UsageError(f"`callbacks` must list Callback objects, as [@EarlyStopping()] does, got {callbacks!r}.")
    if not isinstance(settings.ray, str | None):
        raise UsageError(f"`ray` must be an address, such as 'auto', got {settings.ray!r}.")
    installed_trackers(settings.track)
    require_limits(settings.limits)
    require_flag(collect_ahead=settings.collect_ahead)
    _validate_counts(settings)


def _validate_counts(settings: RunSettings) -> None:
    values = as_dict(settings)
    require_count(**{name: values[name] for name in ("steps", "num_envs", "rollout_steps")})
    require_count(0, **{name: values[name] for name in ("initial_steps", "critic_steps", "seed", "workers")})
    require_range(0, 2**62, initial_steps=settings.initial_steps)
    require_range(1, _MAX_ENVS, num_envs=settings.num_envs)
    frames = settings.num_envs * settings.rollout_steps
    if frames > _MAX_FRAMES:
        raise UsageError(f"`num_envs` times `rollout_steps` must be at most {_MAX_FRAMES:,}, got {frames:,}.")
    if settings.replay:
        require_range(1e-9, _MAX_UPDATES / frames, updates_per_step=settings.updates_per_step)
