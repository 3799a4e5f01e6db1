"""The default model."""

import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import gin
import keras
import tensorflow as tf

from tf_marl._errors import UsageError, require_count, unknown
from tf_marl.networks._linear import BatchNormalizedLinear, Linear, NormalizedLinear
from tf_marl.networks._model_spec import ModelSpec

_LOG = logging.getLogger("tf_marl")


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class Mlp:
    """A factory of fully connected models with orthogonal initial weights.

    Attributes:
      hidden: The width of each hidden layer.
      activation: A Keras activation, or its name.
      layer_norm: Whether to normalise after each hidden layer.
      input_norm: Whether to layer-normalise the input too. That erases an observation of one or two numbers.
      bfloat16: Whether the hidden layers multiply in bfloat16, which is faster on processors that have it.
      batch_norm: Whether each hidden unit is standardised over the batch. It is meant for an off-policy critic. Where
        `layer_norm` or `input_norm` is set too, that takes its place.
    """

    hidden: Sequence[int] = (128, 128)
    activation: str | Callable[[tf.Tensor], tf.Tensor] = "relu"
    layer_norm: bool = False
    input_norm: bool = False
    bfloat16: bool = False
    batch_norm: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence):
            raise UsageError(f"`hidden` must list the layers' widths, such as (64, 64), got {self.hidden!r}.")
        for width in self.hidden:
            require_count(hidden=width)
        if not callable(self.activation) and self.activation not in dir(keras.activations):
            raise unknown("activation", self.activation, dir(keras.activations))

    def __call__(self, spec: ModelSpec) -> keras.Model:
        layers = [*self._hidden_layers(), self._output_layer(spec.outputs, spec.output_gain)]
        return keras.Sequential([keras.Input([spec.inputs]), *layers])

    def _hidden_layers(self) -> list[keras.Layer]:
        return [self._layer(depth, width, math.sqrt(2), self.activation) for depth, width in enumerate(self.hidden)]

    def _output_layer(self, width: int, gain: float) -> keras.Layer:
        return self._layer(len(self.hidden), width, gain, None)

    def _layer(self, depth: int, width: int, gain: float, activation: Any) -> keras.Layer:
        dtype = "float32" if depth == len(self.hidden) else "mixed_bfloat16" if self.bfloat16 else None
        if self.layer_norm if depth else self.input_norm:
            return NormalizedLinear(width, gain, activation, depth == 0, dtype)
        is_plain = depth == len(self.hidden) or self.layer_norm or not self.batch_norm
        return (Linear if is_plain else BatchNormalizedLinear)(width, gain, activation, dtype)


def for_critic(factory: Any, splits_batches: bool) -> Any:
    """Returns a critic's model factory with one kind of normalisation, and says where `batch_norm` gives way.

    Args:
      factory: An `Mlp`, or a factory that holds one as `mlp`. Any other is returned as it is.
      splits_batches: Whether a gradient combiner splits each batch by task, so that it has no common statistics.
    """
    if dataclasses.is_dataclass(factory) and isinstance(mlp := getattr(factory, "mlp", None), Mlp):
        changed = for_critic(mlp, splits_batches)
        return factory if changed is mlp else dataclasses.replace(factory, mlp=changed)  # type: ignore[type-var]
    if not (isinstance(factory, Mlp) and factory.batch_norm and (splits_batches or factory.layer_norm)):
        return factory
    cause = "`Mlp.layer_norm` is set" if factory.layer_norm else "its gradient combiner splits each batch by task"
    _LOG.info("The critic has layer normalisation in place of `Mlp.batch_norm`, since %s.", cause)
    return dataclasses.replace(factory, layer_norm=True, batch_norm=False)
