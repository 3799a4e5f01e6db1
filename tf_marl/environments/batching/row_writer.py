"""One copy's episodes, written into its row of the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tree

from tf_marl._errors import UsageError
from tf_marl.environments.apis.base import FIRST, LAST, MID, Api, Frame
from tf_marl.environments.apis.info import EpisodeNumbers
from tf_marl.environments.batching.rewards import RewardRouter
from tf_marl.environments.spaces.agent import AgentSpaces
from tf_marl.environments.spaces.leaves import Leaf, at_path, mapped
from tf_marl.environments.survey.layout import Layout
from tf_marl.nest_utils import Nest, path_name

LONG_EPISODE = 10_000
_NUMBERS = {int, float, np.float32, np.float64, np.int64}


class _Field:
    """Writes an observation or a state into its place. Everything that a step need not repeat happens here first."""

    def __init__(self, leaves: Nest, arrays: Nest, index: tuple[int, ...], name: str, owner: str = "") -> None:
        self._parts = []
        for path, leaf in tree.flatten_with_path(leaves):
            blank = np.clip(0, leaf.low, leaf.high) if leaf.bounded else 0
            label = f"The {path_name(name, path)}{owner}"
            self._parts.append((path, at_path(arrays, path)[*index, ...], leaf.dtype is not np.float32, blank, label))

        self._lone = self._parts[0][1] if isinstance(leaves, Leaf) else None

    def write(self, nest: Nest) -> None:
        lone = self._lone
        if type(nest) is np.ndarray and lone is not None and nest.dtype == lone.dtype and nest.shape == lone.shape:
            lone[...] = nest
            return
        for path, target, whole, _, label in self._parts:
            try:
                value = np.asarray(at_path(nest, path) if path else nest)
                if value.shape != target.shape:
                    raise ValueError(f"got shape {list(value.shape)}")
                target[...] = value
            except (LookupError, TypeError, ValueError) as error:
                problem = "but it is missing" if isinstance(error, LookupError) else error
                raise UsageError(f"{label} must have shape {list(target.shape)}, {problem}.") from None
            if whole and value.dtype != target.dtype and (lost := target != value).any():
                raise UsageError(f"{label} is outside its space of whole numbers: it holds {value[lost][0]}.")

    def clear(self) -> None:
        for _, target, _, blank, _ in self._parts:
            target[...] = blank


class _AgentArrays:
    """One agent's place in the arrays."""

    def __init__(self, agent: AgentSpaces, arrays: Nest, group: str, index: tuple[int, int]) -> None:
        fields = arrays["observation"]["groups"][group]
        self.agent = agent
        self.observation = _Field(
            agent.observation, fields["observation"], index, "observation", f" of agent {agent.name!r}"
        )
        self.action, self.reward, self.alive, self.terminated = mapped(
            lambda array: array[*index, ...],
            (arrays["action"][group], arrays["reward"][group], fields["alive"], fields["terminated"]),
        )
        self.acting = fields["acting"][*index, ...] if "acting" in fields else None
        self.mask = fields["action_mask"][index] if "action_mask" in fields else None


