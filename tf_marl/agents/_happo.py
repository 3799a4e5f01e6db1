"""HAPPO, and through its arguments HAA2C, MAPPO and IPPO."""

from collections.abc import Callable
from typing import Any, Literal

import gin
import tensorflow as tf

from tf_marl import ops, settings
from tf_marl.agents import (
    Actor,
    Actors,
    LossInfo,
    Magnet,
    Moves,
    Objective,
    Order,
    Rows,
    TeamAgent,
    VCritic,
    require_order,
)
from tf_marl.compilation import separately
from tf_marl.distributions import Stochastic
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.ops import Stats
from tf_marl.optim import Coefficient, UpdateRule, first_values, value_at
from tf_marl.trajectories import TimeStep, Trajectory


@gin.configurable(module=__package__ or None)
class Happo(TeamAgent):
    """Heterogeneous-agent PPO (Kuba et al. 2022).

    The agents update one at a time. Each maximises the clipped surrogate times a factor, the product of its
    predecessors' probability ratios. Then the critic learns.

    With `clip=None` this is HAA2C. With `order="simultaneous"` there is no factor, and it is MAPPO, or IPPO if the
    critic's view is `"local"`.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same.
      objective: The discount and the teams.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      critic: Builds the critic, such as `functools.partial(VCritic, view="local")`.
      order: `"random"`, `"fixed"` or `"simultaneous"`.
      clip: How far a ratio may move from 1 before the surrogate stops rewarding it, or `None`. It may be a schedule.
      entropy_coefficient: The weight of the entropy bonus. It may be a schedule. By default it is 0.01, or 0.05 with
        no clip, or 0.001 if all actions are continuous.
      aggregation: Whether an action's ratio is the `"product"` or the `"mean"` of its entries' ratios.
      epochs: Each actor's passes over a batch.
      minibatches: The shuffled parts of each pass.
      magnet: A `Magnet`, for games in which opponents hide things from each other.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights, the order and the shuffles.

    Attributes:
      critic: The `VCritic`.
      slow_copy: The magnet's `SlowCopy`, or `None`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        objective: Objective | None = None,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        critic: Callable[..., VCritic] = VCritic,
        order: Order = "random",
        clip: Coefficient | None = 0.2,
        entropy_coefficient: Coefficient | None = None,
        aggregation: Literal["product", "mean"] = "product",
        epochs: int = 5,
        minibatches: int = 2,
        magnet: Magnet | None = None,
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        require_order(order)
        settings.require_choice("aggregation", aggregation, ["product", "mean"])
        settings.require_positive_or_none(**first_values(clip=clip))
        settings.require_count(epochs=epochs, minibatches=minibatches)
        settings.require_builders(actors=actors, critic=critic)
        objective = settings.or_default(objective, Objective)
        options = {"emit_log_probability": True, "epochs": epochs, "minibatches": minibatches, "seed": seed}
        built = actors(time_step_spec, action_spec, Stochastic(), network, update, **options)
        values = critic(time_step_spec, objective=objective, seed=seed)
        super().__init__(built, objective, critic=values.networks, seed=seed)
        self.critic, self._order, self._aggregation = values, order, aggregation
        # With no clip, only the bonus keeps a policy from settling on an untrained critic's errors.
        for_choices = 0.05 if clip is None else 0.01
        self._clip, self._entropy_coefficient = clip, built.entropy_coefficient(entropy_coefficient, for_choices)
        self.slow_copy = magnet and settings.or_default(magnet, Magnet)(built)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self.teams.moves(experience, weights)
        estimate = self.critic.estimate(moves)
        rows = self._rows(moves, estimate.advantages)
        with separately():
            stats = self._improve_actors(rows, factor=tf.ones(moves.counted.shape))
        with separately():
            stats |= self.critic.fit(estimate)
        if self.slow_copy:
            self.slow_copy.follow()
        self.actors.observe(moves)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _rows(self, moves: Moves, advantages: tf.Tensor) -> dict[str, Rows]:
        """Returns each group's actor rows. A subclass may change the `[B, T, N]` advantages, or fill `extra`."""
        rows = self.actors.rows(moves, advantages)
        return self.slow_copy.annotated(rows) if self.slow_copy else rows

    def _improve_actors(self, rows: dict[str, Rows], factor: tf.Tensor) -> Stats:
        if self._order == "simultaneous":
            return self.actors.at_once(self._surrogate_loss, rows, self.seeds.next())

        def turn(actor: Actor, factor: tf.Tensor) -> tuple[tf.Tensor, Stats]:
            own = actor.own(rows)
            stats = actor.fit(self._surrogate_loss, own.scaled(factor))
            return factor * actor.ratio(own, self._aggregation), stats

        return self.actors.in_turn(turn, factor, self._order, self.seeds.next())

    def _surrogate_loss(self, actor: Actor, rows: Rows) -> tuple[tf.Tensor, Stats]:
        """Returns each row's surrogate loss and statistics. A run logs their means, as `actor_<name>`."""
        clip, weight = (value_at(x, self.train_step_counter) for x in (self._clip, self._entropy_coefficient))
        distribution = actor(rows.inputs)
        ratio = ops.importance_ratio(distribution.log_prob(rows.action) - rows.log_probs, self._aggregation)
        stats = actor.entropy_stats(distribution) | ops.ratio_stats(ratio, clip)
        gain = ops.clipped_surrogate(ratio, rows.advantages, clip) + weight * stats["entropy"]
        return -(gain + self.slow_copy.bonus(actor, rows, distribution) if self.slow_copy else gain), stats

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self.teams.moves(experience, weights)
        estimate = self.critic.estimate(moves)
        stats = self.actors.evaluate(self._surrogate_loss, self._rows(moves, estimate.advantages))
        stats |= self.critic.evaluate(estimate)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)
