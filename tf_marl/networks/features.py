"""Turns a team's observation into the inputs of its networks."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf
import tree

from tf_marl import _readings, specs
from tf_marl._runtime.tf_internals import merge_renaming
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops import zero_unless
from tf_marl.ops.arrays import dims
from tf_marl.ops.losses import concat_agents
from tf_marl.teams import EntityRows, Team

View: TypeAlias = Literal["local", "agent", "state"]

# The name of the one network that the "state" view has.
CENTRAL = "team"


class Features(NamedTuple):
    """Float32 `[B, T, n, ...]` leaves, by name. Flags and images are ready for use, and the rest is still raw."""

    numbers: dict[str, tf.Tensor]
    sets: dict[str, tf.Tensor]
    flags: dict[str, tf.Tensor]
    images: dict[str, tf.Tensor]
    raw_images: dict[str, tf.Tensor]


def features(team: Team, observation: Nest, view: View, sets: bool = False) -> dict[str, Features]:
    """Returns the input of each network in a view. An absent agent's observation counts as zeros.

    "local" gives each group its own observations. "state" gives one network the global state, or else everyone's
    observations. "agent" gives each group both. With `sets`, a quantity with two axes is a set of entities, and
    so in the local view are a group's `entities`.
    """
    local = {}
    for name, group in team.groups.items():
        fields = observation["groups"][name]
        if sets and group.entities and view == "local":
            seen = _of_entities(fields["observation"], group.entities)
        else:
            seen = _of_nest("observation", fields["observation"], group.observation, sets)
        turn = [_of_kind("flags", "acting", tf.cast(fields["acting"], tf.float32))] if team.takes_turns else []
        images = {leaf: _blank_unless(fields["alive"], image) for leaf, image in seen.images.items()}
        local[name] = zero_unless(fields["alive"], _merged([seen._replace(images={}), *turn]))._replace(images=images)
    if view == "local":
        return local
    if team.state is not None:
        state = tree.map_structure(lambda leaf: leaf[:, :, None], observation["state"])
        central = _of_nest("state", state, team.state, sets)
        if team.takes_turns:
            acting = tf.cast(team.flags(observation, "acting"), tf.float32)[:, :, None]
            central = _merged([central, _of_kind("flags", "all_acting", acting)])
    else:
        absent = tf.cast(~team.flags(observation, "alive"), tf.float32)[:, :, None]
        central = _merged([*(_joined(*group) for group in local.items()), _of_kind("flags", "absent", absent)])
    if view == "state":
        return {CENTRAL: central}
    return {name: _merged([repeated(central, group.size), local[name]]) for name, group in team.groups.items()}


def central_name(group: str, leaf: str) -> str:
    """Returns the name that a group's leaf has among everyone's observations."""
    return f"groups.{group}.{leaf}"


def repeated(nest: Nest, count: int) -> Nest:
    """Broadcasts `[B, T, 1, ...]` leaves to `[B, T, count, ...]`."""
    return tree.map_structure(lambda x: tf.broadcast_to(x, [*dims(x)[:2], count, *x.shape[3:]]), nest)


def _blank_unless(alive: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    """Zeroes the images of absent agents by whole rows, which without XLA is ten times as fast as `zero_unless`."""
    rows = tf.reshape(image, [-1, image.shape[3:].num_elements()])
    return tf.reshape(tf.raw_ops.Select(condition=tf.reshape(alive, [-1]), x=rows, y=tf.zeros_like(rows)), dims(image))


def _of_entities(vector: tf.Tensor, entities: Sequence[EntityRows]) -> Features:
    vector, edges = tf.cast(vector, tf.float32), sorted(edge for rows in entities for edge in (rows.start, rows.stop))
    rest = [vector[..., start:stop] for start, stop in zip([0, *edges[1::2]], [*edges[::2], None], strict=True)]
    sets = {
        path_name("observation", [x.name]): tf.reshape(
            vector[..., x.start : x.stop], [*dims(vector)[:3], x.rows, x.features]
        )
        for x in entities
    }
    return Features(
        {"observation": tf.concat(rest, axis=-1)} if any(x.shape[-1] for x in rest) else {}, sets, {}, {}, {}
    )


def _of_nest(root: str, value: Nest, spec: Nest, sets: bool) -> Features:
    leaves = zip(tree.flatten(value), tree.flatten_with_path(spec), strict=True)
    return _merged([_of_leaf(path_name(root, path), leaf, leaf_spec, sets) for leaf, (path, leaf_spec) in leaves])


def _of_leaf(name: str, value: tf.Tensor, spec: tf.TensorSpec, sets: bool) -> Features:
    reading = specs.reading(spec)
    if reading == "category":
        low, count = int(spec.minimum.min()), specs.category_count(spec, name)
        return _of_kind(
            "flags", name, tf.cast(value - low, tf.float32) if count <= 2 else tf.one_hot(value - low, count)
        )
    value = tf.cast(value, tf.float32)
    if isinstance(spec, specs.ImageSpec):
        image = _channels_last(_from_zero_to_one(value, spec), spec)
        return _of_kind("raw_images" if spec.standardize else "images", name, image)
    if reading == "image":
        peak = float(np.max(np.abs([spec.minimum.min(), spec.maximum.max()]))) if hasattr(spec, "minimum") else np.inf
        return _of_kind("images", name, value / (peak if 0 < peak < 1e30 else 255.0 if spec.dtype == tf.uint8 else 1.0))
    return _of_kind("sets" if sets and spec.shape.rank == 2 else "numbers", name, value)


def _from_zero_to_one(image: tf.Tensor, spec: specs.ImageSpec) -> tf.Tensor:
    if not _readings.gives_scale(spec.minimum, spec.maximum):
        return image
    low, high = spec.minimum.astype(np.float32), spec.maximum.astype(np.float32)
    return (image - low) / np.where(high > low, high - low, np.float32(1))


def _channels_last(image: tf.Tensor, spec: specs.ImageSpec) -> tf.Tensor:
    """Reshapes `[B, T, n, ...]` to `[B, T, n, height, width, channels]`, with stacked frames among the channels."""
    if spec.layout == "HWC" and spec.shape.rank == 3:
        return image
    layout = spec.layout.rjust(spec.shape.rank, "S")
    order = sorted(range(len(layout)), key=lambda axis: "HWSC".index(layout[axis]))
    height, width, *channels = (spec.shape[axis] for axis in order)
    rows = tf.transpose(tf.reshape(image, [-1, *spec.shape]), [0, *(1 + axis for axis in order)])
    return tf.reshape(rows, [*dims(image)[:3], height, width, math.prod(channels)])


def _joined(name: str, group: Features) -> Features:
    """Joins a group's features into those of one observer. Sets are pooled, and images stacked on their channels."""

    def join(kind: str, leaf: tf.Tensor) -> tf.Tensor:
        if kind == "sets":
            return tf.reshape(leaf, [*dims(leaf)[:2], leaf.shape[2] * leaf.shape[3], leaf.shape[4]])
        return concat_agents([tf.transpose(leaf, [0, 1, 3, 4, 2, 5])]) if kind.endswith("images") else leaf

    return _merged(
        [
            _of_kind(kind, central_name(name, key), join(kind, leaf)[:, :, None])
            for kind, leaves in group._asdict().items()
            for key, leaf in leaves.items()
        ]
    )


def _of_kind(kind: str, name: str, leaf: tf.Tensor) -> Features:
    return Features(*({name: leaf} if field == kind else {} for field in Features._fields))


def _merged(parts: Sequence[Features]) -> Features:
    merged = Features({}, {}, {}, {}, {})
    for part in parts:
        for leaves, added in zip(merged, part, strict=True):
            leaves |= merge_renaming(leaves, added)  # The keys "a.b" and "a", "b" give one name.
    return merged
