"""Clipping a gradient, and one step of a Keras optimizer."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_marl._errors import UsageError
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
      trained: Those variables.
      variables: The optimizer's state.
    """

    def __init__(self, rule: UpdateRule, trained: Sequence[Any], clock: tf.Variable | None) -> None:
        if rule.decay_steps and clock is None:
            raise UsageError("An Updater needs a `clock` to decay the learning rate.")
        self.trained, self._rule, self._clock = list(trained), rule, clock
        template = rule.optimizer
        config = template.get_config()
        if isinstance(template._learning_rate, keras.optimizers.schedules.LearningRateSchedule):
            # As it is, since Keras cannot rebuild a schedule whose class gin or the user made.
            config["learning_rate"] = template._learning_rate
        self._optimizer = type(template).from_config(config)
        if excluded := getattr(template, "_exclude_from_weight_decay_pattern", None):
            self._optimizer.exclude_from_weight_decay(var_names=[excluded.pattern])
        by_variable = excluded or template.clipnorm or any(variable.constraint for variable in self.trained)
        if type(template).update_step in _ELEMENTWISE and not by_variable:
            self._stepped = [tf.Variable(flat_vector(self.trained))]
        else:
            self._stepped = [_as_keras(variable) for variable in self.trained]
        self._optimizer.build(self._stepped)
        self._initial_rate = float(self._optimizer.learning_rate)
        self.variables = [backend_variable(variable) for variable in self._optimizer.variables]

    def decay_learning_rate(self) -> None:
        if self._rule.decay_steps:
            left = tf.maximum(1 - tf.cast(self._clock, tf.float32) / self._rule.decay_steps, 0.0)
            self._optimizer.learning_rate.assign(self._initial_rate * left)

    def step(self, gradient: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
        """Follows a flat gradient if that is `wanted` and it is finite, and returns its norm before clipping."""
        norm, limit = tf.norm(gradient), self._rule.max_grad_norm
        scale = 1.0 if limit is None else limit / tf.maximum(norm, limit)
        # Skipped outright, since even a zero gradient would move the weights through momentum.
        tf.cond(wanted & tf.math.is_finite(norm), lambda: self._apply(scale * gradient), lambda: None)
        return norm

    def _apply(self, gradient: tf.Tensor) -> None:
        _copy(self.trained, to=self._stepped)
        self._optimizer.apply(like_variables(gradient, self._stepped), self._stepped)
        _copy(self._stepped, to=self.trained)


def _as_keras(variable: Any) -> keras.Variable:
    """Some optimizers read a variable's `path`, which only Keras's own have."""
    if isinstance(variable, keras.Variable):
        return variable
    return keras.Variable(variable.numpy(), name=variable.name.replace("/", "_").removesuffix(":0"))


def _copy(variables: Sequence[Any], to: Sequence[Any]) -> None:
    for variable, value in zip(to, like_variables(flat_vector(variables), to), strict=True):
        variable.assign(value)
