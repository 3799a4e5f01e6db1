"""Stacked images, of which a buffer stores only the newest."""

import tensorflow as tf

from tf_marl._readings import Stack
from tf_marl.ops import zero_unless


def newest_spec(spec: tf.TensorSpec) -> tf.TensorSpec:
    """Returns the spec of what is stored of a leaf: only the newest image of a stack, or else the whole leaf."""
    if (stack := getattr(spec, "stack", None)) is None:
        return spec
    shape = spec.shape.as_list()
    shape[stack.axis] //= stack.frames
    return tf.TensorSpec(shape, spec.dtype)


def newest(value: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    stack = getattr(spec, "stack", None)
    return value if stack is None else tf.split(value, stack.frames, stack.axis)[-1]


def restacked(stack: Stack, stored: tf.Variable, slots: tf.Tensor, is_first: tf.Tensor) -> tf.Tensor:
    """Rebuilds the image stacks of some frames from the single images that are stored.

    Args:
      stack: How they were stacked.
      stored: The newest image of each frame in the buffer.
      slots: `[size, window, frames]`, each frame's slot, and then those of the frames before it.
      is_first: Of the same shape, whether an episode starts there.
    """
    images, slot, started = [], slots[..., 0], tf.zeros_like(is_first[..., 0])
    for age in range(stack.frames):
        slot = tf.where(started, slot, slots[..., age])
        image = tf.gather(stored, slot)
        images.append(zero_unless(~started, image) if stack.starts_blank else image)
        started |= is_first[..., age]
    return tf.concat(images[::-1], stack.axis)
