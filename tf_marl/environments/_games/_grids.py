"""Cells of a grid, as `[..., 2]` pairs of a row and a column, and random choices among them."""

import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import UsageError

MOST_CELLS = 10_000
MOST_THINGS = 100  # Of agents, and of food. The work in a step grows with its square.
FARTHEST_SIGHT = 100

HEADINGS = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]], np.int32)  # Up, down, left, right.


def require_room(rows: int, columns: int, source: str, **agents: int) -> None:
    """Refuses a grid that is too large, or too small for the agents. `source` names the arguments that size it."""
    if rows * columns > MOST_CELLS:
        raise UsageError(f"{source} gives {rows:,} × {columns:,} cells, and the limit is {MOST_CELLS:,} in all.")
    for name, count in agents.items():
        if count > rows * columns:
            raise UsageError(f"`{name}` is {count}, but {source} gives only {rows * columns} cells.")


def same_cell(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return tf.equal(one[..., 0], other[..., 0]) & tf.equal(one[..., 1], other[..., 1])


def inside(cell: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    return (cell[..., 0] >= 0) & (cell[..., 0] < shape[0]) & (cell[..., 1] >= 0) & (cell[..., 1] < shape[1])


def cells(shape: tuple[int, ...]) -> np.ndarray:
    """Returns every cell of a grid, row by row."""
    return np.argwhere(np.ones(shape)).astype(np.int32)


def window(sight: int) -> np.ndarray:
    """Returns the `[side, side, 2]` offsets of the cells that are at most `sight` away along each axis."""
    side = 2 * sight + 1
    return cells((side, side)).reshape([side, side, 2]) - sight


def distinct(batch_size: int, count: int, among: int, seed: tf.Tensor) -> tf.Tensor:
    """Draws `[batch, count]` numbers below `among`, without repeats in a row and in a random order."""
    return tf.math.top_k(rng.uniform([batch_size, among], seed), count).indices
