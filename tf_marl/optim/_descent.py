"""Clipping a gradient, and one step of a Keras optimizer."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_marl._module import backend_variable
from tf_marl.ops._arrays import flat_vector, like_variables
from tf_marl.optim._rule import UpdateRule

# These treat each weight on its own, so one long vector gives the same result as many variables. It takes a tenth of
# the kernels, to compile and to run.
_ELEMENTWISE = [
    getattr(keras.optimizers, name).update_step
    for name in ("Adadelta", "Adagrad", "Adam", "Adamax", "Lion", "Nadam", "RMSprop", "SGD")
]


class Descent:
    """A copy of a rule's optimizer, for some variables.

    Attributes:
      variables: The optimizer's state.
    """

    def __init__(self, rule: UpdateRule, trained: Sequence[Any]) -> None:
        template, self._trained, self._max_norm = rule.optimizer, list(trained), rule.max_grad_norm
        config = template.get_config()
        if isinstance(template._learning_rate, keras.optimizers.schedules.LearningRateSchedule):
            # As it is, since Keras cannot rebuild a schedule whose class gin or the user made.
            config["learning_rate"] = template._learning_rate
        self._optimizer = type(template).from_config(config)
        self._vector = None
        as_a_whole = template.clipnorm or any(variable.constraint for variable in self._trained)
        if excluded := getattr(template, "_exclude_from_weight_decay_pattern", None):
            self._optimizer.exclude_from_weight_decay(var_names=[excluded.pattern])
        elif type(template).update_step in _ELEMENTWISE and not as_a_whole:
            self._vector = tf.Variable(flat_vector(self._trained))
        self._optimizer.build(self._trained if self._vector is None else [self._vector])
        self._initial_rate = float(self._optimizer.learning_rate)
        self.variables = [backend_variable(variable) for variable in self._optimizer.variables]

    def scale_learning_rate(self, share: tf.Tensor) -> None:
        self._optimizer.learning_rate.assign(self._initial_rate * share)

    def step(self, gradient: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
        """Follows a flat gradient if that is `wanted` and it is finite, and returns its norm before clipping."""
        norm = tf.norm(gradient)
        scale = 1.0 if self._max_norm is None else self._max_norm / tf.maximum(norm, self._max_norm)
        # Skipped outright, since even a zero gradient would move the weights through momentum.
        tf.cond(wanted & tf.math.is_finite(norm), lambda: self._apply(scale * gradient), lambda: None)
        return norm

    def _apply(self, gradient: tf.Tensor) -> None:
        if self._vector is None:
            self._optimizer.apply(like_variables(gradient, self._trained), self._trained)
            return
        self._vector.assign(flat_vector(self._trained))
        self._optimizer.apply([gradient], [self._vector])
        for variable, value in zip(self._trained, like_variables(self._vector, self._trained), strict=True):
            variable.assign(value)
