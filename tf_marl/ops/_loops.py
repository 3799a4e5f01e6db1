"""Loops that compile, and report statistics without declaring them first."""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tf_marl.nest_utils import Nest
from tf_marl.ops._arrays import flat_vector

Stats: TypeAlias = dict[str, tf.Tensor]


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
    """The mean of stacked statistics over the turns that had samples.

    `samples` counts them for all statistics, and a name such as `actor_samples` for those of one component.
    """

    def mean(name: str, value: tf.Tensor) -> tf.Tensor:
        samples = stats.get(f"{name.split('_')[0]}_samples", stats.get("samples"))
        ran = tf.ones(value.shape[:1]) if samples is None else tf.cast(samples > 0, tf.float32)
        return tf.reduce_sum(value * (ran if value.shape.rank == 1 else ran[:, None]), 0) / tf.maximum(
            tf.reduce_sum(ran), 1.0
        )

    return {name: mean(name, value) for name, value in stats.items()}


def prefixed(component: str, stats: Stats) -> Stats:
    return {f"{component}_{name}": value for name, value in stats.items()}
