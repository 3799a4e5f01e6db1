"""What self-play and PSRO have in common. They differ in when a policy joins the pool, and in how it is drawn."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tf_marl._errors import require_count, require_range
from tf_marl._metrics import outcomes
from tf_marl.environments import Environment
from tf_marl.replay import ReplayBuffer
from tf_marl.seats.population import ITSELF, RANDOM, Population
from tf_marl.seats.referee import Ended, Referee, Totals
from tf_marl.trajectories import Trajectory

_MOST_MEMBERS = 1024


class Venue(NamedTuple):
    """What a league may use of its run.

    Attributes:
      batch_size: The copies in a rollout.
      new_env: Makes an environment of its own.
      buffers: The learners' replay buffers.
    """

    batch_size: int
    new_env: Callable[[], Environment]
    buffers: Sequence[ReplayBuffer]
    seed: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Opponents(abc.ABC):
    """The settings that `train.opponents` takes."""

    capacity: int = 16
    every_steps: int = 25_000
    random: float = 0.03
    _serves_pool: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_count(2, capacity=self.capacity)
        require_range(2, _MOST_MEMBERS, capacity=self.capacity)
        require_count(every_steps=self.every_steps)
        require_range(0, 0.5, random=self.random)

    @abc.abstractmethod
    def _league(self, population: Population, venue: Venue) -> "League": ...


class League(Referee, abc.ABC):
    """Reports the learner's results against its past and against a random player, and lets members join."""

    def __init__(self, population: Population, settings: Any, venue: Venue) -> None:
        super().__init__(population._team, population.sides, venue.batch_size)
        with self._unnamed():
            self._population, self._settings, self._venue = population, settings, venue

    def after(self, rollout: Trajectory, before: int, env_steps: int) -> Totals:
        ended = self._ended(rollout)
        self._note(ended)
        if env_steps // self._settings.every_steps > before // self._settings.every_steps:
            self._admit()
        side, opponent = (x[:, None] for x in ended.info)
        is_learner = side == np.arange(len(self._sides))
        meets_random = is_learner & (opponent == RANDOM)
        self.latest_against_random.extend(outcomes(ended.returns, ended.best_other)["wins"][meets_random])
        return (
            self._returns(ended, (opponent == ITSELF) | (is_learner & (opponent >= 0)))
            | self._outcomes(ended, is_learner & (opponent >= 0), "_against_past")
            | self._outcomes(ended, meets_random, "_against_random")
            | {"pool_size": (self._population.size, 1)}
        )

    def _note(self, ended: Ended) -> None:
        """Takes in the results of a rollout."""

    @abc.abstractmethod
    def _admit(self) -> None:
        """Lets the learner as it is now join the pool."""

    def _set_odds(self, members: np.ndarray, past: float) -> None:
        """`members` is `[sides, capacity]`. They share the part `past` of the episodes that are learned from."""
        random = self._settings.random
        odds = np.pad((1 - random) * past * members / members.sum(axis=1, keepdims=True), [(0, 0), (0, 2)])
        odds[:, ITSELF], odds[:, RANDOM] = (1 - random) * (1 - past), random
        self._population.odds.assign(odds)
