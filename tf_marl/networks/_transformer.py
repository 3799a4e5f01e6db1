"""The pieces of a transformer, for a few tokens. Keras's own attention is several times slower there."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from tf_marl._errors import UsageError, require_count
from tf_marl.networks._linear import Linear, NormalizedLinear
from tf_marl.ops.arrays import dims

# Up to here, products of pairs are faster as fused loops than as a batch of tiny matrix products.
_FEW_PAIRS = 256


def require_heads(width: int, heads: int) -> None:
    require_count(width=width, heads=heads)
    if width % heads:
        raise UsageError(f"`heads` must divide `width`, got {heads} and {width}.")


def attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, allowed: tf.Tensor, heads: int) -> tf.Tensor:
    """Returns softmax(q kᵀ / √d) v for each head (Vaswani et al. 2017). A query that is allowed no key gets zeros.

    Args:
      query: `[rows, q, width]`.
      key: `[rows, k, width]`.
      value: The same.
      allowed: bool `[rows, q, k]`, or a shape that broadcasts to it.
      heads: The number of heads, among which the width is divided.
    """
    shape, is_few = dims(query), query.shape[1] * key.shape[1] <= _FEW_PAIRS
    query, key, value = (tf.reshape(x, [*dims(x)[:2], heads, x.shape[2] // heads]) for x in (query, key, value))
    scores = tf.reduce_sum(query[:, :, None] * key[:, None], -1) if is_few else tf.einsum("rqhd,rkhd->rqkh", query, key)
    scores = tf.where(allowed[..., None], scores / math.sqrt(query.shape[-1]), -1e9)
    odds = tf.where(allowed[..., None], tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, 2, keepdims=True))), 0.0)
    weights = odds / tf.maximum(tf.reduce_sum(odds, 2, keepdims=True), 1.0)
    if is_few:
        return tf.reshape(tf.reduce_sum(weights[..., None] * value[:, None], 2), shape)
    return tf.reshape(tf.einsum("rqkh,rkhd->rqhd", weights, value), shape)


def on_last_axis(layer: keras.Layer, tokens: tf.Tensor) -> tf.Tensor:
    """Applies a dense layer to `[rows, k, features]` tokens, as one matrix product."""
    result = layer(tf.reshape(tokens, [-1, tokens.shape[-1]]))
    return tf.reshape(result, [*dims(tokens)[:-1], result.shape[-1]])


class Block(keras.Layer):
    """Attention and a dense layer, each after layer normalisation and inside a residual connection.

    It is called on `[rows, k, width]` tokens, and which of them each may attend to. With `others`, the keys and the
    values come from those.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(autocast=False)
        self._heads = heads
        self.queries, self.keys_and_values = (NormalizedLinear(size, 1.0, None, False) for size in (width, 2 * width))
        self.hidden, self.back = NormalizedLinear(width, math.sqrt(2), "relu", False), Linear(width, 0.5, None)

    def build(self, input_shape: Sequence[int]) -> None:
        for layer in self.queries, self.keys_and_values, self.hidden, self.back:
            layer.build(input_shape[-2:])

    def call(self, tokens: tf.Tensor, allowed: tf.Tensor, others: tf.Tensor | None = None) -> tf.Tensor:
        keys, values = tf.split(on_last_axis(self.keys_and_values, tokens if others is None else others), 2, axis=-1)
        tokens += attend(on_last_axis(self.queries, tokens), keys, values, allowed, self._heads)
        return tokens + on_last_axis(self.back, on_last_axis(self.hidden, tokens))
