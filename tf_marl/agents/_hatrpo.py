"""HATRPO."""

from collections.abc import Callable
from typing import Any, Literal

import gin
import tensorflow as tf

from tf_marl import ops, settings
from tf_marl.agents import Actor, Actors, LossInfo, Objective, Order, Rows, TeamAgent, VCritic, require_order
from tf_marl.compilation import separately
from tf_marl.distributions import Stochastic
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.ops import Stats
from tf_marl.optim import TrustRegion
from tf_marl.trajectories import TimeStep, Trajectory


@gin.configurable(module=__package__ or None)
class Hatrpo(TeamAgent):
    """Heterogeneous-agent TRPO (Kuba et al. 2022).

    As `Happo`, but each actor takes one natural-gradient step within a limit on its KL divergence. Actors have no
    optimizer, so a gradient combiner applies to the critic only.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same.
      objective: The discount and the teams.
      network: How to build the actors.
      trust_region: The limit, and how the step is found.
      critic: Builds the critic, such as `functools.partial(VCritic, view="agent")`.
      order: `"random"` or `"fixed"`, or `"simultaneous"` for no factor.
      aggregation: Whether an action's ratio is the `"product"` or the `"mean"` of its entries' ratios.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights and the order.

    Attributes:
      critic: The `VCritic`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        objective: Objective | None = None,
        network: Architecture | None = None,
        trust_region: TrustRegion | None = None,
        critic: Callable[..., VCritic] = VCritic,
        order: Order = "random",
        aggregation: Literal["product", "mean"] = "product",
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        require_order(order)
        settings.require_choice("aggregation", aggregation, ["product", "mean"])
        settings.require_builders(actors=actors, critic=critic)
        objective = settings.or_default(objective, Objective)
        options = {"emit_log_probability": True, "optimizers": False, "seed": seed}
        built = actors(time_step_spec, action_spec, Stochastic(), network, **options)
        values = critic(time_step_spec, objective=objective, seed=seed)
        super().__init__(built, objective, critic=values.networks, seed=seed)
        self.critic, self._order, self._aggregation = values, order, aggregation
        self._trust_region = settings.or_default(trust_region, TrustRegion)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self.teams.moves(experience, weights)
        estimate = self.critic.estimate(moves)
        rows = self.actors.rows(moves, estimate.advantages)
        trust = self.actors.team.split(tf.where(moves.acted, self.critic.return_moments.trust(moves), 0.0))
        with separately():
            stats = self._improve_actors(rows, trust, factor=tf.ones(moves.counted.shape))
        with separately():
            stats |= self.critic.fit(estimate)
        self.actors.observe(moves)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _improve_actors(self, rows: dict[str, Rows], trust: dict[str, tf.Tensor], factor: tf.Tensor) -> Stats:
        def turn(actor: Actor, factor: tf.Tensor) -> tuple[tf.Tensor, Stats]:
            own = actor.own(rows)
            # Faint advantages alone would not shorten the step.
            scale = tf.reduce_max(actor.own(trust))
            stats = actor.fit_within(self._trust_region, self._surrogate_loss, own.scaled(factor), scale)
            return factor if self._order == "simultaneous" else factor * actor.ratio(own, self._aggregation), stats

        return self.actors.in_turn(turn, factor, self._order, self.seeds.next())

    def _surrogate_loss(self, actor: Actor, rows: Rows) -> tuple[tf.Tensor, Stats]:
        distribution = actor(rows.inputs)
        ratio = ops.importance_ratio(distribution.log_prob(rows.action) - rows.log_probs, self._aggregation)
        return -ratio * rows.advantages, actor.entropy_stats(distribution) | {"ratio": ratio}

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self.teams.moves(experience, weights)
        estimate = self.critic.estimate(moves)
        stats = self.actors.evaluate(self._surrogate_loss, self.actors.rows(moves, estimate.advantages))
        stats |= self.critic.evaluate(estimate)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)
