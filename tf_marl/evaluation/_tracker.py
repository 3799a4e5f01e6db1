"""The returns of the episodes that end while a driver collects."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError, require_count
from tf_marl._metrics import REWARD_PER_STEP, flat_metrics, measures
from tf_marl._runtime.module import Module
from tf_marl._runtime.tf_internals import Converted
from tf_marl.ops import time_slice, zero_unless
from tf_marl.teams import Team
from tf_marl.trajectories import Trajectory


class EpisodeTracker(Module):
    """Follows episodes from one rollout to the next. All its state is in variables, so a checkpoint holds it.

    Only whole episodes count: one that a restart cut short, or whose start the tracker did not see, is dropped.
    `reward_per_step` counts every step, so an environment that never ends has it too.

    Args:
      team: The environment's team.
      batch_size: The number of copies of the environment.

    Attributes:
      env_steps: An int64 variable: the environment steps so far. Boundary rows are not steps.
    """

    def __init__(self, team: Team, batch_size: int) -> None:
        super().__init__()
        require_count(batch_size=batch_size)
        self._team = team
        tasks, groups = len(team.tasks) or 1, len(team.groups)
        self.env_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        # The columns are each group's return, the length, the success and, once episodes have ended, their number.
        with self._unnamed():
            self._running = tf.Variable(tf.zeros([batch_size, groups + 2]), trainable=False)
            self._ended = tf.Variable(tf.zeros([tasks, groups + 3], tf.float64), trainable=False)
            self._reported = tf.Variable(self._ended, trainable=False)
            # Each task's summed reward and number of steps since the last flush.
            self._earned = tf.Variable(tf.zeros([tasks, 2], tf.float64), trainable=False)
            totals = [self._ended, self._earned]
            self._stored_totals = Converted(totals, lambda: tf.concat(totals, axis=1), self._load_totals)

    def _named_state(self) -> Mapping[str, Any]:
        return {"running": self._running, "ended": self._stored_totals, "reported": self._reported}

    def _load_totals(self, stored: tf.Tensor) -> None:
        """Restores the episodes' and the steps' totals. Columns that a checkpoint lacks start from zero."""
        ended, earned = tf.split(stored, [self._ended.shape[1], -1], axis=1)
        self._ended.assign(ended)
        self._earned.assign(tf.pad(earned, [[0, 0], [0, 2 - earned.shape[1]]]))

    def update(self, trajectory: Trajectory) -> None:
        """Takes in a driver's next `[batch, steps + 1]` rollout. It can run inside a compiled function."""
        if trajectory.step_type.shape.rank != 2 or trajectory.step_type.shape[0] != self._running.shape[0]:
            raise UsageError(
                f"Expected a rollout of shape [{self._running.shape[0]}, steps + 1], got {trajectory.step_type.shape}."
            )
        moves = time_slice(trajectory._replace(observation=(), action=(), policy_info=()), None, -1)
        steps, real = moves.step_type.shape[1], ~moves.is_boundary()
        self.env_steps.assign_add(tf.cast(tf.reduce_sum(tf.cast(real, tf.int32)), tf.int64))

        time = tf.range(steps)
        running = zero_unless(~moves.is_first()[:, 0], self._running.value())
        start = tf.where(running[:, -2] > 0, 0, tf.reduce_min(tf.where(moves.is_first(), time, steps), axis=1))
        counted = real & (time >= start[:, None])
        ends = counted & moves.is_last()
        # The returns of a row's episodes add up to its rewards before the last end, so no loop is needed.
        over = time <= tf.reduce_max(tf.where(ends, time, -1), axis=1, keepdims=True)
        gains = [self._group_reward(trajectory, name) for name in self._team.groups] + [tf.ones(real.shape)]
        ended, going = (
            tf.stack([tf.reduce_sum(tf.where(counted & part, gain, 0.0), axis=1) for gain in gains], axis=1)
            for part in (over, ~over)
        )
        ended += zero_unless(over[:, 0], running[:, :-1])
        going += zero_unless(~over[:, 0], running[:, :-1])
        count = tf.reduce_sum(tf.cast(ends, tf.float32), axis=1, keepdims=True)
        won = winning = tf.zeros_like(count)
        if self._team.reports_success:
            flags = trajectory.observation["success"]
            won, winning = _successes(counted & (flags[:, :-1] | flags[:, 1:]), ends, running[:, -1:])

        self._running.assign(tf.concat([going, winning], axis=1))
        earned = [tf.reduce_sum(tf.where(real, x, 0.0), axis=1, keepdims=True) for x in (tf.add_n(gains[:-1]), 1.0)]
        rows = tf.concat([ended, won, count, *earned], axis=1)[:, None]
        if self._team.tasks:
            rows *= tf.one_hot(trajectory.observation["task_id"][:, 0], len(self._team.tasks))[:, :, None]
        totals = tf.reduce_sum(tf.cast(rows, tf.float64), axis=0)
        self._ended.assign_add(totals[:, :-2])
        self._earned.assign_add(totals[:, -2:])

    def flush(self) -> dict[str, float]:
        """Returns the metrics since the last flush: the means over the episodes that ended, and `reward_per_step`.

        `reward_per_step` is the sum of all agents' rewards, as a mean over the environment's steps.

        Tasks weigh equally. A task that has ended no episode since then keeps its latest means, so that the mean over
        tasks does not jump with who happened to finish. It is left out until its first episode ends.
        """
        return self._flush_episodes() | self._flush_steps()

    def _flush_steps(self) -> dict[str, float]:
        reward, steps = self._earned.numpy().T
        self._earned.assign(tf.zeros_like(self._earned))
        return {REWARD_PER_STEP: float(np.mean(reward[steps > 0] / steps[steps > 0]))} if steps.any() else {}

    def _flush_episodes(self) -> dict[str, float]:
        ended = self._ended.numpy()
        if not ended[:, -1].any():
            return {}
        totals = np.where(ended[:, -1:] > 0, ended, self._reported.numpy())
        self._reported.assign(totals)
        self._ended.assign(np.zeros_like(ended))
        known = totals[:, -1] > 0
        means = totals[known, :-1] / totals[known, -1:]
        by_task = measures(self._team, means[:, :-2], means[:, -2], means[:, -1])
        return flat_metrics(by_task, list(itertools.compress(self._team.tasks, known)))

    @staticmethod
    def _group_reward(trajectory: Trajectory, group: str) -> tf.Tensor:
        acted = trajectory.observation["groups"][group]["alive"]
        return tf.reduce_sum(zero_unless(acted[:, :-1], trajectory.reward[group][:, :-1]), axis=-1)


def _successes(hits: tf.Tensor, ends: tf.Tensor, earlier: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns how many of each row's ended episodes succeeded, and whether its running one has, both `[batch, 1]`."""
    rows, slots = ends.shape[0], ends.shape[1] + 1
    episode = tf.cumsum(tf.pad(tf.cast(ends, tf.int32), [[0, 0], [1, 0]]), axis=1)
    last = episode[:, -1:]
    slot = tf.pad(episode[:, :-1], [[0, 0], [1, 0]]) + slots * tf.range(rows)[:, None]
    totals = tf.math.unsorted_segment_sum(tf.concat([earlier, tf.cast(hits, tf.float32)], 1), slot, rows * slots)
    succeeded = tf.minimum(tf.reshape(totals, [rows, slots]), 1.0)
    won, winning = (
        tf.reduce_sum(tf.where(which, succeeded, 0.0), axis=1, keepdims=True)
        for which in (tf.range(slots) < last, tf.equal(tf.range(slots), last))
    )
    return won, winning
