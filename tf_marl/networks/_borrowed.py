"""The actors' image encoders, in a central critic."""

from typing import Self

import tensorflow as tf

from tf_marl.networks.features import repeated
from tf_marl.networks.stacked import StackedModel
from tf_marl.ops.arrays import dims


class BorrowedEncoder(StackedModel):
    """Runs each agent's image through that agent's encoder, once for all the critics of an ensemble."""

    def __init__(self, encoder: StackedModel, agents: int) -> None:
        vars(self).update(vars(encoder))
        self._agents, self._is_copy = agents, False

    @property
    def outputs(self) -> int:
        return self._agents * super().outputs

    def __call__(self, inputs: tf.Tensor, outer_rank: int, training: bool) -> tf.Tensor:
        """Encodes `[B, T, ensemble, height, width, agents × channels]` images to `[B, T, ensemble, outputs]`."""
        batch, steps, ensemble, height, width, channels = dims(inputs)
        apart = tf.reshape(inputs[:, :, 0], [batch, steps, height, width, self._agents, channels // self._agents])
        encoded = super().__call__(tf.transpose(apart, [0, 1, 4, 2, 3, 5]), outer_rank, training)
        return repeated(tf.reshape(encoded, [batch, steps, 1, self.outputs]), ensemble)

    def named(self) -> dict[str, dict[str, tf.Variable]]:
        """Returns the weights by name only for a copy, since a checkpoint has the originals under the actors' names."""
        return super().named() if self._is_copy else {}

    def snapshot(self, index: int | None = None) -> Self:
        twin = super().snapshot(index)
        twin._is_copy = True
        return twin
