"""Choosing rows of a batch: shuffled minibatches, and each task's own rows."""

import tensorflow as tf

from tf_marl import rng


def minibatch_rows(
    rows: int, count: int, index: tf.Tensor, seed: tf.Tensor, blocks: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the rows of minibatch `index` of `count` in the shuffle that `seed` gives, and which are not padding.

    The shuffle is three Feistel rounds on a grid with a line for each minibatch. That is a true permutation, and
    needs no sort, which would cost as much as the gradient step. Each of `blocks` equal blocks gives an equal share.
    """
    blocks = blocks if blocks and rows % blocks == 0 else 1
    per_block = rows // blocks
    size = -(-per_block // count)
    first, second, third = rng.split(seed, 3)
    line = (index + rng.integers([size], first, count)) % count
    column = (tf.range(size) + tf.gather(rng.integers([count], second, size), line)) % size
    position = column * count + (line + tf.gather(rng.integers([size], third, count), column)) % count
    chosen = tf.range(blocks)[:, None] * per_block + tf.minimum(position, per_block - 1)
    return tf.reshape(chosen, [-1]), tf.tile(position < per_block, [blocks])


class TaskTiles:
    """Covers a batch with tiles of one static size, each of which holds rows of a single task.

    Equal blocks need one tile for each task. Any other order or share of tasks needs at most twice as many.

    Attributes:
      count: The number of tiles that this batch needs.
    """

    def __init__(self, task_ids: tf.Tensor, tasks: int) -> None:
        self._size = -(-task_ids.shape[0] // tasks)
        self._order = tf.argsort(task_ids, stable=True)
        self._rows = tf.reduce_sum(tf.one_hot(task_ids, tasks, dtype=tf.int32), axis=0)
        self._tiles = (self._rows + self._size - 1) // self._size
        self._first_row, self._first_tile = (tf.cumsum(x, exclusive=True) for x in (self._rows, self._tiles))
        self.count = tf.reduce_sum(self._tiles)

    def tile(self, index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns a tile's task, its rows, and which of them are not padding."""
        task = tf.reduce_sum(tf.cast(self._first_tile + self._tiles <= index, tf.int32))
        rows, first_row, first_tile = (tf.gather(x, task) for x in (self._rows, self._first_row, self._first_tile))
        offsets = (index - first_tile) * self._size + tf.range(self._size)
        return task, tf.gather(self._order, first_row + tf.minimum(offsets, rows - 1)), offsets < rows
