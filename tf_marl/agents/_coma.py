"""COMA."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import gin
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
    ReturnMoments,
    Rows,
    StepMoments,
    TargetUpdate,
    TeamAgent,
    critic_inputs,
    require_actions,
)
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, Inputs, TeamNetworks
from tf_marl.ops import Stats
from tf_marl.optim import Coefficient, UpdateRule, first_values, value_at
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory


class _Choice(NamedTuple):
    """One group's `[B, T, n, ...]` choices, and what the critic sees of them."""

    seen: Inputs
    others: tf.Tensor
    action: tf.Tensor
    probs: tf.Tensor


@gin.configurable(module=__package__ or None)
@dataclasses.dataclass(frozen=True)
class ComaCritic:
    """Builds COMA's centralised critic, and holds its settings. A subclass may build other networks.

    Attributes:
      network: How to build the critic. The agents of a group always share its weights.
      update: Its optimizer, clipping and combiner.
      target_update: How the target critic follows the trained critic.
      td_lambda: λ. It may be a schedule.
      epochs: Its passes over each batch. The actors take one step.
      minibatches: The shuffled parts of each pass.
      sees_time: Whether `extra` ends with the step of the episode, as for a `QCritic`.
    """

    network: Architecture | None = None
    update: UpdateRule | None = None
    target_update: TargetUpdate | None = None
    td_lambda: Coefficient = 0.8
    epochs: int = 2
    minibatches: int = 4
    sees_time: bool = False

    def __post_init__(self) -> None:
        settings.require_range(0, 1, **first_values(td_lambda=self.td_lambda))
        settings.require_count(epochs=self.epochs, minibatches=self.minibatches)

    def __call__(self, actors: Actors, seed: int) -> Learners:
        """Builds the critics, which value each of an agent's actions, given the others' actions as `extra`."""
        architecture = settings.or_default(self.network, Architecture, "critic")
        networks = TeamNetworks(
            actors.team,
            dataclasses.replace(architecture, share_weights=True, agent_id=True),
            {name: space.combination_count for name, space in actors.policy.spaces.items()},
            view="agent",
            extra=actors.policy.joint_size + self.sees_time,
            output_gain=0.01,
            seed=rng.as_seed(seed, "critic"),
        )
        rule = settings.or_default(self.update, UpdateRule, "critic")
        return Learners(networks, rule, actors.clock, epochs=self.epochs, minibatches=self.minibatches)


