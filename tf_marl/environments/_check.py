"""Plays an environment at random, and names what would spoil training."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, specs
from tf_marl._errors import NonFiniteError, UsageError, require_count
from tf_marl.compilation import Compiled
from tf_marl.nest_utils import Nest, path_name
from tf_marl.teams import Team
from tf_marl.trajectories import StepType, TimeStep

from ._adapters._adapted import Adapted
from ._adapters._load import load
from ._adapters._source import MakeEnv, blamed
from ._adapters._spaces import Leaf, at_path, choices, sample
from ._environment import NativeEnvironment, PythonEnvironment

_MIN_STEPS = 200
_REPLAYED_STEPS = 50
_ENOUGH_SECONDS = 5
_MAX_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class Report:
    """What `check` found. `str` gives it as text.

    Attributes:
      team: The groups, spaces, masks, state and tasks.
      episode_lengths: The steps of each episode that ended.
      steps_per_second: The speed of the environment and its adapter, with a call from Python for each step.
      faults: What would spoil training.
      notes: What may be intended, but is worth knowing.
    """

    team: Team
    episode_lengths: tuple[int, ...]
    steps_per_second: float
    faults: tuple[str, ...]
    notes: tuple[str, ...]

    def __str__(self) -> str:
        team, lengths = self.team, self.episode_lengths
        lines = []
        for name, group in team.groups.items():
            lines += [
                f"Group {name!r}: {', '.join(group.agents)}",
                *(f"  {line}" for line in _listed("observation", group.observation) + _listed("action", group.action)),
                f"  action_mask: {f'{group.mask_size} flags' if group.masked else 'none'}",
            ]
        lines += (
            ["State: none, so critics join the observations"] if team.state is None else _listed("State", team.state)
        )
        lines += [f"Tasks: {', '.join(team.tasks)}"] if team.tasks else []
        lines += [
            f"Success: {'reported' if team.reports_success else 'not reported'}",
            f"Episodes: {len(lengths)}" + (f", of {min(lengths)} to {max(lengths)} steps" if lengths else ""),
            f"Speed: {self.steps_per_second:,.0f} steps/s",
            *(f"Note: {note}" for note in self.notes),
            *([f"FAULT: {fault}" for fault in self.faults] or ["No faults found."]),
        ]
        return "\n".join(lines)


def check(make_env: MakeEnv, episodes: int = 3, max_steps: int = 10_000, workers: int = 0, **options: Any) -> Report:
    """Plays a few episodes with random legal actions, and reports what it found.

    The faults are values outside their space, NaNs, shapes that change, masks that forbid everything, an ignored
    seed, episodes that never end, and exceptions.

    Args:
      make_env: As for `load`.
      episodes: How many to play of each task. A slow environment plays fewer, and one with short episodes more.
      max_steps: The length at which an episode counts as endless.
      workers: As for `load`. With one, a hang meets `Adapter.timeout`.
      **options: Any of `Adapter`'s settings.
    """
    require_count(episodes=episodes, max_steps=max_steps)

    def fresh() -> PythonEnvironment:
        env: Any = load(make_env, 1, workers, **options)
        return _Stepped(env) if isinstance(env, NativeEnvironment) else env

    with fresh() as env:
        trial = _Trial(env)
        if isinstance(env, _Stepped):
            trial.notes.append("This environment is native. Compiled into training, it runs far faster than here.")
        try:
            with blamed("The environment"):
                trial.play(episodes, max_steps)
                trial.test_seed(fresh)
        except UsageError as error:
            trial.faults["exception"] = str(error)
    speed = trial.steps / trial.seconds if trial.steps else 0.0
    return Report(env.team, tuple(trial.lengths), speed, tuple(trial.faults.values()), tuple(trial.notes))


class _Range(NamedTuple):
    """The bounds of one leaf of the observation. `place` picks the rows of its task, and its agent."""

    label: str
    path: tuple[Any, ...]
    place: tuple[Any, ...]
    low: np.ndarray
    high: np.ndarray


class _Trial:
    def __init__(self, env: PythonEnvironment) -> None:
        self.faults: dict[Any, str] = {}  # By kind and place, so that each is told once.
        self.notes: list[str] = []
        self.lengths: list[int] = []
        self.steps, self.seconds = 0, 0.0
        self._env, self._team = env, env.team
        self._ranges = list(_ranges(env))
        self._action = {name: tree.map_structure(_leaf, group.action) for name, group in env.team.groups.items()}
        self._rng = np.random.default_rng(0)
        self._opening: list[tuple[TimeStep, Nest]] = []

    def play(self, episodes: int, max_steps: int) -> None:
        time_step = self._env.reset(0)
        length, ended = np.zeros((2, self._env.batch_size), int)
        start = time.monotonic()
        for step in itertools.count():
            self._inspect(time_step)
            last = time_step.step_type == StepType.LAST
            self.lengths += length[last].tolist()
            ended += last
            elapsed = time.monotonic() - start
            if length[~last].max(initial=0) >= max_steps:
                self.faults["endless"] = (
                    f"An episode did not end within {max_steps:,} steps, so no return would ever be reported. "
                    "Truncate it, or set `Adapter.time_limit`."
                )
                return
            if (ended.min() >= episodes and step >= _MIN_STEPS) or (ended.all() and elapsed > _ENOUGH_SECONDS):
                return
            if elapsed > _MAX_SECONDS:
                self.notes.append(f"An episode did not end in {length.max():,} steps, which is all there was time for.")
                return
            action = self._random_action(time_step)
            if step < _REPLAYED_STEPS:
                self._opening.append((time_step, action))
            before = time.perf_counter()
            time_step = self._env.step(action)
            self.seconds += time.perf_counter() - before
            self.steps += int(np.sum(~last))
            length = np.where(last, 0, length + 1)

    def test_seed(self, fresh: Callable[[], PythonEnvironment]) -> None:
        """Only new copies can convict, since an honest environment may carry something from episode to episode."""
        with fresh() as twin:
            ignored = not self._repeats(twin, seed=0)
        if not ignored and not self._repeats(self._env, seed=0):
            with fresh() as twin:  # Its generator may be seeded once and for all when it is made.
                ignored = self._repeats(twin, seed=1)
        elif not ignored and self._repeats(self._env, seed=1):
            self.notes.append("Another seed gave the same episodes. That is right for a deterministic environment.")
        if ignored:
            self.faults["seed"] = (
                "The seed is ignored: the same seed and actions gave different episodes. "
                "Draw all randomness from the `seed` that `reset` gets."
            )

    def _repeats(self, env: PythonEnvironment, seed: int) -> bool:
        time_step = env.reset(seed)
        for expected, action in self._opening:
            pairs = zip(tree.flatten(time_step), tree.flatten(expected), strict=True)
            if not all(np.allclose(one, other, atol=1e-6, equal_nan=True) for one, other in pairs):
                return False
            time_step = env.step(action)
        return True

    def _inspect(self, time_step: TimeStep) -> None:
        try:
            self._team.require_finite(time_step)
        except NonFiniteError as error:
            self.faults[str(error)] = str(error)
        for label, path, place, low, high in self._ranges:
            value = at_path(time_step.observation, path)[place]
            if path[0] == "groups":
                value = value[time_step.observation["groups"][path[1]]["alive"][place]]
            rounding = 1e-6 * np.abs(value).clip(1, 1e38) if value.dtype == np.float32 else 0
            if (outside := (value + rounding < low) | (value - rounding > high)).any():
                found, lowest, highest = (np.broadcast_to(x, outside.shape)[outside][0] for x in (value, low, high))
                message = f"{label} is outside its space: {found:g} is not from {lowest:g} to {highest:g}."
                self.faults.setdefault(path, message)
        for name, fields in time_step.observation["groups"].items():
            if "action_mask" in fields:
                counts = choices(self._action[name])
                possible = np.logical_or.reduceat(fields["action_mask"], np.cumsum(counts) - counts, axis=-1).all(-1)
                acts = fields["alive"] & (time_step.step_type != StepType.LAST)[:, None]
                for _, index in np.argwhere(acts & ~possible):
                    agent = self._team.groups[name].agents[index]
                    self.faults.setdefault(name, f"The action_mask of agent {agent!r} forbids every action.")

    def _random_action(self, time_step: TimeStep) -> Nest:
        action = {}
        for name, fields in time_step.observation["groups"].items():
            shape, masks = fields["alive"].shape, fields.get("action_mask")
            drawn = [
                sample(self._action[name], self._rng, None if masks is None else masks[at]) for at in np.ndindex(shape)
            ]
            action[name] = tree.map_structure(
                lambda *each, outer=shape: np.reshape(each, outer + each[0].shape), *drawn
            )
        return action


def _ranges(env: PythonEnvironment) -> Iterator[_Range]:
    """The declared bounds. An adapter's come from the spaces, since its specs leave out those of a Box."""
    team = env.team
    tasks: list[tuple[dict[str, list[Nest]], Nest]]
    if isinstance(env, Adapted):
        tasks = [
            ({name: [agent.observation for agent in group] for name, group in layout.groups.items()}, layout.state)
            for layout in env.layouts.values()
        ]
    else:
        seen = {
            name: [tree.map_structure(_leaf, group.observation)] * group.size for name, group in team.groups.items()
        }
        tasks = [(seen, None if team.state is None else tree.map_structure(_leaf, team.state))]
    block = env.batch_size // len(tasks)
    for task, (seen, state) in enumerate(tasks):
        rows, where = slice(task * block, (task + 1) * block), f" in task {team.tasks[task]!r}" if tasks[1:] else ""
        for agent in team.agents:
            name, index = team.locate(agent)
            for path, leaf in tree.flatten_with_path(seen[name][index]):
                label = f"The {path_name('observation', path)} of agent {agent!r}{where}"
                yield _Range(label, ("groups", name, "observation", *path), (rows, index), leaf.low, leaf.high)
        for path, leaf in tree.flatten_with_path(() if state is None else state):
            yield _Range(f"The {path_name('state', path)}{where}", ("state", *path), (rows,), leaf.low, leaf.high)


