"""A `tf.Module` that sees Keras 3 weights."""

from typing import Any

import keras
import tensorflow as tf

_KERAS_HOLDERS = (keras.Layer, keras.optimizers.Optimizer)


class Module(tf.Module):
    """Reports the variables of the Keras layers and optimizers that it holds, which `tf.Module` overlooks."""

    def _require_init(self, attribute: str) -> Any:
        """An attribute that the base class's constructor sets."""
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
