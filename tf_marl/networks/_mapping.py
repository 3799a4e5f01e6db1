"""Running one agent's model for every agent, over tensors that are stacked on their first axis."""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf
import tree

from tf_marl._runtime import portable
from tf_marl._runtime.tf_internals import is_tracing_for_xla
from tf_marl.nest_utils import Nest

# From what gradients flow to, and a model's other state, to its outputs and that state's new values.
OneAgent: TypeAlias = Callable[[Nest, list[tf.Tensor]], tuple[tf.Tensor, list[tf.Tensor]]]


def one_by_one(one_agent: OneAgent, varied: Nest, fixed: list[tf.Tensor]) -> Nest:
    if portable.is_active():  # LiteRT cannot loop a layer over stacked weights.
        given, count = (varied, fixed), tree.flatten(varied)[0].shape[0]
        results = [one_agent(*tree.map_structure(lambda x, i=index: x[i], given)) for index in range(count)]
        return tree.map_structure(lambda *leaves: tf.stack(leaves), *results)
    signature = tf.float32, [value.dtype for value in fixed]
    return tf.map_fn(lambda own: one_agent(*own), (varied, fixed), fn_output_signature=signature)


def vectorized(one_agent: OneAgent, varied: Nest, fixed: list[tf.Tensor]) -> Nest:
    """Runs `one_agent` for every agent, as `one_by_one` does, but as batched operations where it can."""
    if tf.executing_eagerly() or portable.is_active():
        return one_by_one(one_agent, varied, fixed)
    if not is_tracing_for_xla():
        return tf.vectorized_map(lambda own: one_agent(*own), (varied, fixed))

    # Under XLA, `vectorized_map` is a function of its own, and its gradient gets axes from it as tensors. XLA needs
    # those to be constants, so it takes the weights for constants too, and compiles anew on every call. Vectorising
    # the backward pass itself avoids that, and XLA merges the two forward passes.
    def one_gradient(own: Nest) -> list[tf.Tensor]:
        own_varied, own_fixed, upstream = own
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(own_varied)
            outputs, _ = one_agent(own_varied, own_fixed)
        gradients = tape.gradient(outputs, tree.flatten(own_varied), upstream, tf.UnconnectedGradients.ZERO)
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    @tf.custom_gradient
    def connected(outputs: tf.Tensor, *_: tf.Tensor) -> Nest:
        return outputs, lambda upstream: [None, *tf.vectorized_map(one_gradient, (held, fixed, upstream))]

    held = tree.map_structure(tf.stop_gradient, varied)
    outputs, updated = tf.vectorized_map(lambda own: one_agent(*own), (held, fixed))
    return connected(tf.stop_gradient(outputs), *tree.flatten(varied)), updated
