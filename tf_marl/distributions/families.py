"""The distributions of one kind of action entry. Results keep one value for each entry, on the last axis.

Training uses these few lines rather than TensorFlow Probability, whose samples differ under XLA and whose import
takes seconds. `to_tfp` gives the same distributions to users.
"""

import itertools
import math
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl.distributions.space import ActionSpace, as_leaf
from tf_marl.ops import pick
from tf_marl.ops.arrays import dims, max_last, sum_last

# Finite, because 0 * -inf would make the entropy NaN.
FORBIDDEN = -1e30
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def tfp() -> Any:
    import tensorflow_probability

    return tensorflow_probability


class Categoricals:
    """Independent choices, from `[..., sum of choices]` logits and an optional mask of that shape."""

    def __init__(self, space: ActionSpace, logits: tf.Tensor, mask: tf.Tensor | None) -> None:
        self._space = space
        self._flat = logits if mask is None else tf.where(mask, logits, FORBIDDEN)
        self._mask = mask
        # Padding ranks below even a forbidden choice, in case the mask allows nothing.
        self.logits = self._table(self._flat, 2 * FORBIDDEN)
        # A log-softmax in parts, none of whose gradients needs a reduction over the choices.
        self._shifted = self.logits - tf.stop_gradient(max_last(self.logits))[..., None]
        self._odds = tf.exp(self._shifted)
        self._total = sum_last(self._odds)

    def mode(self) -> tf.Tensor:
        """Returns the likeliest value of each entry, counted from zero."""
        return tf.argmax(self.logits, axis=-1, output_type=tf.int32)

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        """Draws a value of each entry, among those that the mask allows."""
        if self._odds.shape[-1] > 8:
            return rng.categorical(self.logits, seed)
        # Few choices cost one draw, and no logarithm. A forbidden one adds exactly nothing to the running sum.
        *edges, total = itertools.accumulate(tf.unstack(self._odds, axis=-1))
        point = total * rng.uniform(tf.shape(total), seed)
        return sum((tf.cast(edge <= point, tf.int32) for edge in edges), tf.zeros_like(point, tf.int32))

    def log_prob(self, value: tf.Tensor) -> tf.Tensor:
        """Returns the log-probability of each entry of `value`."""
        return pick(self._shifted, value) - tf.math.log(self._total)

    def entropy(self) -> tf.Tensor:
        """Returns the entropy of each entry."""
        return tf.math.log(self._total) - sum_last(self._odds * self._shifted) / self._total

    def largest_entropy(self) -> tf.Tensor:
        """Returns the entropy of uniform choices among the values that the mask allows."""
        allowed = tf.ones_like(self._flat) if self._mask is None else tf.cast(self._mask, tf.float32)
        return tf.math.log(tf.maximum(tf.reduce_sum(self._table(allowed, 0.0), axis=-1), 1.0))

    def kl_divergence(self, other: Self) -> tf.Tensor:
        """Returns KL(self ‖ other), for each entry."""
        gap = sum_last(self._odds * (self._shifted - other._shifted)) / self._total
        return gap + tf.math.log(other._total / self._total)

    def combination_probs(self) -> tf.Tensor:
        """Returns the probability of each row of the space's `combinations`."""
        return tf.nn.softmax(self._space.sum_over_combinations(self._flat))

    def to_tfp(self, leaf: tf.TensorSpec, entries: slice) -> Any:
        """Returns the TFP distribution of one leaf of the action, which is these `entries` of the vector."""
        first, count = self._space.first[entries], self._space.choices[entries]
        values = np.arange(first.min(), (first + count).max())
        logits = self._table(self._flat, -np.inf, entries, values - first[:, None])
        logits = tf.reshape(logits, [*dims(self._flat)[:-1], *leaf.shape, len(values)])
        # A Categorical counts from zero, and has no log-probability for a narrow integer.
        if values[0] == 0 and leaf.dtype in (tf.int32, tf.int64):
            return tfp().distributions.Categorical(logits, dtype=leaf.dtype)
        return tfp().distributions.FiniteDiscrete(tf.cast(values, leaf.dtype), logits)

    def _table(
        self, flat: tf.Tensor, padding: float, entries: slice = slice(None), columns: np.ndarray | None = None
    ) -> tf.Tensor:
        """Reshapes flat values into `[..., C, values]`, with a padded row for each choice."""
        choices = self._space.choices
        if columns is None and choices.min() == choices.max():
            return tf.reshape(flat, [*dims(flat)[:-1], len(choices), choices[0]])
        columns = np.arange(choices.max()) if columns is None else columns
        starts, counts = (np.cumsum(choices) - choices)[entries, None], choices[entries, None]
        table = tf.gather(flat, starts + np.clip(columns, 0, counts - 1), axis=-1)
        return tf.where((columns >= 0) & (columns < counts), table, padding)


