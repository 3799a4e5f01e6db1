"""Random play that looks for faults in every time step, and for an ignored seed."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tree

from tf_marl import specs
from tf_marl._errors import NonFiniteError, UsageError
from tf_marl.distributions import ActionSpace
from tf_marl.environments._environment import PythonEnvironment
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.environments.batching.inspector import Inspector, leaf_of
from tf_marl.environments.spaces.leaves import sample
from tf_marl.nest_utils import Nest, path_name
from tf_marl.trajectories import StepType, TimeStep

_MIN_STEPS = 200
_REPLAYED_STEPS = 50
_ENOUGH_SECONDS = 5
_MAX_SECONDS = 30


class Trial:
    """Plays an environment at random, and collects its faults, its notes and its speed."""

    def __init__(self, env: PythonEnvironment) -> None:
        self.faults: dict[Any, str] = {}  # By kind and place, so that each is told once.
        self.notes: list[str] = []
        self.lengths: list[int] = []
        self.numbers: set[str] = set()
        self.steps, self.seconds, self.was_rewarded = 0, 0.0, False
        self._env, self._team = env, env.team
        self._inspector = env.inspector if isinstance(env, Adapted) else Inspector(env.team, env.batch_size)
        self._action = {name: tree.map_structure(leaf_of, group.action) for name, group in env.team.groups.items()}
        self._rng = np.random.default_rng(0)
        self._opening: list[tuple[TimeStep, Nest]] = []

    def test_limits(self) -> None:
        """Records the spaces that are too large for the agents and networks."""
        for name, group in self._team.groups.items():
            try:
                ActionSpace(group.action)
                for path, leaf in tree.flatten_with_path({"observation": group.observation, "state": self._team.state}):
                    if leaf is not None and specs.reading(leaf) == "category":
                        specs.category_count(leaf, path_name(path[0], path[1:]))
            except UsageError as error:
                self.faults[f"limits of {name}"] = f"Group {name!r}: {error}"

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
                self.notes.append(
                    f"An episode did not end within {max_steps:,} steps. Without an end there is no return, and runs "
                    "report `reward_per_step`. `Adapter.time_limit` cuts episodes off."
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
        """Replays the opening in new copies, since a used one may rightly carry something into its next episode."""
        with fresh() as twin:
            ignored = not self._repeats(twin, seed=0)
        if isinstance(self._env, Adapted) and self._env.is_sequential:
            self.notes.append("Each episode depends on those before it, as with a table of days. Copies walk through.")
        elif not ignored and not self._repeats(self._env, seed=0):
            with fresh() as twin:  # Its generator may be seeded once and for all when it is made.
                ignored = self._repeats(twin, seed=1)
        elif not ignored and self._repeats(self._env, seed=1):
            self.notes.append("Another seed gave the same episodes. That is right for a deterministic environment.")
        if not ignored and self._disturbs_another(fresh):
            self.notes.append(
                "Stepping one copy changes what another returns. If they share a global random generator, runs will "
                "not repeat. If they share a simulator, training is spoilt: create it inside the callable."
            )
        if ignored:
            self.faults["seed"] = (
                "The seed is ignored: it does not decide the episodes. Training goes on, but no run or score will "
                "repeat. Draw all randomness from the `seed` that `reset` gets."
            )

    def _disturbs_another(self, fresh: Callable[[], PythonEnvironment]) -> bool:
        if not isinstance(self._env, Adapted):
            return False
        with fresh() as twin:
            return not self._repeats(twin, seed=0, meanwhile=lambda: self._env.reset(1))

    def _repeats(self, env: PythonEnvironment, seed: int, meanwhile: Callable[[], Any] = lambda: None) -> bool:
        time_step = env.reset(seed)
        for step, (expected, action) in enumerate(self._opening):
            if step == 1:
                meanwhile()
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
        self.was_rewarded |= any(np.any(reward) for reward in time_step.reward.values())
        for fault in self._inspector.faults(time_step):
            if fault.spoils:
                self.faults[fault.place] = fault.text
            self.faults.setdefault(fault.place, fault.text)
        if (last := time_step.step_type == StepType.LAST).any():
            self.numbers |= {key for key, values in self._env.info().items() if np.isfinite(values[last]).any()}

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
