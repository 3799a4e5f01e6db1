"""The running normaliser of observations, returns and rewards."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_marl import ops
from tf_marl._runtime.tf_internals import Converted, NamedModule
from tf_marl.ops.arrays import all_finite
from tf_marl.ops.statistics import NOISE, is_noise

# In float32, a spread below this share of the mean may be rounding alone.
_RESOLUTION = 1e-5


class RunningMoments(tf.Module):
    """A moving mean and variance for each of `size` columns, and on a task set for each task.

    The moments are centred, so that the variance survives a large mean in float32.

    Args:
      size: The length of the last axis.
      tasks: The number of tasks. If it is not 0, every method needs `task_id`, shaped like the leading axes.
      decay: How much of its weight an earlier batch keeps at each update.
      min_variance: The least variance that `normalize` divides by. With 0 the values' scale does not matter, and a
        column that has never varied is normalised to zeros.

    Attributes:
      mean: A variable, `[size]` or `[tasks, size]`.
      variance: The same.
    """

    def __init__(self, size: int, tasks: int = 0, decay: float = 0.99999, min_variance: float = 1e-2) -> None:
        super().__init__()
        self.decay, self._tasks, self._min_variance = decay, tasks, min_variance
        shape = [tasks, size] if tasks else [size]
        self.mean = tf.Variable(tf.zeros(shape), trainable=False)
        self.variance = tf.Variable(tf.ones(shape), trainable=False)
        self.batches = tf.Variable(tf.zeros(shape), trainable=False)

    def update(self, values: tf.Tensor, mask: tf.Tensor, task_id: tf.Tensor | None = None) -> None:
        """Takes in one batch, `[..., size]`, where `mask` is true. A batch that is not finite changes nothing."""
        mean, variance = self._of_batch(values, mask, task_id)
        seen = tf.reduce_any(self._by_task(mask, task_id), _leading_axes(values)) & all_finite((mean, variance))
        batches = self.decay * self.batches + 1
        share, shift = 1 / batches, mean - self.mean
        is_constant = self._is_constant(mean, variance)
        variance = (1 - share) * (self.variance + share * tf.square(shift)) + share * variance
        variance = variance if is_constant is None else tf.where(is_constant, 0.0, variance)
        for variable, value in (
            (self.variance, variance),
            (self.mean, self.mean + share * shift),
            (self.batches, batches),
        ):
            variable.assign(tf.where(seen, value, variable))

    def _is_constant(self, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor | None:
        """Returns which columns keep a variance of 0 after a batch with these moments, or `None` for none."""
        return None

    def _of_batch(self, values: tf.Tensor, mask: tf.Tensor, task_id: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns one batch's mean and variance, shaped like the variables.

        Equal values have a variance of exactly 0.
        """
        axes, mask = _leading_axes(values), self._by_task(mask, task_id)
        values = values[..., None, :] if self._tasks else values
        # A long sum of equal numbers rounds, so they are measured from one of their own.
        origin = tf.reduce_max(tf.where(mask, values, -np.inf), axes)
        origin = tf.where(origin == -np.inf, 0.0, origin)
        mean, variance = ops.masked_moments(values - origin, mask, axes)
        return origin + mean, variance

    def normalize(self, values: tf.Tensor, task_id: tf.Tensor | None = None) -> tf.Tensor:
        """Subtracts the mean from `values`, and divides by the standard deviation."""
        mean, std = self.mean_and_std(task_id)
        return (values - mean) / tf.where(std > 0, std, np.inf)

    def denormalize(self, values: tf.Tensor, task_id: tf.Tensor | None = None) -> tf.Tensor:
        """Inverts `normalize`."""
        mean, std = self.mean_and_std(task_id)
        return mean + std * values

    def mean_and_std(self, task_id: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns what `normalize` uses: `[size]` each, or on a task set one such row for each `task_id`."""
        mean, std = tf.convert_to_tensor(self.mean), tf.sqrt(tf.maximum(self.variance, self._min_variance))
        std = tf.where((std > 0) & tf.equal(self._min_variance, 0), tf.maximum(std, _RESOLUTION * tf.abs(mean)), std)
        return (tf.gather(mean, task_id), tf.gather(std, task_id)) if self._tasks else (mean, std)

    def _by_task(self, mask: tf.Tensor, task_id: tf.Tensor | None) -> tf.Tensor:
        if not self._tasks:
            return mask
        return mask[..., None, :] & tf.one_hot(task_id, self._tasks, True, False)[..., None]


class ExtendedMoments(RunningMoments, NamedModule):
    """Moments with one more variable, `_extra`.

    Checkpoints stack it on the variance. One that holds the variance alone gives it the value `if_absent`.
    """

    def __init__(self, size: int, tasks: int = 0, *, if_absent: float, **options: Any) -> None:
        with self._unnamed():
            super().__init__(size, tasks, **options)
            self._extra, self._if_absent = tf.Variable(tf.zeros_like(self.mean), trainable=False), if_absent

    def _named_state(self) -> Mapping[str, Any]:
        both = [self.variance, self._extra]
        return {
            "mean": self.mean,
            "batches": self.batches,
            "variance": Converted(both, lambda: tf.stack(both), self._load),
        }

    def _load(self, stored: tf.Tensor) -> None:
        is_old = stored.shape == self.variance.shape
        self.variance.assign(stored if is_old else stored[0])
        self._extra.assign(tf.fill(stored.shape, self._if_absent) if is_old else stored[1])


class ObservationMoments(ExtendedMoments):
    """Moments of observations. A column that has varied by rounding alone counts as constant, and becomes zeros.

    Its `_extra` is the least variance: 0, so that scale does not matter, unless its checkpoint lacks it.

    Args:
      size: The number of columns.
      noise: The largest spread that is taken for rounding, for all columns or for each.
    """

    def __init__(self, size: int, noise: ArrayLike = NOISE) -> None:
        super().__init__(size, if_absent=1e-4)
        with self._unnamed():
            self._min_variance, self._noise = self._extra, np.asarray(noise, np.float32)

    def _is_constant(self, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        is_first = tf.equal(self.batches, 0)
        spread = tf.maximum(tf.sqrt(variance), tf.where(is_first, 0.0, tf.abs(mean - self.mean)))
        return (is_first | tf.equal(self.variance, 0)) & is_noise(spread, mean, self._noise)

    def named(self) -> dict[str, tf.Variable]:
        return {"mean": self.mean, "variance": self.variance, "least_variance": self._extra}

    def with_values(self, value: Callable[[tf.Variable], tf.Tensor]) -> Self:
        """Returns a copy that normalises by tensors in place of its variables."""
        twin = copy.copy(self)
        twin.__dict__.update(mean=value(self.mean), variance=value(self.variance), _min_variance=value(self._extra))
        return twin

    def part(self, index: int, parts: int) -> "ObservationMoments":
        """Returns a copy of the moments of one of `parts` equal blocks of the columns."""
        twin = ObservationMoments(self.mean.shape[0] // parts)
        for mine, theirs in zip(self.variables, twin.variables, strict=True):
            theirs.assign(tf.split(mine, parts)[index])
        return twin


def _leading_axes(values: tf.Tensor) -> list[int]:
    return list(range(values.shape.rank - 1))
