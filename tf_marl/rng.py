"""Stateless random numbers that are the same with and without XLA.

TensorFlow's stateless samplers give other values under XLA, and each call adds hundreds of operations to compile
and to run inside a rollout's loop. These draw from SplitMix64 (Steele, Lea and Flood 2014), whose n-th number is a
short hash of the seed and n, and so fuses into the operation that uses it.

A seed is an int32 `[2]` tensor, as in `tf.random.stateless_uniform`. Use each seed once, for a draw or a split.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_marl._runtime import portable
from tf_marl._runtime.module import Cell, Module

__all__ = ["Stream", "as_seed", "categorical", "fold_in", "integers", "normal", "split", "uniform"]

Shape: TypeAlias = Sequence[int] | tf.TensorShape | tf.Tensor

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


class Stream(Module):
    """A seed and a counter, in variables, so that a checkpoint resumes the sequence of seeds."""

    def __init__(self, seed: int, name: str) -> None:
        super().__init__(name=name)
        self.counter = tf.Variable(0, dtype=tf.int64, trainable=False)
        with self._unnamed():
            self._seed = Cell(as_seed(seed, name))

    def _named_state(self) -> Mapping[str, Any]:
        return {"seed": self._seed.stored}

    def peek(self) -> tf.Tensor:
        """Returns the seed that `next` will return, without advancing the counter."""
        return fold_in(self._seed.read(), self.counter)

    def next(self) -> tf.Tensor:
        """Returns a new seed, and advances the counter."""
        return fold_in(self._seed.read(), self.counter.assign_add(1) - 1)


def as_seed(seed: int | tf.Tensor, stream: str = "") -> tf.Tensor:
    """Returns a seed from a whole number, which differs for each `stream` name. A tensor ignores `stream`."""
    if isinstance(seed, int | np.integer):
        words = np.random.SeedSequence([int(seed) % 2**64, *stream.encode()]).generate_state(2)
        return tf.constant(words.view(np.int32))
    seed = tf.cast(tf.convert_to_tensor(seed), tf.int32)
    return tf.stack([seed, 0]) if seed.shape.rank == 0 else tf.ensure_shape(seed, [2])


def fold_in(seed: tf.Tensor, counter: int | tf.Tensor) -> tf.Tensor:
    """Returns a new seed for each value of `counter`. A counter of shape `[n]` gives seeds of shape `[n, 2]`."""
    if portable.is_active():
        return portable.random_bits(seed, 2 * tf.cast(counter, tf.int32)[..., None] + [0, 1])
    return tf.bitcast(_bits(seed, tf.cast(counter, tf.int64)), tf.int32)


def split(seed: tf.Tensor, count: int = 2) -> list[tf.Tensor]:
    """Returns `count` independent seeds."""
    return [fold_in(seed, index) for index in range(count)]


def uniform(shape: Shape, seed: tf.Tensor, low: float = 0.0, high: float = 1.0) -> tf.Tensor:
    """Draws uniform float32 values between `low` and `high`. By default they are never exactly 0 or 1."""
    if portable.is_active():
        top_bits = _draw(shape, seed)
    else:
        top_bits = tf.cast(tf.bitwise.right_shift(_draw(shape, seed), np.uint64(41)), tf.int32)
    return low + (high - low) * ((tf.cast(top_bits, tf.float32) + 0.5) * 2.0**-23)


def normal(shape: Shape, seed: tf.Tensor) -> tf.Tensor:
    """Draws standard normal float32 values, by the Box-Muller transform."""
    radius, angle = (uniform(shape, part) for part in split(seed))
    return tf.sqrt(-2.0 * tf.math.log(radius)) * tf.cos(2.0 * math.pi * angle)


def integers(shape: Shape, seed: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Draws uniform int32 values from 0 to `count` − 1. `count` broadcasts against `shape`."""
    if portable.is_active():
        return tf.cast(uniform(shape, seed) * tf.cast(count, tf.float32), tf.int32)
    fraction = tf.bitwise.right_shift(_draw(shape, seed), np.uint64(32))
    return tf.cast(tf.bitwise.right_shift(fraction * tf.cast(count, tf.uint64), np.uint64(32)), tf.int32)


def categorical(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Draws an int32 index into the last axis of `logits`, by the Gumbel-max trick."""
    gumbel = -tf.math.log(-tf.math.log(uniform(tf.shape(logits), seed)))
    return tf.argmax(logits + gumbel, axis=-1, output_type=tf.int32)


def _draw(shape: Shape, seed: tf.Tensor) -> tf.Tensor:
    dims = tf.cast(shape if tf.is_tensor(shape) else tf.convert_to_tensor(list(shape), tf.int32), tf.int64)
    if portable.is_active():  # Only 23 bits, which is what a float32 holds.
        dims = tf.cast(dims, tf.int32)
        return tf.reshape(portable.random_bits(seed, tf.range(tf.reduce_prod(dims))) % 2**23, dims)
    return _bits(seed, tf.reshape(tf.range(tf.reduce_prod(dims)), dims))


def _bits(seed: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    value = tf.bitcast(seed, tf.uint64) + tf.cast(index + 1, tf.uint64) * _GOLDEN_GAMMA
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        value = _xor_shifted(value, shift) * np.uint64(multiplier)
    return _xor_shifted(value, 31)


def _xor_shifted(value: tf.Tensor, shift: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(value, tf.bitwise.right_shift(value, np.uint64(shift)))
