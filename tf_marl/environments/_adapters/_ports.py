"""One interface over PettingZoo's and Gymnasium's several."""

import abc
import copy
import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from pettingzoo.utils.conversions import aec_to_parallel

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest

from ._options import Adapter
from ._spaces import Leaf, choices, describe, flat_mask, mapped, sample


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
        self.agents = {key: Agent(str(key), *pair, adapter.mask_key) for key, pair in agent_spaces.items()}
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
            mask = frame.info(key, self.adapter.mask_key)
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


class _Parallel(Port):
    library = "PettingZoo"

    def __init__(self, env: Any, adapter: Adapter) -> None:
        if not getattr(env, "possible_agents", None):
            raise UsageError("The environment needs `possible_agents`, the list of all agents that can ever appear.")
        pairs = {key: (env.observation_space(key), env.action_space(key)) for key in env.possible_agents}
        super().__init__(env, adapter, pairs)

    def _reset(self) -> list[Frame]:
        observations, infos = _unpacked(self.env.reset(seed=self._seed()), "reset")
        acting = [key for key in getattr(self.env, "agents", observations) if key in observations]
        return [Frame(acting, observations, infos or {})]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self._reset()
        observations, rewards, terminations, truncations, infos = _unpacked(self.env.step(actions[0]), "step")
        acting = [
            key
            for key in getattr(self.env, "agents", observations)
            if key in observations and not (terminations.get(key) or truncations.get(key))
        ]
        return [Frame(acting, observations, infos or {}, rewards, terminations, truncations)]


class _Single(Port):
    """A Gymnasium environment with one agent."""

    def __init__(self, env: Any, adapter: Adapter) -> None:
        super().__init__(env, adapter, {"agent": (env.observation_space, env.action_space)})

    def _reset(self) -> list[Frame]:
        return [_lone_frame(*_unpacked(self.env.reset(seed=self._seed()), "reset"))]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self._reset()
        observation, reward, terminated, truncated, info = _unpacked(self.env.step(actions[0]["agent"]), "step")
        return [_lone_frame(observation, info, reward, terminated, truncated)]


class _Tuples(Port):
    """A Gymnasium environment whose spaces and rewards have one entry for each agent."""

    def __init__(self, env: Any, adapter: Adapter) -> None:
        pairs = zip(env.observation_space, env.action_space, strict=True)
        super().__init__(env, adapter, {f"agent_{index}": pair for index, pair in enumerate(pairs)})
        self._actions: dict[Any, Any] = {}
        # Level-based foraging and the warehouse keep their limits here, and report them as terminations.
        self.time_limit = getattr(env.unwrapped, "_max_episode_steps", getattr(env.unwrapped, "max_steps", None))
        warnings.filterwarnings("ignore", ".*The reward returned by `step\\(\\)` must be a float")

    def rewards_each(self) -> bool:
        """Whether a step returns a reward for each agent."""
        actions = self.random_actions(self.reset([0])[0])
        return np.shape(_unpacked(self.env.step(tuple(actions.values())), "step")[1]) == (len(self.agents),)

    def _reset(self) -> list[Frame]:
        observations, info = _unpacked(self.env.reset(seed=self._seed()), "reset")
        return [Frame(list(self.agents), self._each(observations, "observation"), self._infos(info))]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self._reset()
        self._actions.update(actions[0])  # A tuple has no gaps, so an agent that has left repeats its last action.
        result = _unpacked(self.env.step(tuple(self._actions[key] for key in self.agents)), "step")
        observations, rewards, ended, cut = map(
            self._each, result, ("observation", "reward", "terminated", "truncated")
        )
        acting = [key for key in self.agents if not (ended[key] or cut[key])]
        return [Frame(acting, observations, self._infos(result[4]), rewards, ended, cut)]

    def _each(self, values: Any, field: str) -> dict[Any, Any]:
        if not _is_sequence(values):
            return dict.fromkeys(self.agents, values)
        if len(values) != len(self.agents):
            raise UsageError(f"Expected the {field} of each of {len(self.agents)} agents, got {len(values)} values.")
        return dict(zip(self.agents, values, strict=True))

    def _infos(self, info: Any) -> dict[Any, Any]:
        infos = self._each(info, "info")
        for name in (self.adapter.mask_key, self.adapter.alive) if isinstance(info, dict) else ():
            values = info.get(name)
            if _is_sequence(values) and len(values) == len(infos):
                infos = {key: {**infos[key], name: value} for key, value in zip(infos, values, strict=True)}
        return infos


