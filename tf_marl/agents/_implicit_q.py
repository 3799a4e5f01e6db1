"""Implicit Q-learning, which improves on a log without a simulator."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gin
import numpy as np
import tensorflow as tf

from tf_marl import ops, rng, settings
from tf_marl.agents import (
    Actor,
    Actors,
    Learner,
    Learners,
    LossInfo,
    Moves,
    Objective,
    Rows,
    StepMoments,
    TargetUpdate,
    TeamAgent,
    Teams,
    ValueUnits,
    critic_inputs,
)
from tf_marl.distributions import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, RunningMoments, TeamNetworks
from tf_marl.ops import Stats, time_slice
from tf_marl.optim import UpdateRule
from tf_marl.trajectories import TimeStep, Trajectory

_CENTRAL = "team"
_TWINS = 2
_LARGEST_WEIGHT = 100.0
_LEAST_VARIANCE = 1e-6  # In the units of `ValueUnits`.


class _Batch(NamedTuple):
    """The rows of the Q-networks, the V-network and the actors."""

    q: dict[str, Rows]
    v: dict[str, Rows]
    actors: dict[str, Rows]


@gin.configurable(module=__package__ or None)
class ImplicitQ(TeamAgent):
    """Implicit Q-learning (Kostrikov et al. 2022) with each team's value. Its actors are those of `Happo`.

    V(s) is an upper expectile of Q(s, u) over the logged joint actions u, and Q(s, u) learns r + γ V(s'). So no target
    depends on an action that the log lacks. Each actor clones its logged actions, weighted by exp(β advantage).

    An agent's advantage is that of its logged action beside its teammates' present greedy ones. With the logged ones,
    their noise would drown its part, and each agent would make up for mistakes that the others no longer make.

    `training.train` feeds it, and any subclass, from a log in place of an environment.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same.
      objective: The discount and the teams.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      critic_network: How to build Q and V.
      critic_update: Their optimizer, clipping and combiner.
      target_update: How Q's target follows it.
      expectile: With 0.5 the values are those of the logged controller. Towards 1 they are those of its best actions.
      inverse_temperature: The most that β is, for advantages with a standard deviation of 1. 0 clones the log.
      disagreement_penalty: How far β is lowered where the twin Q-networks disagree. With 0 it never is.
      sees_state: Whether Q and V read the global state, if there is one, and not everyone's observations.
      minibatches: The shuffled parts of each batch.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights and the shuffles.

    Attributes:
      sees_state: As given.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        objective: Objective | None = None,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        critic_network: Architecture | None = None,
        critic_update: UpdateRule | None = None,
        target_update: TargetUpdate | None = None,
        expectile: float = 0.8,
        inverse_temperature: float = 10.0,
        disagreement_penalty: float = 1.5,
        sees_state: bool = True,
        minibatches: int = 4,
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        settings.require_range(0.5, 0.999, expectile=expectile)
        settings.require_range(inverse_temperature=inverse_temperature, disagreement_penalty=disagreement_penalty)
        settings.require_count(minibatches=minibatches)
        settings.require_builders(actors=actors)
        built = actors(time_step_spec, action_spec, None, network, update, minibatches=minibatches, seed=seed)
        team = built.team if sees_state else dataclasses.replace(built.team, state=None)
        teams, architecture = Teams(team, objective), settings.or_default(critic_network, Architecture, "critic")
        self._memory_size = architecture.memory.size if architecture.memory else 0

        def networks(name: str, shape: Architecture, outputs: int, **options: Any) -> TeamNetworks:
            own_seed = rng.as_seed(seed, name)
            return TeamNetworks(team, shape, outputs, view="state", output_gain=0.1, seed=own_seed, **options)

        # Each team has twin Q-networks, which see only its actions. V gives each team's value, then each agent's.
        q = networks("critic", architecture, 1, extra=built.policy.joint_size + 1, ensemble=_TWINS * teams.count)
        # V reads Q's memory, so that one recorded state serves both.
        forgetful = dataclasses.replace(architecture, memory=None)
        v = networks("value", forgetful, teams.count + len(team.agents), extra=self._memory_size + 1)
        super().__init__(built, objective, critic=q, counts_steps=True, seed=seed)
        rule = settings.or_default(critic_update, UpdateRule, "critic")
        self.q_learners = Learners(q, rule, built.clock, minibatches=minibatches, name="critic")
        self.v_learners = Learners(v, rule, built.clock, minibatches=minibatches, name="value")
        self.target, self.sees_state = q.target(), sees_state
        self.units, self.step_moments = ValueUnits(teams.count, len(team.tasks)), StepMoments()
        self.advantage_moments, self.disagreement_moments = (
            RunningMoments(len(team.agents), len(team.tasks), 0.9, _LEAST_VARIANCE) for _ in range(2)
        )
        self._target_update = settings.or_default(target_update, TargetUpdate)
        self._expectile, self._inverse_temperature = expectile, inverse_temperature
        self._disagreement_penalty = disagreement_penalty

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        v_seed, q_seed, actor_seed = rng.split(self.seeds.next(), 3)
        moves = self.teams.moves(experience, weights)
        batch = self._batch(moves, learn=True)
        stats = self.v_learners.at_once(self._expectile_loss, batch.v, v_seed)
        stats |= self.q_learners.at_once(self._q_loss, batch.q, q_seed)
        stats |= self.actors.at_once(self._weighted_cloning_loss, batch.actors, actor_seed)
        self._target_update.apply(self.target, self.q_learners.networks, self.train_step_counter)
        for learners in self.actors, self.q_learners, self.v_learners:
            learners.observe(moves)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"] + stats["value_loss"], stats)

    def _expectile_loss(self, value: Learner, rows: Rows) -> tf.Tensor:
        context, q_values = rows.extra
        error = q_values - value(rows.inputs, context)
        return tf.where(error > 0, self._expectile, 1 - self._expectile) * tf.square(error)

    def _q_loss(self, critic: Learner, rows: Rows) -> tf.Tensor:
        action, targets = rows.extra
        return ops.value_loss(critic(rows.inputs, action)[..., 0], targets)

    def _weighted_cloning_loss(self, actor: Actor, rows: Rows) -> tuple[tf.Tensor, Stats]:
        distribution = actor(rows.inputs)
        weight = tf.exp(tf.minimum(rows.extra * rows.advantages, math.log(_LARGEST_WEIGHT)))
        log_prob = tf.reduce_sum(distribution.log_prob(rows.action), axis=-1)
        return -weight * log_prob, {
            "entropy": distribution.entropy(),
            "weight": weight,
            "inverse_temperature": rows.extra,
        }

    def _batch(self, moves: Moves, learn: bool) -> _Batch:
        """Works out what each network is to learn. With `learn`, the scales follow the moves first."""
        q, v, count = self.q_learners, self.v_learners, self.teams.count
        q_inputs = critic_inputs(q.networks, moves.valued)
        v_inputs = v.networks.inputs(moves.valued.step_type, moves.valued.observation)
        encoded = self.target[_CENTRAL].encode(q_inputs[_CENTRAL])[0]
        time = self.step_moments.standardized(moves, learn)  # Without it, an ending at a fixed step would be noise.
        context = tf.concat([encoded[:, :, :1, : self._memory_size], time[:, :, None]], axis=-1)
        values = tf.stop_gradient(v.networks[_CENTRAL](v_inputs[_CENTRAL], context))[:, :, 0]

        discount, in_play = self.teams.gamma * moves.discount, tf.not_equal(moves.team_weights, 0)
        reward = self.units.rewards(moves.reward, discount, in_play, moves.task_id, learn)
        targets = reward + tf.where(discount > 0, discount * values[:, 1:, :count], 0.0)

        rows = self.actors.rows(moves)
        actions, columns = self._joint_actions(rows, time[:, :-1])
        twins = self.target[_CENTRAL].decode(encoded[:, :-1, None], actions)
        twins = tf.stop_gradient(tf.gather(tf.reshape(twins, [*discount.shape[:2], -1, _TWINS]), columns, axis=2))
        q_values = tf.reduce_min(twins, axis=-1)

        advantages = tf.where(moves.acted, (q_values - values[:, :-1])[..., count:], 0.0)
        advantages, beta = map(self.actors.team.split, self._scaled(advantages, twins[:, :, count:], moves, learn))

        def rows_of(learners: Learners, inputs: Nest, weights: tf.Tensor, *extra: tf.Tensor) -> dict[str, Rows]:
            return learners.rows_of(moves, time_slice(inputs, 0, -1), {_CENTRAL: weights}, extra={_CENTRAL: extra})

        q_weights, targets = (tf.repeat(x, _TWINS, axis=-1) for x in (moves.team_weights, targets))
        v_weights = tf.concat([moves.team_weights, moves.weights], axis=-1)[:, :, None]
        return _Batch(
            rows_of(q, q_inputs, q_weights, actions[:, :, 0], targets),
            rows_of(v, v_inputs, v_weights, context[:, :-1], q_values[:, :, None]),
            {name: own._replace(advantages=advantages[name], extra=beta[name]) for name, own in rows.items()},
        )

    def _scaled(
        self, advantages: tf.Tensor, twins: tf.Tensor, moves: Moves, learn: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `[B, T, N]` advantages with a standard deviation of 1, and each one's β.

        Under weights of exp(β advantage), errors of variance e² promise a gain of β e² that is not there, and a policy
        that chases it does far worse than the log. So β is at most 1 / (disagreement_penalty e²). The twins'
        difference shows e.
        """
        if learn:
            self.advantage_moments.update(advantages, moves.acted, moves.task_id)
            self.disagreement_moments.update(twins[..., 0] - twins[..., 1], moves.acted, moves.task_id)
        spread, error = (x.mean_and_std(moves.task_id)[1] for x in (self.advantage_moments, self.disagreement_moments))
        beta = tf.minimum(self._inverse_temperature, 1 / (self._disagreement_penalty * tf.square(error / spread)))
        return advantages / spread, tf.broadcast_to(beta, advantages.shape)

    def _joint_actions(self, rows: Mapping[str, Rows], time: tf.Tensor) -> tuple[tf.Tensor, np.ndarray]:
        """Returns the joint actions to value, and which value is each team's, and then each agent's.

        They are `[B, T, variants, networks, joint size + 1]`, with the time last. The first variant is the logged one.
        In each other, one agent of each team acts as logged, and its teammates act greedily.
        """
        policy, team_of, count = self.actors.policy, self.teams.team_of, self.teams.count
        groups = self.actors.team.groups
        widths = [policy.spaces[name].encoded_size for name, group in groups.items() for _ in group.agents]
        places = np.array([np.sum(team_of[:index] == own) for index, own in enumerate(team_of)])
        variants = places + 1 if places.any() else places

        def joined(actions: Callable[[str], Flat]) -> tf.Tensor:
            parts = [ops.zero_unless(rows[x].weights != 0, policy.spaces[x].encode(actions(x))) for x in groups]
            return tf.concat([tf.reshape(x, [*time.shape[:2], 1, 1, -1]) for x in parts], axis=-1)

        joint = joined(lambda name: rows[name].action)
        if variants.any():
            greedy = tf.stop_gradient(joined(lambda name: policy.evaluate(name, rows[name].inputs).mode()))
            variant = np.arange(variants.max() + 1)[:, None, None]
            joint = tf.where((variant == 0) | (variant == np.repeat(variants, widths)), joint, greedy)
        joint = tf.where(np.repeat(np.arange(count), _TWINS)[:, None] == np.repeat(team_of, widths), joint, 0.0)
        time = tf.broadcast_to(time[:, :, None, None], [*joint.shape[:-1], 1])
        return tf.concat([joint, time], axis=-1), np.concatenate([np.arange(count), variants * count + team_of])

    def _decisions(self) -> None:
        """Returns `None`, so that replay skips no move: one in which a team waits has a value like any other."""

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        batch = self._batch(self.teams.moves(experience, weights), learn=False)
        stats = self.v_learners.evaluate(self._expectile_loss, batch.v) | self.q_learners.evaluate(
            self._q_loss, batch.q
        )
        stats |= self.actors.evaluate(self._weighted_cloning_loss, batch.actors)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"] + stats["value_loss"], stats)
