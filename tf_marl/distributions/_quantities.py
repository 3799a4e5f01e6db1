"""How a few outputs cover all the values of an integer quantity, so that near values are treated alike."""

import itertools
import math

import numpy as np
import scipy
import tensorflow as tf

from tf_marl.distributions.space import ActionSpace
from tf_marl.ops.arrays import dims

# In steps between neighbouring values. At this width a neighbour's odds are e⁻⁵⁰.
_NARROWEST_BELL = 0.1
_SOFTPLUS_IS_ONE = math.log(math.e - 1)
_SPLINE_POINTS = 12
_SPLINE_DEGREE = 3


def logit_outputs(space: ActionSpace) -> int:
    """Returns how many outputs `logits` takes: two for a quantity, and one for each value of any other choice."""
    return int(np.where(space.ordered, 2, space.choices).sum())


def logits(space: ActionSpace, outputs: tf.Tensor, initial_std: float) -> tf.Tensor:
    """Returns `[..., sum of choices]` logits. A quantity's two outputs are the centre and width of a Gaussian bell."""
    if not space.ordered.any():
        return outputs
    parts, start, outer = [], 0, dims(outputs)[:-1]
    for (ordered, count), alike in itertools.groupby(zip(space.ordered, space.choices.tolist(), strict=True)):
        entries = len(list(alike))
        stop = start + entries * (2 if ordered else count)
        part, start = outputs[..., start:stop], stop
        if ordered:
            bells = _bell(tf.reshape(part, [-1, 2]), count, initial_std)
            part = tf.reshape(bells, [*outer, entries * count])
        parts.append(part)
    return tf.concat(parts, axis=-1)


def value_outputs(space: ActionSpace) -> int:
    """Returns how many outputs `combination_values` takes."""
    return math.prod(_control_points(space))


def combination_values(space: ActionSpace, outputs: tf.Tensor) -> tf.Tensor:
    """Returns `[..., combination_count]` values. Along a quantity, the outputs are a cubic spline's control points."""
    if value_outputs(space) == space.combination_count:
        return outputs
    values, points = outputs, _control_points(space)
    for entry, count in enumerate(space.choices.tolist()):
        if points[entry] < count:
            later = math.prod(points[entry + 1 :])
            along = tf.transpose(tf.reshape(values, [-1, points[entry], later]), [0, 2, 1])
            spread = tf.reshape(along, [-1, points[entry]]) @ _spline_basis(count)
            values = tf.transpose(tf.reshape(spread, [-1, later, count]), [0, 2, 1])
    return tf.reshape(values, [*dims(outputs)[:-1], space.combination_count])


def _bell(outputs: tf.Tensor, count: int, initial_std: float) -> tf.Tensor:
    """Returns `[rows, count]` Gaussian logits over values from -1 to 1, given `[rows, 2]` centres and widths."""
    centre, width = tf.split(outputs, 2, axis=-1)
    std = initial_std * tf.nn.softplus(width + _SOFTPLUS_IS_ONE) + _NARROWEST_BELL * 2 / (count - 1)
    return -0.5 / tf.square(std) * tf.square(np.linspace(-1, 1, count, dtype=np.float32) - centre)


def _control_points(space: ActionSpace) -> list[int]:
    return np.where(space.ordered, np.minimum(space.choices, _SPLINE_POINTS), space.choices).tolist()


def _spline_basis(count: int) -> np.ndarray:
    """Returns the `[control points, count]` weights of each control point in each value."""
    knots = np.arange(-_SPLINE_DEGREE, _SPLINE_POINTS + 1, dtype=float)
    places = np.linspace(0, _SPLINE_POINTS - _SPLINE_DEGREE, count)
    return scipy.interpolate.BSpline.design_matrix(places, knots, _SPLINE_DEGREE).toarray().T.astype(np.float32)
