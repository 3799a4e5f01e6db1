"""Gymnasium spaces as nests of `Leaf`, and their samples."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tree
from gymnasium import spaces

from tf_marl.nest_utils import Nest


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """One array of an observation or an action. Two leaves are equal if their specs are.

    Attributes:
      dtype: How the array is stored.
      low: The space's lower bounds in the environment's own dtype, with the array's shape.
      high: Its upper bounds.
      bounded: Whether the bounds belong to the spec.
      kind: The class of the space.
      layout: The letters of its axes, if it is an image.
      quantity: Whether the spec must call it a quantity, since it would pass for a category or an image.
    """

    dtype: type[np.generic]
    low: np.ndarray
    high: np.ndarray
    bounded: bool
    kind: type = spaces.Box
    layout: str = ""
    quantity: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds in the stored dtype, rounded inwards wherever that leaves a value between them."""
        with np.errstate(over="ignore"):
            low, high = self.low.astype(self.dtype), self.high.astype(self.dtype)
        if self.dtype is not np.float32:
            return low, high
        inner_low = np.where(low < self.low, np.nextafter(low, np.float32(np.inf)), low)
        inner_high = np.where(high > self.high, np.nextafter(high, np.float32(-np.inf)), high)
        return np.where(inner_low <= inner_high, inner_low, low), np.where(inner_low <= inner_high, inner_high, high)

    @property
    def choices(self) -> np.ndarray:
        """How many values each entry of an action can take. A continuous action has no such entries."""
        return np.zeros(0, int) if self.dtype is np.float32 else np.ravel(1 + self.high.astype(int) - self.low)

    def restored(self, stored: np.ndarray) -> np.ndarray:
        """Converts stored actions to a new array of the environment's own dtype."""
        own = stored.astype(self.low.dtype)
        if self.dtype is np.float32 and own.dtype != np.float32:
            own.clip(self.low, self.high, out=own)
        return own

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Leaf)
            and (self.dtype, self.shape, self.bounded) == (other.dtype, other.shape, other.bounded)
            and (self.layout, self.quantity) == (other.layout, other.quantity)
            and (not self.bounded or np.array_equal(self.bounds, other.bounds))
        )

    def __repr__(self) -> str:
        text = f"{self.dtype.__name__} {list(self.shape)}" + (f" {self.layout}" if self.layout else "")
        text += " quantity" if self.quantity else ""
        if not self.bounded:
            return text
        low, high = (np.unique(bound) if len(np.unique(bound)) == 1 else bound.ravel() for bound in self.bounds)
        return f"{text} from {np.squeeze(low)!s} to {np.squeeze(high)!s}"


def mapped(function: Callable[[Any], Any], nest: Nest) -> Nest:
    """Maps `function` over plain dicts and tuples, at a tenth of the cost of `tree.map_structure`."""
    if type(nest) is dict:
        return {key: mapped(function, inner) for key, inner in nest.items()}
    return tuple([mapped(function, inner) for inner in nest]) if type(nest) is tuple else function(nest)


def at_path(nest: Nest, path: tuple[Any, ...]) -> Any:
    for key in path:
        nest = nest[key]
    return nest


def choices(action: Nest) -> np.ndarray:
    """Returns how many values each of an action's choices has, in the order of a flat mask."""
    return np.concatenate([np.zeros(0, int), *(leaf.choices for leaf in tree.flatten(action))])


def sample(action: Nest, rng: np.random.Generator, mask: np.ndarray | None = None) -> Nest:
    """Draws a random action in its stored form, among those that a flat `mask` allows."""
    drawn, start = {}, 0
    for leaf in [action] if isinstance(action, Leaf) else tree.flatten(action):
        if leaf.dtype is np.float32:
            low, high = np.clip(leaf.low.astype(float), -1e30, 1e30), np.clip(leaf.high.astype(float), -1e30, 1e30)
            value = np.where(high - low < 1e30, rng.uniform(low, high), rng.normal(size=leaf.shape).clip(low, high))
        else:
            offsets = []
            for count in leaf.choices:
                legal = np.flatnonzero(() if mask is None else mask[start : start + count])
                offsets.append(legal[rng.integers(len(legal))] if len(legal) else rng.integers(count))
                start += count
            value = leaf.low + np.reshape(offsets, leaf.shape)
        drawn[id(leaf)] = np.asarray(value, leaf.dtype)
    return mapped(lambda leaf: drawn[id(leaf)], action)


def space_key(space: Any) -> Any:
    """Returns a value that changes when `space` does, even in place. `==` on spaces is too slow for every step."""
    if isinstance(space, spaces.Discrete):
        return space.n, space.start
    if isinstance(space, spaces.Box):
        return space.low.tobytes(), space.high.tobytes()
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.tobytes(), space.start.tobytes()
    if isinstance(space, spaces.Dict):
        return {key: space_key(inner) for key, inner in space.items()}
    return [space_key(inner) for inner in space] if isinstance(space, spaces.Tuple) else space.shape
