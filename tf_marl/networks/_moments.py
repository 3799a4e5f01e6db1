"""The running normaliser of observations, returns and rewards."""

from collections.abc import Sequence

import tensorflow as tf

from tf_marl import ops
from tf_marl.ops._arrays import all_finite


class RunningMoments(tf.Module):
    """A moving mean and variance for each of `size` columns, and on a task set for each task.

    The moments are centred, so that the variance survives a large mean in float32.

    Args:
      size: The length of the last axis.
      tasks: The number of tasks. If it is not 0, every method needs `task_id`, shaped like the leading axes.
      decay: How much of its weight an earlier batch keeps at each update.
      min_variance: The least variance that `normalize` divides by.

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
        axes: Sequence[int] = range(values.shape.rank - 1)
        if self._tasks:
            in_task = tf.one_hot(task_id, self._tasks, True, False)
            values, mask = values[..., None, :], mask[..., None, :] & in_task[..., None]
        mean, variance = ops.masked_moments(values, mask, list(axes))
        seen = tf.reduce_any(mask, list(axes)) & all_finite((mean, variance))
        batches = self.decay * self.batches + 1
        share, shift = 1 / batches, mean - self.mean
        variance = (1 - share) * (self.variance + share * tf.square(shift)) + share * variance
        for variable, value in (
            (self.variance, variance),
            (self.mean, self.mean + share * shift),
            (self.batches, batches),
        ):
            variable.assign(tf.where(seen, value, variable))

    def normalize(self, values: tf.Tensor, task_id: tf.Tensor | None = None) -> tf.Tensor:
        """`values` less the mean, over the standard deviation."""
        mean, std = self.mean_and_std(task_id)
        return (values - mean) / std

    def denormalize(self, values: tf.Tensor, task_id: tf.Tensor | None = None) -> tf.Tensor:
        """The inverse of `normalize`."""
        mean, std = self.mean_and_std(task_id)
        return mean + std * values

    def mean_and_std(self, task_id: tf.Tensor | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """What `normalize` uses: `[size]` each, or on a task set one such row for each `task_id`."""
        mean, std = self.mean.value(), tf.sqrt(tf.maximum(self.variance, self._min_variance))
        return (tf.gather(mean, task_id), tf.gather(std, task_id)) if self._tasks else (mean, std)
