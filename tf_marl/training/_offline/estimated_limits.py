"""The callback that makes a run keep its limits where it has a log, and no environment to play in."""

from tf_marl.training._callbacks import Run
from tf_marl.training._criterion import Results
from tf_marl.training._iteration import Iteration
from tf_marl.training._limits.checks import LimitChecks
from tf_marl.training._limits.lagrangian import Lagrangian
from tf_marl.training._offline.held_out import ESTIMATED, HeldOut

# The critics take about this many iterations to pass a new multiplier on to the policy, and that to the estimate.
_SHORTEST_GAP = 8


class EstimatedLimitChecks(LimitChecks):
    """Checks the policy by estimates for logged episodes, in place of playing it."""

    _prefix = f"check_{ESTIMATED}"

    def __init__(self, iteration: Iteration, held_out: HeldOut, settings: Lagrangian, seed: int) -> None:
        super().__init__(iteration, held_out.criterion, None, settings, seed)
        self._held_out, self._state.longest = held_out, held_out.steps

    def _gap(self) -> float:
        rollouts = self._iteration.rollouts
        return max(_SHORTEST_GAP * rollouts.batch_size * rollouts.steps, self._held_out.steps / 2)

    def _play(self, run: Run) -> Results:
        return self._held_out.measure()

    def _tune(self, results: Results, scored_episodes: float) -> None:
        super()._tune(results, scored_episodes=results.each[0].episodes)