@gin.configurable(module=__package__ or None)
class Coma(TeamAgent):
    """Counterfactual multi-agent policy gradients (Foerster et al. 2018).

    A centralised critic gives a Q-value for each of an agent's actions, from the state, the agent's observation and
    identity, and the others' actions. Actors follow the advantage of their action over their own average.

    Targets are TD(λ) on `[batch, time]` experience, and one-step on a flat `Transition`. Where no next joint action
    was recorded, it is drawn from the present policy.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same, with discrete actions only.
      objective: The discount and the teams.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      critic: Builds the critic.
      entropy_coefficient: The weight of the entropy bonus. It may be a schedule.
      normalize: Whether the critic learns standardised returns, and the actors standardised advantages.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights, the drawn actions and the shuffles.

    Attributes:
      critic: The critic's `TeamNetworks`.
      critic_learners: Their `Learners`.
      target_critic: Their target copy.
      return_moments: The critic's `ReturnMoments`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        objective: Objective | None = None,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        critic: ComaCritic | None = None,
        entropy_coefficient: Coefficient = 0.01,
        normalize: bool = True,
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        settings.require_range(**first_values(entropy_coefficient=entropy_coefficient))
        require_actions(Team.from_specs(time_step_spec, action_spec), "COMA", continuous=False)
        settings.require_builders(actors=actors)
        built = actors(time_step_spec, action_spec, None, network, update, seed=seed)
        critic = settings.or_default(critic, ComaCritic)
        learners = critic(built, seed)
        super().__init__(built, objective, critic=learners.networks, counts_steps=critic.sees_time, seed=seed)
        self.critic, self.critic_learners, self.target_critic = learners.networks, learners, learners.networks.target()
        self.return_moments = ReturnMoments(self.teams, len(built.team.tasks))
        self.step_moments = StepMoments() if critic.sees_time else None
        self._target_update = settings.or_default(critic.target_update, TargetUpdate)
        self._lambda, self._entropy_coefficient, self._normalize = critic.td_lambda, entropy_coefficient, normalize

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        action_seed, critic_seed, actor_seed = rng.split(self.seeds.next(), 3)
        moves = self.teams.moves(experience, weights, decisions_only=True)
        choices = self._choices(moves, action_seed, learn=True)
        returns = self._td_lambda_returns(moves, choices)
        self.return_moments.update(returns, moves.acted & self._normalize, moves.task_id)
        stats = self.critic_learners.at_once(self._critic_loss, self._critic_rows(moves, choices, returns), critic_seed)
        rows, values = self._counterfactual_rows(moves, choices, returns)
        stats |= self.actors.at_once(self._actor_loss, rows, actor_seed)
        self._target_update.apply(self.target_critic, self.critic, self.train_step_counter)
        self.return_moments.note_signal(moves)
        self.actors.observe(moves)
        self.critic_learners.observe(moves)
        return _loss_info(stats | values)

    def _choices(self, moves: Moves, seed: tf.Tensor, learn: bool) -> dict[str, _Choice]:
        """Returns each group's `_Choice` for all T + 1 frames. An action that was not recorded is sampled."""
        policy, frames = self.actors.policy, moves.valued
        inputs, taken, seen = policy.inputs(frames), policy.taken(frames), critic_inputs(self.critic, frames)
        recorded = self.actors.team.split(tf.pad(moves.acted, [[0, 0], [0, 1], [0, 0]]))
        acting = self.actors.team.split(self.actors.team.flags(frames.observation, "acting"))
        actions, probs, encoded = {}, {}, []
        for index, (name, space) in enumerate(policy.spaces.items()):
            distribution = policy.evaluate(name, inputs[name])
            action = ops.where(recorded[name], taken[name], distribution.sample(rng.fold_in(seed, index)))
            actions[name] = space.combination(action)
            probs[name] = tf.stop_gradient(distribution.parts["discrete"].combination_probs())
            encoded.append(ops.zero_unless(acting[name], space.encode(action)))
        others = dict(zip(actions, ops.others_actions(encoded), strict=True))
        if self.step_moments:
            step = self.step_moments.standardized(moves, learn)[:, :, None]
            others = {name: tf.concat([x, tf.repeat(step, x.shape[2], axis=2)], -1) for name, x in others.items()}
        return {name: _Choice(seen[name], others[name], actions[name], probs[name]) for name in actions}

    def _td_lambda_returns(self, moves: Moves, choices: dict[str, _Choice]) -> tf.Tensor:
        taken = {name: ops.pick(self.target_critic[name](x.seen, x.others), x.action) for name, x in choices.items()}
        values = self.return_moments.denormalize(self.actors.team.join(taken), moves.valued.observation.get("task_id"))
        values += self.return_moments.head_start(moves) if self._normalize else 0.0
        values = self.teams.fill_absent(values, self.actors.team.flags(moves.valued.observation, "acting"))
        return tf.stop_gradient(self.teams.returns(moves, values, value_at(self._lambda, self.train_step_counter)))

    def _critic_rows(self, moves: Moves, choices: dict[str, _Choice], returns: tf.Tensor) -> dict[str, Rows]:
        split, made = self.actors.team.split, ops.time_slice(choices, 0, -1)
        targets = split(self.return_moments.normalize(returns, moves.task_id))
        extra = {name: (own.others, own.action, targets[name]) for name, own in made.items()}
        seen = {name: own.seen for name, own in made.items()}
        return self.critic_learners.rows_of(moves, seen, split(moves.weights), extra=extra)

    def _critic_loss(self, critic: Learner, rows: Rows) -> tf.Tensor:
        others, action, targets = rows.extra
        return ops.value_loss(ops.pick(critic(rows.inputs, others), action), targets)

    def _counterfactual_rows(
        self, moves: Moves, choices: dict[str, _Choice], returns: tf.Tensor
    ) -> tuple[dict[str, Rows], Stats]:
        """Returns the actors' rows, with counterfactual advantages, and the mean advantage, Q-value and target."""
        gains, taken, join = {}, {}, self.actors.team.join
        for name, own in ops.time_slice(choices, 0, -1).items():
            q_values = tf.stop_gradient(self.critic[name](own.seen, own.others))
            gains[name] = ops.counterfactual_advantage(q_values, own.probs, own.action)
            taken[name] = ops.pick(q_values, own.action)
        mean, std = self.return_moments.mean_and_std(moves.task_id)
        advantages = std * join(gains)
        reported = {"advantage_mean": advantages, "pred_q_mean": mean + std * join(taken), "target_q_mean": returns}
        if self._normalize:
            advantages = self.teams.standardize(advantages, moves) * self.return_moments.trust(moves)
        rows = self.actors.rows(moves, advantages, self.actors.policy.inputs(moves.valued))
        return rows, {name: ops.masked_mean(values, moves.acted) for name, values in reported.items()}

    def _actor_loss(self, actor: Actor, rows: Rows) -> tuple[tf.Tensor, Stats]:
        distribution = actor(rows.inputs)
        log_prob, stats = tf.reduce_sum(distribution.log_prob(rows.action), axis=-1), actor.entropy_stats(distribution)
        weight = value_at(self._entropy_coefficient, self.train_step_counter)
        return -rows.advantages * log_prob - weight * stats["entropy"], stats

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self.teams.moves(experience, weights, decisions_only=True)
        choices = self._choices(moves, rng.fold_in(self.seeds.peek(), 0), learn=False)
        returns = self._td_lambda_returns(moves, choices)
        stats = self.critic_learners.evaluate(self._critic_loss, self._critic_rows(moves, choices, returns))
        rows, values = self._counterfactual_rows(moves, choices, returns)
        return _loss_info(stats | self.actors.evaluate(self._actor_loss, rows) | values)


def _loss_info(stats: Stats) -> LossInfo:
    stats["coma_loss"] = stats.pop("actor_loss")
    return LossInfo(stats["coma_loss"] + stats["critic_loss"], stats)
