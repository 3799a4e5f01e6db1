"""Assigns a step's rewards to the agents in the episode, since only theirs are counted and learned from."""

import collections
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tf_marl._errors import UsageError
from tf_marl.environments.apis.base import Api, Frame

_WAY_OUT = "Set `Adapter.late_rewards = True`, which keeps every agent in the episode until its end."


class RewardRouter:
    """Assigns one copy's rewards, so that they add up to what the environment paid."""

    def __init__(self, api: Api, group_of: Mapping[Any, str]) -> None:
        self._api, self._group_of = api, group_of
        self._on_joining: dict[Any, float] = collections.defaultdict(float)

    @property
    def owes(self) -> bool:
        """Whether a reward waits for the next step."""
        return bool(self._on_joining)

    def clear(self) -> None:
        self._on_joining.clear()

    def rewards(self, frame: Frame, present: Collection[Any], joining: Collection[Any]) -> dict[Any, float]:
        """Returns the rewards of those who were `present` in the step. Those `joining` get theirs with the next."""
        paid = {key: self._number(reward, key) for key, reward in frame.rewards.items()}
        shares = {key: paid.get(key, 0.0) + self._on_joining.pop(key, 0.0) for key in present}
        if frame.team_reward is not None:
            self._share(self._number(frame.team_reward, None), list(present), shares)
        for key in [key for key in paid if key not in shares and paid[key]]:
            problem = f"Agent {self._api.agents[key].name!r} got a reward of {paid[key]:g} for a step without it."
            if not self._api.adapter.track_absences:
                self._api.note("absent", f"{problem} Without `Adapter.track_absences` such rewards are dropped.")
            elif key in joining and self._api.adapter.track_rejoining:
                self._on_joining[key] += paid[key]
            else:
                if present and all(paid.get(other) == paid[key] for other in present):
                    self._api.note("absent", f"{problem} All agents got the same, so those that acted share it.")
                else:
                    self._api.refuse("absent", f"{problem} {_WAY_OUT}")
                fellows = [other for other in present if self._group_of[other] == self._group_of[key]]
                self._share(paid[key], fellows or list(present), shares)
        return shares

    def _share(self, reward: float, among: list[Any], shares: dict[Any, float]) -> None:
        if reward and not among:
            self._api.refuse("unpaid", f"A reward of {reward:g} came when no agent was alive. {_WAY_OUT}")
        for key in among:
            shares[key] += reward / len(among)

    def _number(self, reward: Any, key: Any) -> float:
        if isinstance(reward, int | float):
            return reward
        try:
            return float(np.asarray(reward).item())
        except (TypeError, ValueError):
            whose = "the team" if key is None else f"agent {self._api.agents[key].name!r}"
            raise UsageError(f"The reward of {whose} must be one number, got {reward!r}.") from None
