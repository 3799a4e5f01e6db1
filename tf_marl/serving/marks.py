"""The values by which an export marks the outputs for an invalid input."""

from typing import Any

import numpy as np
import tensorflow as tf


def mark(dtype: tf.DType) -> Any:
    """Returns NaN, or the integer that is furthest from zero."""
    return float("nan") if dtype.is_floating else dtype.min or dtype.max


def is_marked(action: Any, spec: tf.TensorSpec) -> Any:
    """Flags the marks in a tensor or an array of actions. A value that the spec's bounds allow is no mark."""
    if spec.dtype.is_floating or spec.dtype.is_bool:
        return action != action
    value = mark(spec.dtype)
    if hasattr(spec, "minimum"):
        return (action == value) & ((value < spec.minimum) | (value > spec.maximum))
    return action == value


def unmarked(action: Any, spec: tf.TensorSpec) -> tf.Tensor:
    """Replaces each mark by the action that is nearest to zero."""
    nearest = np.clip(0, getattr(spec, "minimum", 0), getattr(spec, "maximum", 0))
    return tf.where(is_marked(action, spec), np.asarray(nearest, spec.dtype.as_numpy_dtype), action)
