"""The one interface through which any PettingZoo or Gymnasium environment is stepped."""

import abc
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.seeding import Seeding, seed_generators
from tf_marl.environments.spaces.agent import AgentSpaces
from tf_marl.environments.spaces.leaves import sample, space_key
from tf_marl.environments.spaces.masks import METHOD, MaskMethod, flat_mask, mask_method
from tf_marl.environments.spaces.reader import SpaceReader
from tf_marl.nest_utils import Nest

FIRST, MID, LAST = range(3)
"""The values of `trajectories.StepType`, whose module imports TensorFlow."""

_SEQUENCES = tuple, list
_NO_FLAGS = list, tuple, dict, str


class Frame(NamedTuple):
    """What one copy returned, by agent.

    Attributes:
      acting: Those of whom it expects an action next.
      busy: Those who are still in the episode, but are not observed, and take no action next.
      team_reward: One reward for all, in place of `rewards`.
      goes_on: Whether the episode continues even if no agent is in it.
      new_infos: Where an agent's info stays from step to step, the part of `infos` that this step has given.
    """

    acting: Sequence[Any]
    observations: Mapping[Any, Any]
    infos: Mapping[Any, Any]
    rewards: Mapping[Any, Any] = {}
    terminations: Mapping[Any, Any] = {}
    truncations: Mapping[Any, Any] = {}
    busy: Sequence[Any] = ()
    team_reward: Any = None
    goes_on: bool = False
    new_infos: Mapping[Any, Any] | None = None

    @property
    def is_last(self) -> bool:
        return not (self.acting or self.busy or self.goes_on)

    def info(self, agent: Any, key: Any) -> Any:
        info = self.infos.get(agent)
        return info.get(key) if isinstance(info, dict) else None

    def flags(self, keys: Sequence[str]) -> list[Any]:
        """Returns the values under `keys` in any agent's `info`, or beside them."""
        infos = [info for info in (self.infos, *self.infos.values()) if isinstance(info, dict)]
        return [info[key] for info in infos for key in keys if key in info]


