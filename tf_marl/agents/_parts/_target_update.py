"""How target networks follow the trained ones."""

import dataclasses

import gin
import tensorflow as tf

from tf_marl._errors import require_count, require_range
from tf_marl.networks import TeamNetworks


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class TargetUpdate:
    """After every `period` calls of `train`, a target network moves the fraction `rate` towards the trained one.

    A `rate` of 1 copies it.
    """

    rate: float = 0.01
    period: int = 1

    def __post_init__(self) -> None:
        require_range(0, 1, rate=self.rate)
        require_count(period=self.period)

    def apply(self, target: TeamNetworks, source: TeamNetworks, counter: tf.Variable | tf.Tensor) -> None:
        """Moves `target` towards `source`, if that is due.

        Call it in `_train`, with `train_step_counter`.
        """
        due = self.period == 1 or tf.equal((counter + 1) % self.period, 0)
        target.follow(source, self.rate * tf.cast(due, tf.float32))
