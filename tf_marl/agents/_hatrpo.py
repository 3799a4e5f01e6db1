"""HATRPO."""

from collections.abc import Callable

import gin
import tensorflow as tf

from tf_marl import ops
from tf_marl.agents._learners import Learners, Order, Turn
from tf_marl.agents._objective import Objective
from tf_marl.agents._on_policy import ActorRows, Aggregation, OnPolicyAgent
from tf_marl.agents._team_agent import or_default
from tf_marl.agents._v_critic import VCritic
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.ops._loops import Stats
from tf_marl.optim import TrustRegion
from tf_marl.trajectories import TimeStep


@gin.configurable(module="tf_marl.agents")
class Hatrpo(OnPolicyAgent):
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
      seed: Seeds the initial weights and the order.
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
        aggregation: Aggregation = "product",
        seed: int = 0,
    ) -> None:
        super().__init__(time_step_spec, action_spec, objective, network, critic, order, aggregation, seed)
        self._trust_region = or_default(trust_region, TrustRegion)
        self._learners = Learners(self._actors.networks, None, self.train_step_counter)

    def _improve(self, turn: Turn, rows: ActorRows, weights: tf.Tensor, task_id: tf.Tensor | None) -> Stats:
        rows, weights = self._learners.as_rows((rows, weights))
        counted, old = tf.not_equal(weights, 0), self._actors.evaluate(turn.group, rows.inputs)

        def loss_and_kl() -> tuple[tf.Tensor, tf.Tensor]:
            new = self._actors.evaluate(turn.group, rows.inputs)
            loss = -ops.masked_mean(self._ratio(new, rows) * rows.advantages, weights)
            return loss, ops.masked_mean(old.kl_divergence(new), counted)

        stats = self._trust_region.step(self._actors.networks[turn.group].working_variables, loss_and_kl)
        samples = tf.math.count_nonzero(counted, dtype=tf.float32)
        return stats | {"entropy": ops.masked_mean(old.entropy(), counted), "samples": samples}

    def _row_loss(self, group: str, rows: ActorRows, training: bool = True) -> tuple[tf.Tensor, Stats]:
        distribution = self._actors.evaluate(group, rows.inputs, training)
        ratio = self._ratio(distribution, rows)
        return -ratio * rows.advantages, {"entropy": distribution.entropy(), "ratio": ratio}
