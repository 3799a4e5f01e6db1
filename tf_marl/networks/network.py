"""One group's network: its observation encoder, the stage across agents, and its model."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest
from tf_marl.networks._across import Across
from tf_marl.networks._encoder import ObservationEncoder
from tf_marl.networks._inputs import Inputs
from tf_marl.networks._model_spec import ModelSpec, Part
from tf_marl.networks.stacked import StackedModel
from tf_marl.ops.arrays import dims, reshape_outer


class Network:
    """The networks of the agents in one group. A call runs each agent's `[B, T, n, ...]` inputs under its own weights.

    Args:
      spec: The outputs, their gain and the tasks. Its `inputs` counts only the `extra` ones, such as actions.
      constants: The number of further outputs that are plain weights.
      picks: By the name of a set, the first of the outputs that belong to its entities.
    """

    def __init__(
        self,
        encoder: ObservationEncoder,
        across: Across | None,
        factory: Callable[[ModelSpec], keras.Model],
        spec: ModelSpec,
        constants: int,
        picks: Mapping[str, int],
    ) -> None:
        self.encoder, self._across, self._is_working = encoder, across, False
        parts = [Part("extra", (spec.inputs,)), Part("across", (across.width if across else 0,)), *encoder.parts]
        parts = [part._replace(output=picks.get(part.name)) if part.is_set else part for part in parts]
        self.parts, self.width = parts, sum(part.size for part in parts[1:])
        spec = dataclasses.replace(spec, inputs=spec.inputs + self.width, _parts=tuple(x for x in parts if x.size))
        self._model = StackedModel(
            functools.partial(_model, factory, spec, constants), encoder.copies, (encoder.name, "model")
        )

    @property
    def agents(self) -> int:
        return self.encoder.agents

    @property
    def separate(self) -> bool:
        """Whether several agents each have their own weights."""
        return self.encoder.copies > 1

    @property
    def stages(self) -> list[StackedModel]:
        return [*self.encoder.stages, self._model, *([self._across.stage] if self._across else [])]

    @property
    def variables(self) -> list[tf.Variable]:
        """The group's own variables, without those of the stage across agents."""
        return [variable for stage in (*self.encoder.stages, self._model) for variable in stage.variables]

    @property
    def trainable_variables(self) -> list[Any]:
        """The variables that the gradient of a call reaches."""
        return [variable for stage in self.stages for variable in stage.trainable_variables]

    def named(self) -> dict[str, Any]:
        return self.encoder.named() | {"model": self._model.named()}

    def __call__(self, inputs: Inputs, extra: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        return self.decode(self.encode(inputs, training)[0], extra, training)

    def encode(
        self, inputs: Inputs, training: bool = False, codes: Sequence[tf.Tensor] | None = None
    ) -> tuple[tf.Tensor, Nest]:
        """Returns the model's input for each frame, and the memory's state after that frame."""
        shape = inputs.vector.shape
        whole_group = not self._is_working and shape.rank == 4 and shape[2] == self.agents
        if self.separate and not (whole_group or self._is_working):
            raise UsageError(
                f"The agents of {self.encoder.name!r} each have their own weights, so their inputs must keep the axes "
                f"[batch, time, {self.agents}], got {shape[:-1]}. Merge batch and time into [-1, 1] if you need rows."
            )
        encoded, state = self.encoder.encode(inputs, training, codes)
        if self._across:
            encoded = tf.concat([self._across(inputs.everyone, training, whole_group), encoded], axis=-1)
        return encoded, state

    def decode(self, encoded: tf.Tensor, extra: tf.Tensor | None = None, training: bool = False) -> tf.Tensor:
        """Returns the model's outputs. `encoded` and `extra` broadcast against each other on their leading axes."""
        if extra is not None:
            outer = tf.broadcast_dynamic_shape(tf.shape(encoded)[:-1], tf.shape(extra)[:-1])
            spread = [tf.broadcast_to(x, tf.concat([outer, x.shape[-1:]], 0)) for x in (extra, encoded)]
            static = tf.broadcast_static_shape(encoded.shape[:-1], extra.shape[:-1])
            encoded = tf.ensure_shape(tf.concat(spread, axis=-1), [*static, extra.shape[-1] + encoded.shape[-1]])
        return self._model(encoded, encoded.shape.rank - 1, training)

    def working(self) -> Self:
        """Returns the network of the agent whose turn it is, which takes `[B, T, ...]` inputs."""
        twin = self._changed(StackedModel.working, self._across and self._across.changed(StackedModel.working))
        twin._is_working = True
        return twin

    def detached(self) -> Self:
        """Returns this network, but with no gradient from `decode` to its weights."""
        twin = copy.copy(self)
        twin._model = self._model.with_values(tf.stop_gradient)
        return twin

    @property
    def normalizes_batches(self) -> bool:
        return self._model.normalizes_batches

    def on_counted(self, inputs: Inputs, extra: tf.Tensor, counted: tf.Tensor, training: bool) -> tf.Tensor:
        """Returns the outputs for the `[B, T]` frames that are `counted`. The others stay out of batch statistics."""
        encoded = self.encode(inputs, training)[0]
        if training and self.normalizes_batches:
            encoded, extra = _filled([encoded, extra], counted)
        return self.decode(encoded, extra, training)

    def normalized_for(self, inputs: Inputs, extra: tf.Tensor, counted: tf.Tensor) -> Self:
        """Returns this network, with the batch statistics that the `counted` frames give under its present weights."""
        if not self.normalizes_batches:
            return self
        twin = self.detached()
        encoded, extra = _filled([twin.encode(inputs)[0], extra], counted)
        twin.decode(encoded, extra, training=True)
        return twin

    def with_values(self, value: Callable[[tf.Variable], tf.Tensor], across: Across | None) -> Self:
        """Returns this network, with a tensor in place of each weight and moment."""
        twin = self._changed(lambda stage: stage.with_values(value), across)
        twin.encoder.normalizers = {leaf: x.with_values(value) for leaf, x in self.encoder.normalizers.items()}
        return twin

    def snapshot(self, across: Across | None, agent: int | None = None) -> Self:
        """Returns a network with a copy of the present weights, everyone's or one agent's, and the same normalisers."""
        return self._changed(lambda stage: stage.snapshot(agent), across, agent)

    def _changed(
        self, change: Callable[[StackedModel], StackedModel], across: Across | None, agent: int | None = None
    ) -> Self:
        twin = copy.copy(self)
        twin.encoder, twin._across, twin._model = self.encoder.changed(change, agent), across, change(self._model)
        return twin


def _filled(frames: Sequence[tf.Tensor], counted: tf.Tensor) -> list[tf.Tensor]:
    """Returns `[B, T, ...]` frames, in which the counted ones take the others' places in turn."""
    flags = tf.reshape(counted, [-1])
    places, ranks = tf.range(tf.size(flags)), tf.cumsum(tf.cast(flags, tf.int32))
    wanted = (places - ranks) % tf.maximum(ranks[-1], 1)
    stand_ins = tf.minimum(tf.searchsorted(ranks, wanted, side="right"), places[-1])
    sources = tf.reshape(tf.where(flags, places, stand_ins), counted.shape)
    return [tf.gather(reshape_outer(x, 2, [-1]), sources) for x in frames]


def _model(factory: Callable[[ModelSpec], keras.Model], spec: ModelSpec, constants: int) -> keras.Model:
    model = factory(spec)
    if not isinstance(model, keras.Layer):
        raise UsageError(f"A model factory must return a Keras model, got {model!r}.")
    shape = tuple(model(keras.Input([spec.inputs])).shape)
    if shape != (None, spec.outputs):
        raise UsageError(f"The model's outputs must have the shape (None, {spec.outputs}), got {shape}.")
    return keras.Sequential([keras.Input([spec.inputs]), model, AppendWeights(constants)]) if constants else model


class AppendWeights(keras.Layer):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.values = self.add_weight(shape=[count], initializer="zeros", name="values")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.concat([inputs, tf.zeros([dims(inputs)[0], 1]) + self.values], axis=-1)
