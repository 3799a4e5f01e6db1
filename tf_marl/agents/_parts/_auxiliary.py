"""Further losses for any agent's actors."""

import abc
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gin
import keras
import tensorflow as tf

from tf_marl.networks import Inputs


class Sample(NamedTuple):
    """One agent's moves, as an auxiliary loss sees them. Leaves have some leading axes, and then their own.

    Attributes:
      inputs: The network's `Inputs`, which hold the standardised numbers and the scaled images.
      encoded: `[..., width]`, what the actor's model sees. Gradients reach the image encoders and the memory.
      distribution: The actor's distribution over actions. Gradients reach the whole actor.
      action: `[..., encoded_size]`, the action that was taken, with its choices one-hot.
      reward: `[...]`, the agent's own.
      next_inputs: The `Inputs` of the next frame.
      next_encoded: Their encoding, with no gradient.
      observed: What each of the actor's encoders reads: the images, and with a `vector_encoder` the numbers.
      code: `[..., size]`, the outputs of those encoders side by side. Gradients reach them.
      next_code: The `code` of the next frame, with no gradient.
      task: `[..., tasks]`, one-hot.
      seed: For the loss's own draws.
      updates: The counter of `train` calls, for `optim.value_at`.
    """

    inputs: Inputs
    encoded: tf.Tensor
    distribution: Any
    action: tf.Tensor
    reward: tf.Tensor
    next_inputs: Inputs
    next_encoded: tf.Tensor
    observed: tuple[tf.Tensor, ...]
    code: tf.Tensor
    next_code: tf.Tensor
    task: tf.Tensor
    seed: tf.Tensor
    updates: tf.Variable | None


class AuxiliaryLoss(abc.ABC):
    """A term that is added to each actor's loss. A run logs its mean as `<name>_loss`."""

    @property
    def name(self) -> str:
        """The loss's name in the metrics. By default it is the class's name in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    def build(self, example: Sample) -> keras.Model | None:
        """Builds a Keras model of the loss's own weights, or returns `None`. Unshared actors each get their own.

        Args:
          example: A `Sample` with the shapes of a group's samples, after three leading axes.
        """
        return None

    @abc.abstractmethod
    def __call__(self, sample: Sample, model: Callable[[Any], tf.Tensor]) -> tf.Tensor:
        """Returns the loss of each move, shaped like `sample.reward`.

        Args:
          sample: The moves.
          model: Runs what `build` returned, on tensors with the sample's leading axes.
        """


@gin.configurable(module="tf_marl.agents")
def auxiliary_losses(
    autoencoder: AuxiliaryLoss | None = None,
    deepmdp: AuxiliaryLoss | None = None,
    hipbmdp: AuxiliaryLoss | None = None,
    distral: AuxiliaryLoss | None = None,
    others: Sequence[AuxiliaryLoss] = (),
) -> list[AuxiliaryLoss]:
    """Returns the list for `Actors.auxiliary`. Each add-on binds its own argument, so that none replaces another."""
    return [loss for loss in (autoencoder, deepmdp, hipbmdp, distral, *others) if loss is not None]
