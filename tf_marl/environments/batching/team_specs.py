"""Turns the layouts that a survey found into a `Team` and its specs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl.environments.spaces.leaves import Leaf
from tf_marl.environments.survey.layout import Layout
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec, ImageSpec, QuantitySpec, SoftBoundedSpec
from tf_marl.teams import EntityRows, Group, Team


def team_of_layouts(layouts: Sequence[Layout], tasks: tuple[str, ...]) -> Team:
    """Returns the team that the tasks share, from each one's layout."""
    layout = layouts[0]

    def specs(alike: Sequence[Nest], *place: Any) -> Nest:
        return tree.map_structure_with_path(lambda path, *leaves: _spec(leaves, layout, (*place, *path)), *alike)

    groups = {
        name: Group(
            tuple(agent.name for agent in group),
            specs([agent.observation for task in layouts for agent in list(task.groups.values())[index]], name),
            specs([group[0].action]),
            masked=name in layout.masked,
            mask_order=group[0].mask_order if name in layout.masked else (),
            entities=tuple(EntityRows(*rows) for rows in layout.entities[name]),
        )
        for index, (name, group) in enumerate(layout.groups.items())
    }
    return Team(
        groups,
        None if layout.state is None else specs([task.state for task in layouts], None),
        tasks,
        layout.reports_success,
        layout.takes_turns,
    )


def _spec(leaves: Sequence[Leaf], layout: Layout, place: tuple[Any, ...]) -> tf.TensorSpec:
    """Returns the spec of a leaf that several agents or tasks have. Its bounds cover those of them all."""
    leaf, (lows, highs) = leaves[0], zip(*(x.bounds for x in leaves), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    # Bounds on three axes would rescale the leaf, as an image.
    if not leaf.bounded and (low.ndim == 3 or not np.isfinite([low, high]).any()):
        return tf.TensorSpec(leaf.shape, leaf.dtype)
    if leaf.layout:  # One scale for a whole plane, since a convolution treats all its pixels alike.
        plane = tuple(map(leaf.layout.index, "HW"))
        low, high = low.min(plane, keepdims=True), high.max(plane, keepdims=True)
    low, high = (bound.flat[0] if len(np.unique(bound)) == 1 else bound for bound in (low, high))
    if leaf.layout:
        return ImageSpec(
            leaf.shape, leaf.dtype, low, high, leaf.layout, place in layout.loose_images, layout.stacks.get(place)
        )
    kind = QuantitySpec if leaf.quantity else BoundedTensorSpec if leaf.bounded else SoftBoundedSpec
    return kind(leaf.shape, leaf.dtype, low, high)
