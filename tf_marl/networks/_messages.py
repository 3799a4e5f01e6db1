"""Stages across agents: messages, and the multi-agent transformer."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import gin
import keras
import numpy as np
import tensorflow as tf

from tf_marl._errors import require_count
from tf_marl.networks._linear import Linear
from tf_marl.networks._transformer import Block, attend, on_last_axis, require_heads
from tf_marl.ops import zero_unless
from tf_marl.ops.arrays import dims


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class Messages:
    """A stage for `Architecture.across`, in which each agent says something and chooses whom to listen to.

    As in TarMAC (Das et al. 2019), a message has a key and a value, and a listener has a query. The gradient of the
    listener's loss trains the speaker.

    Attributes:
      width: The length of a message.
      heads: The number of attention heads, which share the width.
      agent_id: Whether a message depends on who says it. The weights then depend on the number of agents.
    """

    width: int = 32
    heads: int = 2
    agent_id: bool = True

    def __post_init__(self) -> None:
        require_heads(self.width, self.heads)

    def __call__(self, agents: int, features: int) -> keras.Model:
        """Builds the stage."""
        inputs = [keras.Input([agents, features]), keras.Input([agents], dtype="bool")]
        return keras.Model(inputs, MessageLayer(self.width, self.heads, self.agent_id)(inputs))


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class Transformer(Messages):
    """The multi-agent transformer's encoder and decoder (Wen et al. 2022), as a stage for `Architecture.across`.

    The encoder reads all agents' observations. The decoder gives each agent that, and the actions of those before it.

    Attributes:
      layers: The number of blocks in each.
    """

    layers: int = 1
    sees_actions: ClassVar[bool] = True

    def __call__(self, agents: int, features: int, actions: int = 0) -> keras.Model:
        """Builds the stage. `actions` is the length of an encoded action."""
        require_count(layers=self.layers)
        inputs = [keras.Input([agents, features]), keras.Input([agents], dtype="bool"), keras.Input([agents, actions])]
        return keras.Model(inputs, TransformerLayer(self.width, self.heads, self.agent_id, self.layers)(inputs))


class _Stage(keras.Layer):
    def __init__(self, width: int, heads: int, agent_id: bool) -> None:
        super().__init__(autocast=False)
        self._width, self._heads, self._agent_id = width, heads, agent_id

    def build(self, input_shape: Sequence[Any]) -> None:
        self.call([tf.zeros([1, *shape[1:]], tf.bool if i == 1 else tf.float32) for i, shape in enumerate(input_shape)])

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[int, ...]:
        return *input_shape[0][:2], self._width

    def _signed(self, values: tf.Tensor) -> tf.Tensor:
        rows, agents, _ = dims(values)
        return tf.concat([values, tf.eye(agents, batch_shape=[rows])], axis=-1) if self._agent_id else values


class MessageLayer(_Stage):
    def __init__(self, width: int, heads: int, agent_id: bool) -> None:
        super().__init__(width, heads, agent_id)
        self.hidden, self.speech = Linear(2 * width, math.sqrt(2), "relu"), Linear(3 * width, 1.0, None)

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        encodings, alive = inputs
        query, key, value = tf.split(
            on_last_axis(self.speech, on_last_axis(self.hidden, self._signed(encodings))), 3, -1
        )
        return attend(query, key, value, alive[:, None] & ~np.eye(alive.shape[1], dtype=bool), self._heads)


class TransformerLayer(_Stage):
    def __init__(self, width: int, heads: int, agent_id: bool, layers: int) -> None:
        super().__init__(width, heads, agent_id)
        self.seen, self.done = (Linear(width, math.sqrt(2), "gelu") for _ in range(2))
        self.encoder, self.among_actions, self.to_actions = (
            [Block(width, heads) for _ in range(layers)] for _ in "123"
        )

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        encodings, alive, actions = inputs
        earlier = alive[:, None] & np.tri(alive.shape[1], k=-1, dtype=bool)
        seen = on_last_axis(self.seen, self._signed(encodings))
        for block in self.encoder:
            seen = block(seen, alive[:, None])
        done = on_last_axis(self.done, self._signed(actions))
        for among_actions, to_actions in zip(self.among_actions, self.to_actions, strict=True):
            done = among_actions(done, earlier | np.eye(alive.shape[1], dtype=bool))
            seen = to_actions(seen, earlier, done)
        return zero_unless(alive, seen)
