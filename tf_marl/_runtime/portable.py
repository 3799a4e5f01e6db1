"""Switches on tracing for LiteRT and ONNX, which lack some of the operations that policies otherwise use.

Inside `tracing()`, `rng` draws with the generator below, and loops over agents are written out.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

_ACTIVE = contextvars.ContextVar("portable", default=False)
# The square of a number below it fits into an int64.
_PRIME = 2**31 - 1
_ROUNDS = 0x243F6A88, 0x13198A2E, 0x299F31D0, 0x452821E6


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """Makes the code in the block keep to operations that LiteRT and ONNX have."""
    token = _ACTIVE.set(True)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def is_active() -> bool:
    return _ACTIVE.get()


def random_bits(seed: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Returns the numbers at `index` in a seed's sequence, as int32 values below 2³¹ − 1.

    Each is the index, squared and shifted by the seed several times modulo a prime. That takes no unsigned integers
    and no operations on bits.
    """
    keys = [tf.cast(word, tf.int64) + np.int64(2**31) for word in tf.unstack(seed)]
    value = tf.cast(tf.reshape(index, [-1]), tf.int64)  # LiteRT's remainder takes at most four axes.
    for count, constant in enumerate(_ROUNDS):
        value = (value + keys[count % 2] + constant) % _PRIME
        value = value * value % _PRIME
    return tf.reshape(tf.cast(value, tf.int32), tf.shape(index))
