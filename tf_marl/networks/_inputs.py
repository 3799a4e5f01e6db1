"""A network's inputs, as they are prepared once for all the passes over a batch."""

from typing import NamedTuple

import tensorflow as tf

from tf_marl.nest_utils import Nest


class MemoryInputs(NamedTuple):
    """A memory's `state` before each frame, the `first` frames of episodes, who is `alive`, and who is `acting`."""

    state: tf.Tensor
    first: tf.Tensor
    alive: tf.Tensor
    acting: Nest = ()


class Inputs(NamedTuple):
    """What a network reads. Leaves are `[B, T, n, ...]` for a group, and `[B, T, ...]` for one agent in its turn.

    Attributes:
      vector: The standardised numbers, the categories, and which agent and task this is.
      images: Each `[..., height, width, channels]`, scaled.
      mask: The action mask, or `()`.
    """

    vector: tf.Tensor
    images: tuple[tf.Tensor, ...] = ()
    recall: Nest = ()  # For a memory.
    mask: Nest = ()
    everyone: Nest = ()  # For a stage across agents.
