"""Task weights that are learned during training."""

import gin
import tensorflow as tf

from tf_marl._errors import require_range
from tf_marl.nest_utils import Nest
from tf_marl.optim._combiners import Combination, GradientCombiner, weighted_sum

_LEAST_WEIGHT = 1e-4
_LEAST_RATE = 0.1


@gin.configurable(module="tf_marl.optim")
class GradNorm(GradientCombiner):
    """Learns weights that even out the gradients' lengths, and favour tasks that lag behind (Chen et al. 2018).

    The weights are positive and sum to the number of tasks. The result is the weighted mean, which has the scale of
    a plain update, and not the paper's weighted sum. Each weight moves in log space towards the paper's target, so
    the pace does not depend on the scale of the losses.

    A task's lag is its loss over its first loss. That means nothing for a loss that has ever been zero or negative,
    as a policy's is, so such a task counts as average. A task whose gradient is zero keeps its weight.

    Args:
      alpha: How strongly lagging tasks are favoured. At 0, the lengths are only evened out.
      learning_rate: The largest relative change of a weight in one update, before the weights are rescaled.
    """

    def __init__(self, alpha: float = 1.5, learning_rate: float = 0.025) -> None:
        require_range(0, 10, alpha=alpha)
        require_range(0, 1, learning_rate=learning_rate)
        self._alpha = alpha
        self._learning_rate = learning_rate

    def initial_state(self, tasks: int) -> Nest:
        return {"weights": tf.ones([tasks]), "initial_losses": tf.zeros([tasks]), "seen": tf.zeros([tasks], tf.bool)}

    def combine(
        self, gradients: tf.Tensor, losses: tf.Tensor, present: tf.Tensor, state: Nest, seed: tf.Tensor
    ) -> Combination:
        # An initial loss of zero marks a task whose loss has not always been positive.
        initial = tf.where(present & ~state["seen"], losses, state["initial_losses"])
        initial = tf.where(present & (losses <= 0), 0.0, initial)
        norms = tf.norm(tf.cast(gradients, tf.float64), axis=1)
        learned = self._learn(norms, *(tf.cast(x, tf.float64) for x in (state["weights"], losses, initial)))
        weights = tf.where(present, state["weights"], 0)
        shares = tf.math.divide_no_nan(weights, tf.reduce_sum(weights))
        return Combination(
            weighted_sum(shares, gradients),
            shares * tf.reduce_sum(tf.cast(present, tf.float32)),
            {"weights": tf.cast(learned, tf.float32), "initial_losses": initial, "seen": state["seen"] | present},
        )

    def _learn(self, norms: tf.Tensor, weights: tf.Tensor, losses: tf.Tensor, initial: tf.Tensor) -> tf.Tensor:
        active = norms > 0
        rated = active & (initial > 0)
        rates = tf.where(rated, losses / initial / _mean(losses / initial, rated), 1)
        targets = _mean(weights * norms, active) * tf.maximum(rates, _LEAST_RATE) ** self._alpha
        gaps = tf.clip_by_value(tf.math.log(targets / (weights * norms)), -1, 1)
        moved = tf.maximum(weights * tf.exp(self._learning_rate * gaps), _LEAST_WEIGHT)
        budget = weights.shape[0] - tf.reduce_sum(tf.where(active, tf.zeros_like(weights), weights))
        return tf.where(active, moved * budget / tf.reduce_sum(tf.where(active, moved, 0)), weights)


def _mean(values: tf.Tensor, included: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.where(included, values, 0)) / tf.reduce_sum(tf.cast(included, values.dtype))
