"""Behaviour cloning."""

from collections.abc import Callable
from typing import Any

import gin
import tensorflow as tf

from tf_marl import settings
from tf_marl.agents import Actor, Actors, LossInfo, Rows, TeamAgent
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.ops import Stats
from tf_marl.optim import UpdateRule
from tf_marl.trajectories import TimeStep, Trajectory


@gin.configurable(module=__package__ or None)
class Bc(TeamAgent):
    """Each actor maximises the likelihood of its logged actions (Pomerleau 1991). Its actors are those of `Happo`.

    `training.train` feeds it, and any subclass, from a log in place of an environment.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      minibatches: The shuffled parts of each batch.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights and the shuffles.
    """

    _reads_rewards = False

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        minibatches: int = 8,
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        settings.require_count(minibatches=minibatches)
        settings.require_builders(actors=actors)
        built = actors(time_step_spec, action_spec, None, network, update, minibatches=minibatches, seed=seed)
        super().__init__(built, seed=seed)

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        moves = self.teams.moves(experience, weights)
        stats = self.actors.at_once(self._cloning_loss, self.actors.rows(moves), self.seeds.next())
        self.actors.observe(moves)
        return LossInfo(stats["actor_loss"], stats)

    def _decisions(self) -> None:
        """Returns `None`, so that replay skips no move: cloning has no target that a wait could delay."""

    def _cloning_loss(self, actor: Actor, rows: Rows) -> tuple[tf.Tensor, Stats]:
        distribution = actor(rows.inputs)
        return -tf.reduce_sum(distribution.log_prob(rows.action), axis=-1), {"entropy": distribution.entropy()}

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        stats = self.actors.evaluate(self._cloning_loss, self.actors.rows(self.teams.moves(experience, weights)))
        return LossInfo(stats["actor_loss"], stats)
