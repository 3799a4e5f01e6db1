"""Self-play against a pool of past policies."""

import dataclasses

import gin
import numpy as np
import tensorflow as tf

from tf_marl._errors import require_range
from tf_marl.seats.league import League, Opponents, RunResources
from tf_marl.seats.population import Draw, Population
from tf_marl.seats.scoreboard import EndedEpisodes

# A member's record follows about its last 200 games. Until it has played some, it counts as an equal.
_DECAY, _PRIOR_GAMES = 0.995, 4.0


@gin.configurable(module="tf_marl.training")
@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfPlay(Opponents):
    """Makes the agent play itself, and past versions of itself. Those that still win come up more often.

    That is prioritised fictitious self-play (Vinyals et al. 2019): a member's weight is the square of its score against
    the learner, in which a draw counts half. The run's policy is the latest learner.

    Attributes:
      capacity: The most past versions. After that, each new one replaces the oldest.
      every_steps: The environment steps from one version to the next.
      random: The share of episodes against a random player, which are reported and not learned from.
      past: The share of the others that are against a past version. With 0 it only plays itself.
    """

    past: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(0, 1, past=self.past)

    def _league(self, population: Population, run: RunResources) -> League:
        return _SelfPlayLeague(population, self, run)


class _SelfPlayLeague(League):
    def __init__(self, population: Population, settings: SelfPlay, run: RunResources) -> None:
        super().__init__(population, settings, run)
        # For each side of the learner and each member: the member's points, and its games.
        self.records = tf.Variable(np.zeros([2, len(population.sides), settings.capacity]), trainable=False)
        self.admitted = tf.Variable(1, dtype=tf.int64, trainable=False)
        self._update_odds()

    def _note(self, ended: EndedEpisodes, draw: Draw) -> None:
        episode = np.flatnonzero(draw.opponent >= 0)
        side, member = (x[episode] for x in draw)
        points = (1 + np.sign(ended.best_other - ended.returns)[episode, side]) / 2
        new = np.zeros(self.records.shape)
        np.add.at(new, (np.arange(2)[:, None], side, member), [points, np.ones_like(points)])
        self.records.assign(self.records.numpy() * _DECAY ** new[1] + new)
        self._update_odds()

    def _add_to_pool(self) -> None:
        member = (int(self.admitted.assign_add(1)) - 1) % self._settings.capacity
        self._population.store(member)
        self.records.assign(self.records.numpy() * (np.arange(self._settings.capacity) != member))
        self._update_odds()

    def _update_odds(self) -> None:
        points, games = self.records.numpy()
        score = (points + _PRIOR_GAMES / 2) / (games + _PRIOR_GAMES)
        self._set_odds(score**2 * (np.arange(self._settings.capacity) < self._population.size), self._settings.past)
