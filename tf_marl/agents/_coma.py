"""COMA."""

import dataclasses
from typing import Any, NamedTuple

import gin
import tensorflow as tf

from tf_marl import ops, rng
from tf_marl._errors import require_count, require_range
from tf_marl.agents._action_kinds import require_actions
from tf_marl.agents._agent import LossInfo
from tf_marl.agents._learners import Learners
from tf_marl.agents._objective import Moves, Objective
from tf_marl.agents._recording import critic_inputs, recording
from tf_marl.agents._target_update import TargetUpdate
from tf_marl.agents._team_agent import TeamAgent, or_default
from tf_marl.agents._v_critic import return_moments
from tf_marl.distributions._space import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, TeamNetworks
from tf_marl.networks._network import Inputs
from tf_marl.ops._arrays import time_slice, where, zero_unless
from tf_marl.ops._loops import Stats, prefixed
from tf_marl.ops._losses import pick
from tf_marl.optim import UpdateRule
from tf_marl.policies import ActorPolicy
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory


class _Frames(NamedTuple):
    """One group's `[B, T, n, ...]` view of a batch."""

    actor_inputs: Inputs
    critic_inputs: Inputs
    probs: tf.Tensor
    action: Flat
    others: tf.Tensor


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class ComaCritic:
    """The settings of COMA's centralised critic.

    Attributes:
      network: How to build it. The agents of a group always share it.
      update: Its optimizer, clipping and combiner.
      target_update: How the target critic follows it.
      td_lambda: λ.
      epochs: Its passes over each batch. The actors take one step.
      minibatches: The shuffled parts of each pass.
    """

    network: Architecture | None = None
    update: UpdateRule | None = None
    target_update: TargetUpdate | None = None
    td_lambda: float = 0.8
    epochs: int = 2
    minibatches: int = 4

    def __post_init__(self) -> None:
        require_range(0, 1, td_lambda=self.td_lambda)
        require_count(epochs=self.epochs, minibatches=self.minibatches)


