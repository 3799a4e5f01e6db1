"""Ways to turn one gradient per task into one update."""

import abc
from typing import NamedTuple

import gin
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import require_choice, require_range
from tf_marl.nest_utils import Nest
from tf_marl.optim import _gram

_MAX_TOTAL_WEIGHT = 10.0


class Combination(NamedTuple):
    """What a combiner returns.

    Attributes:
      gradient: `[parameters]`, for the optimizer.
      weights: `[tasks]`, how much each task counted. They are reported as metrics.
      state: The state for the next call.
    """

    gradient: tf.Tensor
    weights: tf.Tensor
    state: Nest = ()


class GradientCombiner(abc.ABC):
    """Combines the tasks' gradients. Subclass it and override `combine`, which must compile under XLA.

    A combiner holds only its settings, so one object can serve any number of networks. The updater keeps each
    network's state in variables.
    """

    def initial_state(self, tasks: int) -> Nest:
        """Returns the nest of tensors that the first call of `combine` receives."""
        return ()

    @abc.abstractmethod
    def combine(
        self, gradients: tf.Tensor, losses: tf.Tensor, present: tf.Tensor, state: Nest, seed: tf.Tensor
    ) -> Combination:
        """Combines the tasks' gradients into one.

        Args:
          gradients: `[tasks, parameters]`. The rows of absent tasks are zero.
          losses: `[tasks]`, each task's mean loss.
          present: bool `[tasks]`: whether the batch holds the task. An absent task gets weight 0, and keeps its
            part of the state.
          state: From `initial_state` or from the last call.
          seed: A fresh seed for `tf_marl.rng`.
        """


@gin.configurable(module="tf_marl.optim")
class Mean(GradientCombiner):
    """The mean over the tasks that are present."""

    def combine(
        self, gradients: tf.Tensor, losses: tf.Tensor, present: tf.Tensor, state: Nest, seed: tf.Tensor
    ) -> Combination:
        weights = _shares(tf.cast(present, gradients.dtype))
        return Combination(weighted_sum(weights, gradients), weights, state)


class _Geometric(GradientCombiner):
    """Weighs the gradients by their lengths and angles alone. Zero gradients have neither, and take no part."""

    def combine(
        self, gradients: tf.Tensor, losses: tf.Tensor, present: tf.Tensor, state: Nest, seed: tf.Tensor
    ) -> Combination:
        gram, active = _gram.products(gradients)
        mean = _shares(tf.cast(present, gram.dtype))
        weights = tf.cast(tf.where(tf.reduce_any(active), self._weigh(gram, active, mean, seed), mean), gradients.dtype)
        return Combination(weighted_sum(weights, gradients), weights, state)

    @abc.abstractmethod
    def _weigh(self, gram: tf.Tensor, active: tf.Tensor, mean: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Returns the tasks' weights, given the results of `_gram.products` and the weights of the plain mean."""


@gin.configurable(module="tf_marl.optim")
class PCGrad(_Geometric):
    """Removes from each gradient the parts that oppose the others, taken in random order (Yu et al. 2020).

    Args:
      reduction: `"mean"` keeps the scale of a plain update. The paper takes the `"sum"`.
    """

    def __init__(self, reduction: str = "mean") -> None:
        require_choice("reduction", reduction, ("mean", "sum"))
        self._reduction = reduction

    def _weigh(self, gram: tf.Tensor, active: tf.Tensor, mean: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        tasks = gram.shape[0]
        order = self._order(tasks, seed)

        def project(turn: tf.Tensor, mixture: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            """Projects out each task's next conflict. Row i of `mixture` weighs the gradients into task i's result."""
            other = tf.gather(order, turn, axis=1)
            overlap = tf.reduce_sum(mixture * tf.gather(gram, other), axis=1, keepdims=True)
            step = tf.one_hot(other, tasks, dtype=gram.dtype) / tf.linalg.diag_part(gram)
            return turn + 1, mixture - tf.minimum(overlap, 0) * step

        mixture = tf.eye(tasks, dtype=gram.dtype)
        if tasks > 1:
            _, mixture = tf.while_loop(lambda turn, _: turn < tasks - 1, project, (0, mixture))
        return weighted_sum(mean if self._reduction == "mean" else tf.sign(mean), mixture)

    def _order(self, tasks: int, seed: tf.Tensor) -> tf.Tensor:
        """Returns `[tasks, tasks − 1]` indices: for each task, the other tasks in a random order."""
        return tf.math.top_k(rng.uniform([tasks, tasks], seed) - tf.eye(tasks), tasks - 1).indices


@gin.configurable(module="tf_marl.optim")
class MGDA(_Geometric):
    """The shortest convex combination of the gradients, which harms no task (Sener and Koltun 2018).

    A task whose gradient is zero is left out, since it would stop all the others.
    """

    def _weigh(self, gram: tf.Tensor, active: tf.Tensor, mean: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return _gram.minimise_on_simplex(gram, active, tf.zeros_like(mean))


@gin.configurable(module="tf_marl.optim")
class CAGrad(_Geometric):
    """The direction near the mean gradient that most helps the task that it helps least (Liu et al. 2021).

    Args:
      c: How far the result may lie from the mean gradient, as a share of that gradient's length.
    """

    def __init__(self, c: float = 0.4) -> None:
        require_range(0, 1, c=c)
        self._c = c

    def _weigh(self, gram: tf.Tensor, active: tf.Tensor, mean: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        own = tf.where(active, mean, 0)
        radius = self._c * _gram.length(own, gram)
        worst = _gram.minimise_on_simplex(gram, active, tf.math.divide_no_nan(weighted_sum(own, gram), radius))
        return mean + worst * radius / _gram.length(worst, gram)


@gin.configurable(module="tf_marl.optim")
class IMTLG(_Geometric):
    """IMTL-G: the combination that reaches equally far along every task's gradient (Liu et al. 2021).

    The weights sum to 1, and may be negative. Where that sum would turn the result uphill for every task, the
    weights change sign. They shrink together if their absolute values add up to more than 10. A task whose gradient
    is zero is left out.
    """

    def _weigh(self, gram: tf.Tensor, active: tf.Tensor, mean: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        weights = _gram.solve(gram, tf.where(active, tf.sqrt(tf.linalg.diag_part(gram)), 0))
        return weights / tf.maximum(tf.abs(tf.reduce_sum(weights)), tf.reduce_sum(tf.abs(weights)) / _MAX_TOTAL_WEIGHT)


@gin.configurable(module="tf_marl.optim")
class NashMTL(_Geometric):
    """Nash-MTL: the direction with the largest product of the tasks' gains (Navon et al. 2022).

    It does not depend on the lengths of the gradients. The weights are scaled to sum to 1, where the paper gives the
    result a fixed length. A task whose gradient is zero is left out.
    """

    def _weigh(self, gram: tf.Tensor, active: tf.Tensor, mean: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return _shares(tf.where(active, _gram.bargain(gram), 0))


def weighted_sum(weights: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    return tf.matmul(weights[None], rows)[0]


def _shares(amounts: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(amounts, tf.reduce_sum(amounts))
