"""Keeping the score while sides train against each other."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl._metrics import SIDE, outcomes
from tf_marl._runtime.module import Module
from tf_marl.teams import Team
from tf_marl.trajectories import StepType, Trajectory

# By metric, a sum and the number of its terms.
Totals = dict[str, tuple[float, float]]


class Ended(NamedTuple):
    """The episodes that ended in a rollout.

    Attributes:
      returns: `[episodes, sides]`, each side's return for each of its agents.
      best_other: The same for the best of the other sides.
      info: The policy's, at each one's last move.
    """

    returns: np.ndarray
    best_other: np.ndarray
    info: Any


class Referee(Module):
    """Reports each side's return, wins, draws and losses. A side wins if its agents earn more than any other's."""

    def __init__(self, team: Team, sides: Mapping[str, Sequence[str]], batch_size: int) -> None:
        super().__init__()
        self.running = tf.Variable(np.zeros([batch_size, len(sides)]), trainable=False)
        with self._unnamed():
            self._team, self._sides = team, list(sides)
            self.latest_against_random = collections.deque[bool](maxlen=100)  # Whether the learner won.
            self._shares = np.array([np.isin(team.agents, own) / len(own) for own in sides.values()]).T

    def after(self, rollout: Trajectory, before: int, env_steps: int) -> Totals:
        """Takes in the rollout that brought the run from `before` to `env_steps`."""
        ended = self._ended(rollout)
        return self._returns(ended) | self._outcomes(ended, np.ones(ended.returns.shape, bool), "")

    def files(self) -> dict[str, Any]:
        """What the run directory is to hold as JSON, by the file's name."""
        return {}

    def _returns(self, ended: Ended, counts: np.ndarray | bool = True) -> Totals:
        counted = np.broadcast_to(counts, ended.returns.shape)
        return {f"{SIDE}/{x}": _total(ended.returns[counted[:, i], i]) for i, x in enumerate(self._sides)}

    def _outcomes(self, ended: Ended, counts: np.ndarray, suffix: str) -> Totals:
        named = outcomes(ended.returns, ended.best_other) if len(self._sides) > 1 else {}
        return {
            f"{name}{suffix}/{side}": _total(flags[counts[:, i], i])
            for name, flags in named.items()
            for i, side in enumerate(self._sides)
        }

    def _ended(self, rollout: Trajectory) -> Ended:
        step_type, groups = np.asarray(rollout.step_type)[:, :-1], rollout.observation["groups"]
        parts = [np.where(groups[name]["alive"], rollout.reward[name], 0)[:, :-1] for name in self._team.groups]
        rewards = (np.concatenate(parts, axis=-1) @ self._shares) * (step_type != StepType.LAST)[..., None]
        running, so_far = self.running.numpy(), np.zeros(rewards.shape)
        for time, is_first in enumerate((step_type == StepType.FIRST).T):
            running = so_far[:, time] = np.where(is_first[:, None], 0, running) + rewards[:, time]
        self.running.assign(running)
        ends = np.nonzero((np.asarray(rollout.next_step_type)[:, :-1] == StepType.LAST) & (step_type != StepType.LAST))
        returns = so_far[ends]
        best_other = np.where(np.eye(len(self._sides), dtype=bool), -np.inf, returns[:, None]).max(axis=-1)
        draw = rollout.policy_info.get("draw", ())
        return Ended(returns, best_other, tree.map_structure(lambda leaf: np.asarray(leaf)[ends], draw))


def _total(values: np.ndarray) -> tuple[float, float]:
    return float(values.sum()), float(len(values))