@gin.configurable(module="tf_marl.agents")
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
      critic: The critic's settings.
      entropy_coefficient: The weight of the entropy bonus.
      normalize: Whether the critic learns standardised returns, and the actors standardised advantages.
      seed: Seeds the initial weights, the drawn actions and the shuffles.

    Attributes:
      critic: The critic's `TeamNetworks`.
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
        entropy_coefficient: float = 0.01,
        normalize: bool = True,
        seed: int = 0,
    ) -> None:
        require_range(entropy_coefficient=entropy_coefficient)
        team, settings = Team.from_specs(time_step_spec, action_spec), or_default(critic, ComaCritic)
        require_actions(team, "COMA", continuous=False)
        actors = ActorPolicy(time_step_spec, action_spec, or_default(network, Architecture, "actor"), seed=seed)
        architecture = or_default(settings.network, Architecture, "critic")
        shared = dataclasses.replace(architecture, share_weights=True, agent_id=True)
        outputs = {name: space.combination_count for name, space in actors.spaces.items()}
        critic_seed = rng.as_seed(seed, "critic")
        q_networks = TeamNetworks(
            team, shared, outputs, view="agent", extra=actors.joint_size, output_gain=0.01, seed=critic_seed
        )
        super().__init__(actors, recording(actors, q_networks, seed), or_default(objective, Objective), seed)
        self.critic, self._target = q_networks, q_networks.target()
        self._target_update = or_default(settings.target_update, TargetUpdate)
        self._lambda, self._entropy_coefficient, self._normalize = settings.td_lambda, entropy_coefficient, normalize
        self._return_moments = return_moments(len(team.agents), team)
        clock, critic_rule = self.train_step_counter, or_default(settings.update, UpdateRule, "critic")
        self._actor_learners = Learners(actors.networks, or_default(update, UpdateRule, "actor"), clock)
        self._critic_learners = Learners(q_networks, critic_rule, clock, settings.epochs, settings.minibatches)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        action_seed, critic_seed, actor_seed = rng.split(self._seeds.next(), 3)
        moves = self._credit.moves(experience, weights)
        frames, returns = self._frames_and_returns(experience, moves, action_seed)
        if self._normalize:
            self._return_moments.update(returns, tf.not_equal(moves.weights, 0), moves.task_id)

        by_group = self._team.split(moves.weights)
        rows = self._critic_rows(frames, returns, moves)
        critic = self._critic_learners.fit_all(self._critic_loss, rows, by_group, moves.task_id, critic_seed)
        rows, values = self._actor_rows(frames, returns, moves)
        actor = self._actor_learners.fit_all(self._actor_loss, rows, by_group, moves.task_id, actor_seed)

        self._target_update.apply(self._target, self.critic, self.train_step_counter)
        for networks in self._actors.networks, self.critic:
            networks.observe(time_slice(experience.observation, 0, -1), moves.counted)
        return _loss_info(actor, critic, values)

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self._credit.moves(experience, weights)
        frames, returns = self._frames_and_returns(experience, moves, rng.fold_in(self._seeds.peek(), 0))
        critic_rows = self._critic_rows(frames, returns, moves)
        actor_rows, values = self._actor_rows(frames, returns, moves)
        actor, critic = (
            self._team_means({name: loss_fn(name, own, False) for name, own in rows.items()}, moves.weights)
            for loss_fn, rows in ((self._actor_loss, actor_rows), (self._critic_loss, critic_rows))
        )
        return _loss_info(actor, critic, values)

    def _frames_and_returns(
        self, experience: Trajectory, moves: Moves, seed: tf.Tensor
    ) -> tuple[dict[str, _Frames], tf.Tensor]:
        inputs = self._actors.inputs(experience._replace(observation=moves.observation))
        taken, actions, probs, encoded = self._actors.taken(experience), {}, {}, []
        recorded = self._team.split(tf.pad(tf.not_equal(moves.weights, 0), [[0, 0], [0, 1], [0, 0]]))
        for index, (name, space) in enumerate(self._actors.spaces.items()):
            distribution = self._actors.evaluate(name, inputs[name])
            probs[name] = tf.stop_gradient(distribution.parts["discrete"].combination_probs())
            actions[name] = where(recorded[name], taken[name], distribution.sample(rng.fold_in(seed, index)))
            encoded.append(zero_unless(moves.observation["groups"][name]["alive"], space.encode(actions[name])))
        others = dict(zip(actions, ops.others_actions(encoded), strict=True))
        seen = critic_inputs(self.critic, experience, moves.observation)
        frames = {name: _Frames(inputs[name], seen[name], probs[name], actions[name], others[name]) for name in inputs}

        next_values = self._taken_values(self._target(seen, others), frames)
        values = self._return_moments.denormalize(next_values, moves.observation.get("task_id"))
        return time_slice(frames, 0, -1), tf.stop_gradient(self._credit.returns(moves, values, self._lambda, True))

    def _critic_rows(self, frames: dict[str, _Frames], returns: tf.Tensor, moves: Moves) -> dict[str, Nest]:
        targets = self._team.split(self._return_moments.normalize(returns, moves.task_id))
        return {name: (own.critic_inputs, own.others, own.action, targets[name]) for name, own in frames.items()}

    def _critic_loss(self, group: str, rows: Nest, training: bool = True) -> tuple[tf.Tensor, Stats]:
        inputs, others, action, targets = rows
        values = pick(self.critic[group](inputs, others, training), self._actors.spaces[group].combination(action))
        return ops.value_loss(values, targets), {}

    def _actor_rows(self, frames: dict[str, _Frames], returns: tf.Tensor, moves: Moves) -> tuple[Nest, Stats]:
        q_values, by_group = {}, {}
        for name, own in frames.items():
            q_values[name] = tf.stop_gradient(self.critic[name](own.critic_inputs, own.others))
            action = self._actors.spaces[name].combination(own.action)
            by_group[name] = ops.counterfactual_advantage(q_values[name], own.probs, action)
        mean, std = self._return_moments.mean_and_std(moves.task_id)
        advantages, predicted = std * self._team.join(by_group), mean + std * self._taken_values(q_values, frames)
        reported = {"advantage_mean": advantages, "pred_q_mean": predicted, "target_q_mean": returns}
        stats = {name: ops.masked_mean(values, tf.not_equal(moves.weights, 0)) for name, values in reported.items()}
        by_group = self._team.split(
            self._credit.standardize(advantages, moves, True) if self._normalize else advantages
        )
        return {name: (own.actor_inputs, own.action, by_group[name]) for name, own in frames.items()}, stats

    def _actor_loss(self, group: str, rows: Nest, training: bool = True) -> tuple[tf.Tensor, Stats]:
        inputs, action, advantages = rows
        distribution = self._actors.evaluate(group, inputs, training)
        log_prob, entropy = tf.reduce_sum(distribution.log_prob(action), axis=-1), distribution.entropy()
        return -advantages * log_prob - self._entropy_coefficient * entropy, {"entropy": entropy}

    def _taken_values(self, q_values: dict[str, tf.Tensor], frames: dict[str, _Frames]) -> tf.Tensor:
        spaces = self._actors.spaces
        return self._team.join(
            {name: pick(q, spaces[name].combination(frames[name].action)) for name, q in q_values.items()}
        )


def _loss_info(actor: Stats, critic: Stats, values: Stats) -> LossInfo:
    stats = prefixed("actor", actor) | prefixed("critic", critic) | values
    stats["coma_loss"] = stats.pop("actor_loss")
    return LossInfo(stats["coma_loss"] + stats["critic_loss"], stats)
