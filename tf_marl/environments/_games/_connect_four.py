"""Connect four."""

import gin
import numpy as np
import tensorflow as tf

from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments._games._canvas import Canvas
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec, QuantitySpec
from tf_marl.teams import Group, Team

_ROWS, _COLUMNS = 6, 7


def _lines() -> np.ndarray:
    """Returns a `[cells, 69]` matrix that is 1 where a cell lies in a line of four."""
    starts = [
        (row, column, *way) for row, column in np.ndindex(_ROWS, _COLUMNS) for way in ((0, 1), (1, 0), (1, 1), (1, -1))
    ]
    fitting = [
        (r, c, down, right) for r, c, down, right in starts if r + 3 * down < _ROWS and 0 <= c + 3 * right < _COLUMNS
    ]
    cells = [[(r + i * down) * _COLUMNS + c + i * right for i in range(4)] for r, c, down, right in fitting]
    return np.eye(_ROWS * _COLUMNS, dtype=np.float32)[cells].sum(axis=1).T


@gin.configurable(module="tf_marl.environments")
class ConnectFour(NativeEnvironment):
    """PettingZoo's `connect_four_v3`: the players drop discs into seven columns in turn, until one has four in a line.

    `player_0`, who begins, and `player_1` form the group `player`. The one to move sees `[6, 7, 2]` flags, top row
    first, of its own discs and the other's. They are read as numbers, which on a CPU trains faster than an image. The
    winner earns 1 and the loser −1. To choose a full column is to lose.

    Args:
      batch_size: The number of copies.
    """

    def __init__(self, batch_size: int = 1) -> None:
        seen = QuantitySpec([_ROWS, _COLUMNS, 2], tf.float32, 0, 1)
        players = Group(("player_0", "player_1"), seen, BoundedTensorSpec([], tf.int32, 0, _COLUMNS - 1), masked=True)
        super().__init__(Team({"player": players}, tf.TensorSpec([2 * _ROWS * _COLUMNS]), takes_turns=True), batch_size)
        self._lines = _lines()

    def reset(self, seed: tf.Tensor) -> tf.Tensor:
        """Returns empty boards. A board holds 1 for the first player's discs and −1 for the second's."""
        return tf.zeros([self.batch_size, _ROWS, _COLUMNS])

    def step(self, state: tf.Tensor, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        sign = _mover(state)
        column = tf.one_hot(tf.where(sign > 0, action["player"][:, 0], action["player"][:, 1]), _COLUMNS)[:, None]
        row = _ROWS - 1 - tf.cast(tf.reduce_sum(tf.abs(state) * column, [1, 2]), tf.int32)
        board = state + sign[:, None, None] * tf.one_hot(row, _ROWS)[..., None] * column
        wins = tf.reduce_max(sign[:, None] * tf.matmul(tf.reshape(board, [self.batch_size, -1]), self._lines), -1) > 3.5
        result = sign * tf.where(row < 0, -1.0, tf.cast(wins, tf.float32))
        is_full = tf.reduce_all(board[:, 0] != 0, axis=-1)
        return Outcome(board, {"player": result[:, None] * [1.0, -1.0]}, terminated=(result != 0) | is_full)

    def observe(self, state: tf.Tensor) -> dict[str, Nest]:
        sign = _mover(state)
        acting = sign[:, None] == [1.0, -1.0]
        discs = tf.cast((state * sign[:, None, None])[..., None] == [1.0, -1.0], tf.float32)
        return self.team.observation(
            {"player": tf.cast(acting, tf.float32)[:, :, None, None, None] * discs[:, None]},
            action_mask={"player": (state[:, :1] == 0) | ~acting[..., None]},
            acting={"player": acting},
            state=tf.reshape(discs, [self.batch_size, -1]),
        )

    def render(self, state: tf.Tensor) -> np.ndarray:
        canvas = Canvas.ruled(_ROWS, _COLUMNS)
        for (row, column), disc in np.ndenumerate(np.asarray(state)[0]):
            if disc:
                canvas.disc((column + 0.5, row + 0.5), 0.42, "crimson" if disc > 0 else "gold")
        return canvas.pixels()


def _mover(board: tf.Tensor) -> tf.Tensor:
    return 1 - 2 * tf.reduce_sum(board, [1, 2])
