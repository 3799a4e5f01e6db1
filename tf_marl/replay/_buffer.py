"""A ring of frames for each environment."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, specs
from tf_marl._errors import UsageError, require_count, require_range
from tf_marl._runtime.memory import require_memory
from tf_marl._runtime.module import Module
from tf_marl.compilation import Compiled
from tf_marl.data_converter import AsTrajectory, DataContext
from tf_marl.replay import _stacks
from tf_marl.replay._rings import Rings, frame_bytes, write
from tf_marl.replay._skipping import WaitSkipper
from tf_marl.replay.turns import decisions_of
from tf_marl.trajectories import StepType, TimeStep, Trajectory

# Draws for each start, of which the first real step wins. With episodes of two steps, all miss once in 6,561 times.
_ATTEMPTS = 8
_MOST_WINDOWS = 10_000_000


@gin.configurable(module="tf_marl.replay")
class ReplayBuffer(Module):
    """Holds the latest frames of each environment, and samples windows of consecutive frames.

    A window starts on a real step, drawn uniformly. It may pass the end of an episode, but never the newest frame.
    Where agents take turns, its last frames skip a long wait, so that it reaches each team's next decision.
    `add` and `sample` are compiled, and become part of a compiled function that calls them. A `tf.train.Checkpoint`
    reaches all of the buffer's state, and stores only the frames that it holds.

    Args:
      data_spec: A `Trajectory` of specs, such as `agent.collect_data_spec`, which also says who waits for whom.
      batch_size: The number of environments.
      capacity: The number of frames in all, which is rounded down to a multiple of `batch_size`.
      window: The frames in a sampled window: n + 1 for n-step targets.
      sample_size: The windows in a sample. With balanced tasks, it is rounded up to a multiple of their number.
      balance_tasks: Whether a sample has an equal block for each task, task 0 first. The environments must be in
        such blocks too, as those of a task set are. It has no effect without `observation["task_id"]`.
      seed: Seeds the samples.

    Attributes:
      capacity: The number of frames, after rounding.
      sample_size: The windows in a sample, after rounding.
      window: As given.
    """

    def __init__(
        self,
        data_spec: Trajectory,
        batch_size: int,
        capacity: int = 1_000_000,
        *,
        window: int = 2,
        sample_size: int = 256,
        balance_tasks: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_count(batch_size=batch_size, capacity=capacity, window=window, sample_size=sample_size)
        if not isinstance(data_spec, Trajectory):
            raise UsageError(f"`data_spec` must be a `Trajectory` of specs, got a {type(data_spec).__name__}.")
        step_spec = TimeStep(data_spec.step_type, data_spec.reward, data_spec.discount, data_spec.observation)
        self._context = DataContext(step_spec, data_spec.action, data_spec.policy_info)
        self._blocks = _count_tasks(data_spec, batch_size) if balance_tasks else 1
        self._length = capacity // batch_size
        # The newest frame holds no step yet, so even a window of one frame needs another after it.
        self._span = max(window, 2)
        # The oldest frames only complete the stacks of those after them.
        self._depth = max((x.stack.frames for x in tree.flatten(data_spec) if getattr(x, "stack", None)), default=1)
        stored = tree.map_structure(_stacks.newest_spec, self.data_spec)
        if self._length < self._span + self._depth:
            raise UsageError(
                f"A `capacity` of {capacity:,} frames is too small for windows of {window} from {batch_size} "
                f"environments. Make it at least {(self._span + self._depth) * batch_size:,}."
            )
        require_range(1, _MOST_WINDOWS, sample_size=sample_size)
        require_memory("A `capacity`", capacity, frame_bytes(stored), "frames")
        require_memory("A `sample_size`", sample_size, window * frame_bytes(data_spec), "windows")
        require_range(1, tf.int32.max, capacity=capacity)
        self.batch_size = batch_size
        self.capacity = self._length * batch_size
        self.window = window
        self.sample_size = math.ceil(sample_size / self._blocks) * self._blocks

        with self._unnamed():
            self._seeds, self._rings = rng.Stream(seed, "replay"), Rings(stored, batch_size, self._length)
            self._storage, self._written = self._rings.variables, self._rings.written
            decisions = decisions_of(data_spec)
            self._skipper = None
            if decisions and 0 < decisions.spare_frames < window - 1:
                self._skipper = WaitSkipper(data_spec, decisions, window)
            self._newest_step_type = tf.Variable(tf.zeros([batch_size], tf.int64), trainable=False)
        self._compiled_add, self._compiled_sample = Compiled(self._add), Compiled(self._sample)

    @property
    def data_spec(self) -> Trajectory:
        """The specs of a stored frame."""
        return self._context.trajectory_spec

    @property
    def size(self) -> tf.Tensor:
        """The number of frames held."""
        return tf.reduce_sum(tf.minimum(self._written, self._length))

    @property
    def ready(self) -> tf.Tensor:
        """Whether a window can be drawn from every environment."""
        starts_on_boundary = self._is_boundary(tf.range(self.batch_size) * self._length)
        return tf.reduce_all(self._written >= self._span + tf.cast(starts_on_boundary, tf.int64))

    def add(self, trajectory: Any) -> None:
        """Stores a driver's `[batch_size, T + 1]` rollout, whose first frame repeats the last one of the one before.

        If an environment has started afresh instead, as Python environments do after a resume, its unfinished
        episode ends there as at a time limit.

        A rollout with no `policy_info`, such as a `RandomPolicy`'s, is stored with zeros for memories and times.
        """
        rollout = AsTrajectory(self._context)(self._with_info(trajectory))
        batch, frames = specs.validate(rollout, self.data_spec, "experience", 2)
        if batch != self.batch_size or frames is None or frames < 2:
            raise UsageError(
                f"The buffer takes rollouts of shape [{self.batch_size}, steps + 1] with at least one step, "
                f"got [{batch}, {frames}]."
            )
        if frames > self._length:
            raise UsageError(
                f"A rollout of {frames} frames does not fit into the {self._length} that the buffer has for each "
                f"environment. Make its `capacity` at least {frames * batch:,}, or collect fewer steps at a time."
            )
        self._compiled_add(rollout)

    def sample(self, size: int | None = None) -> Trajectory:
        """Draws `[size, window]` frames. A compiled caller must check `ready`: it gets no error if it is early.

        Args:
          size: The number of windows, by default `sample_size`. It is rounded up as that is.
        """
        size = self.sample_size if size is None else size
        require_count(size=size)
        windows, ready = self._compiled_sample(math.ceil(size / self._blocks) * self._blocks)
        if tf.executing_eagerly() and not ready:
            raise UsageError(
                f"The buffer holds too few steps for a window of {self.window} frames from each environment. "
                "`add` rollouts until it is `ready`."
            )
        return windows

    def clear(self) -> None:
        """Forgets every frame."""
        for variable in self._written, self._newest_step_type:
            variable.assign(tf.zeros_like(variable))

    def _named_state(self) -> Mapping[str, Any]:
        return self._counters() | {"frames": self._rings.stored_frames}

    def _counters(self) -> dict[str, Any]:
        return {"written": self._rings.stored_written, "newest_step_type": self._newest_step_type, "seeds": self._seeds}

    def _without_frames(self) -> tf.train.Checkpoint:
        return tf.train.Checkpoint(**self._counters())

    def _with_info(self, trajectory: Any) -> Any:
        spec = self.data_spec.policy_info
        # Zeros would pass for log-probabilities, and falsify every ratio.
        is_optional = all(
            {"state", "critic_state", "episode_step"} & set(path) for path, _ in tree.flatten_with_path(spec)
        )
        if isinstance(trajectory, Trajectory) and is_optional and not tree.flatten(trajectory.policy_info):
            return trajectory._replace(policy_info=specs.zeros(spec, list(np.shape(trajectory.step_type))))
        return trajectory

    def _add(self, rollout: Trajectory) -> None:
        frames = rollout.step_type.shape[1]
        environments = tf.range(self.batch_size)
        storage = self._rings.by_field()
        newest = tf.maximum(self._written - 1, 0)

        # A fresh episode leaves the newest frame in place as a boundary, and starts one slot later. Elsewhere these
        # two writes go to the slot that the rollout is about to overwrite.
        is_cut = rollout.is_first()[:, 0] & tf.not_equal(self._newest_step_type, StepType.FIRST)
        cut = tf.cast(is_cut, tf.int64)
        last = tf.fill([self.batch_size], StepType.LAST)
        write(storage.step_type, self._rings.slots(environments, newest), last)
        write(storage.next_step_type, self._rings.slots(environments, newest - cut), last)

        slots = self._rings.slots(environments[:, None], (newest + cut)[:, None] + tf.range(frames, dtype=tf.int64))
        kept = map(_stacks.newest, tree.flatten(_ending_in_reset(rollout)), tree.flatten(self.data_spec))
        for variable, values in zip(self._storage, kept, strict=True):
            write(variable, slots, values)
        self._written.assign(newest + cut + frames)
        self._newest_step_type.assign(tf.cast(rollout.step_type[:, -1], tf.int64))

    def _sample(self, size: int) -> tuple[Trajectory, tf.Tensor]:
        environment, start = self._draw_starts(size, self._seeds.next())
        read = functools.partial(self._read, environment, lambda frames: frames)
        if not self._skipper:
            return read(start[:, None] + tf.range(self.window, dtype=tf.int64)), self.ready
        read_flags = functools.partial(self._read, environment, _flags_and_rewards)
        return self._skipper.windows(read, read_flags, start, tf.gather(self._written, environment)), self.ready

    def _read(self, environment: tf.Tensor, part: Callable[[Trajectory], Trajectory], times: tf.Tensor) -> Trajectory:
        """Returns a `part` of the frames at `[B, T]` times, each row from its own environment."""
        slots = self._rings.slots(environment[:, None], times)

        def read(variable: tf.Variable, spec: tf.TensorSpec) -> tf.Tensor:
            if (stack := getattr(spec, "stack", None)) is None:
                return tf.cast(tf.gather(variable, slots), spec.dtype)
            earlier = tf.maximum(times[..., None] - tf.range(stack.frames, dtype=tf.int64), 0)
            earlier = self._rings.slots(environment[:, None, None], earlier)
            is_first = tf.equal(self._step_types(earlier), StepType.FIRST)
            return tf.cast(_stacks.restacked(stack, variable, earlier, is_first), spec.dtype)

        return tree.map_structure(read, part(self._rings.by_field()), part(self.data_spec))

    def _draw_starts(self, size: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws the environment and the time of `size` real steps that have a whole window after them."""
        environment_seed, time_seed = rng.split(seed)
        shape, block_size = [size, _ATTEMPTS], self.batch_size // self._blocks
        block = tf.range(size)[:, None] // (size // self._blocks)
        environment = block * block_size + rng.integers(shape, environment_seed, block_size)
        written = tf.gather(self._written, environment)
        choices = tf.maximum(tf.minimum(written, self._length - self._depth + 1) - self._span + 1, 1)
        age = tf.cast(rng.integers(shape, time_seed, choices), tf.int64)
        time = written - self._span - age

        missed = self._is_boundary(self._rings.slots(environment, time))
        winner = tf.reduce_min(tf.where(missed, _ATTEMPTS - 1, tf.range(_ATTEMPTS)), axis=1)
        # If every attempt misses, a neighbour will do: boundaries are never adjacent.
        time += tf.cast(tf.where(missed, tf.where(age > 0, 1, -1), 0), tf.int64)
        return tf.gather(environment, winner, batch_dims=1), tf.gather(time, winner, batch_dims=1)

    def _is_boundary(self, slots: tf.Tensor) -> tf.Tensor:
        return tf.equal(self._step_types(slots), StepType.LAST)

    def _step_types(self, slots: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._rings.by_field().step_type, slots), tf.int32)


