"""A `tf.Module` that sees Keras 3 weights, and stores its state by name."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_marl._migrations.format_1_state import former_state
from tf_marl._runtime import code_cache  # noqa: F401  It must come before any operation, as this module does.
from tf_marl._runtime.tf_internals import Converted, NamedModule

_KERAS_HOLDERS = (keras.Layer, keras.optimizers.Optimizer)


class Module(NamedModule):
    """Reports the variables of the Keras layers and optimizers that it holds, which `tf.Module` overlooks."""

    def _former_state(self) -> Mapping[str, Any]:
        return former_state(self)

    def _require_init(self, attribute: str) -> Any:
        """Returns an attribute that the base class's constructor sets, or raises an error if that has not run."""
        if attribute not in vars(self):
            raise RuntimeError(f"{type(self).__name__}.__init__ must call super().__init__(...) before it is used.")
        return vars(self)[attribute]

    @property
    def variables(self) -> tuple[tf.Variable, ...]:
        """All its variables, with those of the Keras layers and optimizers that it holds."""
        return self._find_variables(trainable_only=False)

    @property
    def trainable_variables(self) -> tuple[tf.Variable, ...]:
        """Those of `variables` that gradients change."""
        return self._find_variables(trainable_only=True)

    def _find_variables(self, trainable_only: bool) -> tuple[tf.Variable, ...]:
        found: list[Any] = []
        for leaf in self._flatten(predicate=lambda x: isinstance(x, (tf.Variable, keras.Variable, *_KERAS_HOLDERS))):
            if isinstance(leaf, keras.Layer):
                found += leaf.trainable_variables if trainable_only else leaf.variables
            elif isinstance(leaf, keras.optimizers.Optimizer):
                found += [] if trainable_only else leaf.variables
            elif leaf.trainable or not trainable_only:
                found.append(leaf)
        return tuple({id(variable): variable for variable in map(backend_variable, found)}.values())


def backend_variable(variable: tf.Variable | keras.Variable) -> tf.Variable:
    return variable.value if isinstance(variable, keras.Variable) else variable


class Cell(tf.Module):
    """A variable of any dtype that a compiled call can read on any device.

    TensorFlow keeps an int32 variable on the host, out of an accelerator's reach, so its bits are held as uint32.

    Attributes:
      stored: What to name in `_named_state`. A checkpoint holds it in the value's own dtype.
    """

    def __init__(self, value: tf.Tensor) -> None:
        super().__init__()
        value = tf.convert_to_tensor(value)
        self._dtype = value.dtype
        self._variable = tf.Variable(self._bits(value), trainable=False)
        self.stored = Converted([self._variable], self.read, self.assign) if value.dtype == tf.int32 else self._variable

    def read(self) -> tf.Tensor:
        value = tf.convert_to_tensor(self._variable)
        return tf.bitcast(value, tf.int32) if self._dtype == tf.int32 else value

    def assign(self, value: tf.Tensor) -> None:
        self._variable.assign(self._bits(value))

    def _bits(self, value: tf.Tensor) -> tf.Tensor:
        return tf.bitcast(value, tf.uint32) if self._dtype == tf.int32 else value
