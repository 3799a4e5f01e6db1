"""What a model factory is told."""

import dataclasses
import math
from typing import Any, NamedTuple

import keras


class Entities(NamedTuple):
    """A set of k things that an agent sees.

    Attributes:
      features: `[rows, k, features]`, zero for those that are absent.
      present: bool `[rows, k]`.
    """

    features: Any
    present: Any


class Part(NamedTuple):
    """A slice of a model's input. A set's slice holds its entities' features, and then a presence flag for each.

    `output` is the first of the outputs that belong to a set's entities, if they have any.
    """

    name: str
    shape: tuple[int, ...]
    is_set: bool = False
    output: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape) + (self.shape[0] if self.is_set else 0)


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """What a model factory must build: a Keras model from float32 `[rows, inputs]` to `[rows, outputs]`.

    Attributes:
      inputs: The width of the input, the task included.
      outputs: The width of the output.
      tasks: On a task set, the last `tasks` inputs are the task, one-hot. Otherwise 0.
      output_gain: The scale at which the last layer should start.
    """

    inputs: int
    outputs: int
    tasks: int = 0
    output_gain: float = 1.0
    _parts: tuple[Part, ...] = dataclasses.field(default=(), repr=False, compare=False, kw_only=True)

    def unpack(self, inputs: Any) -> dict[str, Any]:
        """Splits the `[rows, inputs]` tensor into named parts, each in its own shape.

        A leaf is named by its path, such as `"observation.lidar"` or `"state"`. A category is one-hot, an image
        encoded, and a set is `Entities`. Where they apply, there are also `"extra"`, `"across"`, `"memory"`,
        `"agent"` and `"task"`.
        """
        parts, start = {}, 0
        for part in self._parts or [Part("observation", (self.inputs,))]:
            end = start + math.prod(part.shape)
            value = keras.ops.reshape(inputs[:, start:end], [-1, *part.shape])
            start += part.size
            parts[part.name] = Entities(value, inputs[:, end:start] > 0) if part.is_set else value
        return parts
