"""One iteration of training: collect, track, store, sample and update, in one compiled call."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.agents import Agent, LossInfo
from tf_marl.agents._parts._trainable import require_finite
from tf_marl.compilation import Compiled
from tf_marl.evaluation import EpisodeTracker
from tf_marl.evaluation._metrics import info_over_tasks, info_totals
from tf_marl.ops._arrays import all_finite, flat_vector
from tf_marl.ops._loops import Stats, repeat, weighted_mean
from tf_marl.replay import ReplayBuffer
from tf_marl.teams import Team
from tf_marl.training._casting import learns_from_log
from tf_marl.trajectories import Trajectory


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """Where experience comes from.

    Attributes:
      run: Returns the next `[batch_size, steps + 1]` frames.
      native: Whether `run` can be compiled.
      team: The environment's `Team`.
      batch_size: The number of its copies.
      steps: The moves of each copy in a rollout.
      info: Returns the environment's own numbers for the latest rollout, as `Driver.info` does.
    """

    run: Callable[[], Trajectory]
    native: bool
    team: Team
    batch_size: int
    steps: int
    info: Callable[[], dict[str, np.ndarray]] = dict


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


class Iteration:
    """One round of a run: it collects a rollout, and learns from that or from replay, in one compiled call.

    `train` takes a subclass, which may override `learn`, do work of its own around `run`, and add to `flush`.

    Args:
      agent: What learns.
      rollouts: Where experience comes from.
      replaying: How an off-policy agent trains, or `None`.

    Attributes:
      agent: As given.
      rollouts: As given.
      variables: By name, the state that checkpoints hold besides the agent's, the driver's and the buffer's. A
        subclass adds its own in its constructor.
    """

    def __init__(self, agent: Agent, rollouts: Rollouts, replaying: Replaying | None) -> None:
        self.agent, self.rollouts, self._replaying = agent, rollouts, replaying
        self._spec = agent.collect_data_spec
        self._tracker = EpisodeTracker(rollouts.team, rollouts.batch_size)
        self._updates_owed = tf.Variable(0, dtype=tf.float64, trainable=False)
        self._critic_steps = 0
        self._names: list[str] = []
        self._frames: list[tf.Tensor] = []
        self.variables: dict[str, Any] = {"tracker": self._tracker, "updates_owed": self._updates_owed}
        # The sum of each statistic since the last `flush`, and the number of its terms.
        self._totals: dict[str, list[float]] = {}
        self.compiled = Compiled(self._collect_and_learn if rollouts.native else self._learn)

    def run(self) -> int:
        """Runs one iteration, and returns the environment steps so far."""
        self._frames = []  # So that two rollouts are never held at once.
        # Flat lists go in and out, which `tf.function` handles much faster than nests.
        if self.rollouts.native:
            report, frames = self.compiled()
        else:
            frames = tree.flatten(self.rollouts.run())
            report = self.compiled(*frames)
        self._frames = frames
        env_steps, finite, *numbers = report.numpy().tolist()
        means, counts = numbers[: len(self._names)], numbers[len(self._names) :]
        if not finite:
            self.rollouts.team.require_finite(tree.unflatten_as(self._spec, frames))
            require_finite(LossInfo((), dict(zip(self._names, means, strict=True))))
        terms = {name: (mean * count, count) for name, mean, count in zip(self._names, means, counts, strict=True)}
        for name, (amount, count) in (terms | info_totals(self.rollouts.info(), self.rollouts.team.tasks)).items():
            total = self._totals.setdefault(name, [0.0, 0.0])
            total[0] += amount
            total[1] += count
        return int(env_steps)

    def learn(self, experience: Trajectory) -> LossInfo:
        """One update, inside the compiled call. The numbers in the result are logged."""
        return self.agent.train(experience)

    def latest_rollout(self) -> Trajectory | None:
        """What the last `run` collected."""
        return tree.unflatten_as(self._spec, self._frames) if self._frames else None

    def _rehearse(self) -> None:
        """Makes the variables that an agent creates on first use. It spoils the state, so restore it afterwards."""
        outer = [self.rollouts.batch_size, self.rollouts.steps + 1]
        self.compiled(*([] if self.rollouts.native else tree.flatten(specs.zeros(self._spec, outer))))

    def flush(self) -> dict[str, float]:
        """The means of episodes' results and of the agent's statistics, since the last call: a row of the metrics."""
        stats = {name: total / count for name, (total, count) in self._totals.items() if count}
        stats |= info_over_tasks(stats, self.rollouts.team.tasks)
        self._totals = {}
        episodes = self._tracker.flush()
        episodes = {} if learns_from_log(self.agent) else episodes  # A log's returns are not the policy's.
        return {"updates": int(self.agent.train_step_counter)} | episodes | stats | episodes

    def _collect_and_learn(self) -> tuple[tf.Tensor, list[tf.Tensor]]:
        frames = tree.flatten(self.rollouts.run())
        return self._learn(*frames), frames

    def _learn(self, *frames: tf.Tensor) -> tf.Tensor:
        """One vector: the steps so far, whether all is finite, each statistic's mean, and whether it has one."""
        rollout = tree.unflatten_as(self._spec, frames)
        before = self._tracker.env_steps.read_value()
        self._tracker.update(rollout)
        env_steps = self._tracker.env_steps.read_value()
        if self._replaying:
            stats = self._replay(self._replaying, rollout, before, env_steps)
        else:
            _, stats = repeat(1, lambda *_: ((), self._update(rollout)))

        logged = [name for name in stats if name != "samples" and not name.endswith("_samples")]
        ran = {
            name: tf.cast(stats.get(self.agent._counted_by(name), stats["samples"]) > 0, tf.float32) for name in logged
        }
        means = {name: weighted_mean(stats[name], ran[name]) for name in logged}
        counts = {name: weighted_mean(tf.ones_like(stats[name]), ran[name]) for name in logged}
        self._names = [column for name in logged for column in self._columns(name, means[name])]
        finite = all_finite((rollout.observation, rollout.reward, rollout.discount, means))
        parts = [env_steps, finite, *(means[name] for name in logged), *(counts[name] for name in logged)]
        return flat_vector([tf.cast(part, tf.float64) for part in parts])

    def _replay(self, replaying: Replaying, rollout: Trajectory, before: tf.Tensor, env_steps: tf.Tensor) -> Stats:
        buffer, rate = replaying.buffer, replaying.updates_per_step
        is_usual = replaying.windows == buffer.sample_size  # A subclass's `sample` may take no size.
        sample = buffer.sample if is_usual else functools.partial(buffer.sample, replaying.windows)
        buffer.add(rollout)
        earning = tf.maximum(env_steps - tf.maximum(before, replaying.initial_steps), 0)
        owed = self._updates_owed + rate * tf.cast(tf.where(buffer.ready, earning, 0), tf.float64)
        most = math.ceil(rate * self.rollouts.batch_size * self.rollouts.steps)
        # The margin keeps ten steps at a rate of 0.1 from falling just short of one update.
        updates = tf.minimum(tf.floor(owed + 1e-9), most)
        self._updates_owed.assign(owed - updates)
        if tf.executing_eagerly() and not updates:
            return {}
        return repeat(most, lambda *_: ((), self._update(sample())), stop=tf.cast(updates, tf.int32))[1]

    def _update(self, experience: Trajectory) -> Stats:
        """Trains once. Each number in the result becomes a scalar, or a vector with an entry for each task."""
        loss, extra = self._learn_gently(experience) if self._critic_steps else self.learn(experience)
        tasks, stats = len(self.rollouts.team.tasks), {"samples": tf.constant(1.0)}
        for path, leaf in [*tree.flatten_with_path({"loss": loss}), *tree.flatten_with_path(extra)]:
            if _is_number(leaf):
                value = tf.cast(leaf, tf.float32)
                size = tf.cast(tf.maximum(tf.size(value), 1), tf.float32)
                by_task = tasks and value.shape == [tasks]
                stats["/".join(map(str, path)) or "extra"] = value if by_task else tf.reduce_sum(value) / size
        return stats

    def _learn_gently(self, experience: Trajectory) -> LossInfo:
        """The policy stays while a fresh critic learns. Its steps then grow to full size, over nine times as long."""
        weights = [x for x in self.agent.policy.variables if x.dtype == tf.float32]  # With its normalisers.
        before = [weight.read_value() for weight in weights]
        loss_info = self.learn(experience)
        share = tf.clip_by_value((tf.cast(self._tracker.env_steps, tf.float32) / self._critic_steps - 1) / 9, 0.0, 1.0)
        for weight, value in zip(weights, before, strict=True):
            weight.assign(tf.where(share < 1, value + share * (weight - value), weight))
        return loss_info

    def _columns(self, name: str, value: tf.Tensor) -> list[str]:
        return [f"{name}/{task}" for task in self.rollouts.team.tasks] if value.shape.rank else [name]


def _is_number(leaf: Any) -> bool:
    if tf.is_tensor(leaf):
        return leaf.dtype.is_floating or leaf.dtype.is_integer or leaf.dtype.is_bool
    return np.asarray(leaf).dtype.kind in "biuf"
