"""One iteration of training: collect, track, store, sample and update, in one compiled call."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl._metrics import info_over_tasks, info_totals
from tf_marl.agents import Agent, LossInfo, require_finite
from tf_marl.compilation import Compiled, separately
from tf_marl.evaluation import EpisodeTracker
from tf_marl.ops.arrays import all_finite, flat_vector
from tf_marl.seats.assignment import learns_from_log
from tf_marl.seats.composite import learners_of, separate_learners
from tf_marl.teams import Team, require_finite_costs, with_costs
from tf_marl.training._multipliers import Multipliers
from tf_marl.training._updates import Replaying, Updates
from tf_marl.trajectories import Trajectory

_Collected = tuple[list[tf.Tensor], dict[str, np.ndarray]]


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
    # Raises the faults in a rollout, which a compiled `run` cannot do itself.
    _verify: Callable[[Trajectory], None] | None = None
    # The names of the columns of `observation["costs"]`, which the frames have under limits.
    _costs: tuple[str, ...] = ()
    # If the next rollout may be collected during an update, runs that update during a block. In the block, `run` acts
    # with the weights from before the update.
    _overlap_with: Callable[[Callable[[], None]], AbstractContextManager[None]] | None = None


class Iteration:
    """One round of a run: it collects a rollout, and learns from that or from replay.

    `train` takes a subclass, which may override `learn`, do work of its own around `run`, and add to `flush`.

    Args:
      agent: What learns.
      rollouts: Where experience comes from.
      replaying: How an off-policy agent trains, or `None`. If several seats learn and any replays, a dict of that by
        seat, and then each seat's own agent trains, and not `learn`.

    Attributes:
      agent: As given.
      rollouts: As given.
      multipliers: Under limits, what a unit of each cost takes from the rewards that `learn` gets.
      variables: By name, the state that checkpoints hold besides the agent's, the driver's and the buffer's. A
        subclass adds its own in its constructor.
    """

    def __init__(
        self, agent: Agent, rollouts: Rollouts, replaying: Replaying | Mapping[str, Replaying | None] | None
    ) -> None:
        self.agent, self.rollouts = agent, rollouts
        self._spec = with_costs(agent.collect_data_spec, rollouts._costs)
        self.multipliers = Multipliers(rollouts._costs)
        self._tracker = EpisodeTracker(rollouts.team, rollouts.batch_size)
        size = rollouts.batch_size, rollouts.batch_size * rollouts.steps, len(rollouts.team.tasks), self.multipliers
        self._updates: Updates | dict[str, Updates]
        if isinstance(replaying, Mapping):
            self._learners = separate_learners(agent)
            self._updates = {name: Updates(self._learners[name].agent, x, *size) for name, x in replaying.items()}
        else:
            self._updates = Updates(agent, replaying, *size)
        owed = tree.map_structure(lambda updates: updates.owed, self._updates)
        self._critic_steps = self._env_steps = self._count = self._last_step = 0
        self._ahead: _Collected | None = None
        # An exception while this is set may leave the weights, the replay or the counters half changed.
        self._is_mid_update = False
        self._names: list[str] = []
        self._frames: list[tf.Tensor] = []
        self.variables: dict[str, Any] = {"tracker": self._tracker, "updates_owed": owed}
        self.variables |= {"multipliers": self.multipliers.values} if rollouts._costs else {}
        for (*seat,), updates in tree.flatten_with_path(self._updates):
            if updates.open_decisions:
                self.variables["/".join(["open_decisions", *seat])] = updates.open_decisions
        # The sum of each statistic since the last `flush`, and the number of its terms.
        self._totals: dict[str, list[float]] = {}
        self.compiled = Compiled(self._collect_and_learn if rollouts.native else self._learn)

    def run(self) -> int:
        """Runs one iteration, and returns the environment steps so far."""
        self._frames = []  # Frees the latest rollout before another is collected.
        if self.rollouts.native:
            self._is_mid_update = True
            report, *frames = self.compiled()
            self._note(report.numpy(), frames, self.rollouts.info())
            return self._env_steps
        (frames, info), self._ahead = self._ahead or self._collect(), None
        self._is_mid_update = True
        learn = self.compiled._on_arrays(frames)

        def update() -> None:
            self._note(learn(frames)[0], frames, info)

        # No rollout is collected that the run might not need.
        has_next = self._env_steps + self.rollouts.batch_size * self.rollouts.steps < self._last_step
        if self.rollouts._overlap_with and has_next:
            with self.rollouts._overlap_with(update):
                self._ahead = self._collect()
        else:
            update()
        return self._env_steps

    def learn(self, experience: Trajectory) -> LossInfo:
        """Makes one update, inside the compiled call. The numbers in the result are logged."""
        return self.agent.train(experience)

    def latest_rollout(self) -> Trajectory | None:
        """Returns what the last `run` collected."""
        return tree.unflatten_as(self._spec, self._frames) if self._frames else None

    def _collect(self) -> _Collected:
        # Flat lists go in and out, which `tf.function` handles much faster than nests.
        return tree.flatten(self.rollouts.run()), self.rollouts.info()

    def _note(self, report: np.ndarray, frames: list[tf.Tensor], info: dict[str, np.ndarray]) -> None:
        """Checks and counts what `_learn` returned."""
        self._frames = frames
        env_steps, finite, *numbers = report.tolist()
        means, counts = numbers[: len(self._names)], numbers[len(self._names) :]
        if not finite:
            rollout = tree.unflatten_as(self._spec, frames)
            require_finite_costs(rollout, self.rollouts._costs)
            self.rollouts.team.require_finite(rollout)
            require_finite(LossInfo((), dict(zip(self._names, means, strict=True))))
        terms = {name: (mean * count, count) for name, mean, count in zip(self._names, means, counts, strict=True)}
        self._env_steps, self._count, self._is_mid_update = int(env_steps), self._count + 1, False
        self._add(terms | info_totals(info, self.rollouts.team.tasks))
        if self.rollouts._verify:
            self.rollouts._verify(tree.unflatten_as(self._spec, frames))

    def _get_state(self) -> dict[str, Any]:
        return {"totals": self._totals, "critic_steps": self._critic_steps}

    def _set_state(self, state: Mapping[str, Any]) -> None:
        self._env_steps, self._count, self._ahead = state["step"], state["iterations"], None
        self._totals, self._critic_steps = state["totals"], state["critic_steps"]

    def _add(self, terms: Mapping[str, tuple[float, float]]) -> None:
        for name, (amount, count) in terms.items():
            total = self._totals.setdefault(name, [0.0, 0.0])
            total[0] += amount
            total[1] += count

    def _create_variables(self) -> None:
        """Makes the variables that an agent creates on first use. It spoils the state, so restore it afterwards."""
        outer = [self.rollouts.batch_size, self.rollouts.steps + 1]
        self.compiled(*([] if self.rollouts.native else tree.flatten(specs.zeros(self._spec, outer))))

    def flush(self) -> dict[str, float]:
        """Returns the means of the episodes' results and of the agent's statistics since the last call."""
        stats = {name: total / count for name, (total, count) in self._totals.items() if count}
        stats |= info_over_tasks(stats, self.rollouts.team.tasks)
        self._totals = {}
        episodes = self._tracker.flush()
        episodes = {} if learns_from_log(self.agent) else episodes  # A log's returns are not the policy's.
        return {"updates": int(self.agent.train_step_counter)} | episodes | stats | episodes

    def _collect_and_learn(self) -> list[tf.Tensor]:
        frames = tree.flatten(self.rollouts.run())
        return [*self._learn(*frames), *frames]

    def _learn(self, *frames: tf.Tensor) -> list[tf.Tensor]:
        """Learns, and returns one vector: the steps, whether all is finite, each statistic's mean, and its count."""
        rollout = tree.unflatten_as(self._spec, frames)
        before = self._tracker.env_steps.read_value()
        self._tracker.update(rollout)
        env_steps = self._tracker.env_steps.read_value()
        stats = self._updated(rollout, before, env_steps)
        means, counts = ([pair[index] for pair in stats.values()] for index in range(2))
        self._names = [column for name, (mean, _) in stats.items() for column in self._columns(name, mean)]
        finite = all_finite((rollout.observation, rollout.reward, rollout.discount, means))
        return [flat_vector([tf.cast(part, tf.float64) for part in (env_steps, finite, *means, *counts)])]

    def _updated(self, rollout: Trajectory, *steps: tf.Tensor) -> dict[str, tuple[tf.Tensor, tf.Tensor]]:
        if isinstance(self._updates, Updates):
            return self._updates(
                functools.partial(self._learn_with_critic_warm_up, self.agent, self.learn), rollout, *steps
            )
        stats: dict[str, tuple[tf.Tensor, tf.Tensor]] = {}
        for name, (learner, _, view) in self._learners.items():
            learn = functools.partial(self._learn_with_critic_warm_up, learner, learner.train)
            with separately():
                own = self._updates[name](learn, view(rollout), *steps)
            stats |= {f"{name}/{key}" if len(self._learners) > 1 else key: pair for key, pair in own.items()}
        counters = [x.agent.train_step_counter for x in self._learners.values()]
        self.agent.train_step_counter.assign(tf.reduce_max(counters))
        return stats

    def _learn_with_critic_warm_up(
        self, agent: Agent, learn: Callable[[Trajectory], LossInfo], experience: Trajectory
    ) -> LossInfo:
        """Runs `learn`, but holds the policy still for `critic_steps`, while a fresh critic learns.

        The policy's updates then ramp from 0 to 100%, which they reach at ten times `critic_steps`.
        """
        if not self._critic_steps:
            return learn(experience)
        weights = [x for x in agent.policy.variables if x.dtype == tf.float32]  # With its normalisers.
        weights += [x for learner in learners_of(agent) for x in learner._tuned_to_policy]
        before = [weight.read_value() for weight in weights]
        loss_info = learn(experience)
        share = tf.clip_by_value((tf.cast(self._tracker.env_steps, tf.float32) / self._critic_steps - 1) / 9, 0.0, 1.0)
        for weight, value in zip(weights, before, strict=True):
            weight.assign(tf.where(share < 1, value + share * (weight - value), weight))
        return loss_info

    def _columns(self, name: str, value: tf.Tensor) -> list[str]:
        return [f"{name}/{task}" for task in self.rollouts.team.tasks] if value.shape.rank else [name]
