"""The arguments of `train`, and the objects that they describe."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from tf_marl import compilation, environments
from tf_marl._errors import UsageError, require_count, require_range
from tf_marl._runtime.memory import require_memory
from tf_marl.agents import Agent
from tf_marl.config import gin_scopes
from tf_marl.data.feeds import LogDriver
from tf_marl.data.log_file import LogFile
from tf_marl.data.spaces import implied_team
from tf_marl.distributed import RayDriver
from tf_marl.drivers import Driver
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.environments.making.user_errors import blamed
from tf_marl.policies._introspection import team_of
from tf_marl.replay import ReplayBuffer
from tf_marl.replay._rings import frame_bytes
from tf_marl.seats.assignment import NO_AGENT, Casting, learns_from_log
from tf_marl.seats.lineup import Lineup
from tf_marl.seats.names import members
from tf_marl.seats.population import Population
from tf_marl.seats.seated import learners_of
from tf_marl.serving._interface import require_exportable
from tf_marl.training._iteration import Iteration, Rollouts
from tf_marl.training._updates import Replaying

_MAX_ENVS = 500_000
_MAX_FRAMES = 100_000_000
_MAX_UPDATES = 1_000_000
_FEWEST_WINDOWS = 16


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to train, and how. `train` describes the fields."""

    agent: Callable[..., Agent]
    env: MakeEnv
    steps: int
    num_envs: int
    rollout_steps: int
    replay: Callable[..., ReplayBuffer] | None
    updates_per_step: float
    initial_steps: int
    seed: int
    workers: int
    ray: str | None
    mode: compilation.Mode
    iteration: Callable[..., Iteration] | None = None
    data: str | None = None
    init_from: str | None = None
    critic_steps: int = 0
    pack_groups: bool = False
    seats: Any = False
    fixed: Mapping[str, Any] | None = None
    opponents: Any = None

    def __post_init__(self) -> None:
        if self.agent is None and not (
            self.opponents or any(gin_scopes.has_own(x, "agent") for x in gin_scopes.in_use())
        ):
            raise UsageError(NO_AGENT)
        if self.env is None and self.data is None:
            raise UsageError("`train.env` is not set. Pass `--env MODULE:CALLABLE`, or for `bc` a log with `--data`.")
        for name, factory, example in (
            ("agent", self.agent, "Happo"),
            ("replay", self.replay, "ReplayBuffer"),
            ("iteration", self.iteration, "Iteration"),
        ):
            if factory is not None and not callable(factory):
                raise UsageError(f"`train.{name}` must be a class or a factory, such as @{example}, got {factory!r}.")
        require_count(steps=self.steps, num_envs=self.num_envs, rollout_steps=self.rollout_steps)
        require_count(
            0, initial_steps=self.initial_steps, critic_steps=self.critic_steps, seed=self.seed, workers=self.workers
        )
        require_range(0, 2**62, initial_steps=self.initial_steps)
        if not isinstance(self.ray, str | None):
            raise UsageError(f"`ray` must be an address, such as 'auto', got {self.ray!r}.")
        if self.ray and self.fixed:
            raise UsageError("Ray's collectors cannot seat fixed players. Use `--workers` without `--ray`.")
        require_range(1, _MAX_ENVS, num_envs=self.num_envs)
        frames = self.num_envs * self.rollout_steps
        if frames > _MAX_FRAMES:
            raise UsageError(f"`num_envs` times `rollout_steps` must be at most {_MAX_FRAMES:,}, got {frames:,}.")
        if self.replay:
            require_range(1e-9, _MAX_UPDATES / frames, updates_per_step=self.updates_per_step)

    @property
    def casting(self) -> Casting:
        return Casting(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Casting)})

    @functools.cached_property
    def log(self) -> LogFile:
        assert self.data
        return LogFile(self.data)

    def total_updates(self, env: environments.Environment) -> int:
        """The calls of `agent.train` in the whole run. On-policy, boundary rows add some more."""
        batch_size = math.ceil(self.num_envs / env.batch_size) * env.batch_size
        if self.replay:
            return max(math.ceil((self.steps - self.initial_steps) * self.updates_per_step), 1)
        return math.ceil(self.steps / (batch_size * self.rollout_steps))

    def environment(self, stack: contextlib.ExitStack, batch_size: int) -> environments.Environment:
        if self.env is None:
            return environments.Environment(implied_team(self.log), batch_size)
        workers = 0 if self.ray else self.workers
        env = stack.enter_context(environments.load(self.env, batch_size, workers))
        require_exportable(env.team)
        return env

    def rollouts(
        self, stack: contextlib.ExitStack, env: environments.Environment, agent: Agent
    ) -> tuple[Rollouts, dict[str, Any]]:
        """The source of experience, and what a checkpoint holds of it."""
        frames = self.num_envs * (self.rollout_steps + 1)
        require_memory(
            "With `num_envs` and `rollout_steps`, a rollout", frames, frame_bytes(agent.collect_data_spec), "frames"
        )
        self._require_fitting_data(agent)
        if learns_from_log(agent):
            logged = LogDriver(self.log, env.team, agent.collect_policy, self.num_envs, self.rollout_steps, self.seed)
            return Rollouts(logged.run, True, env.team, logged.batch_size, self.rollout_steps), {"driver": logged}
        if self.ray:
            copy = self.casting.collect_policy
            arguments = self.ray, self.env, agent.collect_policy, copy, self.num_envs, self.rollout_steps
            remote = stack.enter_context(RayDriver(*arguments, collectors=self.workers, seed=self.seed, mode=self.mode))
            rollouts = Rollouts(remote.run, False, env.team, remote.batch_size, self.rollout_steps, remote.info)
            return rollouts, {"collectors": remote}
        with blamed("Starting the environment"):
            driver = Driver(env, agent.collect_policy, self.rollout_steps, self.seed)
        native = isinstance(env, environments.NativeEnvironment)
        rollouts = Rollouts(driver.run, native, env.team, env.batch_size, self.rollout_steps, driver.info)
        return rollouts, {"driver": driver}

    def _require_fitting_data(self, agent: Agent) -> None:
        name = type(learners_of(agent)[0]).__name__
        if learns_from_log(agent) and not self.data:
            raise UsageError(f"{name} learns from a log. Name one with `--data`. `tf-marl record` writes them.")
        if learns_from_log(agent) and self.ray:
            raise UsageError(f"{name} learns from a log, and so has nothing to collect with `--ray`.")
        if not learns_from_log(agent) and self.env is None:
            raise UsageError(f"{name} needs an environment. Pass `--env MODULE:CALLABLE`.")
        if self.data and isinstance(agent, Lineup | Population):
            raise UsageError("A log cannot feed a run with seats or opponents. Clone it, and use `--init_from`.")
        if self.data and not (learns_from_log(agent) or self.replay):
            raise UsageError(
                f"{name} learns from its own rollouts, and has no use for `--data`. Clone the log with `bc`, and start "
                "from that run with `--init_from`."
            )

    def replaying(self, agent: Agent, rollouts: Rollouts) -> Replaying | dict[str, Replaying | None] | None:
        """How the agent replays. If several seats learn and any replays, how each does."""
        if not isinstance(agent, Lineup | Population):
            return self._replaying(agent, rollouts.batch_size)
        scopes, by_seat = self.casting.scopes(rollouts.team), {}
        for name, learner in agent.learners.items():
            seat = agent._seats[name]
            own = (
                x
                for x, names in scopes.items()
                if x == name or members(rollouts.team, {x: names})[x] == agent.sides[name]
            )
            with gin_scopes.entered(scope := next(own, "")):
                plan = self._of_seat(scope, learner)
                if len(agent.learners) == 1:
                    return plan._replaying(agent, rollouts.batch_size)
                by_seat[name] = plan._replaying(learner, rollouts.batch_size * len(seat.sides))
        return by_seat if any(by_seat.values()) else None

    def _of_seat(self, scope: str, learner: Agent) -> "Plan":
        """A seat with an algorithm of its own replays just if that algorithm does."""
        settings = {name: getattr(self, name) for name in ("replay", "updates_per_step", "initial_steps")}
        if scope and gin_scopes.has_own(scope, "agent"):
            settings["replay"] = (self.replay or ReplayBuffer) if learner.train_sequence_length else None
        own = {name: gin_scopes.train_argument(scope, name, x) if scope else x for name, x in settings.items()}
        return dataclasses.replace(self, **own)

    def _replaying(self, agent: Agent, batch_size: int) -> Replaying | None:
        window, learner = agent.train_sequence_length, learners_of(agent)[0]
        if self.replay is None:
            if window not in (None, self.rollout_steps + 1):
                raise UsageError(
                    f"{type(learner).__name__} trains on windows of {window} frames. "
                    "Set `train.replay = @ReplayBuffer`."
                )
            return None
        with blamed("Building the replay buffer"):
            options = {"seed": self.seed} | ({"window": window} if window else {})
            buffer = self.replay(agent.collect_data_spec, batch_size, **options)
        # `sample_size` counts the steps that are trained on, and a recurrent agent finds several in each window.
        windows = buffer.sample_size
        if (trained := getattr(learner, "trained_steps", 1)) > 1:
            tasks = len(team_of(agent.collect_policy).tasks) or 1
            windows = math.ceil(max(windows / trained, min(windows, _FEWEST_WINDOWS)) / tasks) * tasks
        return Replaying(buffer, self.updates_per_step, self.initial_steps, windows)
