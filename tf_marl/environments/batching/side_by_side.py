"""Several `PythonEnvironment`s as one batch."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tree

from tf_marl._errors import UsageError
from tf_marl.environments._environment import PythonEnvironment
from tf_marl.environments._task_set import shared_team
from tf_marl.environments.apis.info import require_costs
from tf_marl.environments.apis.layers import for_each_copy
from tf_marl.nest_utils import Nest
from tf_marl.teams import require_finite_costs
from tf_marl.trajectories import StepType, TimeStep


class SideBySide(PythonEnvironment):
    """Joins the environments of each task into one batch. Tasks have equal blocks, and a lone one is named `None`.

    Their `info` comes only as an episode ends, so the `costs` among it all fall on the last step.
    """

    def __init__(self, tasks: Mapping[str | None, Sequence[PythonEnvironment]], costs: Sequence[str] = ()) -> None:
        self._cost_keys = tuple(costs)
        self._parts = [part for parts in tasks.values() for part in parts]
        if any(part.team != parts[0].team for parts in tasks.values() for part in parts):
            raise UsageError("Every copy of the environment must have the same agents and spaces, but two differ.")
        self._has_tasks = None not in tasks
        teams = {str(task): parts[0].team for task, parts in tasks.items()}
        ends = list(itertools.accumulate(part.batch_size for part in self._parts))
        super().__init__(shared_team(teams) if self._has_tasks else self._parts[0].team, ends[-1])
        self._rows = [slice(*pair) for pair in itertools.pairwise([0, *ends])]

    def reset(self, seed: int) -> TimeStep:
        seeds = np.random.default_rng(seed % 2**64).integers(2**31, size=len(self._parts)).tolist()
        return self._joined([part.reset(own) for part, own in zip(self._parts, seeds, strict=True)])

    def step(self, action: dict[str, Nest]) -> TimeStep:
        shares = [tree.map_structure(lambda leaf, rows=rows: leaf[rows], action) for rows in self._rows]
        return self._joined([part.step(share) for part, share in zip(self._parts, shares, strict=True)])

    def info(self) -> dict[str, np.ndarray]:
        numbers: dict[str, np.ndarray] = {}
        for part, rows in zip(self._parts, self._rows, strict=True):
            for key, values in part.info().items():
                absent = 0.0 if key in self._cost_keys else np.nan
                numbers.setdefault(key, np.full(self.batch_size, absent))[rows] = values
        return numbers

    def set_attr(self, name: str, value: Any) -> None:
        values = for_each_copy(name, value, self.batch_size)
        for part, rows in zip(self._parts, self._rows, strict=True):
            part.set_attr(name, values[rows] if values is value else value)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(result for part in self._parts for result in part.call(name, *args, **kwargs))

    def render(self) -> np.ndarray | None:
        return self._parts[0].render()

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for part in self._parts:
                stack.callback(part.close)

    def _joined(self, time_steps: Sequence[TimeStep]) -> TimeStep:
        joined = tree.map_structure(lambda *leaves: np.concatenate(leaves), *time_steps)
        if self._has_tasks:
            block = self.batch_size // len(self.team.tasks)
            joined.observation["task_id"] = np.arange(self.batch_size, dtype=np.int32) // block
        if self._cost_keys:
            joined.observation["costs"] = self._costs(joined.step_type == StepType.LAST)
            require_finite_costs(joined, self._cost_keys)
        return joined

    def _costs(self, ended: np.ndarray) -> np.ndarray:
        costs = np.zeros([self.batch_size, len(self._cost_keys)], np.float32)
        if ended.any():
            require_costs(self._cost_keys, numbers := self.info())
            costs[ended] = np.stack([numbers[key][ended] for key in self._cost_keys], axis=1)
        return costs
