"""Reshapes and selects along the leading axes of every tensor in a nest."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tree

from tf_marl.nest_utils import Nest


def dims(tensor: tf.Tensor) -> list[Any]:
    """Returns the shape, as Python numbers wherever it is static."""
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


def reshape_outer(nest: Nest, rank: int, outer: Sequence[Any]) -> Nest:
    """Replaces the first `rank` axes of each leaf by `outer`."""
    return tree.map_structure(lambda leaf: tf.reshape(leaf, [*outer, *dims(leaf)[rank:]]), nest)


def where(condition: tf.Tensor, if_true: Nest, if_false: Nest) -> Nest:
    """Applies `tf.where` to each pair of leaves, with `condition` along their leading axes."""

    def choose(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return tf.where(condition[(..., *[None] * (len(one.shape) - condition.shape.rank))], one, other)

    return tree.map_structure(choose, if_true, if_false)


def zero_unless(condition: tf.Tensor, nest: Nest) -> Nest:
    """Sets entries to zero where `condition` is false. Multiplying by zero would keep a NaN."""
    return where(condition, nest, tree.map_structure(lambda leaf: tf.zeros([], leaf.dtype), nest))


def time_slice(nest: Nest, start: int | None, stop: int | None) -> Nest:
    """Returns `leaf[:, start:stop]` for each leaf."""
    return tree.map_structure(lambda leaf: leaf[:, start:stop], nest)


def swap_outer(tensor: tf.Tensor, axis: int = 0) -> tf.Tensor:
    """Swaps `axis` with the one after it."""
    return tf.transpose(tensor, [*range(axis), axis + 1, axis, *range(axis + 2, tensor.shape.rank)])


def all_finite(nest: Nest) -> tf.Tensor:
    floats = [leaf for leaf in tree.flatten(nest) if tf.is_tensor(leaf) and leaf.dtype.is_floating]
    return tf.reduce_all([True, *(tf.reduce_all(tf.math.is_finite(leaf)) for leaf in floats)])


def flat_vector(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)


def like_variables(vector: tf.Tensor, variables: Sequence[Any]) -> list[tf.Tensor]:
    """Splits a flat vector into tensors of the variables' shapes, which inverts `flat_vector`."""
    parts = tf.split(vector, [math.prod(variable.shape) for variable in variables])
    return [tf.reshape(part, variable.shape) for part, variable in zip(parts, variables, strict=True)]


def sum_last(values: tf.Tensor) -> tf.Tensor:
    return _reduce_last(values, tf.add, tf.reduce_sum)


def max_last(values: tf.Tensor) -> tf.Tensor:
    return _reduce_last(values, tf.maximum, tf.reduce_max)


def _reduce_last(values: tf.Tensor, pair: Callable[..., tf.Tensor], whole: Callable[..., tf.Tensor]) -> tf.Tensor:
    """Reduces the last axis. A short one is taken term by term, which XLA runs ten times as fast as a reduction."""
    return functools.reduce(pair, tf.unstack(values, axis=-1)) if 0 < values.shape[-1] <= 8 else whole(values, axis=-1)
