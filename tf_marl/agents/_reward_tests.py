"""The statistical tests by which `opposition` tells opponents from partners."""

import collections
from typing import NamedTuple

import numpy as np

from tf_marl.teams import Team

FEWEST_EPISODES = 20
_RECENT_ROWS = 4096  # Of steps, or of episodes, in which anyone was rewarded.
_TINY = 1e-30


class Sample:
    """The latest rows of rewards. Rows of zeros are only counted, so that sparse rewards are kept for long."""

    def __init__(self, agents: int) -> None:
        self._parts = collections.deque([(np.empty([0, agents]), 0.0)])
        self._kept = 0

    @property
    def count(self) -> float:
        return sum(count for _, count in self._parts)

    def add(self, rows: np.ndarray) -> None:
        rewarded, count = rows[rows.any(axis=1)], float(len(rows))
        if len(rewarded) > _RECENT_ROWS:
            rewarded, count = rewarded[-_RECENT_ROWS:], count * _RECENT_ROWS / len(rewarded)
        if not len(rewarded):
            self._parts[-1] = self._parts[-1][0], self._parts[-1][1] + count
            return
        self._parts.append((rewarded, count))
        self._kept += len(rewarded)
        while self._kept - len(self._parts[0][0]) >= _RECENT_ROWS:
            self._kept -= len(self._parts.popleft()[0])

    def varies_between_agents(self) -> bool:
        return any(np.any(rows != rows[:, :1]) for rows, _ in self._parts)

    def rows(self) -> np.ndarray:
        return np.concatenate([rows for rows, _ in self._parts])


class Wins:
    """The winners of a game that pays only them, and that may also run out undecided.

    A win ends the episode, and pays some agents and not the others, who were level until then.
    """

    def __init__(self, agents: int) -> None:
        self._winners, self._others = Sample(agents), 0
        self._totals = np.zeros([2, 2])  # The number and the steps of the won episodes, and of the undecided ones.

    def add(self, returns: np.ndarray, last: np.ndarray, lengths: np.ndarray, terminates: np.ndarray) -> None:
        """Takes in episodes, with their `[episodes, agents]` returns and last rewards."""
        winners = last > 0
        is_won = terminates & winners.any(axis=1) & ~winners.all(axis=1) & are_level(returns - last)
        is_undecided = are_level(returns) & ~winners.any(axis=1)
        self._winners.add(winners[is_won].astype(float))
        self._totals += [[kind.sum(), lengths[kind].sum()] for kind in (is_won, is_undecided)]
        self._others += int(np.sum(~is_won & ~is_undecided))

    def evidence(self, events: int) -> "Evidence | None":
        """Returns the tests on the won episodes alone, or `None` if this is no such game."""
        (won, won_steps), (undecided, undecided_steps) = self._totals
        ends_early = undecided and won_steps * undecided < undecided_steps * won
        if won < FEWEST_EPISODES or self._others > won / 10 or not ends_early:
            return None
        rows = self._winners.rows()
        centred, empty = Sample(rows.shape[1]), Sample(rows.shape[1])
        centred.add(rows - rows.mean(axis=0))
        return Evidence(centred, centred, empty, centred, centred, events)


def are_level(rewards: np.ndarray) -> np.ndarray:
    """Returns whether all agents have the same in each row."""
    return np.isclose(rewards, rewards[:, :1]).all(axis=1)


class _Columns:
    """A sample's rewards, summed by the `[agents, columns]` matrix `weights`."""

    def __init__(self, sample: Sample, weights: np.ndarray) -> None:
        values, self.count = sample.rows() @ weights, max(sample.count, 1.0)
        self.values = values / (np.abs(values).max(initial=0) or 1)  # So that no power of them overflows.
        mean = self.values.sum(axis=0) / self.count
        self.covariance = self.values.T @ self.values / self.count - np.outer(mean, mean)
        variance = np.diag(self.covariance)
        varies = variance > 1e-9 * mean**2 + _TINY  # The rest is rounding.
        variance = np.where(varies, variance, np.inf)
        self.correlation = self.covariance / np.sqrt(np.outer(variance, variance))
        self.z = self.correlation * np.sqrt(self.count)
        self.slope = self.covariance / variance[:, None]  # Of the second column on the first.
        self.events = (np.abs(self.values) > 0.2 * np.abs(self.values).max(axis=0, initial=0)).sum(axis=0)

    def misfit(self, scale: np.ndarray) -> np.ndarray:
        """Returns the relative squared error of cancelling one column's rewards by `scale` times another's.

        Large rewards weigh most. The result has an entry for each pair of columns.
        """
        x, squares = self.values, self.values**2
        own = (squares**2).sum(axis=0)[:, None] + _TINY
        return 1 + (2 * scale * ((x * squares).T @ x) + scale**2 * (squares.T @ squares)) / own


