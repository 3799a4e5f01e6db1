"""Looks through time steps for values outside their space, and for masks that forbid everything."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.environments.spaces.leaves import Leaf, at_path, choices
from tf_marl.environments.survey.layout import Layout
from tf_marl.nest_utils import Nest, path_name
from tf_marl.teams import Team, acts
from tf_marl.trajectories import StepType, TimeStep


class _Range(NamedTuple):
    """The bounds of one leaf of the observation. `place` picks the rows of its task, and its agent."""

    label: str
    path: tuple[Any, ...]
    place: tuple[Any, ...]
    low: np.ndarray
    high: np.ndarray


class Inspector:
    """`check` shows it every time step, and training a sample of them.

    Args:
      layouts: An adapter's, for each task. Its bounds come from the spaces, since its specs merge the agents'.
    """

    def __init__(self, team: Team, batch_size: int, layouts: Sequence[Layout] = ()) -> None:
        self._team, self._ranges = team, list(_declared_ranges(team, batch_size, layouts))
        self._choices = {name: choices(tree.map_structure(leaf_of, x.action)) for name, x in team.groups.items()}

    def faults(self, time_step: TimeStep) -> Iterator[tuple[str, str]]:
        """Each fault's place, by which it can be told once, and its description."""
        groups = time_step.observation["groups"]
        for label, path, place, low, high in self._ranges:
            value = at_path(time_step.observation, path)[place]
            if path[0] == "groups":
                value = value[acts(groups[path[1]])[place]]
            rounding = 1e-6 * np.abs(value).clip(1, 1e38) if value.dtype == np.float32 else 0
            if (outside := (value + rounding < low) | (value - rounding > high)).any():
                found, lowest, highest = (np.broadcast_to(x, outside.shape)[outside][0] for x in (value, low, high))
                yield str(path), f"{label} is outside its space: {found:g} is not from {lowest:g} to {highest:g}."
        for name, fields in groups.items():
            if "action_mask" in fields:
                counts = self._choices[name]
                possible = np.logical_or.reduceat(fields["action_mask"], np.cumsum(counts) - counts, axis=-1).all(-1)
                moves = acts(fields) & (time_step.step_type != StepType.LAST)[:, None]
                for _, index in np.argwhere(moves & ~possible)[:1]:
                    agent = self._team.groups[name].agents[index]
                    yield f"mask of {name}", f"The action_mask of agent {agent!r} forbids every action."


def _declared_ranges(team: Team, batch_size: int, layouts: Sequence[Layout]) -> Iterator[_Range]:
    tasks: list[tuple[dict[str, list[Nest]], Nest]] = [
        ({name: [agent.observation for agent in group] for name, group in layout.groups.items()}, layout.state)
        for layout in layouts
    ]
    if not tasks:
        seen = {name: [tree.map_structure(leaf_of, x.observation)] * x.size for name, x in team.groups.items()}
        tasks = [(seen, None if team.state is None else tree.map_structure(leaf_of, team.state))]
    block = batch_size // len(tasks)
    for task, (seen, state) in enumerate(tasks):
        rows, where = slice(task * block, (task + 1) * block), f" in task {team.tasks[task]!r}" if tasks[1:] else ""
        for name, group in team.groups.items():
            for index, agent in enumerate(group.agents):
                for path, leaf in tree.flatten_with_path(seen[name][index]):
                    label = f"The {path_name('observation', path)} of agent {agent!r}{where}"
                    yield _Range(label, ("groups", name, "observation", *path), (rows, index), leaf.low, leaf.high)
        for path, leaf in tree.flatten_with_path(() if state is None else state):
            yield _Range(f"The {path_name('state', path)}{where}", ("state", *path), (rows,), leaf.low, leaf.high)


def leaf_of(spec: tf.TensorSpec) -> Leaf:
    bounded = isinstance(spec, specs.BoundedTensorSpec)
    low, high = (
        np.broadcast_to(x, spec.shape) for x in ((spec.minimum, spec.maximum) if bounded else (-np.inf, np.inf))
    )
    return Leaf(spec.dtype.as_numpy_dtype, low, high, bounded)
