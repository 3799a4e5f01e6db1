"""The natural-gradient step of TRPO (Schulman et al. 2015)."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import gin
import tensorflow as tf

from tf_marl._errors import require_count, require_range
from tf_marl._runtime.module import backend_variable
from tf_marl._runtime.weights import constrain
from tf_marl.nest_utils import Nest
from tf_marl.ops import Stats
from tf_marl.ops.arrays import flat_vector, like_variables
from tf_marl.optim.schedules import Coefficient, first_values, value_at

# The length of the nudge in a Fisher-vector product: far above float32's noise, and far below a step.
_NUDGE = 3e-3


@gin.configurable(module="tf_marl.optim")
@dataclasses.dataclass(frozen=True)
class TrustRegion:
    """Finds the step that lowers a loss most within a limit on the KL divergence.

    Attributes:
      max_kl: The limit on the mean KL divergence from the old policy. It may be a schedule.
      iterations: The number of conjugate-gradient iterations.
      damping: Added to the diagonal of the Fisher matrix.
      backtracks: How many ever shorter steps the line search tries before it gives up.
      backtrack_factor: How much shorter each is than the last.
      accept_ratio: The least share of the predicted gain that a step must bring.
    """

    max_kl: Coefficient = 0.01
    iterations: int = 10
    damping: float = 0.1
    backtracks: int = 10
    backtrack_factor: float = 0.8
    accept_ratio: float = 0.5

    def __post_init__(self) -> None:
        require_range(**first_values(max_kl=self.max_kl), damping=self.damping, accept_ratio=self.accept_ratio)
        require_range(0, 1, backtrack_factor=self.backtrack_factor)
        require_count(iterations=self.iterations, backtracks=self.backtracks)

    def at(self, updates: tf.Variable | None, scale: float | tf.Tensor = 1.0) -> Self:
        """Returns the region after `updates` calls of `train`. With a schedule, call `step` on the result.

        `scale` multiplies the length of a step, and so its square multiplies `max_kl`.
        """
        region = copy.copy(self)
        object.__setattr__(region, "max_kl", scale**2 * value_at(self.max_kl, updates))
        return region

    def step(self, variables: Sequence[Any], loss_and_kl: Callable[[], tuple[tf.Tensor, tf.Tensor]]) -> Stats:
        """Changes `variables` by one step, or not at all if none is acceptable.

        Args:
          variables: The policy's weights.
          loss_and_kl: Gives the loss, and the divergence from the old policy, at the variables' present values.

        Returns:
          The first `loss` and `grad_norm`, the step's `kl`, and whether one was `accepted`.
        """
        max_kl: Any = self.max_kl
        weights, variables = variables, [backend_variable(variable) for variable in variables]
        start = flat_vector(variables)

        def move(offset: tf.Tensor) -> None:
            for variable, value in zip(variables, like_variables(start + offset, variables), strict=True):
                variable.assign(value)

        def value_and_gradient(which: int) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape() as tape:
                value = loss_and_kl()[which]
            return value, flat_vector(tape.gradient(value, variables, unconnected_gradients="zero"))

        def fisher_times(vector: tf.Tensor) -> tf.Tensor:
            # The divergence has no gradient at the start, so its gradient nearby is the product. A second derivative
            # would cost more, and does not compile through a recurrent network's loop.
            length = tf.norm(vector)
            move(tf.math.divide_no_nan(_NUDGE, length) * vector)
            return value_and_gradient(1)[1] * (length / _NUDGE) + self.damping * vector

        loss, gradient = value_and_gradient(0)
        direction, curvature = _conjugate_gradient(fisher_times, -gradient, self.iterations)
        full_step = direction * tf.sqrt(tf.math.divide_no_nan(2 * max_kl, tf.maximum(curvature, 0.0)))
        predicted = -tf.reduce_sum(gradient * full_step)

        def attempt(count: tf.Tensor, *_: tf.Tensor) -> Nest:
            fraction = self.backtrack_factor ** tf.cast(count, tf.float32)
            move(fraction * full_step)
            new_loss, kl = loss_and_kl()
            return (
                count + 1,
                (kl <= max_kl) & (loss - new_loss > self.accept_ratio * fraction * predicted),
                fraction,
                kl,
            )

        _, accepted, fraction, kl = tf.while_loop(
            lambda count, accepted, *_: (count < self.backtracks) & ~accepted,
            attempt,
            (0, tf.constant(False), 0.0, 0.0),
        )
        move(tf.where(accepted, fraction * full_step, 0.0))
        constrain(weights)
        return {
            "loss": loss,
            "grad_norm": tf.norm(gradient),
            "kl": tf.where(accepted, kl, 0.0),
            "accepted": tf.cast(accepted, tf.float32),
        }


def _conjugate_gradient(
    product: Callable[[tf.Tensor], tf.Tensor], target: tf.Tensor, iterations: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns an x for which A x is close to `target`, and x · A x, where `product(x)` is A x."""

    def iterate(count: tf.Tensor, solution: tf.Tensor, residual: tf.Tensor, search: tf.Tensor) -> Nest:
        applied, error = product(search), tf.reduce_sum(tf.square(residual))
        size = tf.math.divide_no_nan(error, tf.maximum(tf.reduce_sum(search * applied), 0.0))
        residual -= size * applied
        kept = tf.math.divide_no_nan(tf.reduce_sum(tf.square(residual)), error)
        return count + 1, solution + size * search, residual, residual + kept * search

    start = 0, tf.zeros_like(target), target, target
    _, solution, residual, _ = tf.while_loop(lambda count, *_: count < iterations, iterate, start)
    return solution, tf.reduce_sum(solution * (target - residual))
