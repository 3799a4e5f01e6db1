"""Telling from their rewards that agents are opponents."""

import itertools

import numpy as np

from tf_marl.teams import Team
from tf_marl.trajectories import Trajectory

_EVIDENCE = 30  # The steps with rewards that it takes to call two agents opposed.


class Rivalry:
    """Finds agents of which one loses what another gains."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._names = list(itertools.chain.from_iterable(group.agents for group in team.groups.values()))
        # For each pair, over the steps on which both are rewarded: their number, Σ a², and Σ ab.
        self._counts, self._squares, self._products = np.zeros([3, len(self._names), len(self._names)])

    def observe(self, rollout: Trajectory) -> None:
        if len(self._names) < 2:
            return
        groups, is_step = rollout.observation["groups"], ~np.asarray(rollout.is_boundary())[..., None]
        parts = [np.where(is_step & np.asarray(groups[x]["alive"]), rollout.reward[x], 0) for x in self._team.groups]
        rewards = np.concatenate(parts, axis=-1, dtype=float)[:, :-1].reshape(-1, len(self._names))
        rewarded = (rewards != 0).astype(float)
        self._counts += rewarded.T @ rewarded
        self._squares += np.square(rewards).T @ rewarded
        self._products += rewards.T @ rewards

    def opponents(self) -> str | None:
        """Two agents whose rewards cancel out, or all of them if only their whole sum does."""
        apart = self._squares + self._squares.T
        cancel = (self._counts >= _EVIDENCE) & (apart + 2 * self._products < 0.1 * apart)
        if cancel.any():
            return " and ".join(repr(self._names[index]) for index in np.argwhere(cancel)[0])
        is_zero_sum = self._counts.max() >= _EVIDENCE and self._products.sum() < 0.01 * self._products.trace()
        return "the agents" if is_zero_sum else None
