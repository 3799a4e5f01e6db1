"""HAD3QN."""

import gin
import tensorflow as tf

from tf_marl import ops
from tf_marl.agents._action_kinds import require_actions
from tf_marl.agents._actor_critic import ActorCritic, ActorRows, QCritic
from tf_marl.agents._learners import Order
from tf_marl.agents._objective import Objective
from tf_marl.agents._off_policy import Epsilon, annealed
from tf_marl.agents._team_agent import or_default
from tf_marl.distributions import ActionValues
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.ops._loops import Stats
from tf_marl.optim import UpdateRule
from tf_marl.policies import ActorPolicy
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep


@gin.configurable(module="tf_marl.agents")
class Had3qn(ActorCritic):
    """Heterogeneous-agent duelling double Q-learning (Zhong et al. 2024).

    A centralised critic values joint actions. In turn, each agent fits its own Q-values to the critic's, given the
    new greedy actions of the agents before it.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same, with discrete actions only.
      objective: The discount and the teams.
      network: How to build the actors.
      update: Their optimizer, clipping and combiner.
      critic: The critic's settings.
      order: Whether the agents update in `"random"` or `"fixed"` order, or are `"simultaneous"`.
      epsilon: The chance of a random action, as in `QLearner`.
      seed: Seeds the initial weights and the order.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        *,
        objective: Objective | None = None,
        network: Architecture | None = None,
        update: UpdateRule | None = None,
        critic: QCritic | None = None,
        order: Order = "random",
        epsilon: Epsilon | None = None,
        seed: int = 0,
    ) -> None:
        require_actions(Team.from_specs(time_step_spec, action_spec), "HAD3QN", continuous=False)
        architecture = or_default(network, Architecture, "actor")
        actors = ActorPolicy(time_step_spec, action_spec, architecture, ActionValues(), seed=seed)
        epsilon = annealed(5000, 0.05) if epsilon is None else epsilon
        super().__init__(actors, objective, update, critic, order, seed, critics=1, epsilon=epsilon)

    def _actor_loss(self, group: str, rows: ActorRows, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Stats]:
        own = self._actors.evaluate(group, rows.inputs, training)
        central = self._q_values(group, rows, self._combinations(group, rows))[..., 0]
        return ops.masked_mean(ops.value_loss(own.values, central), own.allowed, axis=-1), {}