class Vector(Port):
    """A Gymnasium vector environment.

    Its copies can only step together. Unless the environment itself spends the next step on a reset, a copy at a
    boundary therefore takes a step that is thrown away, and is then reset alone.
    """

    def __init__(self, env: Any, adapter: Adapter, resets_alone: bool) -> None:
        if any(map(callable, (adapter.action_mask, adapter.state, adapter.alive))):
            raise UsageError("With a vector environment, `action_mask`, `alive` and `state` cannot be functions.")
        super().__init__(env, adapter, {"agent": (env.single_observation_space, env.single_action_space)})
        self.width, self.resets_alone = env.num_envs, resets_alone
        # Vector environments may share one `metadata`, so their own attribute goes first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._keys = [key for key in (adapter.mask_key, adapter.alive, *adapter.success_keys) if key]
        self._current: list[Frame] = []  # Where each copy stands, which after an automatic reset is not what we gave.

    def can_reset_alone(self) -> bool:
        """Whether `reset_mask` leaves the other copies as they are."""
        if self.width == 1:
            return True
        frames = self.step([self.random_actions(frame) for frame in self.reset([0])])
        before = copy.deepcopy([frame.observations for frame in self._current])
        try:
            result = self.env.reset(seed=self._seed(), options={"reset_mask": np.arange(len(frames)) == 0})
            np.testing.assert_equal([frame.observations for frame in self._frames(*result)][1:], before[1:])
        except (AssertionError, LookupError, NotImplementedError, TypeError, ValueError):
            return False
        return True

    def state(self) -> Any:
        raise NotImplementedError("a vector environment has no global state")

    def _reset(self) -> list[Frame]:
        self._current = self._frames(*_unpacked(self.env.reset(seed=self._seed()), "reset"))
        return list(self._current)

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if all(action is None for action in actions):
            return self._reset()
        restart = [row for row, action in enumerate(actions) if action is None and self._current[row].acting]
        space = self.env.single_action_space
        own = [
            self.random_action(frame, "agent") if action is None else action["agent"]
            for action, frame in zip(actions, self._current, strict=True)
        ]
        batch: Any = create_empty_array(space, self.width)
        result = self.env.step(concatenate(space, own, batch))
        observations, rewards, terminated, truncated, info = _unpacked(result, "step")
        frames = self._frames(observations, info, rewards, terminated, truncated)
        self._current = list(frames)
        ended = [row for row, frame in enumerate(frames) if not frame.acting]
        for row in ended if self.mode is AutoresetMode.SAME_STEP else ():
            self._current[row] = frames[row]._replace(acting=["agent"])
            final = _entries(info, ("final_obs", "final_info"), row)
            if "final_obs" not in final:
                raise UsageError("In the same-step autoreset mode, `info` must hold the last observation, 'final_obs'.")
            last_info = _present(final.get("final_info") or {})
            frames[row] = frames[row]._replace(observations={"agent": final["final_obs"]}, infos={"agent": last_info})
        stuck = ended if self.mode is AutoresetMode.DISABLED else []
        if self.resets_alone and (restart or stuck):
            self._reset_rows([*restart, *stuck])
        for row in restart:
            frames[row] = self._current[row]
        return frames

    def _reset_rows(self, rows: list[int]) -> None:
        mask = np.isin(np.arange(self.width), rows)
        fresh = self._frames(*self.env.reset(seed=self._seed(), options={"reset_mask": mask}))
        for row in rows:
            self._current[row] = fresh[row]

    def _frames(self, observations: Any, info: Any, *outcome: Any) -> list[Frame]:
        observations = copy.deepcopy(observations)  # A reset within the step may overwrite them.
        return [
            _lone_frame(_row(observations, row), _entries(info, self._keys, row), *[values[row] for values in outcome])
            for row in range(self.width)
        ]


