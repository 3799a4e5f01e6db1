"""Heads: what an actor network's outputs mean."""

import abc
import dataclasses
import math
from typing import Any, ClassVar

import gin
import tensorflow as tf

from tf_marl._errors import require_range
from tf_marl.distributions import _quantities
from tf_marl.distributions.families import Categoricals, Normals, SquashedNormals
from tf_marl.distributions.joint import Factored, Jittered, Ranked
from tf_marl.distributions.space import ActionSpace

# About the standard deviation of a new squashed Gaussian.
_SQUASHED_INITIAL_STD = 0.7


class Head(abc.ABC):
    """Says how many outputs an actor needs, and turns them into a `Distribution`. Subclass it for your own."""

    # Small, so that a new actor is close to uniform.
    output_gain: ClassVar[float] = 0.01

    @abc.abstractmethod
    def outputs(self, space: ActionSpace) -> int:
        """Returns how many outputs the model computes."""

    def constants(self, space: ActionSpace) -> int:
        """Returns how many further outputs are learned without depending on the observation."""
        return 0

    @abc.abstractmethod
    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Any:
        """Returns the `Distribution` for `[..., outputs + constants]` outputs and a `[..., sum of choices]` mask."""


@gin.configurable(module="tf_marl.distributions")
@dataclasses.dataclass(frozen=True)
class Stochastic(Head):
    """Categorical choices, and Gaussians that are clipped to the bounds on their way to the environment.

    The odds of an integer quantity's values follow a Gaussian bell, whose centre and width the network gives.

    Attributes:
      initial_std: The first standard deviation of both, where the bounds are -1 and 1.
    """

    initial_std: float = 0.5

    def __post_init__(self) -> None:
        require_range(1e-6, initial_std=self.initial_std)

    def outputs(self, space: ActionSpace) -> int:
        return _quantities.logit_outputs(space) + space.reals

    def constants(self, space: ActionSpace) -> int:
        return space.reals

    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Factored:
        parts, mean, log_std = _choices_and_gaussians(space, outputs, mask, self.initial_std)
        if space.reals:
            parts["continuous"] = Normals(space, mean, log_std + math.log(self.initial_std))
        return Factored(space, parts)


@dataclasses.dataclass(frozen=True)
class Squashed(Head):
    """Choices as in `Stochastic`, and Gaussians that a tanh squashes into the bounds.

    Its distribution has no `log_prob`, since a saturated tanh cannot be inverted.
    """

    def outputs(self, space: ActionSpace) -> int:
        return _quantities.logit_outputs(space) + 2 * space.reals

    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Factored:
        parts, mean, log_std = _choices_and_gaussians(space, outputs, mask, _SQUASHED_INITIAL_STD)
        if space.reals:
            # From -6 to 2, and about -0.4 at first. A clip would leave no gradient to come back by.
            parts["continuous"] = SquashedNormals(space, mean, 8 * tf.sigmoid(log_std + 0.85) - 6)
        return Factored(space, parts)


@dataclasses.dataclass(frozen=True)
class Deterministic(Head):
    """Continuous actions through a tanh.

    Attributes:
      noise: The standard deviation of exploration, where the bounds are -1 and 1.
    """

    noise: float = 0.1

    def outputs(self, space: ActionSpace) -> int:
        return space.reals

    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Jittered:
        return Jittered(space, outputs, self.noise)


@dataclasses.dataclass(frozen=True)
class ActionValues(Head):
    """A Q-value for each combination of discrete choices. Along an integer quantity they follow a smooth curve.

    Attributes:
      duelling: Whether they are a state value plus centred advantages (Wang et al. 2016).
    """

    duelling: bool = True
    output_gain: ClassVar[float] = 0.1

    def outputs(self, space: ActionSpace) -> int:
        return _quantities.value_outputs(space) + self.duelling

    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Ranked:
        if self.duelling:
            value, advantages = tf.split(outputs, [1, _quantities.value_outputs(space)], axis=-1)
            outputs = value + advantages - tf.reduce_mean(advantages, axis=-1, keepdims=True)
        return Ranked(space, _quantities.combination_values(space, outputs), mask)


def _choices_and_gaussians(
    space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None, initial_std: float
) -> tuple[dict[str, Any], tf.Tensor, tf.Tensor]:
    choices, mean, log_std = tf.split(outputs, [_quantities.logit_outputs(space), space.reals, space.reals], axis=-1)
    logits = _quantities.logits(space, choices, initial_std)
    return {"discrete": Categoricals(space, logits, mask)} if len(space.choices) else {}, mean, log_std
