"""Finds an export's invalid inputs and marks their outputs, so that every runtime treats them alike."""

import functools
import operator

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.distributions import ActionSpace
from tf_marl.nest_utils import Nest
from tf_marl.ops import where
from tf_marl.ops.arrays import dims
from tf_marl.serving._ranges import Range
from tf_marl.serving.interface import OBSERVATION, STATE
from tf_marl.serving.marks import mark
from tf_marl.teams import Group


def checked(fields: dict[str, Nest], ranges: list[Range]) -> tuple[tf.Tensor, dict[str, Nest]]:
    """Checks the observation and the state among a group's `[batch, n, ...]` fields.

    Returns:
      Whether each agent's are valid, as `[batch, n]`, and the fields with harmless values in place of invalid ones.
    """
    seen, state = tree.flatten(fields[OBSERVATION]), tree.flatten(fields.get(STATE, ()))
    flags = [_within(leaf, *own.limits()) for leaf, own in zip(seen, ranges, strict=True)]
    flags += [_within(leaf, np.array(-np.inf), np.array(np.inf)) for leaf in state]
    everyone = tf.fill(dims(tree.flatten(fields)[0])[:2], True)
    valid = functools.reduce(operator.and_, (x for x in flags if x is not None), everyone)

    def harmless(leaf: tf.Tensor, spec: tf.TensorSpec | None = None) -> tf.Tensor:
        if leaf.dtype.is_floating:
            return where(valid, leaf, tf.zeros([], leaf.dtype))
        if spec is not None and specs.reading(spec) == "category":
            return tf.minimum(tf.maximum(leaf, spec.minimum), spec.maximum)
        return leaf

    seen = [harmless(leaf, own.spec) for leaf, own in zip(seen, ranges, strict=True)]
    cleaned = {OBSERVATION: tree.unflatten_as(fields[OBSERVATION], seen)} | ({STATE: harmless(*state)} if state else {})
    return valid, fields | cleaned


def allows_an_action(group: Group, mask: tf.Tensor) -> tf.Tensor:
    """Returns whether each agent's `[batch, n, flags]` mask leaves a value for every choice, as `[batch, n]`."""
    counts = ActionSpace(group.action).choices
    if len(set(counts)) == 1:
        return tf.reduce_all(tf.reduce_any(tf.reshape(mask, [-1, group.size, len(counts), counts[0]]), -1), -1)
    allowed = [tf.reduce_sum(flags, -1) > 0 for flags in tf.split(tf.cast(mask, tf.float32), counts, -1)]
    return functools.reduce(operator.and_, allowed)


def marked_unless(valid: tf.Tensor, outputs: Nest) -> Nest:
    """Returns `outputs` with NaN, or the integer that is furthest from zero, for each agent that is not `valid`."""
    return tree.map_structure(
        lambda leaf: leaf if leaf.dtype.is_bool else where(valid, leaf, tf.constant(mark(leaf.dtype), leaf.dtype)),
        outputs,
    )


def _within(leaf: tf.Tensor, low: np.ndarray, high: np.ndarray) -> tf.Tensor | None:
    """Returns whether all of each agent's entries are finite and within limits, or `None` if they always are."""
    dtype = leaf.dtype
    if not (dtype.is_floating or (dtype.is_integer and (np.any(low > dtype.min) or np.any(high < dtype.max)))):
        return None
    if not (dtype.is_floating or dtype == tf.int32):  # Not every runtime compares other integers.
        leaf, dtype = tf.cast(leaf, tf.float32), tf.float32
    shape = [leaf.shape[1], leaf.shape[2:].num_elements()]

    def limit(values: np.ndarray) -> np.ndarray:
        values = np.clip(values, dtype.min, dtype.max).astype(dtype.as_numpy_dtype)
        return np.broadcast_to(values, leaf.shape[1:]).reshape(shape) if values.min() < values.max() else values.min()

    if not shape[1]:
        return None
    flat = tf.reshape(leaf, [-1, *shape])
    # Any comparison with a NaN is false. LiteRT has no IsFinite.
    return tf.reduce_all((flat >= limit(low)) & (flat <= limit(high)), axis=-1)
