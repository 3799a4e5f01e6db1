"""Native tasks with unequal numbers of agents and entities, padded to the same spaces."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.nest_utils import Nest
from tf_marl.teams import EntityRows, Group, Team


def padded_tasks(tasks: Mapping[str, NativeEnvironment]) -> Mapping[str, NativeEnvironment]:
    """Pads the tasks to the largest, if they differ only in their numbers of agents and entities."""
    teams = [task.team for task in tasks.values()]
    if all(team == teams[0] for team in teams) or any(_fixed_traits(team) != _fixed_traits(teams[0]) for team in teams):
        return tasks
    if not all(group.entities for group in teams[0].groups.values()):
        return tasks
    groups = {name: _largest([team.groups[name] for team in teams]) for name in teams[0].groups}
    if any(own.agents != groups[name].agents[: own.size] for team in teams for name, own in team.groups.items()):
        return tasks
    state = max((team.state for team in teams), key=_length)
    return {
        name: PaddedTask(task, dataclasses.replace(task.team, groups=groups, state=state))
        for name, task in tasks.items()
    }


class PaddedTask(NativeEnvironment):
    """`task` in the spaces of a larger `team`, whose further agents and entities are absent throughout."""

    def __init__(self, task: NativeEnvironment, team: Team) -> None:
        super().__init__(team, task.batch_size)
        self._task = task

    def reset(self, seed: tf.Tensor) -> Nest:
        return self._task.reset(seed)

    def step(self, state: Nest, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        own = {}
        for name, group in self._task.team.groups.items():
            own[name] = tree.map_structure(lambda leaf, size=group.size: leaf[:, :size], action[name])
            if group.action != self.team.groups[name].action:  # A choice that the mask forbids must do no harm.
                own[name] = tf.minimum(own[name], group.action.maximum)
        outcome = self._task.step(state, own, seed)
        return outcome._replace(reward=tree.map_structure(_padded, outcome.reward, self.time_step_spec().reward))

    def observe(self, state: Nest) -> dict[str, Nest]:
        seen = self._task.observe(state)
        for name, fields in seen["groups"].items():
            small, large = (_in_order(team.groups[name]) for team in (self._task.team, self.team))
            pieces, start = [], 0
            for rows, more in zip(small, large, strict=True):
                piece = fields["observation"][..., start : rows.stop]
                pieces.append(tf.pad(piece, [[0, 0], [0, 0], [0, (more.rows - rows.rows) * rows.features]]))
                start = rows.stop
            fields["observation"] = tf.concat([*pieces, fields["observation"][..., start:]], axis=-1)
        return tree.map_structure(_padded, seen, self.time_step_spec().observation)

    def info(self, state: Nest) -> dict[str, tf.Tensor]:
        return self._task.info(state)

    def render(self, state: Nest) -> np.ndarray | None:
        return self._task.render(state)

    def _parts(self) -> list[NativeEnvironment]:
        return [self._task]

    def with_batch_size(self, batch_size: int) -> Self:
        return type(self)(self._task.with_batch_size(batch_size), self.team)


def _fixed_traits(team: Team) -> list[object]:
    """Returns what tasks must have in common, since padding cannot change it."""
    outline: list[object] = [_length(team.state) > 0 or team.state]
    for name, group in team.groups.items():
        sets = _in_order(group)
        starts, stops = [*(x.start for x in sets), _length(group.observation)], [0, *(x.stop for x in sets)]
        gaps = [start - stop for start, stop in zip(starts, stops, strict=True)]
        # A mask hides the choices that pick absent entities, if those come last.
        grows = group.masked and any(x.first_choice == group.mask_size - x.rows for x in sets)
        kinds = [(x.name, x.features, x.first_choice) for x in sets]
        outline += [name, gaps, kinds, group.masked, grows or group.action]
    return outline


def _largest(groups: Sequence[Group]) -> Group:
    entities, added = [], 0
    for same in zip(*map(_in_order, groups), strict=True):
        entities.append(same[0]._replace(start=same[0].start + added, rows=max(x.rows for x in same)))
        added += (entities[-1].rows - same[0].rows) * same[0].features
    return dataclasses.replace(
        max(groups, key=lambda group: group.mask_size),
        agents=max((group.agents for group in groups), key=len),
        observation=specs.reshaped(groups[0].observation, [_length(groups[0].observation) + added]),
        entities=tuple(entities),
    )


def _in_order(group: Group) -> list[EntityRows]:
    return sorted(group.entities, key=lambda rows: rows.start)


def _length(spec: Nest) -> int:
    """Returns the length of a plain vector of floats, and 0 for anything else."""
    return spec.shape[0] if type(spec) is tf.TensorSpec and spec.shape.rank == 1 and spec.dtype.is_floating else 0


def _padded(leaf: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    return tf.pad(leaf, [[0, 0], *([0, full - size] for full, size in zip(spec.shape, leaf.shape[1:], strict=True))])
