"""The api of a PettingZoo environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.base import Api, Frame, unpacked

_EVERYONE = "__all__"  # RLlib's key for the whole team.


class ParallelApi(Api):
    library = "PettingZoo"

    def __init__(self, env: Any, adapter: Adapter) -> None:
        if not getattr(env, "possible_agents", None):
            raise UsageError("The environment needs `possible_agents`, the list of all agents that can ever appear.")
        pairs = {key: (env.observation_space(key), env.action_space(key)) for key in env.possible_agents}
        super().__init__(env, adapter, pairs)
        self._present: list[Any] = []

    def _reset(self) -> list[Frame]:
        observations, infos = unpacked(self.env.reset(seed=self._seed()), "reset")
        self._present = list(getattr(self.env, "agents", self.agents))
        observations = self._by_agent(observations, "observations")
        self._present = [key for key in getattr(self.env, "agents", observations) if key in observations]
        return [Frame(self._present, observations, self._infos(infos))]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self._reset()
        observations, rewards, terminations, truncations, infos = unpacked(self.env.step(actions[0]), "step")
        observations, team_reward = self._by_agent(observations, "observations"), None
        if _is_one(rewards):
            rewards, team_reward = {}, rewards
        rewards = {key: value for key, value in self._by_agent(rewards, "rewards").items() if key in self.agents}
        ended, cut = self._flags(terminations, "terminations"), self._flags(truncations, "truncations")
        listed = getattr(self.env, "agents", observations)
        staying = [key for key in listed if not (ended.get(key) or cut.get(key))]
        acting = [key for key in staying if key in observations]
        busy = [key for key in staying if key not in observations and key in self._present]
        # An environment that goes on listing those who have ended says nothing by listing the others.
        if busy and (acting or len(staying) == len(listed)):
            busy = self._kept_waiting(busy)
        elif not acting:
            busy, cut = [], self._closing(ended, cut, observations)
        self._present = [*acting, *busy]
        return [Frame(acting, observations, self._infos(infos), rewards, ended, cut, busy, team_reward)]

    def _kept_waiting(self, busy: list[Any]) -> list[Any]:
        problem = f"Agent {busy[0]!r} was missing from the observations while it was in `env.agents`."
        if self.adapter.version == 1:
            self.note("busy", f"{problem} Under `Adapter.version = 1` it counts as gone.")
            return []
        self.note("busy", f"{problem} It waits: it keeps its memory, and its rewards count towards its last action.")
        return busy

    def _closing(self, ended: Mapping[Any, Any], cut: Mapping[Any, Any], observations: Mapping[Any, Any]) -> Any:
        """The truncations of an episode's last step. A time limit also reaches those who were busy."""
        if not any(ended.values()) and not any(cut.values()):
            self.note(
                "unflagged",
                "An episode ended because no agent was left, though none was terminated or truncated. That counts as "
                "a termination. If the agents were only busy, keep them in `env.agents`.",
            )
        if self.adapter.version == 1 or not any(cut.values()):
            return cut
        return {key: True for key in self._present if key not in observations} | dict(cut)

    def _flags(self, flags: Any, field: str) -> Mapping[Any, Any]:
        if _is_one(flags):
            return dict.fromkeys(self.agents, flags)
        if isinstance(flags, Mapping) and _EVERYONE in flags and self.adapter.version > 1:
            own = {key: flag for key, flag in flags.items() if key != _EVERYONE}
            flags = dict.fromkeys(self.agents, True) if flags[_EVERYONE] else own
        return {key: flag is not False and self.flag(flag, field) for key, flag in self._by_agent(flags, field).items()}

    def _by_agent(self, values: Any, field: str) -> Mapping[Any, Any]:
        if not isinstance(values, Mapping):
            raise UsageError(f"The environment's {field} must be a dict by agent, got a {type(values).__name__}.")
        if not values.keys() <= self.agents.keys():
            strangers = [key for key in values if key not in self.agents]
            problem = f"The environment's {field} have the keys {strangers}, but its agents are {list(self.agents)}."
            if any(key not in values for key in self._present):
                self.refuse(field, f"{problem} Use the ids in `possible_agents`.")
            else:
                self.note(field, f"{problem} What lies under the other keys is unused.")
        return values

    def _infos(self, infos: Any) -> Mapping[Any, Any]:
        if not isinstance(infos, Mapping):
            return self._by_agent(infos or {}, "infos")
        misnamed = [key for key in self.agents if key not in infos and str(key) in infos]
        if misnamed:
            self.refuse("infos", f"The environment's infos have the keys {list(infos)}, but its agents are {misnamed}.")
        return infos

    def _part_of(self, masks: Any, key: Any) -> Any:
        if isinstance(masks, Mapping):
            return masks.get(key) if masks.keys() <= self.agents.keys() else masks
        is_table = isinstance(masks, np.ndarray) and masks.shape == (len(self.agents), self.agents[key].mask_size)
        return masks[list(self.agents).index(key)] if is_table else masks


def _is_one(value: Any) -> bool:
    return isinstance(value, int | float | np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0)