class Normals:
    """Independent Gaussians, from a `[..., reals]` mean and log standard deviation, where the bounds are -1 and 1."""

    def __init__(self, space: ActionSpace, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self._space, self.mean, self.log_std = space, mean, log_std

    def mode(self) -> tf.Tensor:
        """Returns the mean."""
        return self.mean

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        """Draws a value, which may lie outside the bounds. Gradients flow through it."""
        return self.mean + tf.exp(self.log_std) * rng.normal(tf.shape(self.mean), seed)

    def log_prob(self, value: tf.Tensor) -> tf.Tensor:
        """Returns the log-density of each entry of `value`."""
        return -0.5 * tf.square((value - self.mean) * tf.exp(-self.log_std)) - self.log_std - _LOG_SQRT_2PI

    def entropy(self) -> tf.Tensor:
        """Returns the differential entropy of each entry."""
        return self.log_std + 0.5 + _LOG_SQRT_2PI

    def kl_divergence(self, other: Self) -> tf.Tensor:
        """Returns KL(self ‖ other), for each entry."""
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * tf.exp(-other.log_std)
        return 0.5 * (tf.math.expm1(2 * log_ratio) + tf.square(shift)) - log_ratio

    def to_tfp(self, leaf: tf.TensorSpec, entries: slice) -> Any:
        """Returns the TFP distribution of one leaf, in the environment's units and before clipping to the bounds."""
        mean, std = self._space.centre + self._space.radius * self.mean, self._space.radius * tf.exp(self.log_std)
        return tfp().distributions.Normal(*(tf.cast(as_leaf(x, leaf, entries), leaf.dtype) for x in (mean, std)))


class SquashedNormals:
    """The tanh of independent Gaussians (Haarnoja et al. 2018)."""

    def __init__(self, space: ActionSpace, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self._space, self.mean, self.log_std = space, mean, log_std

    def mode(self) -> tf.Tensor:
        return tf.tanh(self.mean)

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        return self.sample_with_log_prob(seed)[0]

    def sample_with_log_prob(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws a value with its log-density. Both come from the noise, since a saturated tanh cannot be inverted."""
        noise = rng.normal(tf.shape(self.mean), seed)
        value = self.mean + tf.exp(self.log_std) * noise
        log_slope = 2 * (math.log(2) - value - tf.nn.softplus(-2 * value))
        return tf.tanh(value), -0.5 * tf.square(noise) - self.log_std - _LOG_SQRT_2PI - log_slope

    def kl_divergence(self, other: Self) -> tf.Tensor:
        """Returns KL(self ‖ other), for each entry, which the tanh does not change."""
        own, others = (Normals(x._space, x.mean, x.log_std) for x in (self, other))
        return own.kl_divergence(others)

    def to_tfp(self, leaf: tf.TensorSpec, entries: slice) -> Any:
        vectors = self.mean, tf.exp(self.log_std), tf.constant(self._space.centre), tf.constant(self._space.radius)
        mean, std, centre, radius = (tf.cast(as_leaf(x, leaf, entries), leaf.dtype) for x in vectors)
        bijectors = tfp().bijectors
        squash = bijectors.Chain([bijectors.Shift(centre), bijectors.Scale(radius), bijectors.Tanh()])
        return tfp().distributions.TransformedDistribution(tfp().distributions.Normal(mean, std), squash)
