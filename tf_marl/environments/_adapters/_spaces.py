"""Gymnasium spaces as nests of `Leaf`, and their masks and samples."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tree
from gymnasium import spaces

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name

MAX_CHOICES = 2**20
"""The most values that one entry of an integer action may take, since each needs an output of the network."""


@dataclasses.dataclass(frozen=True, eq=False)
class Leaf:
    """One array of an observation or an action. Two leaves are equal if their specs are.

    Attributes:
      dtype: How the array is stored.
      low: The space's lower bounds in the environment's own dtype, with the array's shape.
      high: Its upper bounds.
      bounded: Whether the bounds belong to the spec.
      kind: The class of the space.
    """

    dtype: type[np.generic]
    low: np.ndarray
    high: np.ndarray
    bounded: bool
    kind: type = spaces.Box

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
        """A copy of stored actions in the environment's own dtype."""
        own = stored.astype(self.low.dtype)
        if self.dtype is np.float32 and own.dtype != np.float32:
            own.clip(self.low, self.high, out=own)
        return own

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Leaf)
            and (self.dtype, self.shape, self.bounded) == (other.dtype, other.shape, other.bounded)
            and (not self.bounded or np.array_equal(self.bounds, other.bounds))
        )

    def __repr__(self) -> str:
        text = f"{self.dtype.__name__} {list(self.shape)}"
        if not self.bounded:
            return text
        low, high = (np.unique(bound) if len(np.unique(bound)) == 1 else bound.ravel() for bound in self.bounds)
        return f"{text} from {np.squeeze(low)!s} to {np.squeeze(high)!s}"


def describe(space: Any, name: str, *, action: bool = False) -> Nest:
    """`space` as dicts and tuples of leaves. Errors call it `name`."""
    if isinstance(space, spaces.Dict):
        return {key: describe(inner, path_name(name, [key]), action=action) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(describe(inner, path_name(name, [at]), action=action) for at, inner in enumerate(space))
    if isinstance(space, spaces.Box):
        if space.low.dtype.kind == "f" or not action:
            image = space.dtype == np.uint8 and len(space.shape) == 3
            return Leaf(np.uint8 if image else np.float32, space.low, space.high, bounded=action)
        low, high = space.low, space.high
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = np.asarray(space.start, space.dtype), np.asarray(space.start + (count - 1), space.dtype)
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape, space.dtype), np.ones(space.shape, space.dtype)
    else:
        raise UsageError(
            f"{name} is a {type(space).__name__} space, which has no fixed numeric shape. "
            "Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them."
        )
    lowest, highest = low.astype(float), high.astype(float)
    if np.any((lowest < -(2**31)) | (highest >= 2**31)) or (action and np.any(highest - lowest >= MAX_CHOICES)):
        raise UsageError(f"{name} is {space}, which has too many values to treat as categories. Use a float Box.")
    return Leaf(np.int32, low, high, bounded=True, kind=type(space))


def mapped(function: Callable[[Any], Any], nest: Nest) -> Nest:
    """`tree.map_structure` for plain dicts and tuples, at a tenth of its cost."""
    if type(nest) is dict:
        return {key: mapped(function, inner) for key, inner in nest.items()}
    return tuple([mapped(function, inner) for inner in nest]) if type(nest) is tuple else function(nest)


def at_path(nest: Nest, path: tuple[Any, ...]) -> Any:
    for key in path:
        nest = nest[key]
    return nest


def choices(action: Nest) -> np.ndarray:
    """How many values each of an action's choices has, in the order of a flat mask."""
    return np.concatenate([np.zeros(0, int), *(leaf.choices for leaf in tree.flatten(action))])


def flat_mask(mask: Any, action: Nest) -> np.ndarray:
    """A mask in the form that Gymnasium's `sample` takes, as one flag for each value of each choice."""
    if mask is None:
        return np.ones(choices(action).sum(), bool)
    if not isinstance(action, Leaf):
        if isinstance(mask, np.ndarray) and mask.dtype != object:
            return mask.ravel() != 0
        keys = sorted(action) if isinstance(action, Mapping) else range(len(action))
        discrete = [key for key in keys if choices(action[key]).size]
        return np.concatenate([flat_mask(mask[key], action[key]) for key in discrete])
    flags = np.concatenate(tree.flatten(mask), axis=None)
    if action.kind is spaces.MultiBinary and flags.size == action.low.size:  # 0 and 1 fix a bit, and 2 leaves it free.
        return np.stack([flags != 1, flags != 0], axis=-1).ravel()
    return flags != 0


def sample(action: Nest, rng: np.random.Generator, mask: np.ndarray | None = None) -> Nest:
    """A random action as it is stored, among those that a flat `mask` allows."""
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
