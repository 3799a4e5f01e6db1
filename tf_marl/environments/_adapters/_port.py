"""The one interface through which any PettingZoo or Gymnasium environment is stepped."""

import abc
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest

from ._options import Adapter
from ._spaces import Leaf, choices, describe, flat_mask, sample


class Frame(NamedTuple):
    """What one copy returned, by agent. `acting` holds those of whom it expects an action next."""

    acting: Sequence[Any]
    observations: Mapping[Any, Any]
    infos: Mapping[Any, Any]
    rewards: Mapping[Any, Any] = {}
    terminations: Mapping[Any, Any] = {}
    truncations: Mapping[Any, Any] = {}

    def info(self, agent: Any, key: Any) -> Any:
        info = self.infos.get(agent)
        return info.get(key) if isinstance(info, dict) else None

    def flags(self, keys: Sequence[str]) -> list[Any]:
        """The values under `keys` in any agent's `info`, or beside them."""
        infos = [info for info in (self.infos, *self.infos.values()) if isinstance(info, dict)]
        return [info[key] for info in infos for key in keys if key in info]


class Agent:
    """One agent's spaces, with the mask taken out of the observation.

    Attributes:
      root: The path from what the environment returns to `observation`.
      mask_key: The key of the mask in the observation, if it is there.
    """

    def __init__(self, name: str, observation_space: Any, action_space: Any, mask_key: str | None) -> None:
        self.name = name
        self.action = describe(action_space, f"Agent {name!r}: action", action=True)
        self.mask_size = int(choices(self.action).sum())
        self.root: tuple[str, ...] = ()
        self.mask_key = None
        if self.mask_size and isinstance(observation_space, spaces.Dict) and mask_key in observation_space.spaces:
            self.mask_key = mask_key
            rest = {key: space for key, space in observation_space.items() if key != mask_key}
            if list(rest) == ["observation"]:
                self.root, observation_space = ("observation",), rest["observation"]
            elif rest:
                observation_space = spaces.Dict(list(rest.items()))
        self.observation = describe(observation_space, f"Agent {name!r}: observation")

    def restored(self, stored: Nest, action: Nest = None) -> Nest:
        """A stored action as the environment takes it."""
        action = self.action if action is None else action
        if isinstance(action, Leaf):
            own = action.restored(stored)
            return own[()] if action.kind is spaces.Discrete else own
        if isinstance(action, dict):
            return {key: self.restored(stored[key], inner) for key, inner in action.items()}
        return tuple(map(self.restored, stored, action))


class Port(abc.ABC):
    """An environment object that holds `width` copies, and gives a `Frame` for each.

    Attributes:
      agents: By the environment's own ids.
      time_limit: The step at which a termination is in truth a time limit.
    """

    library = "Gymnasium"
    width = 1
    time_limit: int | None = None

    def __init__(self, env: Any, adapter: Adapter, agent_spaces: Mapping[Any, tuple[Any, Any]]) -> None:
        self.env, self.adapter = env, adapter
        self.agents = {key: Agent(str(key), *pair, adapter._mask_key) for key, pair in agent_spaces.items()}
        self._rng = np.random.default_rng(0)
        inner = getattr(env, "unwrapped", env)
        can_draw = "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ())
        if adapter.render and can_draw and vars(inner).get("render_mode", "") is None:
            inner.render_mode = "rgb_array"  # The callable took no `render_mode`, but most environments draw lazily.

    def reset(self, seed: Sequence[int]) -> list[Frame]:
        """Starts an episode in each copy. `seed` also decides the seeds of all later episodes."""
        self._rng = np.random.default_rng(seed)
        return self._reset()

    @abc.abstractmethod
    def _reset(self) -> list[Frame]: ...

    @abc.abstractmethod
    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        """Steps each copy. One whose actions are `None` starts a new episode."""

    def mask(self, frame: Frame, key: Any) -> np.ndarray | None:
        """An agent's flat mask, if the frame has one."""
        agent, option = self.agents[key], self.adapter.action_mask
        if option is False or not agent.mask_size:
            return None
        if callable(option):
            mask = option(self.env, key)
        elif agent.mask_key is not None:
            mask = frame.observations[key].get(agent.mask_key)
        else:
            mask = frame.info(key, self.adapter._mask_key)
        if mask is None or (type(mask) is np.ndarray and mask.shape == (agent.mask_size,)):
            return mask
        try:
            return flat_mask(mask, agent.action).reshape(agent.mask_size)
        except (ValueError, LookupError, TypeError):
            raise UsageError(
                f"The action_mask of agent {agent.name!r} must have one flag for each of its "
                f"{agent.mask_size} choices, got {mask!r}."
            ) from None

    def random_action(self, frame: Frame, key: Any) -> Nest:
        agent = self.agents[key]
        return agent.restored(sample(agent.action, self._rng, self.mask(frame, key)))

    def random_actions(self, frame: Frame) -> dict[Any, Any]:
        return {key: self.random_action(frame, key) for key in frame.acting}

    def state(self) -> Any:
        if callable(self.adapter.state):
            return self.adapter.state(self.env)
        return (self.env if hasattr(self.env, "state") else self.env.unwrapped).state()

    def joined(self, frame: Frame) -> Any:
        """All agents' observations side by side, or `None` unless each has one that is an array."""
        observations: list[Any] = [frame.observations.get(key) for key in self.agents]
        return np.concatenate(observations, axis=None) if all(type(x) is np.ndarray for x in observations) else None

    def render(self) -> np.ndarray | None:
        inner = getattr(self.env, "unwrapped", self.env)
        if getattr(inner, "render_mode", None) != "rgb_array" and not self.adapter.render:
            return None
        try:
            takes_mode = "mode" in inspect.signature(inner.render).parameters  # As in the days of Gym.
            picture = inner.render(mode="rgb_array") if takes_mode else self.env.render()
        except NotImplementedError:
            return None
        picture = picture[0] if isinstance(self.env, VectorEnv) and picture is not None else picture
        return np.array(picture, np.uint8)[..., :3] if np.ndim(picture) == 3 else None

    def _seed(self) -> int:
        return int(self._rng.integers(2**31 - self.width))  # A vector environment adds each copy's index.


def unpacked(result: Any, method: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != (2 if method == "reset" else 5):
        fields = "observation, info" if method == "reset" else "observation, reward, terminated, truncated, info"
        got = f"{len(result)} values" if isinstance(result, tuple) else f"a {type(result).__name__}"
        raise UsageError(f"The environment's `{method}` must return ({fields}), got {got}.")
    return result
