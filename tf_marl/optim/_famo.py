"""Task weights that are learned from the losses alone."""

import gin
import tensorflow as tf
import tree

from tf_marl._errors import require_count, require_range
from tf_marl.nest_utils import Nest

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


@gin.configurable(module="tf_marl.optim")
class FAMO:
    """Learns weights under which every task's loss falls by the same share in a step (Liu et al. 2023).

    It stands where a `GradientCombiner` does, but needs no gradient for each task. It weighs the losses, and after the
    step computes them again, to move weight to the tasks that gained least. So one set of task weights serves all that
    the optimizer trains, the layers of a single task included.

    A share means nothing for a loss that can be zero or negative, as a policy's can. After the first such loss, it
    evens out the absolute falls of the losses.

    Args:
      learning_rate: Adam's learning rate for the logits of the weights.
      decay: The pull of the logits towards zero, the paper's γ.
      every: The weights learn from one step in this many, since that costs a forward pass.
    """

    def __init__(self, learning_rate: float = 0.025, decay: float = 1e-3, every: int = 2) -> None:
        require_range(0, 1, learning_rate=learning_rate, decay=decay)
        require_count(every=every)
        self._learning_rate, self._decay, self._every = learning_rate, decay, every

    def initial_state(self, tasks: int) -> Nest:
        """Returns the first state: the logits, Adam's state, a count of steps, and a flag for losses of 0 or less."""
        by_task = {name: tf.zeros([tasks]) for name in ("logits", "momentum", "velocity", "lessons")}
        return by_task | {"signed": tf.constant(False), "steps": tf.constant(0, tf.int64)}

    def _weights(self, losses: tf.Tensor, present: tf.Tensor, state: Nest) -> tf.Tensor:
        """Returns the tasks' weights zᵢ / ℓᵢ, scaled to sum to 1, where z is the softmax of the logits."""
        return _softmax(state["logits"] - tf.math.log(tf.where(_signed(losses, present, state), 1.0, losses)), present)

    def _is_due(self, state: Nest) -> tf.Tensor:
        return tf.equal(state["steps"] % self._every, 0)

    def _learned(self, before: tf.Tensor, after: tf.Tensor, present: tf.Tensor, state: Nest) -> Nest:
        """Returns the state after a step took the losses from `before` to `after`. The logits move only when due."""
        signed = _signed(tf.minimum(before, after), present, state)
        gain = tf.where(present, tf.where(signed, before - after, tf.math.log(before / after)), 0.0)
        shares = _softmax(state["logits"], present)
        gradient = shares * (gain - tf.reduce_sum(shares * gain)) + self._decay * state["logits"]

        lessons = state["lessons"] + 1
        momentum = _BETA_1 * state["momentum"] + (1 - _BETA_1) * gradient
        velocity = _BETA_2 * state["velocity"] + (1 - _BETA_2) * tf.square(gradient)
        step = momentum / (1 - _BETA_1**lessons) / (tf.sqrt(velocity / (1 - _BETA_2**lessons)) + _EPSILON)
        new = {"logits": state["logits"] - self._learning_rate * step}
        new |= {"momentum": momentum, "velocity": velocity, "lessons": lessons}
        learns = present & self._is_due(state) & tf.math.is_finite(tf.reduce_sum(velocity))
        kept = tree.map_structure(lambda x, old: tf.where(learns, x, old), new, {name: state[name] for name in new})
        return kept | {"signed": signed, "steps": state["steps"] + tf.cast(tf.reduce_any(present), tf.int64)}


def _signed(losses: tf.Tensor, present: tf.Tensor, state: Nest) -> tf.Tensor:
    return state["signed"] | tf.reduce_any(present & (losses <= 0))


def _softmax(logits: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    return tf.where(present, tf.nn.softmax(tf.where(present, logits, -1e30)), 0.0)
