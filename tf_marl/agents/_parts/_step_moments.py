"""The step of the episode, as a critic sees it."""

import tensorflow as tf

from tf_marl.agents._parts._recording import episode_steps
from tf_marl.agents._parts._teams import Moves
from tf_marl.networks import RunningMoments
from tf_marl.ops.arrays import where
from tf_marl.trajectories import is_pause


class StepMoments(RunningMoments):
    """`RunningMoments` of the step of the episode, which a `TeamAgent` records if it `counts_steps`."""

    def __init__(self) -> None:
        super().__init__(1)

    def standardized(self, moves: Moves, learn: bool = True) -> tf.Tensor:
        """Returns each frame's standardised step, `[B, T + 1, 1]`. With `learn`, it first updates the moments.

        An episode's last frame has the step of the one before it. No value is trained at its own step, so a target
        that bootstraps from there after a time limit would be free to grow without bound.
        """
        steps = episode_steps(moves.frames, may_skip=moves.waits is not None)[..., None]
        if learn:
            self.update(steps[:, :-1], moves.counted[..., None])
        is_last = moves.frames.is_boundary()
        if moves.waits is not None:
            is_last &= ~is_pause(moves.frames)
        return self.normalize(where(is_last, tf.concat([steps[:, :1], steps[:, :-1]], axis=1), steps))
