"""One centralised Q-critic, and actors that improve against it (Zhong et al. 2024)."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import gin
import numpy as np
import tensorflow as tf

from tf_marl import ops, rng
from tf_marl._errors import UsageError
from tf_marl._runtime.module import Module
from tf_marl.agents._parts._actors import Actor, Actors
from tf_marl.agents._parts._learner import Loss, means
from tf_marl.agents._parts._learners import Order
from tf_marl.agents._parts._rows import Rows
from tf_marl.agents._parts._target_update import TargetUpdate
from tf_marl.agents._parts._teams import Teams
from tf_marl.agents._parts._value_scale import ValueScale
from tf_marl.agents._parts._windows import Window, Windows
from tf_marl.distributions import Flat
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture, TeamNetworks
from tf_marl.networks.features import CENTRAL, repeated
from tf_marl.networks.mlp import for_critic
from tf_marl.ops import Stats, pick, zero_unless
from tf_marl.ops.arrays import dims
from tf_marl.ops.loops import prefixed
from tf_marl.ops.losses import concat_agents
from tf_marl.optim import GradientCombiner, Updater, UpdateRule
from tf_marl.settings import or_default

# From an actor's distribution and a seed to the action that its teammates are to expect.
Choose: TypeAlias = Callable[[Any, tf.Tensor], Flat]


class _ValueContext(NamedTuple):
    """What an actor's value depends on besides its own action."""

    state: tf.Tensor
    others: tf.Tensor
    offset: tf.Tensor
    team: tf.Tensor


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class QCritic:
    """Builds an off-policy actor-critic's centralised Q(state, joint action).

    Attributes:
      network: How to build the critic's network.
      update: Its optimizer, clipping and combiner.
      target_update: How target networks follow the trained ones.
      n_steps: The number of rewards in a target.
      normalize_rewards: Whether to scale each task's rewards to a root mean square of 1.
      sees_time: Whether it also gets the step of the episode. Where episodes terminate at a fixed step that the state
        does not show, the end is otherwise unpredictable, and that noise hides the actions' effects.
      share_encoder: Whether it sees images through the actors' own encoders, as in SAC-AE. Its loss and the auxiliary
        ones then train the encoders, and the policy's loss does not. It reads all observations, and no global state.
      scale_values: Whether its outputs are multiplied by the size that the rewards add up to, and so stay near 1.
    """

    network: Architecture | None = None
    update: UpdateRule | None = None
    target_update: TargetUpdate | None = None
    n_steps: int = 1
    normalize_rewards: bool = True
    sees_time: bool = False
    share_encoder: bool = False
    scale_values: bool = False

    def __call__(self, actors: Actors, teams: Teams, ensemble: int, seed: int) -> "JointQ":
        """Builds a `JointQ` with these settings."""
        return JointQ(actors, teams, ensemble, seed, self)


