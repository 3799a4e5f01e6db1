"""One agent's nest of actions, seen as a vector of choices and a vector of real numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops.arrays import dims
from tf_marl.specs import QuantitySpec

Flat: TypeAlias = dict[str, tf.Tensor]
"""An action as a dict of an int32 `"discrete"` and a float32 `"continuous"` vector. See `ActionSpace`."""

MOST_CHOICES = 100_000


class ActionSpace:
    """Converts between the environment's actions and flat ones.

    A flat action is a dict with the keys that apply. `"discrete"` is int32 `[..., C]`, counted from zero.
    `"continuous"` is float32 `[..., D]`, where -1 and 1 are the bounds, and may lie outside them.

    Attributes:
      choices: How many values each discrete entry has.
      ordered: Whether each discrete entry is a quantity: one of a `QuantitySpec`, with more than two values.
      reals: The number of continuous entries.
      bounded: Whether every continuous entry has two finite bounds.
    """

    def __init__(self, spec: Nest) -> None:
        self.spec = spec
        self._leaves = tree.flatten(spec)
        self._kinds = ["continuous" if leaf.dtype.is_floating else "discrete" for leaf in self._leaves]
        for (path, leaf), kind in zip(tree.flatten_with_path(spec), self._kinds, strict=True):
            if kind == "discrete" and not hasattr(leaf, "minimum"):
                raise UsageError(f"{path_name('action', path)} is {leaf.dtype.name}, so its spec needs bounds.")
        first, last = self._bounds("discrete")
        if np.sum(last - first + 1) > MOST_CHOICES:
            raise UsageError(f"An agent's discrete actions may have {MOST_CHOICES:,} values in all, got {spec}.")
        self.first, self.choices = first.astype(np.int32), (last - first + 1).astype(np.int32)
        discrete = [leaf for leaf in self._leaves if not leaf.dtype.is_floating]
        marked = [isinstance(leaf, QuantitySpec) for leaf in discrete for _ in range(leaf.shape.num_elements())]
        self.ordered = np.array(marked, bool) & (self.choices > 2)
        least, most = self._bounds("continuous")
        # Gymnasium environments often write "unbounded" as the largest float.
        finite = (least > -1e30) & (most < 1e30)
        low, high = np.where(finite, least, -1), np.where(finite, most, 1)
        self.centre = np.clip((low + high) / 2, least, most).astype(np.float32)
        self.radius = np.where(high > low, (high - low) / 2, 1).astype(np.float32)
        self._limit = np.where(finite, high > low, np.inf).astype(np.float32)
        self.reals, self.bounded = len(finite), bool(finite.all())

    @property
    def entries(self) -> int:
        """The number of discrete and continuous entries together."""
        return len(self.choices) + self.reals

    @property
    def encoded_size(self) -> int:
        """The length of the vector that `encode` gives."""
        return int(np.where(self.ordered, 1, self.choices).sum()) + self.reals

    @property
    def combination_count(self) -> int:
        """How many values the discrete entries can take together."""
        return math.prod(self.choices.tolist())

    @functools.cached_property
    def combinations(self) -> np.ndarray:
        """Every value of the discrete vector, `[combination_count, C]`."""
        return np.indices(self.choices, np.int32).reshape(len(self.choices), self.combination_count).T

    def flatten(self, action: Nest) -> Flat:
        """Converts an action of the environment's to its flat form. Any leading axes stay."""
        parts: dict[str, list[tf.Tensor]] = {}
        for value, leaf, kind in zip(tree.flatten(action), self._leaves, self._kinds, strict=True):
            value = tf.reshape(value, [*dims(value)[: value.shape.rank - leaf.shape.rank], leaf.shape.num_elements()])
            parts.setdefault(kind, []).append(tf.cast(value, tf.float32 if kind == "continuous" else tf.int32))
        flat = {kind: tf.concat(values, axis=-1) for kind, values in parts.items()}
        return {k: x - self.first if k == "discrete" else (x - self.centre) / self.radius for k, x in flat.items()}

    def unflatten(self, flat: Flat) -> Nest:
        """Converts a flat action to the environment's form, within its bounds."""
        values = {k: x + self.first if k == "discrete" else self.centre + self.radius * x for k, x in flat.items()}

        def restore(leaf: tf.TensorSpec, kind: str, entries: slice) -> tf.Tensor:
            value = tf.cast(as_leaf(values[kind], leaf, entries), leaf.dtype)
            # In the leaf's own dtype, since float32 may round a bound outwards.
            clips = kind == "continuous" and hasattr(leaf, "minimum")
            return tf.clip_by_value(value, leaf.minimum, leaf.maximum) if clips else value

        return self._per_leaf(restore)

    def _per_leaf(self, make: Callable[[tf.TensorSpec, str, slice], Any]) -> Nest:
        """Returns a nest like the spec, of `make(leaf spec, kind, the leaf's slice of that kind's vector)`."""
        start, leaves = dict.fromkeys(self._kinds, 0), []
        for leaf, kind in zip(self._leaves, self._kinds, strict=True):
            entries = slice(start[kind], start[kind] + leaf.shape.num_elements())
            leaves.append(make(leaf, kind, entries))
            start[kind] = entries.stop
        return tree.unflatten_as(self.spec, leaves)

    def encode(self, flat: Flat) -> tf.Tensor:
        """Encodes a flat action as a critic's input, `[..., encoded_size]`.

        It holds one-hot choices, then quantities from -1 to 1, then the reals as the environment gets them.
        """
        parts = []
        categories, quantities = np.flatnonzero(~self.ordered), np.flatnonzero(self.ordered)
        if "discrete" in flat and categories.size:
            values = np.concatenate([np.arange(count, dtype=np.int32) for count in self.choices[categories]])
            chosen = flat["discrete"]
            if len(self.choices) > 1:
                chosen = tf.gather(chosen, np.repeat(categories, self.choices[categories]), axis=-1)
            parts.append(tf.cast(tf.equal(chosen, values), tf.float32))
        if "discrete" in flat and quantities.size:
            amounts = tf.cast(tf.gather(flat["discrete"], quantities, axis=-1), tf.float32)
            parts.append(2 * amounts / (self.choices[quantities] - 1).astype(np.float32) - 1)
        if "continuous" in flat:
            parts.append(tf.clip_by_value(flat["continuous"], -self._limit, self._limit))
        return tf.concat(parts, axis=-1)

    def combination(self, flat: Flat) -> tf.Tensor:
        """Returns the index of a flat action's choices in `combinations`."""
        strides = (self.combination_count // np.cumprod(self.choices)).astype(np.int32)
        return tf.reduce_sum(flat["discrete"] * strides, axis=-1)

    def sum_over_combinations(self, per_value: tf.Tensor) -> tf.Tensor:
        """Sums, for each combination, its choices' entries in `per_value`, which is `[..., sum of choices]`."""
        if len(self.choices) == 1:
            return per_value
        starts = np.cumsum(self.choices) - self.choices
        return tf.reduce_sum(tf.gather(per_value, self.combinations + starts, axis=-1), axis=-1)

    def _bounds(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        leaves = [leaf for leaf, its_kind in zip(self._leaves, self._kinds, strict=True) if its_kind == kind]
        low, high = (
            np.concatenate([np.zeros(0), *(np.broadcast_to(getattr(x, name, none), x.shape).ravel() for x in leaves)])
            for name, none in (("minimum", -np.inf), ("maximum", np.inf))
        )
        return low, high


def as_leaf(vector: tf.Tensor, leaf: tf.TensorSpec, entries: slice) -> tf.Tensor:
    """Reshapes some entries of a flat vector into the leaf that they stand for."""
    return tf.reshape(vector[..., entries], [*dims(vector)[:-1], *leaf.shape])
