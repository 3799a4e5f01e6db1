"""The sequential update of the heterogeneous-agent family (Kuba et al. 2022, Zhong et al. 2024)."""

import abc
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import tensorflow as tf

from tf_marl import ops
from tf_marl._errors import UsageError, require_choice
from tf_marl.agents._agent import LossInfo
from tf_marl.agents._learners import Learners, Order, Turn
from tf_marl.agents._objective import Objective
from tf_marl.agents._recording import recording
from tf_marl.agents._team_agent import TeamAgent, or_default
from tf_marl.agents._v_critic import Estimate, VCritic
from tf_marl.distributions import Stochastic
from tf_marl.distributions._space import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.networks._network import Inputs
from tf_marl.ops._arrays import time_slice, zero_unless
from tf_marl.ops._loops import Stats, prefixed
from tf_marl.policies import ActorPolicy
from tf_marl.policies._policy import LOG_PROBABILITY
from tf_marl.trajectories import TimeStep, Trajectory

Aggregation = Literal["product", "mean"]


class ActorRows(NamedTuple):
    """What an actor learns from."""

    inputs: Inputs
    action: Flat
    old_log_probs: tf.Tensor
    advantages: tf.Tensor


class OnPolicyAgent(TeamAgent, abc.ABC):
    """A V-critic, and actors that improve in turn. A subclass says how one actor improves.

    Attributes:
      critic: The `VCritic`.
    """

    _learners: Learners

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        objective: Objective | None,
        network: Architecture | None,
        critic: Callable[..., VCritic],
        order: Order,
        aggregation: Aggregation,
        seed: int,
    ) -> None:
        require_choice("order", order, get_args(Order))
        require_choice("aggregation", aggregation, get_args(Aggregation))
        if not callable(critic):
            raise UsageError("`critic` must build the critic, as `functools.partial(VCritic, ...)` or `@VCritic` do.")
        objective, architecture = or_default(objective, Objective), or_default(network, Architecture, "actor")
        actors = ActorPolicy(
            time_step_spec, action_spec, architecture, Stochastic(), emit_log_probability=True, seed=seed
        )
        built = critic(time_step_spec, objective=objective, seed=seed)
        super().__init__(actors, recording(actors, built.networks, seed), objective, seed)
        self.critic, self._order, self._aggregation = built, order, aggregation

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        estimate = self.critic._estimate(experience, weights)
        rows = self._rows(experience, estimate)
        stats = prefixed("actor", self._train_actors(rows, estimate))
        stats |= self.critic._fit(estimate)
        # Last, so that the first ratio of the next batch is 1.
        self._actors.networks.observe(time_slice(experience.observation, 0, -1), estimate.moves.counted)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        estimate = self.critic._estimate(experience, weights)
        results = {name: self._row_loss(name, rows, False) for name, rows in self._rows(experience, estimate).items()}
        stats = prefixed("actor", self._team_means(results, estimate.moves.weights)) | self.critic._evaluate(estimate)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _train_actors(self, rows: dict[str, ActorRows], estimate: Estimate) -> Stats:
        weights, task_id = self._team.split(estimate.moves.weights), estimate.moves.task_id

        def play(turn: Turn, factor: tf.Tensor) -> tuple[tf.Tensor, Stats]:
            own, own_weights = turn.own(rows), turn.own(weights)
            stats = self._improve(turn, own._replace(advantages=factor * own.advantages), own_weights, task_id)
            if self._order != "simultaneous":
                factor *= tf.where(tf.not_equal(own_weights, 0), self._new_ratio(turn.group, own), 1.0)
            return factor, stats

        return self._learners.take_turns(play, tf.ones(estimate.returns.shape[:2]), self._order, self._seeds.next())

    @abc.abstractmethod
    def _improve(self, turn: Turn, rows: ActorRows, weights: tf.Tensor, task_id: tf.Tensor | None) -> Stats:
        """Improves the working actor on its `[B, T]` rows, whose advantages hold the factor."""

    @abc.abstractmethod
    def _row_loss(self, group: str, rows: ActorRows, training: bool = True) -> tuple[tf.Tensor, Stats]:
        """The loss of each row, and statistics."""

    def _ratio(self, distribution: Any, rows: ActorRows) -> tf.Tensor:
        return ops.importance_ratio(distribution.log_prob(rows.action) - rows.old_log_probs, self._aggregation)

    def _new_ratio(self, group: str, rows: ActorRows) -> tf.Tensor:
        """`[B, T]`, on the same chunks that the actor was trained on."""
        chunks, (batch, steps) = self._learners.as_rows(rows), rows.advantages.shape
        ratio = self._ratio(self._actors.evaluate(group, chunks.inputs), chunks)
        return tf.reshape(ratio, [batch, -1])[:, :steps]

    def _rows(self, experience: Trajectory, estimate: Estimate) -> dict[str, ActorRows]:
        moves, frames = estimate.moves, time_slice(experience, 0, -1)
        advantages = self._credit.standardize(estimate.advantages, moves, self.critic.networks.view != "state")
        advantages, acted = self._team.split(advantages), self._team.split(tf.not_equal(moves.weights, 0))
        taken, rows = self._actors.taken(frames), {}
        for name, inputs in self._actors.inputs(frames).items():
            action, log_probs = zero_unless(acted[name], (taken[name], frames.policy_info[name][LOG_PROBABILITY]))
            rows[name] = ActorRows(inputs, action, log_probs, advantages[name])
        return rows
