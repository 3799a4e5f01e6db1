"""Model factories that condition on the task. Each wraps an `Mlp`, and works without a task set too."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import gin
import keras
from keras import KerasTensor, layers, ops

from tf_marl._errors import UsageError, require_count
from tf_marl.networks._model_spec import ModelSpec
from tf_marl.networks._roles import in_component
from tf_marl.networks.mlp import Mlp


@dataclasses.dataclass(frozen=True)
class _TaskModel:
    """A model factory that connects features and a one-hot task.

    Attributes:
      mlp: The hidden layers, their activation and their normalisation.
    """

    mlp: Mlp = dataclasses.field(default_factory=Mlp)

    def __call__(self, spec: ModelSpec) -> keras.Model:
        """Builds the model."""
        inputs = keras.Input([spec.inputs])
        features = inputs[:, : spec.inputs - spec.tasks]
        task = inputs[:, -spec.tasks :] if spec.tasks else ops.ones_like(inputs[:, :1])
        return keras.Model(inputs, self._connect(features, task, spec))

    def _connect(self, features: KerasTensor, task: KerasTensor, spec: ModelSpec) -> KerasTensor:
        raise NotImplementedError

    def _hidden(self, *parts: KerasTensor) -> KerasTensor:
        value = ops.concatenate(parts, axis=-1)
        for layer in self.mlp._hidden_layers():
            value = layer(value)
        return value

    def _output(self, value: KerasTensor, spec: ModelSpec) -> KerasTensor:
        return self.mlp._output_layer(spec.outputs, spec.output_gain)(value)

    def _dense(self, width: int, name: str | None = None) -> keras.Layer:
        initializer = keras.initializers.Orthogonal(math.sqrt(2))
        return layers.Dense(width, self.mlp.activation, kernel_initializer=initializer, name=name)

    def _parallel(self, count: int, width: int, name: str | None = None) -> keras.Layer:
        """Returns `count` dense layers side by side, from `[rows, count, inputs]` to `[rows, count, width]`."""
        # Keras counts `count` into the fan-in.
        initializer = keras.initializers.VarianceScaling(2.0 * count)
        return layers.EinsumDense("rci,cio->rco", (count, width), self.mlp.activation, "co", initializer, name=name)


def _lookup(task: KerasTensor, size: int, name: str, stddev: float = 1.0) -> KerasTensor:
    initializer = keras.initializers.RandomNormal(stddev=stddev)
    table = layers.Dense(size, use_bias=False, kernel_initializer=initializer, name=f"per_task_{name}")
    return in_component("per_task", table)(task)


def _blend(weights: KerasTensor, values: KerasTensor) -> KerasTensor:
    """Returns the sum of `[..., count, width]` values, weighted by `[..., count]` weights."""
    return ops.sum(ops.expand_dims(weights, -1) * values, axis=-2)


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class TaskEmbedding(_TaskModel):
    """Gives the MLP a learned vector of `size` numbers for each task, in place of the one-hot id."""

    size: int = 16

    def _connect(self, features: KerasTensor, task: KerasTensor, spec: ModelSpec) -> KerasTensor:
        require_count(size=self.size)
        return self._output(self._hidden(features, _lookup(task, self.size, "embedding", self.size**-0.5)), spec)


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class MultiHead(_TaskModel):
    """Shared hidden layers, and an output layer for each task."""

    def _connect(self, features: KerasTensor, task: KerasTensor, spec: ModelSpec) -> KerasTensor:
        hidden, tasks = self._hidden(features, task), task.shape[-1]
        if self.mlp.layer_norm:
            hidden = layers.LayerNormalization(epsilon=1e-5)(hidden)
        initializer = keras.initializers.VarianceScaling(spec.output_gain**2)
        heads = layers.Dense(tasks * spec.outputs, kernel_initializer=initializer, name="per_task_heads")
        return _blend(task, ops.reshape(in_component("per_task", heads)(hidden), [-1, tasks, spec.outputs]))


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class Film(_TaskModel):
    """Each task scales and shifts every hidden layer (FiLM, Perez et al. 2018)."""

    def _connect(self, features: KerasTensor, task: KerasTensor, spec: ModelSpec) -> KerasTensor:
        value = ops.concatenate([features, task], axis=-1)
        for depth, layer in enumerate(self.mlp._hidden_layers()):
            scale, shift = (_lookup(task, layer.units, f"{name}_{depth}", 0.1) for name in ("scale", "shift"))
            value = layer(value) * (1 + scale) + shift
        return self._output(value, spec)


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class SoftModularization(_TaskModel):
    """Layers of modules, which a routing network connects differently for each task (Yang et al. 2020).

    Attributes:
      depth: The number of layers of modules.
      modules: The number of modules in each.
      width: The width of a module, and of the routing network.
    """

    depth: int = 2
    modules: int = 2
    width: int = 64

    def _connect(self, features: KerasTensor, task: KerasTensor, spec: ModelSpec) -> KerasTensor:
        require_count(depth=self.depth, modules=self.modules, width=self.width)
        count, state = self.modules, self._hidden(features)
        context = self._dense(self.width)(state) * _lookup(task, self.width, "embedding")
        value = ops.reshape(self._dense(count * self.width)(state), [-1, count, self.width])
        routing = context
        for _ in range(self.depth - 1):
            logits = layers.Dense(count * count)(ops.relu(routing))
            routes = ops.softmax(ops.reshape(logits, [-1, count, count]))
            value = self._parallel(count, self.width)(_blend(routes, ops.expand_dims(value, 1)))
            routing = context * layers.Dense(self.width, bias_initializer="ones")(logits)
        return self._output(_blend(layers.Dense(count, "softmax")(ops.relu(routing)), value), spec)


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class Care(_TaskModel):
    """A mixture of encoders, among which the task's context attends (CARE, Sodhani et al. 2021).

    Attributes:
      encoders: The number of encoders.
      width: The width of each encoder, and of the context.
      descriptions: A fixed vector for each task, such as a language model's embedding of its description. By default
        the context is learned from the task's id.
    """

    encoders: int = 4
    width: int = 50
    descriptions: Sequence[Sequence[float]] | None = None

    def _connect(self, features: KerasTensor, task: KerasTensor, spec: ModelSpec) -> KerasTensor:
        require_count(encoders=self.encoders, width=self.width)
        if self.descriptions is not None:
            if len(self.descriptions) != task.shape[-1]:
                raise UsageError(f"Care has {len(self.descriptions)} descriptions for {task.shape[-1]} tasks.")
            task = ops.matmul(task, ops.convert_to_tensor(self.descriptions, "float32"))
        encoder = functools.partial(in_component, "encoder")
        second, first = layers.Dense(self.width, name="encoder_context_2"), self._dense(self.width, "encoder_context_1")
        context = encoder(second)(encoder(first)(task))
        hidden = encoder(self._dense(self.encoders * self.width, "encoder_1"))(features)
        encodings = encoder(self._parallel(self.encoders, self.width, "encoder_2"))(
            ops.reshape(hidden, [-1, self.encoders, self.width])
        )
        # As in the paper, the attention does not train the context.
        attention = ops.softmax(ops.sum(encodings * ops.expand_dims(ops.stop_gradient(context), 1), axis=-1))
        return self._output(self._hidden(_blend(attention, encodings), context), spec)
