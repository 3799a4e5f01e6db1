"""Networks from images to vectors, and back."""

import dataclasses
import math
from collections.abc import Sequence

import gin
import keras
import tensorflow as tf

from tf_marl._errors import require_count

_SMALL = 8


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class ImageEncoder:
    """A factory of convolutional encoders, which halve an image until it is at most 8 pixels across.

    Attributes:
      filters: The number of filters in the first layer. Later ones have twice as many.
      outputs: The length of the vector that an image becomes.
      shift: In updates, each image first moves at random by up to this many pixels along each axis, and its edges
        fill the gap (Kostrikov et al. 2021). That paper has 4, for 84 pixels.
    """

    filters: int = 16
    outputs: int = 64
    shift: int = 0

    def __call__(self, shape: Sequence[int]) -> keras.Model:
        """Builds a model from `[rows, height, width, channels]` images to vectors."""
        require_count(filters=self.filters, outputs=self.outputs)
        require_count(0, shift=self.shift)
        image = keras.Input(shape)
        value = RandomShift(self.shift)(image) if self.shift else image
        value = keras.layers.Conv2D(self.filters, 3, 1 + (max(shape[:2]) > _SMALL), "same", activation="relu")(value)
        while max(value.shape[1:3]) > _SMALL:
            value = keras.layers.Conv2D(2 * self.filters, 3, 2, "same", activation="relu")(value)
        return keras.Model(image, keras.layers.Dense(self.outputs, "relu")(keras.layers.Flatten()(value)))


class RandomShift(keras.Layer):
    """Shifts images at random by whole pixels, in training.

    Keras's `RandomTranslation` interpolates, with an operation that XLA lacks.
    """

    def __init__(self, pixels: int) -> None:
        super().__init__()
        self._pixels, self.seeds = pixels, keras.random.SeedGenerator()

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return images
        moves = keras.random.randint([tf.shape(images)[0], 2], -self._pixels, self._pixels + 1, seed=self.seeds)
        for axis in 1, 2:
            size = images.shape[axis]
            sources = tf.clip_by_value(tf.range(size) + moves[:, axis - 1, None], 0, size - 1)
            images = tf.gather(images, sources, axis=axis, batch_dims=1)
        return images


def decoded_image(code: keras.KerasTensor, shape: Sequence[int], filters: int) -> keras.KerasTensor:
    """Decodes vectors into `[height, width, channels]` images, by layers that double them from at most 8 pixels."""
    height, width, channels = shape
    doublings = max(math.ceil(math.log2(max(height, width) / _SMALL)), 0)
    small = [-(-side // 2**doublings) for side in (height, width)] + [filters if doublings else channels]
    value = keras.layers.Reshape(small)(keras.layers.Dense(math.prod(small))(code))
    for depth in ([filters] * doublings + [channels])[1:]:
        value = keras.layers.Conv2DTranspose(depth, 4, 2, "same")(keras.layers.ReLU()(value))
    return value[:, :height, :width]
