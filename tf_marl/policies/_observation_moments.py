"""Reads the moments of a team's normalisers, in the layout of the observation."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl.nest_utils import path_name
from tf_marl.networks import TeamNetworks
from tf_marl.teams import Group


def observation_moments(networks: TeamNetworks) -> dict[str, list[np.ndarray | None]]:
    """Returns the result of `Policy._observation_moments` for a policy that acts through these networks."""
    return {name: _of_group(networks, name, group) for name, group in networks.team.groups.items()}


def _of_group(networks: TeamNetworks, name: str, group: Group) -> list[np.ndarray | None]:
    encoder, reads_sets = networks[name].encoder, networks.architecture.sets
    found = {leaf: _mean_and_deviation(moments) for leaf, moments in encoder.normalizers.items()}
    numbers = _by_leaf(found["numbers"], encoder.columns["numbers"]) if "numbers" in found else {}

    def of_leaf(leaf: str, spec: tf.TensorSpec) -> np.ndarray | None:
        if leaf in numbers:
            return numbers[leaf].reshape(-1, 2, *spec.shape)
        return found[leaf][None, :, None] if reads_sets and spec.shape.rank == 2 and leaf in found else None

    leaves = tree.flatten_with_path(group.observation)
    if reads_sets and group.entities and found:
        whole, is_plain = np.empty([group.size, 2, *group.observation.shape]), np.ones(group.observation.shape, bool)
        for rows in group.entities:
            whole[..., rows.start : rows.stop] = np.tile(found[path_name("observation", [rows.name])], rows.rows)
            is_plain[rows.start : rows.stop] = False
        whole[..., is_plain] = numbers.get("observation", 0)
        return [whole]
    return [of_leaf(path_name("observation", path), spec) for path, spec in leaves]


def _mean_and_deviation(moments: Any) -> np.ndarray:
    mean, variance = (x.numpy().astype(float) for x in (moments.mean, moments.variance))
    has_seen_nothing = (mean == 0) & (variance == 1)
    return np.where(has_seen_nothing, [[np.nan], [0.0]], [mean, np.sqrt(variance)])


def _by_leaf(moments: np.ndarray, columns: Sequence[Any]) -> dict[str, np.ndarray]:
    """Splits `[2, columns]` by leaf. In a packed group each agent has its own columns, labelled `(agent, label)`."""
    shapes = dict(label[:2] if len(label) == 3 else label[1][:2] for label in columns)
    edges = list(itertools.accumulate(map(math.prod, shapes.values())))
    by_agent = moments.reshape(2, -1, edges[-1]).swapaxes(0, 1)
    return dict(zip(shapes, np.split(by_agent, edges[:-1], axis=-1), strict=True))
