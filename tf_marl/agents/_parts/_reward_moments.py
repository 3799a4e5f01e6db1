"""The scale of the rewards that Q-values are learned from."""

import tensorflow as tf

from tf_marl.agents._parts._teams import Moves, Teams
from tf_marl.networks import RunningMoments
from tf_marl.ops.statistics import is_noise
from tf_marl.teams import Team


class RewardMoments(RunningMoments):
    """`RunningMoments` of each team's rewards, for each task."""

    def __init__(self, teams: Teams, team: Team) -> None:
        super().__init__(teams.count, len(team.tasks), min_variance=1e-12)

    def scaled(self, moves: Moves, learn: bool = True) -> Moves:
        """Returns the moves, with rewards whose root mean square is 1. With `learn`, the scale follows them first."""
        if learn:
            # Zeros are left out, or a rare reward would be scaled up without limit.
            earned = self._teams_in_play(moves) & ~is_noise(tf.abs(moves.reward))
            self.update(moves.reward, earned, moves.task_id)
        mean, std = self.mean_and_std(moves.task_id)
        return moves._replace(reward=moves.reward / tf.sqrt(mean**2 + std**2))

    @staticmethod
    def _teams_in_play(moves: Moves) -> tf.Tensor:
        counts = tf.not_equal(moves.team_weights, 0)
        # A team that takes turns also earns while it waits.
        return counts if moves.waits is None else tf.reduce_any(counts, axis=1, keepdims=True)
