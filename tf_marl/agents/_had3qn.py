"""HAD3QN."""

from collections.abc import Callable
from typing import Any

import gin
import tensorflow as tf

from tf_marl import ops, rng, settings
from tf_marl.agents import (
    Actor,
    Actors,
    Epsilon,
    JointQ,
    LossInfo,
    Objective,
    Order,
    QCritic,
    Rows,
    TeamAgent,
    Teams,
    Window,
    annealed,
    require_actions,
    require_order,
)
from tf_marl.distributions import ActionValues, Flat, Ranked
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.optim import UpdateRule
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory


@gin.configurable(module=__package__ or None)
class Had3qn(TeamAgent):
    """Heterogeneous-agent duelling double Q-learning (Zhong et al. 2024).

    A centralised critic values joint actions. In turn, each agent fits its own Q-values to the critic's, given the
    new greedy actions of the agents before it.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same, with discrete actions only.
      objective: The discount and the teams.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      critic: Builds the critic, as a `QCritic` does.
      order: Whether the agents update in `"random"` or `"fixed"` order, or are `"simultaneous"`.
      epsilon: The chance of a random action, as in `QLearner`.
      actors: Builds the `Actors`, such as `functools.partial(Actors, auxiliary=[...])`.
      seed: Seeds the initial weights and the order.

    Attributes:
      q: The `JointQ`.
      critic: Its `TeamNetworks`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        objective: Objective | None = None,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        critic: Callable[..., JointQ] | None = None,
        order: Order = "random",
        epsilon: Epsilon | None = None,
        actors: Callable[..., Actors] = Actors,
        seed: int = 0,
    ) -> None:
        require_actions(Team.from_specs(time_step_spec, action_spec), "HAD3QN", continuous=False)
        epsilon = annealed(5000, 0.05) if epsilon is None else epsilon
        require_order(order)
        settings.require_builders(actors=actors)
        objective = settings.or_default(objective, Objective)
        built = actors(time_step_spec, action_spec, ActionValues(), network, update, seed=seed)
        q = settings.builder_or_default(critic, QCritic)(built, Teams(built.team, objective), 1, seed)
        super().__init__(built, objective, critic=q.networks, windows=q.windows, epsilon=epsilon, seed=seed)
        self.q, self.critic, self._order = q, q.networks, order

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        _, critic_seed, actor_seed = rng.split(self.seeds.next(), 3)
        window = self.windows.read(experience, weights)
        stats = self.q.fit(window, self._targets(window), critic_seed)
        stats |= self.q.improve_actors(window, self._actor_loss, self._order, actor_seed, _greedy)
        self.q.move_target()
        self.windows.observe(window)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)

    def _targets(self, window: Window) -> tf.Tensor:
        later = window.later(window.inputs)
        return self.q.targets(window, {name: self.actors.policy.evaluate(name, x).mode() for name, x in later.items()})

    def _actor_loss(self, actor: Actor, rows: Rows) -> tf.Tensor:
        own, central = actor(rows.inputs), self.q.values(actor, rows)[..., 0]
        return ops.masked_mean(ops.value_loss(own.values, central), own.allowed, axis=-1)

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        window = self.windows.read(experience, weights, learn=False)
        stats = self.q.evaluate(window, self._targets(window))
        stats |= self.q.evaluate_actors(window, self._actor_loss, self.seeds.peek(), _greedy)
        return LossInfo(stats["actor_loss"] + stats["critic_loss"], stats)


def _greedy(distribution: Ranked, seed: tf.Tensor) -> Flat:
    return distribution.mode()
