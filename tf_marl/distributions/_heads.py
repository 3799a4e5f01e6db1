"""Heads: what an actor network's outputs mean."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, Self

import gin
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import require_range
from tf_marl.distributions._families import FORBIDDEN, Categoricals, Normals, SquashedNormals, tfp
from tf_marl.distributions._space import ActionSpace, Flat
from tf_marl.nest_utils import Nest


class Distribution(abc.ABC):
    """A distribution over one agent's flat actions."""

    space: ActionSpace

    @abc.abstractmethod
    def mode(self) -> Flat: ...

    def sample(self, seed: tf.Tensor) -> Flat:
        return self.mode()

    def to_tfp(self) -> Nest:
        """A TFP distribution for each leaf of the action, in the environment's units."""
        return tree.map_structure(tfp().distributions.Deterministic, self.space.unflatten(self.mode()))


class Factored(Distribution):
    """Independent entries. `parts` holds the distribution of each kind, under the keys of a flat action."""

    def __init__(self, space: ActionSpace, parts: dict[str, Any]) -> None:
        self.space, self.parts = space, parts

    def mode(self) -> Flat:
        return {kind: part.mode() for kind, part in self.parts.items()}

    def sample(self, seed: tf.Tensor) -> Flat:
        return {kind: part.sample(rng.fold_in(seed, i)) for i, (kind, part) in enumerate(self.parts.items())}

    def log_prob(self, action: Flat) -> tf.Tensor:
        """`[..., entries]`."""
        return tf.concat([part.log_prob(action[kind]) for kind, part in self.parts.items()], axis=-1)

    def entropy(self) -> tf.Tensor:
        return tf.add_n([tf.reduce_sum(part.entropy(), axis=-1) for part in self.parts.values()])

    def kl_divergence(self, other: Self) -> tf.Tensor:
        return tf.add_n([tf.reduce_sum(x.kl_divergence(other.parts[kind]), -1) for kind, x in self.parts.items()])

    def to_tfp(self) -> Nest:
        return self.space._per_leaf(lambda leaf, kind, entries: self.parts[kind].to_tfp(leaf, entries))


class Jittered(Distribution):
    """A deterministic action, tanh(`unsquashed`), whose samples add Gaussian noise."""

    def __init__(self, space: ActionSpace, unsquashed: tf.Tensor, noise: float) -> None:
        self.space, self.unsquashed, self._noise = space, unsquashed, noise

    def mode(self) -> Flat:
        return {"continuous": tf.tanh(self.unsquashed)}

    def sample(self, seed: tf.Tensor) -> Flat:
        return {"continuous": tf.tanh(self.unsquashed) + self._noise * rng.normal(tf.shape(self.unsquashed), seed)}


class Ranked(Distribution):
    """A value for each combination of choices. The action is the best one that the mask allows."""

    def __init__(self, space: ActionSpace, values: tf.Tensor, mask: tf.Tensor | None) -> None:
        self.space, self.values = space, values
        self.allowed = tf.ones_like(values, tf.bool)
        if mask is not None:
            self.allowed = tf.equal(space.sum_over_combinations(tf.cast(~mask, tf.float32)), 0.0)

    def best(self) -> tf.Tensor:
        return tf.argmax(tf.where(self.allowed, self.values, FORBIDDEN), axis=-1, output_type=tf.int32)

    def mode(self) -> Flat:
        return {"discrete": tf.gather(self.space.combinations, self.best())}


class Head(abc.ABC):
    """Says how many outputs an actor needs, and turns them into a distribution. Choose among its subclasses."""

    # Small, so that a new actor is close to uniform.
    output_gain: ClassVar[float] = 0.01

    @abc.abstractmethod
    def outputs(self, space: ActionSpace) -> int:
        """How many outputs the model computes."""

    def constants(self, space: ActionSpace) -> int:
        """How many further outputs are learned without depending on the observation."""
        return 0

    @abc.abstractmethod
    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Any:
        """The distribution over flat actions, with `mode()`, `sample(seed)`, and what the kind of head adds."""


@gin.configurable(module="tf_marl.distributions")
@dataclasses.dataclass(frozen=True)
class Stochastic(Head):
    """Categorical choices, and Gaussians that are clipped to the bounds on their way to the environment.

    The distribution has `log_prob(action)`, for each entry, and `entropy()` and `kl_divergence(other)`, over all.

    Attributes:
      initial_std: The first standard deviation, where the bounds are -1 and 1.
    """

    initial_std: float = 0.5

    def __post_init__(self) -> None:
        require_range(1e-6, initial_std=self.initial_std)

    def outputs(self, space: ActionSpace) -> int:
        return space.encoded_size

    def constants(self, space: ActionSpace) -> int:
        return space.reals

    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Factored:
        parts, mean, log_std = _choices_and_gaussians(space, outputs, mask)
        if space.reals:
            parts["continuous"] = Normals(space, mean, log_std + math.log(self.initial_std))
        return Factored(space, parts)


@dataclasses.dataclass(frozen=True)
class Squashed(Head):
    """Categorical choices, and Gaussians that a tanh squashes into the bounds.

    Its distribution has no `log_prob`, since a saturated tanh cannot be inverted.
    """

    def outputs(self, space: ActionSpace) -> int:
        return space.encoded_size + space.reals

    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Factored:
        parts, mean, log_std = _choices_and_gaussians(space, outputs, mask)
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
    """A Q-value for each combination of discrete choices.

    The distribution has the `values`, which of them are `allowed`, and the index of the `best()` of those.

    Attributes:
      duelling: Whether they are a state value plus centred advantages (Wang et al. 2016).
    """

    duelling: bool = True
    output_gain: ClassVar[float] = 0.1

    def outputs(self, space: ActionSpace) -> int:
        return space.combination_count + self.duelling

    def __call__(self, space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None) -> Ranked:
        if self.duelling:
            value, advantages = tf.split(outputs, [1, space.combination_count], axis=-1)
            outputs = value + advantages - tf.reduce_mean(advantages, axis=-1, keepdims=True)
        return Ranked(space, outputs, mask)


def _choices_and_gaussians(
    space: ActionSpace, outputs: tf.Tensor, mask: tf.Tensor | None
) -> tuple[dict[str, Any], tf.Tensor, tf.Tensor]:
    logits, mean, log_std = tf.split(outputs, [int(space.choices.sum()), space.reals, space.reals], axis=-1)
    return {"discrete": Categoricals(space, logits, mask)} if len(space.choices) else {}, mean, log_std