def _leaf(spec: tf.TensorSpec) -> Leaf:
    bounded = isinstance(spec, specs.BoundedTensorSpec)
    low, high = (
        np.broadcast_to(x, spec.shape) for x in ((spec.minimum, spec.maximum) if bounded else (-np.inf, np.inf))
    )
    return Leaf(spec.dtype.as_numpy_dtype, low, high, bounded)


def _listed(name: str, nest: Nest) -> list[str]:
    return [f"{path_name(name, path)}: {_leaf(spec)}" for path, spec in tree.flatten_with_path(nest)]


class _Stepped(PythonEnvironment):
    """A native environment, compiled as a driver would, but called step by step."""

    def __init__(self, env: NativeEnvironment) -> None:
        super().__init__(env.team, env.batch_size)
        self._env = env
        self._start, self._advance = Compiled(self._first), Compiled(self._next)
        self._carry: Any = None

    def reset(self, seed: int) -> TimeStep:
        self._carry, time_step = self._start(rng.as_seed(seed))
        self._advance(
            self._carry, specs.sample(self.action_spec(), 0, [self.batch_size])
        )  # Compiles before it is timed.
        return tree.map_structure(np.asarray, time_step)

    def step(self, action: dict[str, Nest]) -> TimeStep:
        self._carry, time_step = self._advance(self._carry, tree.map_structure(tf.constant, action))
        return tree.map_structure(np.asarray, time_step)

    def _first(self, seed: tf.Tensor) -> tuple[Any, TimeStep]:
        start, seed = rng.split(seed)
        reward = specs.zeros(self.time_step_spec().reward, [self.batch_size])
        step_type = tf.fill([self.batch_size], StepType.FIRST)
        return self._result(self._env.reset(start), seed, step_type, reward, tf.ones([self.batch_size]))

    def _next(self, carry: Any, action: Nest) -> tuple[Any, TimeStep]:
        state, seed, restart = carry
        start, move, seed = rng.split(seed, 3)
        outcome = self._env.step(state, action, move)

        def either(first: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(restart, [-1] + [1] * (later.shape.rank - 1)), first, later)

        layout = tree.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:], leaf.dtype), state)
        specs.validate(outcome.state, layout, "The state after `step`", outer_rank=1)
        specs.validate(outcome.reward, self.time_step_spec().reward, "reward", outer_rank=1)
        state = tree.map_structure(either, self._env.reset(start), outcome.state)
        reward = tree.map_structure(lambda earned: either(tf.zeros_like(earned), earned), outcome.reward)
        over = tf.logical_or(outcome.terminated, outcome.truncated)
        step_type = tf.where(restart, StepType.FIRST, tf.where(over, StepType.LAST, StepType.MID))
        return self._result(state, seed, step_type, reward, tf.where(~restart & outcome.terminated, 0.0, 1.0))

    def _result(self, state: Nest, seed: tf.Tensor, step_type: tf.Tensor, *earned: Nest) -> tuple[Any, TimeStep]:
        observation = specs.conform(self._env.observe(state), self.time_step_spec().observation, "observation", 1)
        return (state, seed, tf.equal(step_type, StepType.LAST)), TimeStep(step_type, *earned, observation)  # type: ignore[call-arg]
