"""Distributions over all of one agent's action."""

import abc
from typing import Any, Self

import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl.distributions.families import FORBIDDEN, tfp
from tf_marl.distributions.space import ActionSpace, Flat
from tf_marl.nest_utils import Nest


class Distribution(abc.ABC):
    """A distribution over one agent's flat actions, which `ActionSpace` describes. A `Head` returns one.

    Attributes:
      space: The `ActionSpace`.
    """

    space: ActionSpace

    @abc.abstractmethod
    def mode(self) -> Flat:
        """Returns the action of the greedy policy."""

    def sample(self, seed: tf.Tensor) -> Flat:
        """Draws the action of the collecting policy. By default it is the mode."""
        return self.mode()

    def to_tfp(self) -> Nest:
        """Returns a TFP distribution for each leaf of the action, in the environment's units."""
        return tree.map_structure(tfp().distributions.Deterministic, self.space.unflatten(self.mode()))


class Factored(Distribution):
    """A distribution whose entries are independent.

    Attributes:
      parts: Under `"discrete"`, the distribution of the choices, such as `Categoricals`. Under `"continuous"`, that of
        the real numbers, such as `Normals`. A kind that the action lacks is left out. A part of your own needs the
        methods of these that your agent calls.
    """

    def __init__(self, space: ActionSpace, parts: dict[str, Any]) -> None:
        self.space, self.parts = space, parts

    def mode(self) -> Flat:
        return {kind: part.mode() for kind, part in self.parts.items()}

    def sample(self, seed: tf.Tensor) -> Flat:
        return {kind: part.sample(rng.fold_in(seed, i)) for i, (kind, part) in enumerate(self.parts.items())}

    def log_prob(self, action: Flat) -> tf.Tensor:
        """Returns the log-probability of each entry, `[..., entries]`."""
        return tf.concat([part.log_prob(action[kind]) for kind, part in self.parts.items()], axis=-1)

    def entropy(self) -> tf.Tensor:
        """Returns the entropy of the whole action, `[...]`."""
        return tf.add_n([tf.reduce_sum(part.entropy(), axis=-1) for part in self.parts.values()])

    def entropy_share(self) -> tf.Tensor | None:
        """Returns the entropy of the choices as a share of the largest that the mask allows, `[...]`.

        It is 1 where the mask leaves nothing to choose, and `None` if the action has no choices.
        """
        if (part := self.parts.get("discrete")) is None:
            return None
        entropy, largest = (tf.reduce_sum(x, axis=-1) for x in (part.entropy(), part.largest_entropy()))
        return tf.where(largest > 0, tf.math.divide_no_nan(entropy, largest), 1.0)

    def kl_divergence(self, other: Self) -> tf.Tensor:
        """Returns KL(self ‖ other) of the whole action, `[...]`."""
        return tf.add_n([tf.reduce_sum(x.kl_divergence(other.parts[kind]), -1) for kind, x in self.parts.items()])

    def to_tfp(self) -> Nest:
        return self.space._per_leaf(lambda leaf, kind, entries: self.parts[kind].to_tfp(leaf, entries))


class Jittered(Distribution):
    """A deterministic action, whose samples add Gaussian noise with the standard deviation `noise`.

    Attributes:
      unsquashed: `[..., reals]`. Its tanh is the action.
    """

    def __init__(self, space: ActionSpace, unsquashed: tf.Tensor, noise: float) -> None:
        self.space, self.unsquashed, self._noise = space, unsquashed, noise

    def mode(self) -> Flat:
        return {"continuous": tf.tanh(self.unsquashed)}

    def sample(self, seed: tf.Tensor) -> Flat:
        return {"continuous": tf.tanh(self.unsquashed) + self._noise * rng.normal(tf.shape(self.unsquashed), seed)}


class Ranked(Distribution):
    """A value for each combination of choices. The action is the best one that the mask allows.

    Attributes:
      values: `[..., combination_count]`, in the order of the space's `combinations`.
      allowed: bool, of the same shape.
    """

    def __init__(self, space: ActionSpace, values: tf.Tensor, mask: tf.Tensor | None) -> None:
        self.space, self.values = space, values
        self.allowed = tf.ones_like(values, tf.bool)
        if mask is not None:
            self.allowed = tf.equal(space.sum_over_combinations(tf.cast(~mask, tf.float32)), 0.0)

    def best(self) -> tf.Tensor:
        """Returns the index of the best combination that is allowed."""
        return tf.argmax(tf.where(self.allowed, self.values, FORBIDDEN), axis=-1, output_type=tf.int32)

    def mode(self) -> Flat:
        return {"discrete": tf.gather(self.space.combinations, self.best())}
