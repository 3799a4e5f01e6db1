"""The bounds that an environment declares for its observations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.environments._adapters._adapted import Adapted
from tf_marl.environments._adapters._spaces import Leaf
from tf_marl.environments._environment import PythonEnvironment
from tf_marl.nest_utils import Nest, path_name


class Range(NamedTuple):
    """The bounds of one leaf of the observation. `place` picks the rows of its task, and its agent."""

    label: str
    path: tuple[Any, ...]
    place: tuple[Any, ...]
    low: np.ndarray
    high: np.ndarray


def declared_ranges(env: PythonEnvironment) -> Iterator[Range]:
    """The declared bounds. An adapter's come from the spaces, since its specs leave out those of a Box."""
    team = env.team
    tasks: list[tuple[dict[str, list[Nest]], Nest]]
    if isinstance(env, Adapted):
        tasks = [
            ({name: [agent.observation for agent in group] for name, group in layout.groups.items()}, layout.state)
            for layout in env.layouts.values()
        ]
    else:
        seen = {
            name: [tree.map_structure(leaf_of, group.observation)] * group.size for name, group in team.groups.items()
        }
        tasks = [(seen, None if team.state is None else tree.map_structure(leaf_of, team.state))]
    block = env.batch_size // len(tasks)
    for task, (seen, state) in enumerate(tasks):
        rows, where = slice(task * block, (task + 1) * block), f" in task {team.tasks[task]!r}" if tasks[1:] else ""
        for agent in team.agents:
            name, index = team.locate(agent)
            for path, leaf in tree.flatten_with_path(seen[name][index]):
                label = f"The {path_name('observation', path)} of agent {agent!r}{where}"
                yield Range(label, ("groups", name, "observation", *path), (rows, index), leaf.low, leaf.high)
        for path, leaf in tree.flatten_with_path(() if state is None else state):
            yield Range(f"The {path_name('state', path)}{where}", ("state", *path), (rows,), leaf.low, leaf.high)


def leaf_of(spec: tf.TensorSpec) -> Leaf:
    bounded = isinstance(spec, specs.BoundedTensorSpec)
    low, high = (
        np.broadcast_to(x, spec.shape) for x in ((spec.minimum, spec.maximum) if bounded else (-np.inf, np.inf))
    )
    return Leaf(spec.dtype.as_numpy_dtype, low, high, bounded)
