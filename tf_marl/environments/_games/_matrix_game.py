"""Games of one move."""

import gin
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_marl._errors import UsageError, require_flag
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments.game_tree import END, MOST_NODES, GameTree
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

_CLIMBING_GAME = ((11, -30, 0), (-30, 7, 6), (0, 0, 5))


@gin.configurable(module="tf_marl.environments")
class MatrixGame(NativeEnvironment):
    """The players `agent_0`, `agent_1`, ... choose at once, each earns the same payoff, and the episode terminates.

    A player sees only its own number, one-hot. Players form the group `agent` if all have equally many actions.
    Otherwise each is a group of its own, under its own name.

    Args:
      batch_size: The number of copies.
      payoffs: An array with one axis for each player. The default is the climbing game (Claus and Boutilier 1998).
      zero_sum: Whether the second of two players earns the negative of the payoff.
    """

    def __init__(self, batch_size: int = 1, payoffs: ArrayLike = _CLIMBING_GAME, zero_sum: bool = False) -> None:
        self._payoffs = _as_table(payoffs)
        require_flag(zero_sum=zero_sum)
        if zero_sum and self._payoffs.ndim != 2:
            raise UsageError(f"A zero-sum game has two players, but `payoffs` has {self._payoffs.ndim} axes.")
        self._zero_sum, self._signs = zero_sum, np.array([1, -1] if zero_sum else [1] * self._payoffs.ndim, np.float32)
        choices = {f"agent_{index}": count for index, count in enumerate(self._payoffs.shape)}
        members = {"agent": tuple(choices)} if len(set(choices.values())) == 1 else {name: (name,) for name in choices}
        seen = tf.TensorSpec([len(choices)], tf.float32)
        groups = {
            name: Group(agents, seen, BoundedTensorSpec([], tf.int32, 0, choices[agents[0]] - 1))
            for name, agents in members.items()
        }
        super().__init__(Team(groups), batch_size)

    def reset(self, seed: tf.Tensor) -> tf.Tensor:
        return tf.zeros([self.batch_size])

    def step(self, state: tf.Tensor, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        strides = np.array(self._payoffs.strides, np.int32) // self._payoffs.itemsize
        payoff = tf.gather(self._payoffs.ravel(), tf.reduce_sum(self.team.join(action) * strides, axis=-1))
        return Outcome(state, self.team.split(payoff[:, None] * self._signs), terminated=True)

    def observe(self, state: tf.Tensor) -> dict[str, Nest]:
        numbers = self.team.split(tf.tile(tf.range(self._payoffs.ndim)[None], [self.batch_size, 1]))
        return self.team.observation({name: tf.one_hot(own, self._payoffs.ndim) for name, own in numbers.items()})

    def _game_tree(self) -> GameTree | None:
        """Returns the game's tree, in which the second player moves without having seen the first one's move."""
        if not self._zero_sum or self._payoffs.size > MOST_NODES:
            return None
        (rows, columns), ends = self._payoffs.shape, self._payoffs.size
        row, column = np.indices(self._payoffs.shape).reshape(2, -1)
        player = np.repeat([0, 1, END], [1, rows, ends])
        parent, move = np.concatenate([[0] * (1 + rows), 1 + row]), np.concatenate([[0], np.arange(rows), column])
        returns = np.pad(self._payoffs.reshape(-1, 1) * self._signs, [(1 + rows, 0), (0, 0)])
        legal = np.arange(max(rows, columns)) < np.array([[rows], [columns]])
        return GameTree(
            player, parent, move, np.ones(len(player)), returns, player.clip(-1), np.eye(2, dtype="f"), legal
        )


def _as_table(payoffs: ArrayLike) -> np.ndarray:
    mistake = "`payoffs` must be a rectangular array of finite numbers, with one axis for each player"
    try:
        table = np.array(payoffs, np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise UsageError(f"{mistake}: {error}") from None
    if not (table.ndim and table.size and np.isfinite(table).all()):
        raise UsageError(f"{mistake}, got {table}.")
    return table
