"""What a network sees of a team's observation."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops._arrays import dims, zero_unless
from tf_marl.ops._losses import side_by_side
from tf_marl.teams import Team

View: TypeAlias = Literal["local", "agent", "state"]

# The name of the one network that the "state" view has.
CENTRAL = "team"
MOST_CATEGORIES = 100_000


class Features(NamedTuple):
    """Float32 tensors, each `[B, T, n, ...]`. Numbers are normalised later, and flags are not."""

    numbers: tuple[tf.Tensor, ...] = ()
    flags: tuple[tf.Tensor, ...] = ()
    images: tuple[tf.Tensor, ...] = ()


def features(team: Team, observation: Nest, view: View) -> dict[str, Features]:
    """The input of each network in a view. An absent agent's observation counts as zeros.

    "local" gives each group its own observations. "state" gives one network the global state, or else everyone's
    observations. "agent" gives each group both.
    """
    local = {}
    for name, group in team.groups.items():
        fields = observation["groups"][name]
        local[name] = zero_unless(fields["alive"], _of_nest(fields["observation"], group.observation))
    if view == "local":
        return local
    if team.state is not None:
        central = _of_nest(tree.map_structure(lambda leaf: leaf[:, :, None], observation["state"]), team.state)
    else:
        absent = tf.cast(~team.flags(observation, "alive"), tf.float32)[:, :, None]
        central = _merged([*map(_joined, local.values()), Features(flags=(absent,))])
    if view == "state":
        return {CENTRAL: central}
    return {name: _merged([repeated(central, group.size), local[name]]) for name, group in team.groups.items()}


def repeated(nest: Nest, count: int) -> Nest:
    """`[B, T, 1, ...]` leaves as `[B, T, count, ...]`."""
    return tree.map_structure(lambda x: tf.broadcast_to(x, [*dims(x)[:2], count, *x.shape[3:]]), nest)


def _of_nest(value: Nest, spec: Nest) -> Features:
    leaves = zip(tree.flatten(value), tree.flatten_with_path(spec), strict=True)
    return _merged([_of_leaf(leaf, leaf_spec, path) for leaf, (path, leaf_spec) in leaves])


def _of_leaf(value: tf.Tensor, spec: tf.TensorSpec, path: Sequence[object]) -> Features:
    bounded, outer, size = hasattr(spec, "minimum"), dims(value)[:3], spec.shape.num_elements()
    if bounded and spec.dtype == tf.int32:
        low, count = int(spec.minimum.min()), int(spec.maximum.max()) - int(spec.minimum.min()) + 1
        if size * count > MOST_CATEGORIES:
            raise UsageError(
                f"{path_name('observation', path)} has {size * count:,} categories, and the limit is "
                f"{MOST_CATEGORIES:,}. If it is a quantity, make it a float."
            )
        encoded = tf.cast(value - low, tf.float32) if count <= 2 else tf.one_hot(value - low, count)
        return Features(flags=(tf.reshape(encoded, [*outer, size * (1 if count <= 2 else count)]),))
    if spec.shape.rank == 3:
        peak = float(np.max(np.abs([spec.minimum.min(), spec.maximum.max()]))) if bounded else np.inf
        scale = peak if 0 < peak < 1e30 else 255.0 if spec.dtype == tf.uint8 else 1.0
        return Features(images=(tf.cast(value, tf.float32) / scale,))
    return Features(numbers=(tf.reshape(tf.cast(value, tf.float32), [*outer, size]),))


def _joined(group: Features) -> Features:
    """A group's features as those of one observer. Its images are stacked on their channels."""
    numbers, flags = (tuple(side_by_side([x])[:, :, None] for x in part) for part in (group.numbers, group.flags))
    images = tuple(side_by_side([tf.transpose(x, [0, 1, 3, 4, 2, 5])])[:, :, None] for x in group.images)
    return Features(numbers, flags, images)


def _merged(parts: Sequence[Features]) -> Features:
    return Features(*(sum(kind, ()) for kind in zip(Features(), *parts, strict=True)))