def _flags_and_rewards(frames: Trajectory) -> Trajectory:
    groups = frames.observation["groups"]
    flags = {name: {key: groups[name][key] for key in ("alive", "terminated", "acting")} for name in groups}
    return frames._replace(observation={"groups": flags}, action=(), policy_info=())


def _ending_in_reset(rollout: Trajectory) -> Trajectory:
    """Returns the rollout with a reset as the move of its last frame, so that the frame can stay on as a boundary."""

    def fill_last(leaf: tf.Tensor, value: int) -> tf.Tensor:
        return tf.concat([leaf[:, :-1], tf.fill(tf.shape(leaf[:, -1:]), tf.cast(value, leaf.dtype))], axis=1)

    return rollout._replace(
        next_step_type=fill_last(rollout.next_step_type, StepType.FIRST),
        reward=tree.map_structure(lambda leaf: fill_last(leaf, 0), rollout.reward),
        discount=fill_last(rollout.discount, 1),
    )


def _count_tasks(data_spec: Trajectory, batch_size: int) -> int:
    if not isinstance(data_spec.observation, Mapping) or "task_id" not in data_spec.observation:
        return 1
    if not isinstance(task_id := data_spec.observation["task_id"], specs.BoundedTensorSpec):
        raise UsageError("To balance tasks, `task_id` needs a `BoundedTensorSpec`. Or set `balance_tasks=False`.")
    tasks = int(task_id.maximum) + 1
    if batch_size % tasks:
        raise UsageError(
            f"{batch_size} environments do not split into equal blocks for {tasks} tasks. "
            "Pass the environment's own `batch_size`, or set `balance_tasks=False`."
        )
    return tasks
