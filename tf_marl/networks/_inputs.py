"""A network's inputs, as they are prepared once for all the passes over a batch."""

from typing import NamedTuple

import tensorflow as tf

from tf_marl.nest_utils import Nest


class MemoryInputs(NamedTuple):
    """What a memory reads beside each frame's encoding.

    Attributes:
      state: Its recorded state before the frame.
      first: Whether an episode starts at the frame.
      alive: Whether the agent is in the episode.
      acting: Where agents take turns, whether it acts.
      resumes: There, whether the frame takes up an episode from elsewhere, and so starts from its recorded state.
    """

    state: tf.Tensor
    first: tf.Tensor
    alive: tf.Tensor
    acting: Nest = ()
    resumes: Nest = ()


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
