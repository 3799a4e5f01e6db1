"""The settings from which a network is built."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

import gin
import keras

from tf_marl._errors import UsageError, require_choice, require_count
from tf_marl.networks._model_spec import ModelSpec
from tf_marl.networks.images import ImageEncoder
from tf_marl.networks.mlp import Mlp


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class Memory:
    """A recurrent cell that reads each observation. The model gets its output beside the observation.

    Attributes:
      cell: `"gru"` or `"lstm"`.
      size: The number of units.
      chunk_length: Gradients flow back this many steps. `None` trains on whole rollouts, on-policy only.
      burn_in: Off-policy, the number of steps before a chunk that only refresh the stored state.
    """

    cell: Literal["gru", "lstm"] = "gru"
    size: int = 64
    chunk_length: int | None = 16
    burn_in: int = 2

    def __post_init__(self) -> None:
        require_choice("cell", self.cell, ["gru", "lstm"])
        require_count(size=self.size, chunk_length=1 if self.chunk_length is None else self.chunk_length)
        require_count(0, burn_in=self.burn_in)

    @property
    def state_size(self) -> int:
        """The length of one agent's state."""
        return self.size * (2 if self.cell == "lstm" else 1)

    def __call__(self, inputs: int) -> keras.Model:
        """Builds a model from `[input, state]` to the next state, whose first `size` numbers are the output."""
        value, state = keras.Input([inputs]), keras.Input([self.state_size])
        encoded = keras.layers.Dense(self.size, "relu", kernel_initializer="he_normal")(value)
        cell = (keras.layers.LSTMCell if self.cell == "lstm" else keras.layers.GRUCell)(self.size)
        _, states = cell(encoded, keras.ops.split(state, self.state_size // self.size, axis=-1))
        return keras.Model([value, state], keras.ops.concatenate(states, axis=-1))


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class VectorEncoder:
    """A factory of encoders for numbers and categories, with one hidden layer.

    Attributes:
      hidden: The width of the hidden layer.
      outputs: The length of the code.
    """

    hidden: int = 64
    outputs: int = 32

    def __call__(self, shape: Sequence[int]) -> keras.Model:
        """Builds a model from vectors of `shape` to their codes."""
        require_count(hidden=self.hidden, outputs=self.outputs)
        layers = [keras.layers.Dense(self.hidden, "relu"), keras.layers.Dense(self.outputs)]
        return keras.Sequential([keras.Input(shape), *layers])


@gin.configurable(module="tf_marl.networks")
@dataclasses.dataclass(frozen=True)
class Architecture:
    """How observations become a network's outputs.

    Numbers are normalised, categories one-hot, and images encoded. The memory, if any, reads the result, and the
    model gets both.

    Attributes:
      model: A factory from a `ModelSpec` to a Keras model.
      memory: Makes the network recurrent.
      image_encoder: A factory from an image's shape to a Keras model that returns a vector.
      share_weights: Whether the agents of a group share one network.
      agent_id: Whether a shared network is told which agent it acts for.
      normalize_observations: Whether to standardise numbers by their running mean and variance.
      sets: Whether a quantity with two axes is a set of entities, `[k, features]`, whose all-zero rows are absent.
        So are the `entities` that a group names. A set's entities share one normaliser, and `ModelSpec.unpack`
        gives them with a mask.
      across: A factory, `across(agents, features)`, of a stage that sees all agents at once: a Keras model from their
        `[rows, agents, features]` encodings and a bool `[rows, agents]` `alive`, to `[rows, agents, width]`. Each
        agent's model also gets its own row of that. Opponents, and agents that wait, count as absent. A central critic
        sees everyone already, and has no such stage.
      vector_encoder: A factory like `image_encoder`, for the numbers and categories that are not in a set. The model
        then gets their code in their place. It gives an auxiliary loss an encoder to train where there are no images.
    """

    model: Callable[[ModelSpec], keras.Model] = dataclasses.field(default_factory=Mlp)
    memory: Memory | None = None
    image_encoder: Callable[[Sequence[int]], keras.Model] = dataclasses.field(default_factory=ImageEncoder)
    share_weights: bool = False
    agent_id: bool = True
    normalize_observations: bool = True
    sets: bool = False
    across: Callable[..., keras.Model] | None = None
    vector_encoder: Callable[[Sequence[int]], keras.Model] | None = None

    def __post_init__(self) -> None:
        for name in (
            "model",
            "image_encoder",
            *(x for x in ("across", "vector_encoder") if getattr(self, x) is not None),
        ):
            factory = getattr(self, name)
            if not callable(factory) or isinstance(factory, keras.Layer | type):
                raise UsageError(
                    f"`{name}` must be a factory that builds Keras models, such as Mlp(), got {factory!r}."
                )
        if not isinstance(self.memory, Memory | None):
            raise UsageError(f"`memory` must be a Memory() or None, got {self.memory!r}.")
