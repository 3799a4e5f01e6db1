"""Auxiliary losses that shape what an actor's encoders keep of an observation."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import gin
import keras
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import UsageError, require_count, require_range
from tf_marl.agents._parts._auxiliary import AuxiliaryLoss, Sample
from tf_marl.networks.images import decoded_image
from tf_marl.ops.arrays import dims
from tf_marl.optim import Coefficient, first_values, value_at


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class Autoencoder(AuxiliaryLoss):
    """Decodes the observation from its code h, as SAC-AE does (Yarats et al. 2021).

    The loss is `weight` × (the mean squared error of each image, plus that of the numbers, plus `penalty` × ‖h‖² / 2).

    Attributes:
      weight: Scales the loss. It may be a schedule.
      penalty: The paper's λ.
      filters: The number of filters in each image's decoder.
      hidden: The width of the numbers' decoder.
    """

    weight: Coefficient = 1.0
    penalty: float = 1e-6
    filters: int = 16
    hidden: int = 64

    def __post_init__(self) -> None:
        require_range(**first_values(weight=self.weight), penalty=self.penalty)
        require_count(filters=self.filters, hidden=self.hidden)

    def build(self, example: Sample) -> keras.Model:
        code = keras.Input([_code_size(self, example)])
        decoded = [
            decoded_image(code, shape, self.filters) if len(shape) > 1 else _perceptron(code, self.hidden, shape[0])
            for shape in (seen.shape[example.reward.shape.rank :] for seen in example.observed)
        ]
        return keras.Model(code, keras.ops.concatenate([keras.layers.Flatten()(x) for x in decoded], axis=-1))

    def __call__(self, sample: Sample, model: Callable[[Any], tf.Tensor]) -> tf.Tensor:
        outer = dims(sample.reward)
        targets = [tf.reshape(x, [*outer, x.shape[len(outer) :].num_elements()]) for x in sample.observed]
        decoded = tf.split(model(sample.code), [target.shape[-1] for target in targets], axis=-1)
        error = tf.add_n([_mean_square(got - want) for got, want in zip(decoded, targets, strict=True)])
        weight = value_at(self.weight, sample.updates)
        return weight * (error + self.penalty * tf.reduce_sum(tf.square(sample.code), axis=-1) / 2)


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class DeepMdp(AuxiliaryLoss):
    """Predicts the next code from the code and the action, and the reward from that prediction (Gelada et al. 2019).

    The loss is `weight` × (the mean squared error of the code, plus the squared error of sign(r) log(1 + |r|)). The
    logarithm keeps large rewards from drowning the actor's own loss. On a task set, both models know the task.

    Attributes:
      weight: Scales the loss. It may be a schedule.
      hidden: The width of each model.
    """

    name: ClassVar[str] = "deepmdp"
    weight: Coefficient = 0.1
    hidden: int = 64

    def __post_init__(self) -> None:
        require_range(**first_values(weight=self.weight))
        require_count(hidden=self.hidden)

    def build(self, example: Sample) -> keras.Model:
        """Builds a model that outputs the predicted next code, the predicted reward, and the task's vector."""
        size = _code_size(self, example)
        given = keras.Input(_model_input(example, example.task).shape[-1:])
        move, task = keras.ops.split(given, [size + example.action.shape[-1]], axis=-1)
        task = self._task_vector(task)
        predicted = _perceptron(keras.ops.concatenate([move, task], axis=-1), self.hidden, size)
        reward = _perceptron(keras.ops.concatenate([predicted, task], axis=-1), self.hidden, 1)
        return keras.Model(given, keras.ops.concatenate([predicted, reward, task], axis=-1))

    def __call__(self, sample: Sample, model: Callable[[Any], tf.Tensor]) -> tf.Tensor:
        predicted, reward, _ = _predictions(sample, sample.task, model)
        return value_at(self.weight, sample.updates) * _model_error(sample, predicted, reward)

    def _task_vector(self, task: keras.KerasTensor) -> keras.KerasTensor:
        return task


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class HipBmdp(DeepMdp):
    """`DeepMdp` with a learned vector θ for each task, which is near for tasks that move alike (Zhang et al. 2021).

    For each move it draws another task, and adds (‖θ − θ₂‖ − ‖T − T₂‖)², where T and T₂ are the next codes that it
    predicts under the two. That term moves only the vectors.

    Attributes:
      weight: Scales the loss. It may be a schedule.
      hidden: The width of each model.
      size: The length of a task's vector.
    """

    name: ClassVar[str] = "hipbmdp"
    size: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count(size=self.size)

    def __call__(self, sample: Sample, model: Callable[[Any], tf.Tensor]) -> tf.Tensor:
        tasks = sample.task.shape[-1]
        offset = 1 + rng.integers(dims(sample.reward), sample.seed, tasks - 1)
        other = tf.one_hot((tf.argmax(sample.task, -1, tf.int32) + offset) % tasks, tasks)
        predicted, reward, vector = _predictions(sample, sample.task, model)
        other_predicted, _, other_vector = _predictions(sample, other, model)
        gap = _length(vector - other_vector) - tf.stop_gradient(_length(predicted - other_predicted))
        return value_at(self.weight, sample.updates) * (_model_error(sample, predicted, reward) + tf.square(gap))

    def _task_vector(self, task: keras.KerasTensor) -> keras.KerasTensor:
        if task.shape[-1] < 2:
            raise UsageError("HipBmdp compares tasks, so it needs a set of at least two. For one task, use `deepmdp`.")
        return keras.layers.Dense(self.size, use_bias=False)(task)


def _code_size(loss: AuxiliaryLoss, example: Sample) -> int:
    if not example.observed:
        raise UsageError(
            f"{type(loss).__name__} trains the actors' encoders, and one has none. Without images, it needs numbers "
            "that are not in a set, and `actor/Architecture.vector_encoder = @VectorEncoder()`."
        )
    return example.code.shape[-1]


def _perceptron(inputs: keras.KerasTensor, hidden: int, outputs: int) -> keras.KerasTensor:
    return keras.layers.Dense(outputs)(keras.layers.Dense(hidden, "relu")(inputs))


def _model_input(sample: Sample, task: tf.Tensor) -> tf.Tensor:
    return tf.concat([sample.code, sample.action, task], axis=-1)


def _predictions(sample: Sample, task: tf.Tensor, model: Callable[[Any], tf.Tensor]) -> list[tf.Tensor]:
    return tf.split(model(_model_input(sample, task)), [sample.code.shape[-1], 1, -1], axis=-1)


def _model_error(sample: Sample, predicted: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
    squashed = tf.sign(sample.reward) * tf.math.log1p(tf.abs(sample.reward))
    return _mean_square(predicted - sample.next_code) + tf.square(reward[..., 0] - squashed)


def _mean_square(errors: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.square(errors), axis=-1)


def _length(vectors: tf.Tensor) -> tf.Tensor:
    """Returns each vector's length, with a finite gradient at zero too."""
    return tf.sqrt(tf.reduce_sum(tf.square(vectors), axis=-1) + 1e-12)
