"""The step of the episode, as a critic sees it."""

import tensorflow as tf

from tf_marl.agents._parts._recording import episode_steps
from tf_marl.agents._parts._teams import Moves
from tf_marl.networks import RunningMoments


class StepMoments(RunningMoments):
    """`RunningMoments` of the step of the episode, which a `TeamAgent` records if it `counts_steps`."""

    def __init__(self) -> None:
        super().__init__(1)

    def standardized(self, moves: Moves, learn: bool = True) -> tf.Tensor:
        """Returns each frame's standardised step, `[B, T + 1, 1]`. With `learn`, it first updates the moments."""
        steps = episode_steps(moves.frames, may_skip=moves.waits is not None)[..., None]
        if learn:
            self.update(steps[:, :-1], moves.counted[..., None])
        return self.normalize(steps)
