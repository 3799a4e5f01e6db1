"""Several tasks in one batch of environments."""

import collections
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError, require_count
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments.native.info import native_info
from tf_marl.environments.native.padding import padded_tasks
from tf_marl.environments.spaces.same_spaces import require_same_spaces
from tf_marl.nest_utils import Nest, path_name
from tf_marl.teams import Team


@gin.configurable(module="tf_marl.environments")
class TaskSet(NativeEnvironment):
    """Native environments with the same spaces, side by side. `observation["task_id"]` tells them apart.

    Each task has a fixed, equal block of the copies, task 0 first. The tasks' states need not be alike.

    Tasks that name their `entities`, as `Battle` and `Spread` do, may differ in the numbers of those and of agents. The
    set then has the largest of each, and what a task lacks is absent. The add-on `attention` makes the most of that.

    Args:
      tasks: The environments by name, in the order of their ids. Their own batch sizes do not matter.
      batch_size: The number of copies in all, which is rounded up to a multiple of the number of tasks.
    """

    def __init__(self, tasks: Mapping[str, NativeEnvironment], batch_size: int = 1) -> None:
        if not isinstance(tasks, Mapping):
            raise UsageError(f"`tasks` must be a dict from task name to environment, got a {type(tasks).__name__}.")
        for name, task in tasks.items():
            if not isinstance(task, NativeEnvironment):
                raise UsageError(f"Task {name!r} must be an instance of `NativeEnvironment`, got {task!r}.")
        tasks = padded_tasks(tasks)
        super().__init__(shared_team({name: task.team for name, task in tasks.items()}), batch_size)
        self._block = math.ceil(batch_size / len(tasks))
        self.batch_size = self._block * len(tasks)
        self._tasks = [task.with_batch_size(self._block) for task in tasks.values()]
        with tf.init_scope():
            self._slots = [_slots(task.reset(rng.as_seed(0))) for task in self._tasks]

    def reset(self, seed: tf.Tensor) -> Nest:
        seeds = rng.split(seed, len(self._tasks))
        return self._pack([task.reset(own) for task, own in zip(self._tasks, seeds, strict=True)])

    def step(self, state: Nest, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        outcomes = [
            task.step(self._unpack(state, index), self._rows(action, index), rng.fold_in(seed, index))
            for index, task in enumerate(self._tasks)
        ]
        states, rewards, *endings = zip(*outcomes, strict=True)
        terminated, truncated = (_joined([tf.broadcast_to(flag, [self._block]) for flag in each]) for each in endings)
        return Outcome(self._pack(states), _joined(rewards), terminated, truncated)

    def observe(self, state: Nest) -> dict[str, Nest]:
        seen = _joined([task.observe(self._unpack(state, index)) for index, task in enumerate(self._tasks)])
        return {**seen, "task_id": tf.range(self.batch_size) // self._block}

    def info(self, state: Nest) -> dict[str, tf.Tensor]:
        infos = [native_info(task, self._unpack(state, index)) for index, task in enumerate(self._tasks)]
        absent = tf.fill([self._block], np.float32("nan"))
        keys = dict.fromkeys(key for info in infos for key in info)
        return {key: tf.concat([info.get(key, absent) for info in infos], axis=0) for key in keys}

    def render(self, state: Nest) -> np.ndarray | None:
        return self._tasks[0].render(self._unpack(state, 0))

    def _lacks(self, state: Nest, key: str) -> tf.Tensor:
        lacking = [key not in task.info(self._unpack(state, index)) for index, task in enumerate(self._tasks)]
        return tf.constant(np.repeat(lacking, self._block))

    def _parts(self) -> list[NativeEnvironment]:
        return self._tasks

    def with_batch_size(self, batch_size: int) -> Self:
        require_count(batch_size=batch_size)
        block = math.ceil(batch_size / len(self._tasks))
        resized = super().with_batch_size(block * len(self._tasks))
        resized._block, resized._tasks = block, [task.with_batch_size(block) for task in self._tasks]
        return resized

    def _pack(self, states: Sequence[Nest]) -> dict[str, tf.Tensor]:
        """Returns a tensor for each slot, with a row for every copy. A task that lacks the slot has zeros there."""
        blocks: dict[str, dict[int, tf.Tensor]] = collections.defaultdict(dict)
        for index, state in enumerate(states):
            for slot, leaf in zip(tree.flatten(self._slots[index]), tree.flatten(state), strict=True):
                blocks[slot][index] = leaf
        packed = {}
        for slot, by_task in blocks.items():
            blank = tf.zeros_like(next(iter(by_task.values())))
            packed[slot] = tf.concat([by_task.get(index, blank) for index in range(len(states))], axis=0)
        return packed

    def _unpack(self, state: Mapping[str, tf.Tensor], index: int) -> Nest:
        return self._rows(tree.map_structure(state.get, self._slots[index]), index)

    def _rows(self, nest: Nest, index: int) -> Nest:
        return tree.map_structure(lambda leaf: leaf[index * self._block : (index + 1) * self._block], nest)


def _slots(state: Nest) -> Nest:
    """Names each leaf. Tasks share the names of leaves with one shape and dtype, and so their storage."""
    taken: collections.Counter[str] = collections.Counter()

    def name(leaf: tf.Tensor) -> str:
        kind = f"{tf.as_dtype(leaf.dtype).name}{list(leaf.shape[1:])}"
        taken[kind] += 1
        return f"{kind}{taken[kind]}"

    return tree.map_structure(name, state)


def _joined(blocks: Sequence[Nest]) -> Nest:
    return tree.map_structure(lambda *leaves: tf.concat(leaves, axis=0), *blocks)


def shared_team(teams: Mapping[str, Team]) -> Team:
    """Returns the team that all the named tasks have, with their names as its tasks. Tasks that differ are refused."""
    if not teams or not all(isinstance(name, str) for name in teams):
        raise UsageError(f"A task set needs at least one task, and a string to name each, got {list(teams)}.")
    for name, team in teams.items():
        if team.tasks:
            raise UsageError(f"Task {name!r} is a task set itself. Put all the tasks into one dict.")
    require_same_spaces({name: _spaces(team) for name, team in teams.items()})
    return dataclasses.replace(next(iter(teams.values())), tasks=tuple(teams))


def _spaces(team: Team) -> dict[str, Any]:
    spaces: dict[str, Any] = {"the agents": {name: list(group.agents) for name, group in team.groups.items()}}
    for root, spec in ("observation", team.time_step_spec().observation), ("action", team.action_spec()):
        spaces |= {path_name(root, path): leaf for path, leaf in tree.flatten_with_path(spec)}
    return spaces
