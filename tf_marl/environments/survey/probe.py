"""Plays an environment briefly, to find its masks, its success flag, and what it returns that nothing reads."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tree
from gymnasium import spaces

from tf_marl._readings import Stack
from tf_marl.environments.apis.base import Api, Frame
from tf_marl.environments.apis.info import as_number, entries
from tf_marl.environments.apis.single import TupleApi
from tf_marl.environments.spaces.agent import AgentSpaces
from tf_marl.environments.spaces.leaves import Leaf, at_path
from tf_marl.environments.spaces.masks import METHOD, mask_method, mask_order, masks_by_bit
from tf_marl.environments.spaces.precision import PrecisionWatch
from tf_marl.environments.spaces.stacks import StackFinder
from tf_marl.environments.survey.random_play import RandomPlay
from tf_marl.nest_utils import Nest, path_name

PROBE_STEPS = 200
_FEWEST_STEPS = 10
_MORE_STARTS = 8
_FEWEST_STEPS_FOR_COSTS, _MOST_STEPS_FOR_COSTS = 2000, 30_000
_LIKE_A_MASK = re.compile("mask|legal|avail|valid_?(act|mov)", re.IGNORECASE)
_LOOSE = 16  # Bounds that are this many times too wide or too narrow do not tell an image's scale.


class Probe:
    """Plays random legal actions.

    Attributes:
      masked: The names of the agents that have masks.
      success: Whether success is reported.
      takes_turns: Whether an agent may wait.
      late_rewards: Whether an agent may be paid while it is absent.
      joined_state: Whether the state was always the observations side by side.
      random_play: The rewards so far.
      numbers: The keys under which `info` has given a number.
    """

    def __init__(self, api: Api, groups: Mapping[str, Sequence[AgentSpaces]], state: Nest) -> None:
        self._api, self._state, adapter = api, state, api.adapter
        self._group_of = {agent.name: name for name, group in groups.items() for agent in group}
        self._discrete = {agent.name for agent in api.agents.values() if agent.mask_size}
        self.masked = {agent.name for agent in api.agents.values() if agent.declares_mask}
        self.masked |= self._discrete if adapter.action_mask is True and adapter.search_masks else set()
        self.success = adapter.success not in (None, False)
        self.joined_state = adapter.state is None and state is not None
        self.takes_turns = api.takes_turns or adapter.turns
        self.late_rewards = adapter.late_rewards
        self.random_play = RandomPlay(api)
        self._present: dict[int, tuple[set[Any], set[Any]]] = {}  # By copy: who is in the episode, and who has been.
        self._ranges: dict[tuple[Any, ...], tuple[Leaf, np.ndarray, np.ndarray]] = {}
        self._finders: dict[tuple[Any, ...], StackFinder] = {}
        self._images: dict[tuple[Any, ...], np.ndarray] = {}
        self._precision = PrecisionWatch()
        self._has_free_bit = False
        self._flags_bits: str | None = None  # An agent whose mask for a `MultiBinary` looks like flags.
        self.numbers: set[str] = set()
        self._unused: dict[str, None] = {}
        # The settings that name a key of `info`, until that key is seen.
        self._awaited = {name: key for name in ("alive", "success") if isinstance(key := getattr(adapter, name), str)}

    def play(self, frames: Sequence[Frame], progress: Callable[[], None]) -> None:
        """Plays on from the first `frames`, and calls `progress` before each step."""
        api, joined, self.joined_state = self._api, self.joined_state, False
        self.random_play.watch(frames)
        for step in range(PROBE_STEPS):
            for row, frame in enumerate(frames):
                self._watch(frame)
                self._watch_rewards(row, frame)
            self._watch_stacks(frames[0])
            joined = joined and np.array_equal(api.state(), api.joined(frames[0]))
            if self._has_seen_enough(step):
                return
            progress()
            frames = api.step([None if frame.is_last else api.random_actions(frame) for frame in frames])
            self.random_play.watch(frames)
        self.joined_state = joined

    def require_precision(self) -> None:
        """Refuses observations and actions whose differences float32 would lose."""
        api = self._api
        for seed in range(_MORE_STARTS) if self._precision.ranges else ():  # A value may change only with the episode.
            for frame in api.reset([seed]):
                self._watch_precision(frame)
        bounds = PrecisionWatch()
        for agent in api.agents.values():
            for (field, *path), leaf in tree.flatten_with_path(
                {"observation": agent.observation, "action": agent.action}
            ):
                if leaf.dtype is np.float32:
                    bounds.add(f"The {path_name(field, path)} of agent {agent.name!r}", [leaf.low, leaf.high])
        if fault := bounds.fault() or self._precision.fault():
            api.refuse("precision", fault)

    def require_free_bits(self) -> None:
        """Refuses flags for the bits of a `MultiBinary`. They mean "allowed", but Gymnasium reads a 1 as "forced"."""
        if self._fixes_every_bit:
            self._api.refuse(
                "bits",
                f"The action_mask of agent {self._flags_bits!r} leaves its MultiBinary action no choice: as in "
                "Gymnasium's `sample`, 0 and 1 fix a bit to that value, and only 2 frees it. If 1 means that a bit may "
                "be set, give `2 * mask`, and declare it as `Box(0, 2, ...)` if it is in the observation. If the bits "
                "are meant to be fixed, give two flags for each: whether it may be 0, and whether it may be 1.",
            )

    def look_for_costs(self, progress: Callable[[], None]) -> None:
        """Plays on until `info` has given each cost. Some come only with an event, or as an episode ends."""
        api, has_ended = self._api, False
        frames = [] if self.numbers.issuperset(api.adapter.costs) else api.reset([0])
        for step in range(_MOST_STEPS_FOR_COSTS):
            if self.numbers.issuperset(api.adapter.costs) or (has_ended and step >= _FEWEST_STEPS_FOR_COSTS):
                return
            progress()
            frames = api.step([None if frame.is_last else api.random_actions(frame) for frame in frames])
            self.numbers |= {key for frame in frames for key, x in entries(api, frame) if as_number(x) is not None}
            has_ended |= frames[0].is_last or step == api.adapter.time_limit

    def loose_images(self) -> frozenset[tuple[Any, ...]]:
        """Returns the group, or `None` for the state, and the path of each image whose bounds misstate its values."""
        loose = set()
        for place, (leaf, lowest, highest) in self._ranges.items():
            declared = _per_channel(np.max, leaf.high, leaf) - _per_channel(np.min, leaf.low, leaf)
            seen = highest - lowest
            if np.any((seen > 0) & ((seen < declared / _LOOSE) | (seen / _LOOSE > declared))):
                loose.add(place)
        return frozenset(loose)

    def stacks(self) -> dict[tuple[Any, ...], Stack]:
        """Returns the images that are stacks of frames, by group and path."""
        adapter, found = self._api.adapter, {place: finder.result() for place, finder in self._finders.items()}
        return {place: x for place, x in found.items() if x and adapter.find_stacks and adapter.infer_readings}

    def note_the_unused(self) -> None:
        api, adapter = self._api, self._api.adapter
        if unused := [name for name in self._unused if name.removeprefix("info.") not in self.numbers]:
            listed = ", ".join(unused[:12]) + (f" and {len(unused) - 12} more" if unused[12:] else "")
            has_mask = any(map(_LIKE_A_MASK.search, unused))
            advice = " If one is an action mask, name it in `Adapter.action_mask`." if has_mask else ""
            api.note("unused", f"Unused, being outside the spaces or not single numbers: {listed}.{advice}")
        if adapter.action_mask == "action_mask" and not self.masked and (names := self._possible_masks()):
            api.note(
                "possible mask",
                f"No action is masked, though there is {' and '.join(names)}. "
                "If that is an action mask, name it in `Adapter.action_mask`. `False` there ends this note.",
            )
        if not adapter.search_masks and adapter.action_mask is not False:
            if not self.masked and mask_method(api.env, METHOD):
                api.note("method", f"Without `Adapter.search_masks` the method `{METHOD}` is not used.")
            if any(mask_order(agent.action) for agent in api.agents.values() if agent.name in self.masked):
                api.note("order", "Without `Adapter.search_masks` a flat mask is read with a Dict's keys sorted.")

    def note_idle_settings(self) -> None:
        api, adapter = self._api, self._api.adapter
        unseen = [key for key in adapter._reductions if key not in ("*", *adapter.costs, *self.numbers)]
        for name, keys in (self._awaited | ({"info": unseen} if unseen else {})).items():
            api.note(name, f"`Adapter.{name}` names {keys!r}, but so far `info` has only {sorted(self.numbers)}.")
        if adapter.action_mask not in ("action_mask", False) and not self._discrete:
            api.note("action_mask", "`Adapter.action_mask` has no effect, since no action is discrete.")
        if adapter.tuple_agents and not isinstance(api, TupleApi):
            api.note("tuple_agents", "`Adapter.tuple_agents` has no effect but on a single Gymnasium environment.")

    def _possible_masks(self) -> list[str]:
        """Returns the keys of the observation and the methods whose names suggest a mask."""
        env = getattr(self._api.env, "unwrapped", self._api.env)
        keys = {
            f"the observation's key {key!r}": str(key)
            for agent in self._api.agents.values()
            for key, leaf in (agent.observation.items() if isinstance(agent.observation, dict) else ())
            if isinstance(leaf, Leaf) and leaf.shape == (agent.mask_size,)
        }
        methods = {
            f"the method {name!r}": name
            for name in dir(type(env))
            if self._discrete and name != METHOD and name[0] != "_" and callable(getattr(type(env), name, None))
        }
        return [text for text, name in (keys | methods).items() if _LIKE_A_MASK.search(name)]

    @property
    def _fixes_every_bit(self) -> bool:
        return self._flags_bits is not None and not self._has_free_bit

    def _has_seen_enough(self, step: int) -> bool:
        adapter = self._api.adapter
        if not self.success and adapter.success is not False:
            return False
        if not adapter.search_masks:
            return step > 1
        knows_masks = adapter.action_mask is False or (self.masked == self._discrete and not self._fixes_every_bit)
        knows_numbers = adapter._reductions.keys() <= {"*", *self.numbers}
        return step >= _FEWEST_STEPS and knows_masks and knows_numbers and not (self._ranges or self._awaited)

    def _watch(self, frame: Frame) -> None:
        api, adapter = self._api, self._api.adapter
        for key in frame.acting:
            if api.mask(frame, key) is not None:
                self.masked.add(str(key))
                self._watch_bits(frame, key)
        api.verify_action_spaces(frame)
        self.takes_turns |= bool(frame.busy)
        self._awaited = {name: key for name, key in self._awaited.items() if not frame.flags([key])}
        self.success = self.success or bool(frame.flags(adapter._success_keys))
        for name, value in entries(api, frame):
            if as_number(value) is not None:
                self.numbers.add(name)
            elif name not in adapter._success_keys:
                self._unused[f"info.{name}"] = None
        for key in frame.acting:
            agent, returned = api.agents[key], frame.observations[key]
            if not agent.mask_size and adapter._mask_key and frame.info(key, adapter._mask_key) is not None:
                self._unused[f"info.{adapter._mask_key} of a continuous action"] = None
            read = {adapter._mask_key} if agent.mask_size else set()
            if (seen := agent.unwrapped(returned)) is not returned:
                self._note_undeclared(returned, {"observation": None}, "observation", read)
            self._note_undeclared(seen, agent.observation, "observation", read)
            self._measure(seen, agent.observation, self._group_of[agent.name])
        self._watch_precision(frame)
        if frame.acting and self._state is not None and not isinstance(self._state, Leaf):
            self._note_undeclared(api.state(), self._state, "state", set())
        if frame.acting and any(leaf.layout for leaf in tree.flatten(self._state or ())):
            self._measure(api.state(), self._state, None)

    def _watch_bits(self, frame: Frame, key: Any) -> None:
        agent = self._api.agents[key]
        if self._has_free_bit or not any(leaf.kind is spaces.MultiBinary for leaf in tree.flatten(agent.action)):
            return
        for values in masks_by_bit(self._api.given_mask(frame, key), agent.action):
            self._has_free_bit |= bool(np.any(values > 1))
            # Zeros alone mean the same in either reading, and a 2 may yet come, if the mask can hold one.
            if values.any() or values.dtype == bool or agent.declares_flags:
                self._flags_bits = self._flags_bits or agent.name

    def _watch_precision(self, frame: Frame) -> None:
        for key in frame.acting:
            agent = self._api.agents[key]
            for path, leaf in tree.flatten_with_path(agent.observation):
                value = np.asarray(at_path(agent.unwrapped(frame.observations[key]), path))
                if leaf.dtype is np.float32 and value.shape == leaf.shape:
                    self._precision.add(f"The {path_name('observation', path)} of agent {agent.name!r}", value[None])

    def _watch_rewards(self, row: int, frame: Frame) -> None:
        living = self._api.living(frame) | set(frame.busy)
        present, seen = self._present.pop(row, (None, set()))
        if present is not None and self._api.adapter.track_rejoining:
            joining = living - seen
            for key in [key for key, x in frame.rewards.items() if key not in present | joining and np.any(x)]:
                # The dead that stay listed often go on getting the team's reward, which the living can share.
                is_shared = present and all(
                    np.array_equal(frame.rewards.get(x, 0), frame.rewards[key]) for x in present
                )
                self.late_rewards |= not (is_shared and self._api.adapter.alive)
            self.late_rewards |= not present and bool(np.any(frame.team_reward))
        if not frame.is_last:
            self._present[row] = living, seen | living

    def _watch_stacks(self, frame: Frame) -> None:
        before, self._images = self._images, {}
        for key, agent in self._api.agents.items():
            for path, leaf in tree.flatten_with_path(agent.observation):
                if leaf.layout:
                    place = self._group_of[agent.name], *path
                    finder = self._finders.setdefault(place, StackFinder(leaf))
                    if key in frame.acting:
                        self._images[key, path] = np.array(at_path(agent.unwrapped(frame.observations[key]), path))
                        finder.watch(self._images[key, path], before.get((key, path)))
                    # Replay knows where episodes start, but not where an agent joins or waits.
                    if frame.busy or (before and key in frame.acting and (key, path) not in before):
                        finder.candidates = []

    def _note_undeclared(self, value: Any, leaves: Nest, name: str, read: set[Any]) -> None:
        if isinstance(leaves, dict) and isinstance(value, Mapping):
            for key, inner in value.items():
                if key in leaves:
                    self._note_undeclared(inner, leaves[key], f"{name}.{key}", set())
                elif key not in read and f"{name}.{key}" not in self._api.reader.left_out:
                    self._unused[f"{name}.{key}"] = None
        elif isinstance(leaves, tuple) and isinstance(value, tuple | list):
            self._note_undeclared(dict(enumerate(value)), dict(enumerate(leaves)), name, set())

    def _measure(self, value: Any, leaves: Nest, group: str | None) -> None:
        for path, leaf in tree.flatten_with_path(leaves):
            if leaf.layout:
                lowest, highest = (_per_channel(end, at_path(value, path), leaf) for end in (np.min, np.max))
                _, low, high = self._ranges.get((group, *path), (leaf, lowest, highest))
                self._ranges[group, *path] = leaf, np.minimum(low, lowest), np.maximum(high, highest)


def _per_channel(reduce: Any, image: Any, leaf: Leaf) -> np.ndarray:
    return reduce(image, tuple(axis for axis, letter in enumerate(leaf.layout) if letter != "C")).astype(float)
