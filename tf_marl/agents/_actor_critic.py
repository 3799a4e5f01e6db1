"""Off-policy actors that improve against one centralised Q-critic (Zhong et al. 2024)."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import gin
import numpy as np
import tensorflow as tf

from tf_marl import ops, rng
from tf_marl._errors import require_choice
from tf_marl.agents._agent import LossInfo
from tf_marl.agents._learners import Learners, Order, Turn
from tf_marl.agents._objective import Credit, Objective
from tf_marl.agents._off_policy import Epsilon, OffPolicyAgent, Window
from tf_marl.agents._recording import critic_inputs
from tf_marl.agents._target_update import TargetUpdate
from tf_marl.agents._team_agent import means, or_default
from tf_marl.distributions._space import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, TeamNetworks
from tf_marl.networks._features import CENTRAL, repeated
from tf_marl.networks._network import Inputs
from tf_marl.ops._arrays import zero_unless
from tf_marl.ops._loops import Stats, prefixed
from tf_marl.ops._losses import pick, side_by_side
from tf_marl.optim import Updater, UpdateRule
from tf_marl.policies import ActorPolicy
from tf_marl.trajectories import Trajectory


class ActorRows(NamedTuple):
    """What an actor learns from.

    Attributes:
      inputs: Its own.
      situation: What each critic sees besides the actions.
      others: The encoded joint action, without its own part.
      offset: Where its own part starts.
      team: The index of its team.
      extra: What the algorithm adds.
    """

    inputs: Inputs
    situation: tf.Tensor
    others: tf.Tensor
    offset: tf.Tensor
    team: tf.Tensor
    extra: Nest


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class QCritic:
    """The settings of an off-policy actor-critic's centralised Q(state, joint action).

    Attributes:
      network: How to build it.
      update: Its optimizer, clipping and combiner.
      target_update: How target networks follow the trained ones.
      n_steps: The number of rewards in a target.
      normalize_rewards: Whether to scale each task's rewards to a root mean square of 1.
    """

    network: Architecture | None = None
    update: UpdateRule | None = None
    target_update: TargetUpdate | None = None
    n_steps: int = 1
    normalize_rewards: bool = True


class ActorCritic(OffPolicyAgent, abc.ABC):
    """The critic learns n-step targets. Then each actor improves, against the new actions of those before it.

    Attributes:
      critic: The `TeamNetworks` that give each team's Q(state, joint action).
    """

    def __init__(
        self,
        actors: ActorPolicy,
        objective: Objective | None,
        update: UpdateRule | None,
        settings: QCritic | None,
        order: Order,
        seed: int,
        *,
        critics: int,
        epsilon: Epsilon | None,
    ) -> None:
        require_choice("order", order, get_args(Order))
        team = actors.networks.team
        objective, settings = or_default(objective, Objective), or_default(settings, QCritic)
        critic = TeamNetworks(
            team,
            or_default(settings.network, Architecture, "critic"),
            Credit(team, objective).teams,
            view="state",
            extra=actors.joint_size,
            output_gain=0.1,
            ensemble=critics,
            seed=rng.as_seed(seed, "critic"),
        )
        super().__init__(actors, critic, objective, epsilon, settings.n_steps, settings.normalize_rewards, seed)
        self.critic, self._target_critic, self._order = critic, critic.target(), order
        self._target_update = or_default(settings.target_update, TargetUpdate)
        clock, rule = self.train_step_counter, or_default(settings.update, UpdateRule, "critic")
        self._critic_updater = Updater(critic[CENTRAL].trainable_variables, rule, len(team.tasks), clock)
        self._learners = Learners(actors.networks, or_default(update, UpdateRule, "actor"), clock)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        target_seed, critic_seed, actor_seed = rng.split(self._seeds.next(), 3)
        window = self._window(experience, weights, learn_scale=True)
        inputs = self._actor_inputs(window)
        state, data = self._critic_data(window, inputs, target_seed)
        critic = self._critic_updater.fit(
            self._critic_loss, data, window.moves.team_weights, window.task_ids, seed=critic_seed
        )
        stats = prefixed("critic", critic) | self._train_actors(window, window.now(inputs), state, actor_seed)
        self._target_update.apply(self._target_critic, self.critic, self.train_step_counter)
        self._observe(window, self._actors.networks, self.critic)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        target_seed, joint_seed, actor_seed = rng.split(self._seeds.peek(), 3)
        window = self._window(experience, weights, learn_scale=False)
        inputs = self._actor_inputs(window)
        state, data = self._critic_data(window, inputs, target_seed)
        stats = prefixed("critic", means(self._critic_loss(data, training=False), window.moves.team_weights))
        inputs = window.now(inputs)
        rows = self._actor_rows(window, inputs, self._situation(state), self._joint_action(window, inputs, joint_seed))
        results = {name: self._actor_loss(name, own, actor_seed, False) for name, own in rows.items()}
        stats |= prefixed("actor", self._team_means(results, window.moves.weights))
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _critic_data(self, window: Window, inputs: Mapping[str, Inputs], seed: tf.Tensor) -> tuple[Inputs, Nest]:
        observation = window.experience.observation
        state = critic_inputs(self.critic, window.experience, observation)
        alive = window.then(self._team.flags(observation, "alive"))
        actions, bonus = self._next_actions(window, inputs, seed)
        next_state = window.then(self._target_critic.refreshed(state))[CENTRAL]
        values = self._target_critic[CENTRAL](next_state, self._joined(actions, alive))
        values = tf.reduce_min(values, axis=2) + self._credit.team_sum(tf.where(alive, bonus, 0.0))
        targets = window.targets(values, np.arange(self._credit.teams, dtype=np.int32))
        now = window.now(self.critic.refreshed(state))[CENTRAL]
        return now, (now, self._joined(window.action, tf.not_equal(window.moves.weights, 0)), targets)

    def _critic_loss(self, data: Nest, training: bool = True) -> tuple[tf.Tensor, Stats]:
        state, action, targets = data
        values = self.critic[CENTRAL](state, action, training)
        losses = tf.reduce_mean(ops.value_loss(values, targets[:, :, None]), axis=2)
        return losses, {"value": tf.reduce_mean(values, axis=2), "target": targets}

    def _train_actors(self, window: Window, inputs: Mapping[str, Inputs], state: Inputs, seed: tf.Tensor) -> Stats:
        joint_seed, turns_seed = rng.split(seed)
        weights, situation = self._team.split(window.moves.weights), self._situation(state)
        alone = len(self._team.agents) == 1

        def play(turn: Turn, joint: dict[str, tf.Tensor]) -> tuple[dict[str, tf.Tensor], Stats]:
            loss_seed, action_seed = rng.split(rng.fold_in(turn.seed, -2))
            rows, own_weights = turn.own(self._actor_rows(window, inputs, situation, joint)), turn.own(weights)

            def loss_fn(group: str, part: ActorRows) -> tuple[tf.Tensor, Stats]:
                return self._actor_loss(group, part, loss_seed, True)

            stats = self._learners.fit(turn, loss_fn, rows, own_weights, window.moves.task_id)
            if self._order == "simultaneous" or alone:
                return joint, stats
            improved = self._encoded(turn.group, rows.inputs, tf.not_equal(own_weights, 0), action_seed)
            is_own = tf.equal(tf.range(joint[turn.group].shape[2]), turn.place)[:, None]
            return joint | {turn.group: tf.where(is_own, improved[:, :, None], joint[turn.group])}, stats

        joint = self._joint_action(window, inputs, joint_seed)
        return prefixed("actor", self._learners.take_turns(play, joint, self._order, turns_seed))

    @abc.abstractmethod
    def _actor_loss(self, group: str, rows: ActorRows, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Stats]:
        """The loss of each row, and statistics."""

    def _next_actions(
        self, window: Window, inputs: Mapping[str, Inputs], seed: tf.Tensor
    ) -> tuple[dict[str, Flat], tf.Tensor | float]:
        """The actions in the frames to bootstrap from, and what each agent adds to the value there."""
        return {name: self._actors.evaluate(name, own).mode() for name, own in window.then(inputs).items()}, 0.0

    def _choose(self, distribution: Any, seed: tf.Tensor) -> Flat:
        """The action that teammates are to expect."""
        return distribution.mode()

    def _actor_extra(self, window: Window) -> Mapping[str, Nest]:
        return dict.fromkeys(self._team.groups, ())

    def _q_values(self, group: str, rows: ActorRows, candidates: Flat) -> tf.Tensor:
        """`[..., A, critics]`: the team's value if the agent took each of A `[..., A, entries]` candidates."""
        own = self._actors.spaces[group].encode(candidates)
        placement = tf.one_hot(rows.offset[..., None] + tf.range(own.shape[-1]), rows.others.shape[-1])
        joint = rows.others[..., None, :] + tf.reduce_sum(own[..., None] * placement[..., None, :, :], axis=-2)
        values = self.critic[CENTRAL].detached().decode(rows.situation[..., None, :, :], joint[..., None, :])
        return pick(values, rows.team[..., None, None])

    def _combinations(self, group: str, rows: ActorRows) -> Flat:
        """Every combination of an agent's choices, as candidates for `_q_values`."""
        table = self._actors.spaces[group].combinations
        return {"discrete": tf.broadcast_to(table, [*rows.team.shape, *table.shape])} if table.size else {}

    def _situation(self, state: Inputs) -> tf.Tensor:
        return tf.stop_gradient(self.critic[CENTRAL].encode(state)[0])[:, :, None]

    def _actor_rows(
        self, window: Window, inputs: Mapping[str, Inputs], situation: tf.Tensor, joint: dict[str, tf.Tensor]
    ) -> dict[str, ActorRows]:
        others, extra = ops.others_actions([joint[name] for name in self._team.groups]), self._actor_extra(window)
        widths = [self._actors.spaces[name].encoded_size for name, x in self._team.groups.items() for _ in x.agents]
        offsets, teams = (
            self._team.split(tf.broadcast_to(tf.cast(by_agent, tf.int32), window.moves.weights.shape))
            for by_agent in (np.cumsum(widths) - widths, self._credit.team_of)
        )
        return {
            name: ActorRows(
                inputs[name], repeated(situation, group.size), rest, offsets[name], teams[name], extra[name]
            )
            for (name, group), rest in zip(self._team.groups.items(), others, strict=True)
        }

    def _joint_action(self, window: Window, inputs: Mapping[str, Inputs], seed: tf.Tensor) -> dict[str, tf.Tensor]:
        acted = self._team.split(tf.not_equal(window.moves.weights, 0))
        return {
            name: self._encoded(name, inputs[name], acted[name], rng.fold_in(seed, i)) for i, name in enumerate(acted)
        }

    def _encoded(self, group: str, inputs: Inputs, acted: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        action = self._choose(self._actors.evaluate(group, inputs), seed)
        return tf.stop_gradient(zero_unless(acted, self._actors.spaces[group].encode(action)))

    def _joined(self, actions: Mapping[str, Flat], present: tf.Tensor) -> tf.Tensor:
        """The critics' `[B, T, 1, joint_size]` input."""
        flags, spaces = self._team.split(present), self._actors.spaces
        encoded = [zero_unless(flags[name], spaces[name].encode(actions[name])) for name in flags]
        return side_by_side(encoded)[:, :, None]
