"""Plays a PettingZoo parallel environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.base import Api, Frame, unpacked

_EVERYONE = "__all__"  # RLlib's key for the whole team.


def spaces_by_agent(env: Any) -> dict[Any, tuple[Any, Any]]:
    """Returns the observation space and the action space of each possible agent."""
    if not getattr(env, "possible_agents", None):
        raise UsageError("The environment needs `possible_agents`, the list of all agents that can ever appear.")
    return {key: (env.observation_space(key), env.action_space(key)) for key in env.possible_agents}


class ParallelApi(Api):
    """Steps the agents that are in `env.agents`, are observed, and have not been terminated or truncated.

    Attributes:
      revives: Whether an agent that is terminated and stays in `env.agents` plays on. `None` until that has been seen.
    """

    library = "PettingZoo"

    def __init__(self, env: Any, adapter: Adapter, revives: bool | None = None) -> None:
        super().__init__(env, adapter, spaces_by_agent(env))
        self.revives = revives
        self._present: list[Any] = []
        self._lingering: list[Any] = []  # Those that the last step terminated, and left in `env.agents`.
        self._yet_to_play: set[Any] = set()  # Those that have neither acted nor ended in this episode.

    def _reset(self, seed: int | None) -> list[Frame]:
        observations, infos = unpacked(self.env.reset(seed=seed), "reset")
        self._present, self._lingering = list(getattr(self.env, "agents", self.agents)), []
        observations = self._by_agent(observations, "observations")
        self._present = [key for key in getattr(self.env, "agents", observations) if key in observations]
        self._yet_to_play = self.agents.keys() - self._present
        return [Frame(self._present, observations, self._infos(infos))]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self.restart()
        observations, rewards, terminations, truncations, infos = unpacked(self.env.step(actions[0]), "step")
        if self._is_ordinary(observations, rewards, terminations, truncations, infos):
            return [Frame(self._present, observations, infos, dict(rewards))]
        observations, team_reward = self._by_agent(observations, "observations"), None
        if _is_one(rewards):
            rewards, team_reward = {}, rewards
        rewards = {key: value for key, value in self._by_agent(rewards, "rewards").items() if key in self.agents}
        ended, cut = self._flags(terminations, "terminations"), self._flags(truncations, "truncations")
        listed = getattr(self.env, "agents", observations)
        if self._lingering or any(ended.values()):
            ended = self._without_revived(ended, listed, observations, _team_flag(terminations))
        staying = [key for key in listed if not (ended.get(key) or cut.get(key))]
        acting = [key for key in staying if key in observations]
        busy = [key for key in staying if key not in observations and key in self._present]
        if self._yet_to_play:
            self._yet_to_play = {x for x in self._yet_to_play.difference(acting) if not (ended.get(x) or cut.get(x))}
        # An environment that goes on listing those who have ended says nothing by listing the others.
        is_kept_up = len(staying) == len(listed)
        goes_on = False
        if not acting and self.adapter.track_rejoining:
            awaits_listed = is_kept_up and not self._yet_to_play.isdisjoint(staying)
            goes_on = awaits_listed or _awaits_agents(terminations, truncations, cut)
        if busy and (acting or goes_on or is_kept_up):
            busy = self._kept_waiting(busy)
        elif not acting and not goes_on:
            busy, cut = [], self._final_truncations(ended, cut, observations)
        self._present = [*acting, *busy]
        return [Frame(acting, observations, self._infos(infos), rewards, ended, cut, busy, team_reward, goes_on)]

    def gives_all_one_mask(self, frame: Frame) -> bool:
        """Returns whether the masks come from a method that is not told the agent, and returns only one."""
        method, name = self._mask_method, self.adapter._mask_key
        if method is None or method.takes_agent or len(self.agents) == 1:
            return False
        for key in frame.acting:
            seen = frame.observations[key]
            has_own = (isinstance(seen, Mapping) and name in seen) or frame.info(key, name) is not None
            if self.agents[key].mask_size and not has_own and self._part_of(masks := method.ask(key), key) is masks:
                return True
        return False

    def _is_ordinary(self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> bool:
        """Returns whether a step has a plain entry for every agent, and all go on. Most do, and need no more checks."""
        keys = self.agents.keys()
        for values in observations, rewards, terminations, truncations, infos:
            if type(values) is not dict or values.keys() != keys:
                return False
        for flag in *terminations.values(), *truncations.values():
            if flag is not False and flag is not np.False_:
                return False
        listed = getattr(self.env, "agents", None)
        return not self._lingering and type(listed) is list and listed == self._present and len(listed) == len(keys)

    def _without_revived(
        self, ended: Mapping[Any, Any], listed: Any, observations: Mapping[Any, Any], all_ended: bool | None
    ) -> Mapping[Any, Any]:
        """Drops the terminations of agents that play on. Many environments just never update `env.agents`."""
        before, self._lingering = self._lingering, [key for key in listed if ended.get(key)]
        revived = [key for key in before if key in listed and key in observations and not ended.get(key, True)]
        advice = "Remove an agent from `env.agents` when it is terminated, or do not terminate one that plays on."
        if revived and self.revives is None:
            self.revives = self.adapter.track_rejoining
        elif revived and not self.revives:
            self.refuse("revived", f"Agent {revived[0]!r} was terminated, but then played on. {advice}")
        if not self.revives or all_ended:
            return ended
        if before and before == self._lingering == list(listed):
            raise UsageError(f"All agents stay terminated, but the episode does not end. {advice}")
        return {key: flag and key not in listed for key, flag in ended.items()}

    def _kept_waiting(self, busy: list[Any]) -> list[Any]:
        problem = f"Agent {busy[0]!r} was missing from the observations while it was in `env.agents`."
        if not self.adapter.track_absences:
            self.note("busy", f"{problem} Without `Adapter.track_absences` it counts as gone.")
            return []
        self.note("busy", f"{problem} It waits: it keeps its memory, and its rewards count towards its last action.")
        return busy

    def _final_truncations(
        self, ended: Mapping[Any, Any], cut: Mapping[Any, Any], observations: Mapping[Any, Any]
    ) -> Any:
        """Returns the truncations of an episode's last step.

        A time limit also truncates agents that were not observed.
        """
        if not any(ended.values()) and not any(cut.values()):
            self.note(
                "unflagged",
                "An episode ended because no agent was left, though none was terminated or truncated. That counts as "
                "a termination. If the agents were only busy, keep them in `env.agents`.",
            )
        if not self.adapter.track_absences or not any(cut.values()):
            return cut
        return {key: True for key in self._present if key not in observations} | dict(cut)

    def _flags(self, flags: Any, field: str) -> Mapping[Any, Any]:
        if _is_one(flags):
            return dict.fromkeys(self.agents, flags)
        if isinstance(flags, Mapping) and _EVERYONE in flags and self.adapter.track_absences:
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
                self.refuse(field, f"{problem} Use the ids in `possible_agents`.", self.adapter.track_absences)
            else:
                self.note(field, f"{problem} What lies under the other keys is unused.")
        return values

    def _infos(self, infos: Any) -> Mapping[Any, Any]:
        if not isinstance(infos, Mapping):
            return self._by_agent(infos or {}, "infos")
        misnamed = [key for key in self.agents if key not in infos and str(key) in infos]
        if misnamed:
            problem = f"The environment's infos have the keys {list(infos)}, but its agents are {misnamed}."
            self.refuse("infos", problem, self.adapter.track_absences)
        return infos

    def _part_of(self, masks: Any, key: Any) -> Any:
        if isinstance(masks, Mapping):
            return masks.get(key) if masks.keys() <= self.agents.keys() else masks
        is_table = isinstance(masks, np.ndarray) and masks.shape == (len(self.agents), self.agents[key].mask_size)
        return masks[list(self.agents).index(key)] if is_table else masks


def _team_flag(flags: Any) -> bool | None:
    """Returns the flag that a step gave for the whole team, if it gave one."""
    if _is_one(flags):
        return bool(flags)
    return bool(flags[_EVERYONE]) if _EVERYONE in flags else None


def _awaits_agents(terminations: Any, truncations: Any, cut: Mapping[Any, Any]) -> bool:
    """Returns whether RLlib's flags for the whole team say that the episode goes on."""
    if _is_one(terminations) or _team_flag(terminations) is not False:
        return False
    return _team_flag(truncations) is False or not any(cut.values())


def _is_one(value: Any) -> bool:
    return isinstance(value, int | float | np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0)
