"""Plans how many episodes a budget of environment steps pays for."""

import math
from collections.abc import Sequence

import numpy as np

from tf_marl.drivers.quotas import longest_after

MOST_LIMIT_EPISODES = 2000  # The episodes of each task in the score of a run with limits.
# Without an episode's end to go by, a play is taken to last this long, if the budget allows a few.
_UNKNOWN_LENGTH, _SHORTEST_PLAY = 1000, 20


class StepBudget:
    """Counts the steps that are left, and follows how long episodes last.

    Args:
      steps: The environment steps that may be spent.
      plays: How often each episode is played.
      lengths: The mean lengths of the episodes in each row of metrics. There are none if no episode has ended.

    Attributes:
      steps: Those that are left.
      usual: The length of the latest episodes in training, or 0.
      length: The length to plan with.
      longest: The steps after which an episode is cut off.
    """

    def __init__(self, steps: float, plays: int, lengths: Sequence[float]) -> None:
        self.steps, self._plays, self.usual = steps, plays, max(lengths[-3:], default=0.0)
        self.length = self.usual or max(min(_UNKNOWN_LENGTH, self.each(1 / 12)), _SHORTEST_PLAY)
        self.longest = longest_after(max(lengths)) if lengths else math.ceil(self.length)

    def each(self, share: float, episodes: int = 1) -> int:
        """Returns the steps for each of so many episodes, if together they may take a share of what is left."""
        return math.floor(share * self.steps / (episodes * self._plays))

    def episodes(self, share: float, most: int) -> int:
        """Returns the number of episodes that a share of what is left pays for."""
        return min(max(math.floor(share * self.steps / (self.length * self._plays)), 0), most)

    def allow(self, episodes: int) -> None:
        """Raises the budget, if it does not pay for so many episodes."""
        self.steps = max(self.steps, episodes * self.length * self._plays)

    def expect(self, lengths: np.ndarray, max_steps: int) -> None:
        """Plans with these lengths from now on. An episode that `max_steps` cut off is taken to be of the longest."""
        if (has_ended := lengths < max_steps).any():
            self.longest = max(self.longest, longest_after(lengths[has_ended].max()))
        self.length = float(np.where(has_ended, lengths, self.longest).mean())
