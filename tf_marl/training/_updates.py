"""The updates that one rollout earns an agent."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl.agents import Agent, LossInfo
from tf_marl.ops import Stats
from tf_marl.ops.loops import repeat, weighted_mean
from tf_marl.replay import ReplayBuffer
from tf_marl.replay.open_decisions import OpenDecisions
from tf_marl.replay.turns import decisions_of
from tf_marl.training._multipliers import Multipliers
from tf_marl.trajectories import Trajectory


@dataclasses.dataclass(frozen=True)
class Replaying:
    """How an off-policy agent trains.

    Attributes:
      buffer: The `ReplayBuffer`.
      updates_per_step: As in `train`.
      initial_steps: As in `train`.
      windows: How many each update draws.
    """

    buffer: ReplayBuffer
    updates_per_step: float
    initial_steps: int
    windows: int


class Updates:
    """Trains the agent after a rollout: once on that, or with `replaying` on `updates_per_step` samples a step.

    Args:
      copies: The rows of a rollout.
      most_steps: The environment steps in a rollout.
      tasks: The number of the environment's tasks, or 0.
      multipliers: They charge the rewards for the costs. Replay keeps the two apart, so old frames pay today's charge.

    Attributes:
      owed: The fraction of an update that carries over.
      open_decisions: Where agents take turns and nothing is replayed, the decisions that wait for a later rollout.
    """

    def __init__(
        self,
        agent: Agent,
        replaying: Replaying | None,
        copies: int,
        most_steps: int,
        tasks: int,
        multipliers: Multipliers,
    ) -> None:
        self._charged = multipliers.charged
        self._agent, self._replaying, self._most_steps, self._tasks = agent, replaying, most_steps, tasks
        self.owed = tf.Variable(0, dtype=tf.float64, trainable=False)
        decisions = None if replaying else decisions_of(agent.collect_data_spec)
        self.open_decisions = None
        if decisions and not decisions.spare_frames:
            self.open_decisions = OpenDecisions(agent.collect_data_spec, decisions, copies)

    def __call__(
        self, learn: Callable[[Trajectory], LossInfo], rollout: Trajectory, before: tf.Tensor, env_steps: tf.Tensor
    ) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
        """Makes a rollout's updates. Returns each statistic's mean over them, and whether it has one."""
        if self._replaying:
            stats = self._replay(learn, self._replaying, rollout, before, env_steps)
        else:
            rollout = self._charged(rollout)
            rollout = self.open_decisions.complete(rollout) if self.open_decisions else rollout
            _, stats = repeat(1, lambda *_: ((), self._numbers(learn(rollout))))
        logged = [name for name in stats if name != "samples" and not name.endswith("_samples")]
        ran = {x: tf.cast(stats.get(self._agent._counted_by(x), stats["samples"]) > 0, tf.float32) for x in logged}
        return {x: (weighted_mean(stats[x], ran[x]), weighted_mean(tf.ones_like(stats[x]), ran[x])) for x in logged}

    def _replay(
        self,
        learn: Callable[[Trajectory], LossInfo],
        replaying: Replaying,
        rollout: Trajectory,
        before: tf.Tensor,
        env_steps: tf.Tensor,
    ) -> Stats:
        buffer, rate = replaying.buffer, replaying.updates_per_step
        buffer.add(rollout)
        earning = tf.maximum(env_steps - tf.maximum(before, replaying.initial_steps), 0)
        owed = self.owed + rate * tf.cast(tf.where(buffer.ready, earning, 0), tf.float64)
        most = math.ceil(rate * self._most_steps)
        # The margin keeps ten steps at a rate of 0.1 from falling just short of one update.
        updates = tf.minimum(tf.floor(owed + 1e-9), most)
        self.owed.assign(owed - updates)
        if tf.executing_eagerly() and not updates:
            return {}
        size = () if replaying.windows == buffer.sample_size else (replaying.windows,)
        stop = tf.cast(updates, tf.int32)
        return repeat(most, lambda *_: ((), self._numbers(learn(self._charged(buffer.sample(*size))))), stop=stop)[1]

    def _numbers(self, result: LossInfo) -> Stats:
        """Returns each number in the result as a scalar, or as a vector with an entry for each task."""
        (loss, extra), stats = result, {"samples": tf.constant(1.0)}
        for path, leaf in [*tree.flatten_with_path({"loss": loss}), *tree.flatten_with_path(extra)]:
            if _is_number(leaf):
                value = tf.cast(leaf, tf.float32)
                size = tf.cast(tf.maximum(tf.size(value), 1), tf.float32)
                by_task = self._tasks and value.shape == [self._tasks]
                stats["/".join(map(str, path)) or "extra"] = value if by_task else tf.reduce_sum(value) / size
        return stats


def _is_number(leaf: Any) -> bool:
    if tf.is_tensor(leaf):
        return leaf.dtype.is_floating or leaf.dtype.is_integer or leaf.dtype.is_bool
    return np.asarray(leaf).dtype.kind in "biuf"
