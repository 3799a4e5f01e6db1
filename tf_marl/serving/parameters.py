"""A policy's distributions as plain tensors, in the environment's units.

One leaf of an action is described by `probabilities`, `[..., its choices side by side]`, or by a `mean` and a `scale`
of its own shape. A Gaussian that a tanh squashes into the bounds also has an `unsquashed_mean`.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl.distributions import ActionSpace, Categoricals, Factored, Normals, Ranked
from tf_marl.distributions.families import SquashedNormals, tfp
from tf_marl.distributions.joint import Jittered
from tf_marl.distributions.space import as_leaf
from tf_marl.nest_utils import Nest
from tf_marl.ops.arrays import dims
from tf_marl.teams import Group

PROBABILITIES, MEAN, SCALE, UNSQUASHED_MEAN = "probabilities", "mean", "scale", "unsquashed_mean"
Q_VALUES = "q_values"
LEAF_FIELDS = PROBABILITIES, MEAN, SCALE, UNSQUASHED_MEAN
# Beyond this, float32 cannot tell a tanh from its bound.
_SATURATED = 1 - 1e-6


class Indescribable(Exception):
    """The distribution is neither over choices nor Gaussian."""


class Parameters(NamedTuple):
    """The distribution of one group's action.

    Attributes:
      leaves: The fields of each leaf of the action, in the order of `tree.flatten`.
      q_values: A value for each combination of choices, or `()`.
    """

    leaves: list[dict[str, tf.Tensor]]
    q_values: Nest = ()

    def fields(self, spec: Nest) -> dict[str, Nest]:
        """Returns the tensors by field, and then by the leaf's path in the action's `spec`."""
        fields: dict[str, Any] = {Q_VALUES: self.q_values}
        for field in LEAF_FIELDS:
            fields[field] = tree.unflatten_as(spec, [leaf.get(field, ()) for leaf in self.leaves])
        return fields

    def trimmed(self, group: Group) -> "Parameters":
        """Removes the choices that the group's action was padded with."""
        count = ActionSpace(group.action).combination_count
        leaves = [
            {k: x[..., : group.mask_size] if k == PROBABILITIES else x for k, x in y.items()} for y in self.leaves
        ]
        return Parameters(leaves, tree.map_structure(lambda values: values[..., :count], self.q_values))

    def log_probability(self, spec: Nest, action: Nest) -> tf.Tensor:
        """Returns the log-probability of the whole action, `[batch, n]`."""
        entries = map(_log_probability, tree.flatten(spec), self.leaves, tree.flatten(action))
        return tf.add_n([tf.reduce_sum(each, axis=-1) for each in entries])

    def to_tfp(self, spec: Nest) -> Nest:
        """Returns a TFP distribution for each leaf."""
        leaves = zip(tree.flatten(spec), self.leaves, strict=True)
        return tree.unflatten_as(spec, [_part(leaf, fields).to_tfp(leaf, slice(None)) for leaf, fields in leaves])


def from_head(distribution: Any) -> Parameters:
    """Returns the parameters of a `Head`'s distribution. For the shipped heads it does not import TFP."""
    space, q_values = distribution.space, ()
    parts: dict[str, Any] = {}
    if type(distribution) is Ranked:
        chosen = space.encode(distribution.mode())
        parts["discrete"], q_values = Categoricals(space, tf.zeros_like(chosen), chosen > 0), distribution.values
    elif type(distribution) is Jittered:
        mean = distribution.mode()["continuous"]
        parts["continuous"] = Normals(space, mean, tf.math.log(tf.zeros_like(mean) + distribution._noise))
    elif type(distribution) is Factored:
        parts = distribution.parts
    if not parts or not all(isinstance(part, Categoricals | Normals | SquashedNormals) for part in parts.values()):
        return from_tfp(space.spec, distribution.to_tfp())
    leaves: list[dict[str, tf.Tensor]] = []
    space._per_leaf(lambda leaf, kind, entries: leaves.append(_fields(space, parts[kind], leaf, entries)))
    return Parameters(leaves, q_values)


def from_tfp(spec: Nest, distributions: Nest) -> Parameters:
    """Returns the parameters of a TFP distribution for each leaf of an action's `spec`."""
    return Parameters(list(map(_tfp_fields, tree.flatten(spec), tree.flatten(distributions))))


