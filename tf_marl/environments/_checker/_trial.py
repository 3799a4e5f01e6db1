"""Random play that looks for faults in every time step, and for an ignored seed."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tree

from tf_marl._errors import NonFiniteError
from tf_marl.environments._adapters._spaces import at_path, choices, sample
from tf_marl.environments._environment import PythonEnvironment
from tf_marl.nest_utils import Nest
from tf_marl.trajectories import StepType, TimeStep

from ._bounds import declared_ranges, leaf_of

_MIN_STEPS = 200
_REPLAYED_STEPS = 50
_ENOUGH_SECONDS = 5
_MAX_SECONDS = 30


class Trial:
    def __init__(self, env: PythonEnvironment) -> None:
        self.faults: dict[Any, str] = {}  # By kind and place, so that each is told once.
        self.notes: list[str] = []
        self.lengths: list[int] = []
        self.steps, self.seconds = 0, 0.0
        self._env, self._team = env, env.team
        self._ranges = list(declared_ranges(env))
        self._action = {name: tree.map_structure(leaf_of, group.action) for name, group in env.team.groups.items()}
        self._rng = np.random.default_rng(0)
        self._opening: list[tuple[TimeStep, Nest]] = []

    def play(self, episodes: int, max_steps: int) -> None:
        time_step = self._env.reset(0)
        length, ended = np.zeros((2, self._env.batch_size), int)
        start = time.monotonic()
        for step in itertools.count():
            self._inspect(time_step)
            last = time_step.step_type == StepType.LAST
            self.lengths += length[last].tolist()
            ended += last
            elapsed = time.monotonic() - start
            if length[~last].max(initial=0) >= max_steps:
                self.faults["endless"] = (
                    f"An episode did not end within {max_steps:,} steps, so no return would ever be reported. "
                    "Truncate it, or set `Adapter.time_limit`."
                )
                return
            if (ended.min() >= episodes and step >= _MIN_STEPS) or (ended.all() and elapsed > _ENOUGH_SECONDS):
                return
            if elapsed > _MAX_SECONDS:
                self.notes.append(f"An episode did not end in {length.max():,} steps, which is all there was time for.")
                return
            action = self._random_action(time_step)
            if step < _REPLAYED_STEPS:
                self._opening.append((time_step, action))
            before = time.perf_counter()
            time_step = self._env.step(action)
            self.seconds += time.perf_counter() - before
            self.steps += int(np.sum(~last))
            length = np.where(last, 0, length + 1)

    def test_seed(self, fresh: Callable[[], PythonEnvironment]) -> None:
        """Only new copies can convict, since an honest environment may carry something from episode to episode."""
        with fresh() as twin:
            ignored = not self._repeats(twin, seed=0)
        if not ignored and not self._repeats(self._env, seed=0):
            with fresh() as twin:  # Its generator may be seeded once and for all when it is made.
                ignored = self._repeats(twin, seed=1)
        elif not ignored and self._repeats(self._env, seed=1):
            self.notes.append("Another seed gave the same episodes. That is right for a deterministic environment.")
        if ignored:
            self.faults["seed"] = (
                "The seed is ignored: the same seed and actions gave different episodes. "
                "Draw all randomness from the `seed` that `reset` gets."
            )

    def _repeats(self, env: PythonEnvironment, seed: int) -> bool:
        time_step = env.reset(seed)
        for expected, action in self._opening:
            pairs = zip(tree.flatten(time_step), tree.flatten(expected), strict=True)
            if not all(np.allclose(one, other, atol=1e-6, equal_nan=True) for one, other in pairs):
                return False
            time_step = env.step(action)
        return True

    def _inspect(self, time_step: TimeStep) -> None:
        try:
            self._team.require_finite(time_step)
        except NonFiniteError as error:
            self.faults[str(error)] = str(error)
        for label, path, place, low, high in self._ranges:
            value = at_path(time_step.observation, path)[place]
            if path[0] == "groups":
                value = value[time_step.observation["groups"][path[1]]["alive"][place]]
            rounding = 1e-6 * np.abs(value).clip(1, 1e38) if value.dtype == np.float32 else 0
            if (outside := (value + rounding < low) | (value - rounding > high)).any():
                found, lowest, highest = (np.broadcast_to(x, outside.shape)[outside][0] for x in (value, low, high))
                message = f"{label} is outside its space: {found:g} is not from {lowest:g} to {highest:g}."
                self.faults.setdefault(path, message)
        for name, fields in time_step.observation["groups"].items():
            if "action_mask" in fields:
                counts = choices(self._action[name])
                possible = np.logical_or.reduceat(fields["action_mask"], np.cumsum(counts) - counts, axis=-1).all(-1)
                acts = fields["alive"] & (time_step.step_type != StepType.LAST)[:, None]
                for _, index in np.argwhere(acts & ~possible):
                    agent = self._team.groups[name].agents[index]
                    self.faults.setdefault(name, f"The action_mask of agent {agent!r} forbids every action.")

    def _random_action(self, time_step: TimeStep) -> Nest:
        action = {}
        for name, fields in time_step.observation["groups"].items():
            shape, masks = fields["alive"].shape, fields.get("action_mask")
            drawn = [
                sample(self._action[name], self._rng, None if masks is None else masks[at]) for at in np.ndindex(shape)
            ]
            action[name] = tree.map_structure(
                lambda *each, outer=shape: np.reshape(each, outer + each[0].shape), *drawn
            )
        return action
