"""Loops that compile, and report statistics without declaring them first."""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tf_marl.nest_utils import Nest
from tf_marl.ops.arrays import flat_vector

Stats: TypeAlias = dict[str, tf.Tensor]
"""A dict of float32 statistics, by name."""


def repeat(
    count: int, body: Callable[[tf.Tensor, Nest], tuple[Nest, Stats]], carry: Nest = (), stop: tf.Tensor | None = None
) -> tuple[Nest, Stats]:
    """Runs `carry, stats = body(index, carry)` `count` times, or only until `index` reaches `stop`.

    Returns:
      The last carry, and each float32 statistic stacked as `[count, ...]`, with zeros for the turns not run.
    """
    if count == 1 and stop is None:
        carry, stats = body(tf.constant(0), carry)
        return carry, {name: value[None] for name, value in stats.items()}
    shapes: dict[str, tf.TensorShape] = {}

    def step(index: tf.Tensor, carry: Nest, rows: tf.TensorArray) -> tuple[tf.Tensor, Nest, tf.TensorArray]:
        carry, stats = body(index, carry)
        shapes.update({name: value.shape for name, value in stats.items()})
        return index + 1, carry, rows.write(index, flat_vector([stats[name] for name in shapes]))

    start = tf.constant(0), carry, tf.TensorArray(tf.float32, count)
    _, carry, rows = tf.while_loop(lambda index, *_: index < (count if stop is None else stop), step, start)
    columns = tf.split(rows.stack(), [shape.num_elements() for shape in shapes.values()], axis=1)
    return carry, {name: tf.reshape(part, [count, *shapes[name]]) for name, part in zip(shapes, columns, strict=True)}


def average(stats: Stats) -> Stats:
    """Averages stacked statistics over the iterations. If they include `samples`, iterations with none are left out."""
    ran = tf.cast(stats["samples"] > 0, tf.float32) if "samples" in stats else None
    return {
        name: weighted_mean(value, tf.ones(value.shape[:1]) if ran is None else ran) for name, value in stats.items()
    }


def weighted_mean(stacked: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Averages over the first axis, where `counts` is 1 for each entry that counts and 0 for the others."""
    total = tf.reduce_sum(stacked * (counts if stacked.shape.rank == 1 else counts[:, None]), 0)
    return total / tf.maximum(tf.reduce_sum(counts), 1.0)


def prefixed(component: str, stats: Stats) -> Stats:
    """Prefixes the names in `stats`, so that `loss` becomes `<component>_loss`."""
    return {f"{component}_{name}": value for name, value in stats.items()}


def scan(step: Callable[[tf.Tensor, list[tf.Tensor]], tf.Tensor], rows: list[tf.Tensor], state: tf.Tensor) -> tf.Tensor:
    """Works as `tf.scan` does, with lists that push and pop.

    Under XLA, the gradient of `tf.scan` copies every state at every step.
    """
    count, ops = tf.shape(rows[0])[0], tf.raw_ops

    def advance(index: tf.Tensor, state: tf.Tensor, states: tf.Tensor, left: list[tf.Tensor]) -> Nest:
        popped = [
            ops.TensorListPopBack(input_handle=own, element_shape=tf.shape(x)[1:], element_dtype=x.dtype)
            for own, x in zip(left, rows, strict=True)
        ]
        row = [tf.ensure_shape(own[1], x.shape[1:]) for own, x in zip(popped, rows, strict=True)]
        state = tf.ensure_shape(step(state, row), state.shape)
        return index + 1, state, ops.TensorListPushBack(input_handle=states, tensor=state), [own[0] for own in popped]

    start = (
        tf.constant(0),
        state,
        ops.EmptyTensorList(element_shape=tf.shape(state), max_num_elements=count, element_dtype=state.dtype),
        [ops.TensorListFromTensor(tensor=x[::-1], element_shape=tf.shape(x)[1:]) for x in rows],
    )
    states = tf.while_loop(lambda index, *_: index < count, advance, start, maximum_iterations=count)[2]
    stacked = ops.TensorListStack(input_handle=states, element_shape=tf.shape(state), element_dtype=state.dtype)
    return tf.ensure_shape(stacked, [rows[0].shape[0], *state.shape])