def _fields(space: ActionSpace, part: Any, leaf: tf.TensorSpec, entries: slice) -> dict[str, tf.Tensor]:
    if isinstance(part, Categoricals):
        return {PROBABILITIES: _unpadded(tf.nn.softmax(part.logits[..., entries, :]), space.choices[entries])}
    vectors = {MEAN: space.centre + space.radius * part.mode(), SCALE: space.radius * tf.exp(part.log_std)}
    if isinstance(part, SquashedNormals):
        vectors[UNSQUASHED_MEAN] = space.centre + space.radius * part.mean
    return {field: as_leaf(vector, leaf, entries) for field, vector in vectors.items()}


def _tfp_fields(leaf: tf.TensorSpec, distribution: Any) -> dict[str, tf.Tensor]:
    kinds = tfp().distributions
    while isinstance(distribution, kinds.Independent):
        distribution = distribution.distribution
    if leaf.dtype.is_floating:
        if not isinstance(distribution, kinds.Normal | kinds.MultivariateNormalDiag | kinds.Deterministic):
            raise Indescribable
        return {MEAN: tf.cast(distribution.mean(), tf.float32), SCALE: tf.cast(distribution.stddev(), tf.float32)}
    if not hasattr(leaf, "minimum") or distribution.event_shape.rank:
        raise Indescribable
    space, outer = ActionSpace(leaf), distribution.batch_shape.rank - leaf.shape.rank
    # Each entry's last value is repeated, where another entry has more.
    values = space.first + np.minimum(np.arange(space.choices.max())[:, None], space.choices - 1)
    table = distribution.prob(tf.cast(values.reshape(-1, *[1] * outer, *leaf.shape), distribution.dtype))
    table = tf.reshape(tf.cast(table, tf.float32), [*dims(table)[: outer + 1], len(space.choices)])
    return {PROBABILITIES: _unpadded(tf.transpose(table, [*range(1, outer + 2), 0]), space.choices)}


def _unpadded(table: tf.Tensor, counts: np.ndarray) -> tf.Tensor:
    """Returns a padded `[..., entries, values]` table as `[..., sum of counts]`."""
    flat = tf.reshape(table, [*dims(table)[:-2], len(counts) * table.shape[-1]])
    used = np.flatnonzero(np.arange(table.shape[-1]) < counts[:, None])
    return flat if len(used) == flat.shape[-1] else tf.gather(flat, used, axis=-1)


def _part(leaf: tf.TensorSpec, fields: Mapping[str, tf.Tensor]) -> Any:
    """Inverts `_fields`, for a space of this leaf alone."""
    space = ActionSpace(leaf)
    if PROBABILITIES in fields:
        return Categoricals(space, tf.math.log(fields[PROBABILITIES]), fields[PROBABILITIES] > 0)
    mean = space.flatten(fields.get(UNSQUASHED_MEAN, fields[MEAN]))["continuous"]
    log_std = tf.math.log(tf.reshape(fields[SCALE], tf.shape(mean)) / space.radius)
    return (SquashedNormals if UNSQUASHED_MEAN in fields else Normals)(space, mean, log_std)


def _log_probability(leaf: tf.TensorSpec, fields: Mapping[str, tf.Tensor], action: tf.Tensor) -> tf.Tensor:
    """Returns each entry's log-probability. At a bound, that is of all the draws that are clipped to it."""
    space, part = ActionSpace(leaf), _part(leaf, fields)
    (value,) = space.flatten(action).values()
    if PROBABILITIES in fields:
        return part.log_prob(value)
    entries, log_slope = tf.reshape(action, tf.shape(value)), np.log(space.radius)
    low, high = (bound.astype(leaf.dtype.as_numpy_dtype) for bound in space._bounds("continuous"))
    at_low, at_high = entries <= low, entries >= high
    if isinstance(part, SquashedNormals):
        at_low, at_high = value <= -_SATURATED, value >= _SATURATED
        value = tf.clip_by_value(value, -_SATURATED, _SATURATED)
        value, log_slope = tf.atanh(value), log_slope + tf.math.log1p(-tf.square(value))
    distance = (value - part.mean) * tf.exp(-part.log_std) / math.sqrt(2)
    tail = tf.math.log(0.5 * tf.math.erfc(tf.where(at_low, -distance, distance)))
    density = Normals(space, part.mean, part.log_std).log_prob(value) - log_slope
    return tf.where(part.log_std > -np.inf, tf.where(at_low | at_high, tail, density), 0.0)
