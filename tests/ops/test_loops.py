import functools

import numpy as np
import pytest
import tensorflow as tf

from tf_marl.ops.loops import scan


def gradients(loop, rows, weights):
    with tf.GradientTape() as tape:
        tape.watch([rows, weights])
        states = loop(lambda state, row: tf.tanh(state @ weights + row[0]), [rows], tf.ones_like(rows[0]))
        loss = tf.reduce_sum(states * rows)
    return states, *tape.gradient(loss, [rows, weights])


@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
def test_scan_has_the_values_and_gradients_of_tensorflows(mode):
    random = np.random.default_rng(0)
    rows, weights = (tf.constant(random.normal(size=shape), tf.float32) for shape in ([5, 2, 3], [3, 3]))
    specs = [tf.TensorSpec([None, None, 3]), tf.TensorSpec([3, 3])]
    run = functools.partial(gradients, scan)
    if mode != "eager":
        run = tf.function(run, specs, autograph=False, jit_compile=mode == "xla")
    for ours, theirs in zip(run(rows, weights), gradients(tf.scan, rows, weights), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
