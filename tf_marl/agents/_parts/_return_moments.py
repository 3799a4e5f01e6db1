"""The normaliser of an on-policy critic's returns, and how far its errors may steer a policy."""

import numpy as np
import tensorflow as tf

from tf_marl.agents._parts._teams import Moves, Teams
from tf_marl.networks.moments import ExtendedMoments
from tf_marl.ops.statistics import horizon, is_noise

# About the last ten batches. Bootstrapped returns drift far in early training. A longer memory would take that drift
# for variance, and squeeze the differences between states into the critic's noise.
_DECAY = 0.9
# About the default weight of entropy, which can therefore hold advantages of this size in check.
_WEIGHT_WITHOUT_SIGNAL = 0.01


class ReturnMoments(ExtendedMoments):
    """`RunningMoments` of returns, which also keep a policy from growing sure of its critic's errors.

    A network fits a common drift in its targets through its features, so the drift shows most in unusual states.
    While values fall, the critic therefore warns against all that is new, and a policy learns to stand still:
    `head_start` spares them that fall. And while every reward is the same, and all copies of the environment end
    together, there is no signal. Advantages then hold nothing but such errors, which standardising blows up however
    small they are: `trust` keeps them faint.

    Args:
      teams: Whose returns they are.
      tasks: The number of tasks, or 0.
      by_agent: Whether a column is an agent, and not a team.
    """

    def __init__(self, teams: Teams, tasks: int = 0, by_agent: bool = True) -> None:
        # `_extra` is 1 once there has been a signal. A checkpoint without it never waited for one.
        super().__init__(len(teams.team_of) if by_agent else teams.count, tasks, if_absent=1.0, decay=_DECAY)
        self._gamma, self._team_sum = teams.gamma, teams.team_sum
        self._columns = teams.by_agent if by_agent else tf.identity
        self._agents = tf.identity if by_agent else teams.by_agent

    def head_start(self, moves: Moves) -> tf.Tensor:
        """Returns what to add to the values of the T + 1 frames. It is 0 after the first update.

        Before that, it puts them at a negative return. Without a signal, it puts them as far below it as 0 is above.
        """
        reward, lost = (
            self._of_batch(self._columns(x), self._counted(moves), moves.task_id)[0]
            for x in (moves.reward, 1 - self._gamma * moves.discount)
        )
        value = reward * horizon(lost)
        # Values that rise draw a policy to unusual states, against whatever the rewards have to say.
        start = tf.where(self._signal(moves), value, 2 * value)
        offset = tf.where(tf.equal(self.batches, 0) & tf.equal(self.mean, 0) & (value < 0), start, 0.0)
        return tf.gather(offset, moves.valued.observation["task_id"]) if self._tasks else offset

    def trust(self, moves: Moves) -> tf.Tensor:
        """Returns the weights of standardised `[B, T, N]` advantages: 0.01 before their team's first signal, then 1."""
        seen = self._signal(moves)
        return tf.where(
            self._agents(tf.gather(seen, moves.task_id) if self._tasks else seen), 1.0, _WEIGHT_WITHOUT_SIGNAL
        )

    def note_signal(self, moves: Moves) -> None:
        """Remembers a signal in these moves, for all later ones."""
        self._extra.assign(tf.cast(self._signal(moves), tf.float32))

    def _counted(self, moves: Moves) -> tf.Tensor:
        counted = tf.not_equal(moves.team_weights, 0)
        if moves.present is not None:  # A team that takes turns also earns while it waits.
            counted |= self._team_sum(tf.abs(moves.present)) > 0
        return self._columns(counted)

    def _signal(self, moves: Moves) -> tf.Tensor:
        counted = self._by_task(self._counted(moves), moves.task_id)
        reward, discount = (self._columns(x) for x in (moves.reward, moves.discount))
        reward, discount = (x[:, :, None] if self._tasks else x for x in (reward, discount))

        def varies(values: tf.Tensor, axes: list[int]) -> tf.Tensor:
            highest = tf.reduce_max(tf.where(counted, values, -np.inf), axes)
            return ~is_noise(highest - tf.reduce_min(tf.where(counted, values, np.inf), axes), highest)

        # A row that ends has nothing to be compared with, if it is the only one.
        alone = (tf.math.count_nonzero(counted, axis=0) == 1) & tf.reduce_any(counted & (discount < 1), axis=0)
        ends_differ = tf.reduce_any(varies(discount, [0]) | alone, axis=0)
        ends_matter = tf.reduce_any(counted & ~is_noise(tf.abs(reward)), [0, 1])
        return (self._extra > 0) | varies(reward, [0, 1]) | (ends_differ & ends_matter)
