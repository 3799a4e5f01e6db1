"""The `PythonEnvironment` that presents a host's arrays."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError, require_count
from tf_marl.environments._environment import PythonEnvironment
from tf_marl.nest_utils import Nest, path_name
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team
from tf_marl.trajectories import TimeStep

from ._arrays import allocate
from ._host import Host, Placement
from ._layout import Layout
from ._spaces import Leaf, at_path, mapped
from ._workers import Workers


class Adapted(PythonEnvironment):
    """Copies of a PettingZoo or Gymnasium environment, or of each task in `layouts`."""

    def __init__(
        self, host: Host | Workers, memory: Callable[[int], Any], layouts: Mapping[Any, Layout], batch_size: int
    ) -> None:
        self.layouts = layouts
        layout = next(iter(layouts.values()))
        unit = len(layouts) * int(np.lcm.reduce([task.width for task in layouts.values()]))
        super().__init__(_team(layout, () if None in layouts else tuple(layouts)), -(-batch_size // unit) * unit)
        block = self.batch_size // len(layouts)
        self._task_id = np.arange(self.batch_size, dtype=np.int32) // block
        self._arrays = allocate(layout, self.batch_size, memory)
        actions = self._arrays.pop("action")
        leaves = tree.flatten_with_path({name: group[0].action for name, group in layout.groups.items()})
        self._actions = [(path, at_path(actions, path), *leaf.bounds) for path, leaf in leaves]
        self._host, self._started = host, False
        placements = [
            Placement(task, row)
            for index, task in enumerate(layouts)
            for row in range(index * block, (index + 1) * block, layouts[task].width)
        ]
        host.build(layouts, self.batch_size, placements)

    def reset(self, seed: int) -> TimeStep:
        require_count(-(2**63), seed=seed)
        self._host.reset(int(seed))
        self._started = True
        return self._time_step()

    def step(self, action: dict[str, Nest]) -> TimeStep:
        if not self._started:
            raise UsageError("Call `reset` before `step`, and do not step an environment that is closed.")
        for path, target, low, high in self._actions:
            try:
                value = np.asarray(at_path(action, path))
            except (LookupError, TypeError):
                raise UsageError(f"{path_name('action', path)} is missing.") from None
            if value.shape != target.shape:
                raise UsageError(
                    f"{path_name('action', path)}: expected shape {list(target.shape)}, got {list(value.shape)}"
                )
            target[...] = np.minimum(np.maximum(value, low), high)
        self._host.step()
        return self._time_step()

    def render(self) -> np.ndarray | None:
        return self._host.render()

    def close(self) -> None:
        self._started = False
        self._host.close()

    def _time_step(self) -> TimeStep:
        time_step = TimeStep(**mapped(np.ndarray.copy, self._arrays))
        if self.team.tasks:
            time_step.observation["task_id"] = self._task_id.copy()
        return time_step


def _team(layout: Layout, tasks: tuple[str, ...]) -> Team:
    specs = functools.partial(mapped, _spec)
    groups = {
        name: Group(
            tuple(agent.name for agent in group),
            specs(group[0].observation),
            specs(group[0].action),
            masked=name in layout.masked,
        )
        for name, group in layout.groups.items()
    }
    return Team(groups, None if layout.state is None else specs(layout.state), tasks, layout.reports_success)


def _spec(leaf: Leaf) -> tf.TensorSpec:
    if not leaf.bounded:
        return tf.TensorSpec(leaf.shape, leaf.dtype)
    low, high = (bound.flat[0] if len(np.unique(bound)) == 1 else bound for bound in leaf.bounds)
    return BoundedTensorSpec(leaf.shape, leaf.dtype, low, high)
