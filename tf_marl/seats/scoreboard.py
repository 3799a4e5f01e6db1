"""Keeps the score while sides train against each other."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl._metrics import SIDE, earned_rewards, outcomes, returns_so_far
from tf_marl._runtime.module import Module
from tf_marl.teams import Team
from tf_marl.trajectories import StepType, Trajectory

# By metric, a sum and the number of its terms.
Totals = dict[str, tuple[float, float]]


class EndedEpisodes(NamedTuple):
    """The episodes that ended in a rollout.

    Attributes:
      returns: `[episodes, sides]`, each side's return for each of its agents.
      best_other: The same for the best of the other sides.
      last_moves: The row and the time of each episode's last move.
    """

    returns: np.ndarray
    best_other: np.ndarray
    last_moves: tuple[np.ndarray, ...]


class Scoreboard(Module):
    """Reports each side's return, wins, draws and losses. A side wins if its agents earn more than any other's.

    Args:
      team: The environment's.
      sides: Each side's agents.
      batch_size: The rows of a rollout.
    """

    def __init__(self, team: Team, sides: Mapping[str, Sequence[str]], batch_size: int) -> None:
        super().__init__()
        self.running = tf.Variable(np.zeros([batch_size, len(sides)]), trainable=False)
        with self._unnamed():
            self._team, self._sides = team, list(sides)
            self._shares = np.array([np.isin(team.agents, own) / len(own) for own in sides.values()]).T

    def start(self) -> None:
        """Runs before a run's first rollout, once the agent has its initial weights."""

    def record(self, rollout: Trajectory, before: int, env_steps: int) -> Totals:
        """Takes in the rollout that brought the run from `before` to `env_steps`, and returns its metrics."""
        ended = self._ended(rollout)
        return self._returns(ended) | self._outcomes(ended, np.ones(ended.returns.shape, bool), "")

    def finish(self) -> None:
        """Prepares the agent's policy for its export. Training must go on from a checkpoint made before this."""

    def files(self) -> dict[str, Any]:
        """Returns what the run directory is to hold as JSON, by the file's name."""
        return {}

    def _returns(self, ended: EndedEpisodes, counts: np.ndarray | bool = True) -> Totals:
        counted = np.broadcast_to(counts, ended.returns.shape)
        return {f"{SIDE}/{x}": _total(ended.returns[counted[:, i], i]) for i, x in enumerate(self._sides)}

    def _outcomes(self, ended: EndedEpisodes, counts: np.ndarray, suffix: str) -> Totals:
        named = outcomes(ended.returns, ended.best_other) if len(self._sides) > 1 else {}
        return {
            f"{name}{suffix}/{side}": _total(flags[counts[:, i], i])
            for name, flags in named.items()
            for i, side in enumerate(self._sides)
        }

    def _ended(self, rollout: Trajectory) -> EndedEpisodes:
        step_type, rewards = np.asarray(rollout.step_type)[:, :-1], earned_rewards(self._team, rollout) @ self._shares
        so_far = returns_so_far(rewards, step_type == StepType.FIRST, self.running.numpy())
        self.running.assign(so_far[:, -1])
        ends = np.nonzero((np.asarray(rollout.next_step_type)[:, :-1] == StepType.LAST) & (step_type != StepType.LAST))
        returns = so_far[ends]
        best_other = np.where(np.eye(len(self._sides), dtype=bool), -np.inf, returns[:, None]).max(axis=-1)
        return EndedEpisodes(returns, best_other, ends)


def _total(values: np.ndarray) -> tuple[float, float]:
    return float(values.sum()), float(len(values))
