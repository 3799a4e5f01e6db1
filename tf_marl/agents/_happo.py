"""HAPPO, and through its arguments HAA2C, MAPPO and IPPO."""

from collections.abc import Callable

import gin
import tensorflow as tf

from tf_marl import ops
from tf_marl._errors import require_count, require_positive_or_none, require_range
from tf_marl.agents._learners import Learners, Order, Turn
from tf_marl.agents._objective import Objective
from tf_marl.agents._on_policy import ActorRows, Aggregation, OnPolicyAgent
from tf_marl.agents._team_agent import or_default
from tf_marl.agents._v_critic import Estimate, VCritic
from tf_marl.nest_utils import Nest
from tf_marl.networks import Architecture
from tf_marl.ops._loops import Stats
from tf_marl.optim import UpdateRule
from tf_marl.trajectories import TimeStep


@gin.configurable(module="tf_marl.agents")
class Happo(OnPolicyAgent):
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
      clip: How far a ratio may move from 1 before the surrogate stops rewarding it, or `None`.
      entropy_coefficient: The weight of the entropy bonus.
      aggregation: Whether an action's ratio is the `"product"` or the `"mean"` of its entries' ratios.
      epochs: Each actor's passes over a batch.
      minibatches: The shuffled parts of each pass.
      seed: Seeds the initial weights, the order and the shuffles.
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
        clip: float | None = 0.2,
        entropy_coefficient: float = 0.01,
        aggregation: Aggregation = "product",
        epochs: int = 5,
        minibatches: int = 2,
        seed: int = 0,
    ) -> None:
        require_positive_or_none(clip=clip)
        require_range(entropy_coefficient=entropy_coefficient)
        require_count(epochs=epochs, minibatches=minibatches)
        super().__init__(time_step_spec, action_spec, objective, network, critic, order, aggregation, seed)
        self._clip, self._entropy_coefficient = clip, entropy_coefficient
        rule = or_default(update, UpdateRule, "actor")
        self._learners = Learners(self._actors.networks, rule, self.train_step_counter, epochs, minibatches)

    def _train_actors(self, rows: dict[str, ActorRows], estimate: Estimate) -> Stats:
        if self._order != "simultaneous":
            return super()._train_actors(rows, estimate)
        weights = self._team.split(estimate.moves.weights)
        return self._learners.fit_all(self._row_loss, rows, weights, estimate.moves.task_id, self._seeds.next())

    def _improve(self, turn: Turn, rows: ActorRows, weights: tf.Tensor, task_id: tf.Tensor | None) -> Stats:
        return self._learners.fit(turn, self._row_loss, rows, weights, task_id)

    def _row_loss(self, group: str, rows: ActorRows, training: bool = True) -> tuple[tf.Tensor, Stats]:
        distribution = self._actors.evaluate(group, rows.inputs, training)
        ratio, entropy = self._ratio(distribution, rows), distribution.entropy()
        gain = ops.clipped_surrogate(ratio, rows.advantages, self._clip) + self._entropy_coefficient * entropy
        return -gain, {"entropy": entropy, "ratio": ratio}
