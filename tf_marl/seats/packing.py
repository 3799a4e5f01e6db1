"""Packs many unlike agents into a few groups, since each group takes seconds to trace and compile.

Agents that are alone in their groups are packed together if padding makes their spaces equal. Each keeps its own
weights, optimizer state and normaliser. Padded numbers are always 0, and padded choices are masked.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.agents import Agent
from tf_marl.nest_utils import Nest
from tf_marl.seats.composite import CompositeAgent
from tf_marl.seats.seat import Seat
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

# Up to here the time that packing saves is not worth an agent inside another.
_FEW_GROUPS = 5
# Sizes up to this share a group. Beyond it, those within a factor of four do.
_SMALL = 128


def packed(build: Callable[[Team], Agent], team: Team, seed: int) -> Agent:
    """Returns what `build` makes for the team, or for a packed one if that has fewer groups."""
    kinds: dict[Hashable, list[str]] = {}
    for name, group in team.groups.items():
        kinds.setdefault(_kind(group) or name, []).append(name)
    if len(team.groups) <= _FEW_GROUPS or len(kinds) == len(team.groups):
        return build(team)
    groups = {names[0]: _joined(team, names) if names[1:] else team.groups[names[0]] for names in kinds.values()}
    inner = dataclasses.replace(team, groups=groups)
    return CompositeAgent(team, {"team": (Seat(team, inner, {0: inner.agents}), build(inner))}, seed=seed)


def _kind(group: Group) -> Hashable:
    """Returns what the groups that can be packed together have in common, or `None`."""
    leaves = tree.flatten_with_path(group.observation)
    if group.size > 1 or group.entities or any(leaf.shape.rank > 1 for _, leaf in leaves):
        return None

    def size_class(size: int) -> int:
        return max(math.ceil(math.log(max(size, 1) / _SMALL, 4)), 0)

    def of_leaf(leaf: tf.TensorSpec) -> Hashable:
        if specs.reading(leaf) == "category":
            return leaf.shape, int(leaf.minimum.min()), size_class(int(leaf.maximum.max()) - int(leaf.minimum.min()))
        return leaf.dtype, leaf.shape.rank, size_class(leaf.shape.num_elements())

    action = group.action
    acts = (action.dtype, int(action.minimum), size_class(group.mask_size)) if _is_one_choice(action) else repr(action)
    return tuple((path, of_leaf(leaf)) for path, leaf in leaves), acts, group.mask_order


def _is_one_choice(action: Nest) -> bool:
    return isinstance(action, tf.TensorSpec) and specs.reading(action) == "category" and action.shape.rank == 0


def _joined(team: Team, names: Sequence[str]) -> Group:
    groups = [team.groups[name] for name in names]

    def widest(*leaves: tf.TensorSpec) -> tf.TensorSpec:
        first = leaves[0]
        if specs.reading(first) == "category":
            highest = max(np.max(leaf.maximum) for leaf in leaves)
            return BoundedTensorSpec(first.shape, first.dtype, first.minimum.min(), highest)
        return tf.TensorSpec(max(leaf.shape.as_list() for leaf in leaves), first.dtype)

    action = widest(*(x.action for x in groups)) if _is_one_choice(groups[0].action) else groups[0].action
    return Group(
        tuple(group.agents[0] for group in groups),
        tree.map_structure(widest, *(group.observation for group in groups)),
        action,
        masked=any(group.masked or group.action != action for group in groups),
        mask_order=groups[0].mask_order,
        _origins=tuple(names),
    )