def _entries(info: Any, keys: Sequence[Any], row: int) -> dict[Any, Any]:
    """One copy's part of a vector environment's `info`."""
    if not info or isinstance(info, list):
        return info[row] if info else {}
    return _present({name: _row(info[name], row) for key in keys for name in (key, f"_{key}") if name in info})


def _present(entries: Mapping[Any, Any]) -> dict[Any, Any]:
    """Without the fillers, which a flag under `_key` marks as absent."""
    return {key: value for key, value in entries.items() if entries.get(f"_{key}", True)}


def _row(batch: Any, row: int) -> Any:
    return mapped(lambda values: values[row], dict(batch) if isinstance(batch, dict) else batch)


def _lone_frame(observation: Any, info: Any, reward: Any = 0, terminated: Any = False, truncated: Any = False) -> Frame:
    acting = [] if terminated or truncated else ["agent"]
    return Frame(acting, *[{"agent": value} for value in (observation, info, reward, terminated, truncated)])


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0


def _unpacked(result: Any, method: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != (2 if method == "reset" else 5):
        fields = "observation, info" if method == "reset" else "observation, reward, terminated, truncated, info"
        got = f"{len(result)} values" if isinstance(result, tuple) else f"a {type(result).__name__}"
        raise UsageError(f"The environment's `{method}` must return ({fields}), got {got}.")
    return result


class Convention(NamedTuple):
    """What only a trial reveals about an environment's interface."""

    tuple_agents: bool = False
    resets_alone: bool = True


def find_convention(env: Any, adapter: Adapter) -> Convention:
    if isinstance(env, VectorEnv):
        return _vector_convention(Vector(env, adapter, resets_alone=True))
    if not isinstance(env, gymnasium.Env) or adapter.tuple_agents is False:
        return Convention()
    both = env.observation_space, env.action_space
    paired = all(isinstance(space, spaces.Tuple | list | tuple) for space in both) and len(both[0]) == len(both[1])  # type: ignore[arg-type]
    if adapter.tuple_agents and not paired:
        raise UsageError("`tuple_agents` needs observation and action spaces that are Tuples of the same length.")
    return Convention(tuple_agents=paired and (adapter.tuple_agents or _Tuples(env, adapter).rewards_each()))


def _vector_convention(port: Vector) -> Convention:
    if (port.mode is AutoresetMode.NEXT_STEP and port.adapter.time_limit is None) or port.can_reset_alone():
        return Convention()
    problem = "The vector environment does not honour `reset(options={'reset_mask': ...})`"
    if port.mode is AutoresetMode.DISABLED or port.adapter.time_limit is not None:
        raise UsageError(f"{problem}, so one copy cannot start a new episode while the others go on.")
    warnings.warn(f"{problem}, so episodes will start with one random step that is not recorded.", stacklevel=1)
    return Convention(resets_alone=False)


def open_port(env: Any, adapter: Adapter, convention: Convention) -> Port:
    if isinstance(env, VectorEnv):
        return Vector(env, adapter, convention.resets_alone)
    if isinstance(env, gymnasium.Env):
        return _Tuples(env, adapter) if convention.tuple_agents else _Single(env, adapter)
    if isinstance(env, pettingzoo.AECEnv):
        try:
            env = aec_to_parallel(env)
        except AssertionError:
            raise UsageError(
                "This PettingZoo AEC environment is turn-based, and here all agents act at once. PettingZoo converts "
                "only those that change once a cycle, and say so with `metadata['is_parallelizable'] = True`."
            ) from None
    if isinstance(env, pettingzoo.ParallelEnv) or hasattr(env, "possible_agents"):
        return _Parallel(env, adapter)
    raise UsageError(
        "The callable must return a PettingZoo, Gymnasium or native environment, or a dict from task names to such "
        f"callables. It returned {'None' if env is None else f'a {type(env).__name__}'}."
    )
