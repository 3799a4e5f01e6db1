"""Plays a single Gymnasium environment, with one agent or with a tuple of them."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.base import Api, Frame, unpacked


class GymnasiumApi(Api):
    """A Gymnasium environment with one agent."""

    def __init__(self, env: Any, adapter: Adapter) -> None:
        super().__init__(env, adapter, {"agent": (env.observation_space, env.action_space)})
        # Going through each wrapper's property would slow a cheap environment down.
        self._declarer = env
        while isinstance(self._declarer, gymnasium.Wrapper) and self._declarer.action_space is getattr(
            self._declarer.env, "action_space", None
        ):
            self._declarer = self._declarer.env

    def action_space(self, key: Any) -> Any:
        return self._declarer.action_space

    def _reset(self, seed: int | None) -> list[Frame]:
        return [lone_frame(*unpacked(self.env.reset(seed=seed), "reset"))]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self.restart()
        observation, reward, terminated, truncated, info = unpacked(self.env.step(actions[0]["agent"]), "step")
        if terminated is False and truncated is False:  # Most steps are, and a cheap environment feels every call.
            return [Frame(["agent"], {"agent": observation}, {"agent": info}, {"agent": reward})]
        ending = self.flag(terminated, "terminated"), self.flag(truncated, "truncated")
        return [lone_frame(observation, info, reward, *ending)]


class TupleApi(Api):
    """A Gymnasium environment whose spaces and rewards have one entry for each agent."""

    def __init__(self, env: Any, adapter: Adapter) -> None:
        pairs = zip(env.observation_space, env.action_space, strict=True)
        super().__init__(env, adapter, {f"agent_{index}": pair for index, pair in enumerate(pairs)})
        self._actions: dict[Any, Any] = {}
        # Level-based foraging and the warehouse keep their limits here, and report them as terminations.
        self.time_limit = getattr(env.unwrapped, "_max_episode_steps", getattr(env.unwrapped, "max_steps", None))
        warnings.filterwarnings("ignore", ".*The reward returned by `step\\(\\)` must be a float")

    def action_space(self, key: Any) -> Any:
        return self.env.action_space[list(self.agents).index(key)]

    def rewards_each(self) -> bool:
        """Returns whether a step returns a reward for each agent."""
        actions = self.random_actions(self.reset([0])[0])
        return np.shape(unpacked(self.env.step(tuple(actions.values())), "step")[1]) == (len(self.agents),)

    def _reset(self, seed: int | None) -> list[Frame]:
        observations, info = unpacked(self.env.reset(seed=seed), "reset")
        return [Frame(list(self.agents), self._each(observations, "observation"), self._infos(info))]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self.restart()
        self._actions.update(actions[0])  # A tuple has no gaps, so an agent that has left repeats its last action.
        result = unpacked(self.env.step(tuple(self._actions[key] for key in self.agents)), "step")
        observations, rewards, ended, cut = map(
            self._each, result, ("observation", "reward", "terminated", "truncated")
        )
        ending = {key: (self.flag(ended[key], "terminated"), self.flag(cut[key], "truncated")) for key in self.agents}
        acting = [key for key in self.agents if not any(ending[key])]
        frame = Frame(acting, observations, self._infos(result[4]), rewards, ended, cut)
        if _is_sequence(result[1]) or not self.adapter.track_absences:
            return [frame]
        return [frame._replace(rewards={}, team_reward=result[1])]

    def _part_of(self, masks: Any, key: Any) -> Any:
        if isinstance(masks, Mapping):
            return masks
        if len(masks) == len(self.agents) and not np.isscalar(masks[0]):
            return masks[list(self.agents).index(key)]
        sizes = [agent.mask_size for agent in self.agents.values()]
        side_by_side = len(masks) == sum(sizes)
        return np.split(np.asarray(masks), np.cumsum(sizes))[list(self.agents).index(key)] if side_by_side else masks

    def _each(self, values: Any, field: str) -> dict[Any, Any]:
        if not _is_sequence(values):
            return dict.fromkeys(self.agents, values)
        if len(values) != len(self.agents):
            raise UsageError(f"Expected the {field} of each of {len(self.agents)} agents, got {len(values)} values.")
        return dict(zip(self.agents, values, strict=True))

    def _infos(self, info: Any) -> dict[Any, Any]:
        infos = self._each(info, "info")
        for name, values in info.items() if isinstance(info, dict) else ():
            if name == self.adapter._mask_key and values is not None:
                infos = {key: {**infos[key], name: self._part_of(values, key)} for key in infos}
            elif _is_sequence(values) and len(values) == len(infos):
                infos = {key: {**infos[key], name: value} for key, value in zip(infos, values, strict=True)}
        return infos


def lone_frame(observation: Any, info: Any, reward: Any = 0, terminated: Any = False, truncated: Any = False) -> Frame:
    acting, key = [] if terminated or truncated else ["agent"], "agent"
    return Frame(acting, {key: observation}, {key: info}, {key: reward}, {key: terminated}, {key: truncated})


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
