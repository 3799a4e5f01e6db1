"""The one function that a LiteRT or an ONNX file holds."""

from collections.abc import Mapping

import tensorflow as tf

from tf_marl.serving._signatures import Signatures
from tf_marl.serving.interface import GREEDY, SAMPLE, SEED


def act_once(signatures: Signatures, act: str, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Returns the outputs of `serving_default`. Call it inside `portable.tracing()`.

    If it samples, the runtime draws a seed, which is one more output. That lets the file be compared with the policy,
    and is then removed.
    """
    if act == GREEDY:
        return signatures(inputs)[GREEDY]
    # With seeds of 0, the runtime seeds itself. `tf.random.uniform` would store the global seed.
    noise = tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, seed=0, seed2=0)
    seed = tf.cast(noise * 2.0**24, tf.int32)
    return signatures({**inputs, SEED: seed})[SAMPLE] | {SEED: seed}
