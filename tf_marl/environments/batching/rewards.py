"""Gives each reward to an agent that acted, since only such rewards are counted and learned from."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tf_marl._errors import UsageError
from tf_marl.environments.apis.base import Api, Frame


class RewardRouter:
    """Shares out one copy's rewards, so that they add up to what the environment paid."""

    def __init__(self, api: Api, group_of: Mapping[Any, str]) -> None:
        self._api, self._group_of = api, group_of

    def rewards(self, frame: Frame, acted: Collection[Any], vanished: Collection[Any]) -> dict[Any, float]:
        """The rewards of those who `acted`. The agents that have `vanished` left with no flag to say so."""
        paid = {key: self._number(reward, key) for key, reward in frame.rewards.items()}
        shares = {key: paid.get(key, 0.0) for key in acted}
        if frame.team_reward is not None:
            self._share(self._number(frame.team_reward, None), list(acted), shares)
        for key in [key for key in paid if key not in shares and paid[key]]:
            problem = f"Agent {self._api.agents[key].name!r} got a reward of {paid[key]:g} for a step without it."
            if key in vanished and key in frame.acting:
                self._api.refuse(
                    "returned",
                    f"{problem} It had left `env.agents`, so its episode had ended there. "
                    "Keep an agent in `env.agents` while it is busy.",
                )
            elif self._api.adapter.version == 1:
                self._api.note("absent", f"{problem} Under `Adapter.version = 1` such rewards are dropped.")
            else:
                self._api.note("absent", f"{problem} Such rewards go to the agents that acted, its own group first.")
                fellows = [other for other in acted if self._group_of[other] == self._group_of[key]]
                self._share(paid[key], fellows or list(acted), shares)
        return shares

    def _share(self, reward: float, among: list[Any], shares: dict[Any, float]) -> None:
        if reward and not among:
            self._api.note("unpaid", f"A reward of {reward:g} came when no agent was alive, and is dropped.")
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
