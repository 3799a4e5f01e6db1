"""The default model, and what any model factory is told."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import gin
import keras
import tensorflow as tf

from tf_marl._errors import UsageError, require_count, unknown


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """What a model factory must build: a Keras model from float32 `[rows, inputs]` to `[rows, outputs]`.

    Attributes:
      inputs: The width of the input, the task included.
      outputs: The width of the output.
      tasks: On a task set, the last `tasks` inputs are the task, one-hot. Otherwise 0.
      output_gain: The scale at which the last layer should start.
    """

    inputs: int
    outputs: int
    tasks: int = 0
    output_gain: float = 1.0


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Mlp:
    """A factory of fully connected models with orthogonal initial weights.

    Attributes:
      hidden: The width of each hidden layer.
      activation: A Keras activation, or its name.
      layer_norm: Whether to normalise after each hidden layer.
      input_norm: Whether to layer-normalise the input too. That erases an observation of one or two numbers.
    """

    hidden: Sequence[int] = (128, 128)
    activation: str | Callable[[tf.Tensor], tf.Tensor] = "relu"
    layer_norm: bool = False
    input_norm: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence):
            raise UsageError(f"`hidden` must list the layers' widths, such as (64, 64), got {self.hidden!r}.")
        for width in self.hidden:
            require_count(hidden=width)
        if not callable(self.activation) and self.activation not in dir(keras.activations):
            raise unknown("activation", self.activation, dir(keras.activations))

    def __call__(self, spec: ModelSpec) -> keras.Model:
        layers = [*self.hidden_layers(), self.output_layer(spec.outputs, spec.output_gain)]
        return keras.Sequential([keras.Input([spec.inputs]), *layers])

    def hidden_layers(self) -> list[keras.Layer]:
        return [self._layer(i, width, math.sqrt(2), activation=self.activation) for i, width in enumerate(self.hidden)]

    def output_layer(self, width: int, gain: float, name: str | None = None) -> keras.Layer:
        return self._layer(len(self.hidden), width, gain, name=name)

    def _layer(self, depth: int, width: int, gain: float, **options: Any) -> keras.Layer:
        kind = NormalizedDense if (self.layer_norm if depth else self.input_norm) else keras.layers.Dense
        return kind(width, kernel_initializer=keras.initializers.Orthogonal(gain), **options)


class NormalizedDense(keras.layers.Dense):
    """Layer normalisation, then a dense layer.

    The normalisation's scale and offset are applied to the kernel and not to every row. The result is the same, and
    both passes save several sweeps over the activations.
    """

    def build(self, input_shape: Sequence[int]) -> None:
        self.scale = self.add_weight(shape=input_shape[-1:], initializer="ones", name="scale")
        self.offset = self.add_weight(shape=input_shape[-1:], initializer="zeros", name="offset")
        super().build(input_shape)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        centred = inputs - tf.reduce_mean(inputs, axis=-1, keepdims=True)
        standard = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), axis=-1, keepdims=True) + 1e-5)
        bias = self.bias + tf.reduce_sum(self.offset[:, None] * self.kernel, axis=0)
        return self.activation(tf.matmul(standard, self.scale[:, None] * self.kernel) + bias)