class Api(abc.ABC):
    """Steps an environment object that holds `width` copies, and gives a `Frame` for each.

    Attributes:
      agents: By the environment's own ids.
      is_asked_for_masks: Whether they come from a call, and not with each frame.
      time_limit: The step at which a termination is in truth a time limit.
      resets_itself: Whether the environment starts its next episode unasked.
      restarts_rows: Whether a copy that gets no actions starts a new episode. Otherwise its frames are of no use.
      rng: Draws the seeds, and the random actions.
      notes: What the user should know about this environment, one sentence for each kind of thing.
    """

    library = "Gymnasium"
    width = 1
    takes_turns = False
    resets_itself = False
    restarts_rows = True
    was_reset = False
    seeding = Seeding()
    is_asked_for_masks = False
    time_limit: int | None = None

    def __init__(self, env: Any, adapter: Adapter, agent_spaces: Mapping[Any, tuple[Any, Any]]) -> None:
        self.env, self.adapter = env, adapter
        self.reader = SpaceReader(adapter)
        self.agents = {key: AgentSpaces(str(key), *pair, adapter, self.reader) for key, pair in agent_spaces.items()}
        self._declared = {key: (space_key(pair[1]), str(pair[1])) for key, pair in agent_spaces.items()}
        self.notes: dict[str, str] = {}
        self._mask_method: MaskMethod | None = None
        self.rng = np.random.default_rng(0)
        inner = getattr(env, "unwrapped", env)
        can_draw = "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ())
        if adapter.render and can_draw and vars(inner).get("render_mode", "") is None:
            inner.render_mode = "rgb_array"  # The callable took no `render_mode`, but most environments draw lazily.

    def reset(self, seed: Sequence[int]) -> list[Frame]:
        """Seeds each copy, and starts its first episode."""
        self.rng = np.random.default_rng(seed)
        return self.start(self._seed())

    def restart(self) -> list[Frame]:
        """Starts the next episode in each copy."""
        return self.start(self._seed() if self.seeding.each_episode else None)

    def start(self, seed: int | None, generator_seed: int | None = None) -> list[Frame]:
        """Calls the environment's `reset` with `seed`, after giving `generator_seed` to its generators."""
        if seed is not None and self.seeding.own_generators:
            generator_seed = seed
            if not self.was_reset:  # Which is when some environments make their generators.
                self._reset(seed)
        if generator_seed is not None:
            seed_generators(self.env, generator_seed)
        frames = self._reset(seed)
        self._mask_method = next(filter(None, (mask_method(self.env, name) for name in self._method_names)), None)
        self.is_asked_for_masks = bool(self._mask_method) or callable(self.adapter.action_mask)
        self.was_reset = True
        return frames

    @property
    def has_restarted(self) -> bool:
        """Whether the latest step has already started the first copy's next episode."""
        return False

    def cut_off(self, frame: Frame) -> Frame:
        """Adds the waiting agents' observations to the latest frame, when a time limit ends the episode."""
        return frame

    def living(self, frame: Frame) -> set[Any]:
        """Returns the acting agents that `Adapter.alive` does not call dead."""
        acting, option = set(frame.acting), self.adapter.alive
        if not acting <= self.agents.keys():
            stranger = next(key for key in frame.acting if key not in self.agents)
            raise UsageError(f"Agent {stranger!r} has appeared, but is not among the `possible_agents`.")
        if option is None:
            return acting
        if callable(option):
            return {key for key in acting if option(self.env, key)}
        return {key for key in acting if (flag := frame.info(key, option)) is None or flag}

    def note(self, kind: str, text: str) -> None:
        self.notes.setdefault(kind, text)

    def flag(self, value: Any, field: str) -> bool:
        """Reads one agent's `terminated` or `truncated`. Python would take any list or dict of flags for true."""
        if value is False:
            return False
        if isinstance(value, _NO_FLAGS) or getattr(value, "size", 1) != 1:
            advice = " If it has one for each agent, set `Adapter.tuple_agents = True`." * (len(self.agents) == 1)
            self.refuse(
                field, f"An agent's `{field}` must be one flag, got {value!r}.{advice}", self.adapter.track_absences
            )
        return bool(value)

    def refuse(self, kind: str, text: str, even_if_lenient: bool = False) -> None:
        """Raises an error, or without `Adapter.strict` leaves a note."""
        if self.adapter.strict or even_if_lenient:
            raise UsageError(text)
        self.note(kind, text)

    def action_space(self, key: Any) -> Any:
        """Returns the action space that the environment now gives an agent."""
        return self.env.action_space(key)

    def verify_action_spaces(self, frame: Frame) -> None:
        """Refuses a space that has changed, for an agent that is about to act."""
        for key in frame.acting:
            if space_key(self.action_space(key)) != self._declared[key][0]:
                self._refuse_new_space(key)

    def _refuse_new_space(self, key: Any) -> None:
        self.refuse(
            "moving space",
            f"The action space of agent {str(key)!r} has changed from {self._declared[key][1]}, but a "
            "policy has one fixed space. Declare the largest in the constructor, and give an `action_mask` for the "
            "choices that are legal at each step. Scale a continuous action inside `step`.",
        )

    @abc.abstractmethod
    def _reset(self, seed: int | None) -> list[Frame]: ...

    @abc.abstractmethod
    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        """Steps each copy. One whose actions are `None` starts a new episode."""

    def mask(self, frame: Frame, key: Any) -> np.ndarray | None:
        """Returns an agent's flat mask, if the frame has one. It must be the latest frame."""
        agent = self.agents[key]
        if self.adapter.action_mask is False or not agent.mask_size or (mask := self.given_mask(frame, key)) is None:
            return None
        try:
            if type(mask) is np.ndarray and mask.shape == (agent.mask_size,):
                flags = mask[agent.mask_sorting]
            else:
                flags = flat_mask(mask, agent.action, reorder=self.adapter.search_masks)
        except (ValueError, LookupError, TypeError):
            raise UsageError(
                f"The action_mask of agent {agent.name!r} must have one flag for each of its "
                f"{agent.mask_size} choices, got {mask!r}. A list of the legal actions is no mask."
            ) from None
        if flags.dtype.kind == "f" and not flags.min() >= 0:
            problem = f"The action_mask of agent {agent.name!r} must be 1 or 0 for each choice: {mask!r}."
            self.refuse("logits", problem, self.adapter.search_masks)
        # Numbers above the count of the choices, such as 255, cannot be indices.
        if flags.dtype.kind in "iu" and np.count_nonzero(flags >> 1) and flags.max() <= agent.mask_size:
            self.refuse(
                "indices",
                f"The action_mask of agent {agent.name!r} is {flags.tolist()}, and must be 1 or 0 for each choice. "
                "If it lists the legal actions, give `np.isin(range(choices), legal)`. If it counts, give `mask > 0`.",
            )
        return flags

    def given_mask(self, frame: Frame, key: Any) -> Any:
        """Returns an agent's mask in the environment's own form, or `None`."""
        option, name, seen = self.adapter.action_mask, self.adapter._mask_key, frame.observations.get(key)
        if callable(option):
            return option(self.env, key)
        declared = self.agents[key].declares_mask
        if declared or (self.adapter.search_masks and isinstance(seen, dict) and name in seen):
            return seen.get(name) if isinstance(seen, Mapping) else None
        mask = frame.info(key, name)
        if mask is None and self._mask_method and key in frame.acting:
            return self._part_of(self._mask_method.ask(key), key)
        return mask

    def _part_of(self, masks: Any, key: Any) -> Any:
        """Returns one agent's part of what the environment's method returned."""
        return masks

    @property
    def _method_names(self) -> tuple[str, ...]:
        name = self.adapter._mask_key
        if name is None or not self.adapter.search_masks:
            return ()
        return (METHOD,) if name == "action_mask" else (name,)

    def random_action(self, frame: Frame, key: Any) -> Nest:
        agent = self.agents[key]
        return agent.restored(sample(agent.action, self.rng, self.mask(frame, key)))

    def random_actions(self, frame: Frame) -> dict[Any, Any]:
        return {key: self.random_action(frame, key) for key in frame.acting}

    def state(self) -> Any:
        if callable(self.adapter.state):
            return self.adapter.state(self.env)
        return (self.env if hasattr(self.env, "state") else self.env.unwrapped).state()

    def joined(self, frame: Frame) -> Any:
        """Returns all agents' observations side by side, or `None` unless each has one that is an array."""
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
        return int(self.rng.integers(2**31 - self.width))  # A vector environment adds each copy's index.


def unpacked(result: Any, method: str) -> Any:
    if not isinstance(result, _SEQUENCES) or len(result) != (2 if method == "reset" else 5):
        fields = "observation, info" if method == "reset" else "observation, reward, terminated, truncated, info"
        got = f"{len(result)} values" if isinstance(result, tuple) else f"a {type(result).__name__}"
        raise UsageError(f"The environment's `{method}` must return ({fields}), got {got}.")
    return result