class JointQ(Module):
    """Each team's Q(state, joint action), learned from n-step targets.

    For another head or loss, a subclass sets `outputs`, and overrides `returns`, `value_loss` or both. Those two work
    in the units of the outputs, which `QCritic.scale_values` keeps near 1.

    Args:
      actors: Whose actions it values.
      teams: Whose rewards count.
      ensemble: The number of critics. Targets take the least of their values.
      seed: Seeds the initial weights.
      settings: A `QCritic`.

    Attributes:
      networks: The `TeamNetworks`.
      target: Their target copy.
      target_update: The `TargetUpdate`.
      windows: The `Windows` that it learns from.
      value_scale: The `ValueScale`, or `None`.
      optimizer: The `Updater`.
      outputs: The number of outputs that a critic has for each team.
    """

    outputs = 1

    def __init__(
        self, actors: Actors, teams: Teams, ensemble: int = 1, seed: int = 0, settings: QCritic | None = None
    ) -> None:
        super().__init__()
        settings = or_default(settings, QCritic)
        rule, tasks = or_default(settings.update, UpdateRule, "critic"), len(actors.team.tasks)
        architecture = or_default(settings.network, Architecture, "critic")
        splits_batches = bool(tasks) and isinstance(rule.combiner, GradientCombiner)
        architecture = dataclasses.replace(architecture, model=for_critic(architecture.model, splits_batches))
        self.networks = TeamNetworks(
            actors.team,
            architecture,
            teams.count * self.outputs,
            view="state",
            extra=actors.policy.joint_size + settings.sees_time,
            output_gain=0.1,
            ensemble=ensemble,
            _encoders_of=actors.networks if settings.share_encoder else None,
            seed=rng.as_seed(seed, "critic"),
        )
        if splits_batches and self.networks[CENTRAL].normalizes_batches:
            raise UsageError(
                "The critic's model normalises batches, but its gradient combiner splits each batch by task. "
                "Set `critic/Mlp.batch_norm = False` and `critic/Mlp.layer_norm = True`."
            )
        self.target, self.target_update = self.networks.target(), or_default(settings.target_update, TargetUpdate)
        self.windows = Windows(
            actors, teams, self.networks, settings.n_steps, settings.normalize_rewards, settings.sees_time
        )
        self.value_scale = ValueScale(teams) if settings.scale_values else None
        self.optimizer = Updater(self.networks[CENTRAL].trainable_variables, rule, tasks, actors.clock)
        with self._unnamed():
            self._actors, self._teams, self._team = actors, teams, actors.team

    def returns(self, outputs: tf.Tensor) -> tf.Tensor:
        """Returns the `[..., S]` equally likely returns that `[..., outputs]` stand for. The value is their mean."""
        return outputs

    def value_loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Returns the `[...]` loss of `[..., outputs]` against `[..., S]` targets. By default it is a squared error."""
        return ops.value_loss(*(tf.reduce_mean(x, axis=-1) for x in (self.returns(outputs), targets)))

    def targets(self, window: Window, actions: Mapping[str, Flat], bonus: tf.Tensor | float = 0.0) -> tf.Tensor:
        """Returns `[B, L, M]` targets: the n-step reward, plus the target critics' least value of the later frames.

        With S `returns` for each value, they are `[B, L, M, S]`, from the returns of the critic whose value is least.

        Args:
          window: The window.
          actions: Each group's actions in the frames of `window.later`.
          bonus: What each agent adds to its team's value there, such as its entropy.
        """
        alive = window.later(window.acting)
        states = self.target.refreshed(window.critic_inputs)[CENTRAL]
        # Normalised by the rows that the critics train on. The later frames' own statistics would hide how they differ.
        target = self.target[CENTRAL].normalized_for(window.now(states), *self._taken(window))
        outputs = target(window.later(states), self._joined(actions, alive, window.later(window.time)))
        returns = _of_least(tf.unstack(self._scale() * self.returns(self._by_team(outputs)), axis=2))
        returns += self._teams.team_sum(tf.where(alive, bonus, 0.0))[..., None]
        teams, count = returns.shape[-2:]
        columns = np.repeat(np.arange(teams, dtype=np.int32), count)
        targets = window.targets(tf.reshape(returns, [-1, 1, len(columns)]), columns)
        return targets if count == 1 else tf.reshape(targets, [*targets.shape[:2], teams, count])

    def fit(self, window: Window, targets: tf.Tensor, seed: tf.Tensor) -> Stats:
        """Takes one gradient step of every critic towards the targets, and returns the statistics."""
        moves, data = window.moves, self._data(window, targets)
        if self.value_scale:
            self.value_scale.update(moves._replace(reward=window.now(window.whole.reward)))
        task_ids = None if moves.task_id is None else moves.task_id[:, 0]
        return prefixed("critic", self.optimizer.fit(self._loss, data, moves.team_weights, task_ids, seed=seed))

    def evaluate(self, window: Window, targets: tf.Tensor) -> Stats:
        """Returns the critics' mean loss and statistics, without taking a gradient step."""
        return prefixed("critic", means(self._loss(self._data(window, targets), False), window.moves.team_weights))

    def move_target(self) -> None:
        """Moves the target critics towards the trained ones."""
        self.target_update.apply(self.target, self.networks, self._actors.clock)

    def improve_actors(
        self,
        window: Window,
        loss_fn: Loss,
        order: Order,
        seed: tf.Tensor,
        choose: Choose | None,
        when: bool | tf.Tensor = True,
    ) -> Stats:
        """Trains each actor to minimise `loss_fn(actor, rows)`, which may call `values` for its actions' Q-values.

        Args:
          window: The window.
          loss_fn: The actors' loss.
          order: Unless it is `"simultaneous"`, each actor sees the new actions of the actors before it.
          seed: Seeds the order and the choices.
          choose: Gives a teammate's action, from its distribution and a seed. With `None`, teammates keep to the
            replayed actions.
          when: If it is false, nobody learns.
        """
        joint_seed, turns_seed = rng.split(seed)
        state, choose = self._state(window), choose if len(self._team.agents) > 1 else None

        def turn(actor: Actor, joint: dict[str, tf.Tensor]) -> tuple[dict[str, tf.Tensor], Stats]:
            rows = actor.own(self._rows(window, state, joint))
            stats = actor.fit(loss_fn, rows)
            if choose is None or order == "simultaneous":
                return joint, stats
            action = choose(actor(rows.inputs), rng.fold_in(rng.fold_in(actor.seed, -2), 1))
            improved = self._encoded(actor.group, action, rows)[:, :, None]
            is_own = tf.equal(tf.range(joint[actor.group].shape[2]), actor.place)[:, None]
            return joint | {actor.group: tf.where(is_own, improved, joint[actor.group])}, stats

        return self._actors.in_turn(turn, self._joint_action(window, choose, joint_seed), order, turns_seed, when)

    def evaluate_actors(self, window: Window, loss_fn: Loss, seed: tf.Tensor, choose: Choose | None) -> Stats:
        """Returns the actors' mean loss and statistics, without taking a gradient step."""
        joint_seed, loss_seed = rng.split(seed)
        rows = self._rows(window, self._state(window), self._joint_action(window, choose, joint_seed))
        return self._actors.evaluate(loss_fn, rows, loss_seed)

    def values(self, actor: Actor, rows: Rows, continuous: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the team's `[..., combinations, ensemble]` Q-values for each combination of the actor's choices.

        Args:
          actor: The actor that the loss function was given.
          rows: The rows that the loss function was given.
          continuous: `[..., reals]`, the continuous part of its action, if it has one. Gradients reach it.
        """
        context, table = rows.for_joint_q, actor.space.combinations
        candidates = {"discrete": tf.broadcast_to(table, [*rows.weights.shape, *table.shape])} if table.size else {}
        if continuous is not None:
            candidates["continuous"] = tf.repeat(continuous[..., None, :], actor.space.combination_count, axis=-2)
        own = actor.space.encode(candidates)
        placement = tf.one_hot(context.offset[..., None] + tf.range(own.shape[-1]), context.others.shape[-1])
        joint = context.others[..., None, :] + tf.reduce_sum(own[..., None] * placement[..., None, :, :], axis=-2)
        outputs = self.networks[CENTRAL].detached().decode(context.state[..., None, :, :], joint[..., None, :])
        return pick(self._value(self._by_team(outputs)), context.team[..., None, None])

    def _by_team(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reshape(outputs, [*dims(outputs)[:-1], self._teams.count, self.outputs])

    def _value(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self._scale() * self.returns(outputs), axis=-1)

    def _scale(self) -> tf.Tensor | float:
        return self.value_scale()[:, None] if self.value_scale else 1.0

    def _taken(self, window: Window) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the replayed joint actions as the critics' input, and whether each move counts for any team."""
        actions = {name: rows.action for name, rows in window.rows.items()}
        counted = tf.reduce_any(tf.not_equal(window.moves.team_weights, 0), axis=-1)
        return self._joined(actions, window.moves.acted, window.now(window.time)), counted

    def _data(self, window: Window, targets: tf.Tensor) -> Nest:
        state = window.now(window.critic_inputs[CENTRAL])
        return state, *self._taken(window), tf.reshape(targets, [*window.end.shape, -1])

    def _loss(self, data: Nest, training: bool = True) -> tuple[tf.Tensor, Stats]:
        state, action, counted, targets = data
        outputs = self._by_team(self.networks[CENTRAL].on_counted(state, action, counted, training))
        losses = self.value_loss(outputs, tf.repeat((targets / self._scale())[:, :, None], outputs.shape[2], axis=2))
        stats = {"value": tf.reduce_mean(self._value(outputs), axis=2), "target": tf.reduce_mean(targets, axis=-1)}
        return tf.reduce_mean(losses, axis=2), stats

    def _state(self, window: Window) -> tf.Tensor:
        return tf.stop_gradient(self.networks[CENTRAL].encode(window.now(window.critic_inputs)[CENTRAL])[0])[:, :, None]

    def _rows(self, window: Window, state: tf.Tensor, joint: dict[str, tf.Tensor]) -> dict[str, Rows]:
        groups, spaces = self._team.groups, self._actors.policy.spaces
        widths = [spaces[name].encoded_size for name, group in groups.items() for _ in group.agents]
        offsets, teams = (
            self._team.split(tf.broadcast_to(tf.cast(by_agent, tf.int32), window.moves.weights.shape))
            for by_agent in (np.cumsum(widths) - widths, self._teams.team_of)
        )
        rows, time = {}, window.now(window.time)[:, :, None]
        for (name, group), others in zip(groups.items(), ops.others_actions([joint[x] for x in groups]), strict=True):
            others = tf.concat([others, repeated(time, group.size)], axis=-1)
            context = _ValueContext(repeated(state, group.size), others, offsets[name], teams[name])
            rows[name] = window.rows[name]._replace(for_joint_q=context)
        return rows

    def _joint_action(self, window: Window, choose: Choose | None, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        joint = {}
        for index, (name, rows) in enumerate(window.rows.items()):
            action = rows.action
            if choose:
                action = choose(self._actors.policy.evaluate(name, rows.inputs), rng.fold_in(seed, index))
            joint[name] = self._encoded(name, action, rows)
        return joint

    def _encoded(self, group: str, action: Flat, rows: Rows) -> tf.Tensor:
        encoded = self._actors.policy.spaces[group].encode(action)
        return tf.stop_gradient(zero_unless(tf.not_equal(rows.weights, 0), encoded))

    def _joined(self, actions: Mapping[str, Flat], present: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        """Returns the critics' `[B, T, 1, extra]` input: the joint action, and with `sees_time` the episode's step."""
        flags, spaces = self._team.split(present), self._actors.policy.spaces
        joint = concat_agents([zero_unless(flags[name], spaces[name].encode(actions[name])) for name in flags])
        return tf.concat([joint, time], axis=-1)[:, :, None]


def _of_least(critics: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns the `[..., S]` returns of the critic whose mean return is least, entry by entry."""

    def lesser(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.reduce_mean(one - other, axis=-1, keepdims=True) > 0, other, one)

    return functools.reduce(lesser, critics)