class RowWriter:
    """Writes one copy's frames into its row, and follows who is alive and when the episode ends.

    Attributes:
      numbers: The numbers that this episode's `info` has held.
      scripts: By agent, a function that chooses its actions.
    """

    def __init__(self, api: Api, layout: Layout, arrays: Nest, row: int) -> None:
        self._api = api
        places = {
            agent.name: (name, (row, index))
            for name, group in layout.groups.items()
            for index, agent in enumerate(group)
        }
        found = {agent.name: (agent.observation, agent.action) for agent in api.agents.values()}
        if found != {agent.name: (agent.observation, agent.action) for g in layout.groups.values() for agent in g}:
            raise UsageError("Every copy of the environment must have the same agents and spaces, but two differ.")
        self._seats = {key: _AgentArrays(agent, arrays, *places[agent.name]) for key, agent in api.agents.items()}
        self._step_type, self._discount = arrays["step_type"][row, ...], arrays["discount"][row, ...]
        shared = arrays["observation"]
        self._state = _Field(layout.state, shared["state"], (row,), "state") if "state" in shared else None
        self._joined_state = layout.joined_state
        self._success = shared["success"][row, ...] if "success" in shared else None
        self._router = RewardRouter(api, {key: places[agent.name][0] for key, agent in api.agents.items()})
        self.numbers = EpisodeNumbers(api)
        self.scripts: dict[Any, Callable[[Any, Any], Any]] = {}
        self._vanished: set[Any] = set()
        self._frame = Frame([], {}, {})
        self._alive: set[Any] = set()
        self._steps: int | None = None  # Between episodes there is no count.
        self._all_act = False
        self._special_steps = {LONG_EPISODE, api.adapter.time_limit}

    def actions(self) -> dict[Any, Any] | None:
        """What to send to the environment, or `None` if it needs a reset."""
        if self._steps is None:
            return None
        actions = {}
        for key in self._frame.acting:
            seat = self._seats[key]
            playing = key in self._alive
            if playing and key in self.scripts:
                seat.agent.store(self.scripts[key](key, self._frame.observations[key]), seat.action, seat.mask)
            actions[key] = seat.agent.restored(seat.action) if playing else self._api.random_action(self._frame, key)
        return actions

    def ask(self, function: Callable[[Any, Any], Any]) -> None:
        """Stores `function(agent, observation)` as the action of each agent that acts next."""
        for key in self._frame.acting if self._steps is not None else ():
            if key in self._alive:
                seat = self._seats[key]
                seat.agent.store(function(key, self._frame.observations[key]), seat.action, seat.mask)

    def abandon(self) -> None:
        """Makes the next frame the first of an episode."""
        self._steps, self._all_act = None, False

    def record(self, frame: Frame) -> bool:
        """Writes the copy's next frame, and returns whether it is the last of its episode."""
        if self._all_act and self._record_ordinary(frame):
            return False
        first = self._steps is None
        self._steps = steps = 0 if self._steps is None else self._steps + 1
        adapter = self._api.adapter
        acted = set() if first else self._alive
        alive = self._living(frame) | {key for key in frame.busy if key in acted or self._api.takes_turns}
        if first and not frame.acting:
            raise UsageError("The environment has no agents after `reset`: it must observe those in `env.agents`.")
        last = frame.is_last or steps == adapter.time_limit
        if steps == LONG_EPISODE and not last and adapter.time_limit is None:
            self._api.note(
                "endless",
                f"An episode has lasted {steps:,} steps, and no return is reported until it ends. "
                "If it never does, truncate it, or set `Adapter.time_limit`.",
            )
        timed_out = frame.is_last and steps == (adapter.time_limit or self._api.time_limit)
        left = {key for key in acted - alive if key not in frame.acting}
        cut_off = {key for key in left if timed_out or (frame.truncations.get(key) and not frame.terminations.get(key))}
        if last:
            alive |= cut_off
        rewards = self._router.rewards(frame, acted, self._vanished)
        self._vanished = set() if first else self._vanished.difference(frame.acting)
        self._vanished |= {key for key in left - cut_off if not frame.terminations.get(key)}

        for key, seat in self._seats.items():
            present = key in alive
            seat.reward[...], seat.alive[...] = rewards.get(key, 0), present
            if seat.acting is not None:
                seat.acting[...] = present and (last or key not in frame.busy)
            elif key in frame.busy:
                self._api.note(
                    "late wait",
                    f"Agent {seat.agent.name!r} waits at step {steps}, but nobody did in the first steps of random "
                    "play, so it is trained as if it acted. Set `Adapter.turns = True`.",
                )
            if first or present or key in acted:
                seat.terminated[...] = key in acted and not present and key not in cut_off
            observation = frame.observations.get(key) if present or key in acted else None
            if observation is not None:
                seat.observation.write(seat.agent.unwrapped(observation))
            elif key in frame.acting and present:
                raise UsageError(f"The observation of agent {seat.agent.name!r} is None.")
            elif key not in cut_off:  # Which has no better observation to bootstrap from than the one before.
                seat.observation.clear()
            self._write_mask(frame, key, present and observation is not None, last)
        self._write_shared(frame)
        self.numbers.add(frame, first)
        self._step_type[...] = FIRST if first else LAST if last else MID
        self._discount[...] = not last or bool(alive)
        self._frame, self._alive, self._steps = frame, alive, None if last else steps
        self._all_act = not (last or self._vanished or adapter.alive) and len(frame.acting) == len(self._seats)
        return last

    def _record_ordinary(self, frame: Frame) -> bool:
        """A shortcut for most steps, in which everyone acts and goes on. Returns whether this step is one of them."""
        steps, rewards, observations = self._steps + 1, frame.rewards, frame.observations  # type: ignore[operator]
        if frame.acting != self._frame.acting or frame.team_reward is not None or steps in self._special_steps:
            return False
        self._steps, is_quiet = steps, len(frame.infos) <= len(self._seats)
        for key, seat in self._seats.items():
            reward, observation, info = rewards.get(key, 0), observations.get(key), frame.infos.get(key)
            if type(reward) not in _NUMBERS or observation is None:
                self._steps = steps - 1
                return False
            seat.reward[...], is_array = reward, type(observation) is np.ndarray
            seat.observation.write(observation if is_array else seat.agent.unwrapped(observation))
            if type(info) is not dict or info:
                is_quiet = False
            if seat.mask is not None or not (is_quiet and is_array) or self._api.is_asked_for_masks:
                self._write_mask(frame, key, True, False)
        if self._state is not None or self._success is not None:
            self._write_shared(frame)
        if not is_quiet:
            self.numbers.add(frame, False)
        self._frame, self._step_type[...] = frame, MID
        return True

    def _write_mask(self, frame: Frame, key: Any, observed: bool, last: bool) -> None:
        seat = self._seats[key]
        mask = self._api.mask(frame, key) if observed and (seat.mask is not None or not last) else None
        if seat.mask is not None:
            seat.mask[...] = True if mask is None or (last and not mask.any()) else mask
        elif mask is not None:
            self._api.refuse(
                "late mask",
                f"Agent {seat.agent.name!r} has an action mask at step {self._steps}, but had none in the first steps "
                "of random play, so its policy takes none. Train with `Adapter.action_mask = True` to use it.",
            )

    def _write_shared(self, frame: Frame) -> None:
        if self._state is not None:
            joined = self._api.joined(frame) if self._joined_state else None
            try:
                self._state.write(self._api.state() if joined is None else joined)
            except Exception:
                # Once its agents are gone, an environment may have no state to give. The one before then stands.
                if not frame.is_last:
                    raise
        if self._success is not None:
            self._success[...] = any(np.any(flag) for flag in frame.flags(self._api.adapter._success_keys))

    def _living(self, frame: Frame) -> set[Any]:
        acting, option = set(frame.acting), self._api.adapter.alive
        if not acting <= self._seats.keys():
            stranger = next(key for key in frame.acting if key not in self._seats)
            raise UsageError(f"Agent {stranger!r} has appeared, but is not among the `possible_agents`.")
        if option is None:
            return acting
        if callable(option):
            return {key for key in acting if option(self._api.env, key)}
        return {key for key in acting if (flag := frame.info(key, option)) is None or flag}