class Evidence(NamedTuple):
    """The tests of opposition. They compare parties, which are agents that are taken to be on one side.

    Attributes:
      steps: The recent rewards.
      episodes: The recent returns.
      changes: By how much each early reward differed from the one before.
      early: The first returns.
      decisive: The same without draws.
      events: How many large rewards a party must have had.
    """

    steps: Sample
    episodes: Sample
    changes: Sample
    early: Sample
    decisive: Sample
    events: int

    def allies(self) -> np.ndarray:
        """Returns which agents' rewards rise and fall together."""
        steps, episodes = self._by_agent()
        is_known = (episodes.count >= FEWEST_EPISODES) & (episodes.correlation != 0)
        return np.where(is_known, episodes.correlation, steps.correlation) > 0.6

    def group_mates(self, team: Team) -> np.ndarray:
        """Returns which agents share a group in which no two work against each other."""
        group = np.repeat(np.arange(len(team.groups)), [x.size for x in team.groups.values()])
        same, episodes = group == group[:, None], self._by_agent()[1]
        is_split = (same & (episodes.correlation < -0.3) & (episodes.z < -4)).any(axis=1)
        return same & ~np.isin(group, group[is_split])

    def opposed(self, means: np.ndarray) -> np.ndarray:
        """Returns which pairs of parties are opposed."""
        steps, episodes, changes, early, decisive = (_Columns(sample, means) for sample in self[:-1])
        found = (decisive.correlation < -0.95) & (early.z < -4)
        sizes = np.count_nonzero(means, axis=0)
        # A reward may be each member's, or the whole party's, on either side.
        for scale in np.ones(1), sizes, sizes / sizes[:, None]:
            for x in steps, episodes:
                cancels = (x.misfit(scale) < 0.2) & (scale * x.slope < -0.5) & (x.z < -5)
                # One pays the other in a trade too, but then both do well in the same episodes.
                found |= cancels & (x.events >= self.events)[:, None] & (episodes.z < 3)
            # One's reward holds minus the other's, beside terms of its own.
            mirrors = (np.abs(scale * changes.slope + 1) < 0.15) & (changes.z < -10)
            found |= mirrors & (changes.events >= FEWEST_EPISODES)[:, None] & (early.correlation < -0.3)
        return found | found.T

    def has_constant_total(self, means: np.ndarray) -> bool:
        """Returns whether all parties' rewards together are zero, or in the first episodes constant."""
        for weights in means, means > 0:
            steps, episodes, decisive = (_Columns(x, weights) for x in (self.steps, self.episodes, self.decisive))
            for x in steps, episodes, decisive:
                is_steady = x.covariance.sum() < 0.05 * x.covariance.trace() and x.z.min() < -2
                is_zero = np.square(x.values.sum(axis=1)).sum() < 0.05 * np.square(x.values).sum()
                if is_steady and is_zero and x.count >= FEWEST_EPISODES and x.events.max() >= self.events:
                    return True
        return False

    def _by_agent(self) -> tuple[_Columns, _Columns]:
        each = np.eye(self.steps.rows().shape[1])
        return _Columns(self.steps, each), _Columns(self.episodes, each)


def components(links: np.ndarray) -> np.ndarray:
    """Numbers the sets of agents that `links` connects."""
    from scipy.sparse import csgraph

    return csgraph.connected_components(links, directed=False)[1]


def party_means(party: np.ndarray) -> np.ndarray:
    """Returns the `[agents, parties]` matrix that averages over each party's agents."""
    members = np.eye(party.max() + 1)[party]
    return members / members.sum(axis=0)
