"""Specs: the shape, dtype and bounds of each leaf in a nest of tensors, without its batch and time axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree
from numpy.typing import ArrayLike

from tf_marl import _readings, rng
from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name, prune_extra_keys, same_container, unwrapped

__all__ = ["BoundedTensorSpec", "ImageSpec", "QuantitySpec", "conform", "sample", "validate", "zeros"]

_AXES = {0: (), 1: ("batch",), 2: ("batch", "time")}


class BoundedTensorSpec(tf.TensorSpec):
    """A spec whose values lie from `minimum` to `maximum`, both included.

    The bounds broadcast to `shape`. A bound that is left out is infinite, or the limit of an integer `dtype`.
    """

    def __init__(
        self,
        shape: Any,
        dtype: tf.DType,
        minimum: ArrayLike | None = None,
        maximum: ArrayLike | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(shape, dtype, name)
        stored = self.dtype.as_numpy_dtype
        ends = zip((minimum, maximum), _readings.limits(stored), strict=True)
        self._minimum, self._maximum = (np.array(limit if bound is None else bound, stored) for bound, limit in ends)
        for bound in self._minimum, self._maximum:
            bound.setflags(write=False)
            sizes = zip(bound.shape[::-1], self.shape.as_list()[::-1], strict=False)
            if bound.ndim > self.shape.rank or any(size not in (1, wanted) for size, wanted in sizes):
                raise ValueError(f"A bound of shape {list(bound.shape)} does not broadcast to {self.shape.as_list()}.")
        if not np.all(self._minimum <= self._maximum):
            raise ValueError(f"The minimum {self._minimum} must not exceed the maximum {self._maximum}.")

    @property
    def minimum(self) -> np.ndarray:
        """The lower bounds, as a read-only array."""
        return self._minimum

    @property
    def maximum(self) -> np.ndarray:
        """The upper bounds, as a read-only array."""
        return self._maximum

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BoundedTensorSpec)
            and (type(self), self.shape, self.dtype) == (type(other), other.shape, other.dtype)
            and bool(np.all(self.minimum == other.minimum) and np.all(self.maximum == other.maximum))
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        bounds = f"minimum={self.minimum.tolist()}, maximum={self.maximum.tolist()}"
        return f"{type(self).__name__}(shape={self.shape.as_list()}, dtype={self.dtype.name}, {bounds})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._serialize()

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.minimum, self.maximum, self.name

    def _with(self, shape: Any, minimum: ArrayLike, maximum: ArrayLike) -> "BoundedTensorSpec":
        """Returns a spec of the same kind and dtype, with another shape and other bounds."""
        return BoundedTensorSpec(shape, self.dtype, minimum, maximum)


class SoftBoundedSpec(BoundedTensorSpec):
    """An observation with the range that its environment declares, which values may leave.

    The range changes neither the network nor which policies fit, so this equals a plain spec of its shape and dtype.
    """

    def __eq__(self, other: Any) -> bool:
        is_plain = type(other) in (tf.TensorSpec, SoftBoundedSpec)
        return is_plain and (self.shape, self.dtype) == (other.shape, other.dtype)

    __hash__ = BoundedTensorSpec.__hash__

    def _with(self, shape: Any, minimum: ArrayLike, maximum: ArrayLike) -> "SoftBoundedSpec":
        return SoftBoundedSpec(shape, self.dtype, minimum, maximum)


def without_soft_bounds(spec: Nest) -> Nest:
    """Returns `spec` with a plain spec in place of each `SoftBoundedSpec`."""
    return tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype) if isinstance(x, SoftBoundedSpec) else x, spec)


class QuantitySpec(BoundedTensorSpec):
    """Amounts, of which a larger one is more of the same thing, whatever their dtype and shape.

    An integer action with this spec is an ordered choice, such as how many to buy. An observation is normalised.
    """

    def _with(self, shape: Any, minimum: ArrayLike, maximum: ArrayLike) -> "QuantitySpec":
        return QuantitySpec(shape, self.dtype, minimum, maximum)


class ImageSpec(BoundedTensorSpec):
    """An observation that goes through convolutions, with its bounds mapped to 0 and 1.

    Attributes:
      layout: A letter for each axis: H and W for height and width, C for channels and S for stacked frames, which
        count as further channels. By default it is guessed from the shape.
      standardize: Whether each channel is scaled by its running mean and variance. It is always true if the bounds
        are infinite, or the limits of a dtype of more than a byte.
      stack: `(axis, frames, starts_blank)` if it holds the latest frames, oldest first, along an axis that counts from
        the end. An episode starts with zeros for the older ones, or with copies. Replay then stores each frame once.
    """

    def __init__(
        self,
        shape: Any,
        dtype: tf.DType,
        minimum: ArrayLike,
        maximum: ArrayLike,
        layout: str | None = None,
        standardize: bool = False,
        stack: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(shape, dtype, minimum, maximum)
        self.stack = own = _readings.Stack(*stack) if stack else None
        if own and not (-self.shape.rank <= own.axis < 0 and own.frames > 0 and self.shape[own.axis] % own.frames == 0):
            raise ValueError(f"The stack {stack} needs a negative axis of {self.shape}, which its frames divide.")
        self.layout = _readings.usual_layout(self.shape.as_list()) if layout is None else layout
        if not _readings.is_layout(self.layout) or len(self.layout) > self.shape.rank:
            raise ValueError(f"The layout {layout!r} must name each axis of {self.shape.as_list()}, as 'CHW' does.")
        self.standardize = standardize or not _readings.gives_scale(self.minimum, self.maximum)

    def __eq__(self, other: object) -> bool:
        same_bounds = isinstance(other, ImageSpec) and super().__eq__(other)
        return same_bounds and (self.layout, self.standardize) == (other.layout, other.standardize)  # type: ignore[attr-defined]

    __hash__ = BoundedTensorSpec.__hash__

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, layout={self.layout!r}, standardize={self.standardize})"

    def _serialize(self) -> tuple[Any, ...]:
        return self.shape, self.dtype, self.minimum, self.maximum, self.layout, self.standardize, self.stack

    def _with(self, shape: Any, minimum: ArrayLike, maximum: ArrayLike) -> "ImageSpec":
        return ImageSpec(shape, self.dtype, minimum, maximum, self.layout, self.standardize, self.stack)


def reading(spec: tf.TensorSpec) -> str:
    """Returns how a leaf is read: as an "image", a "category" or a "quantity"."""
    if isinstance(spec, ImageSpec | QuantitySpec):
        return "image" if isinstance(spec, ImageSpec) else "quantity"
    if isinstance(spec, BoundedTensorSpec) and spec.dtype == tf.int32:
        return "category"
    return "image" if spec.shape.rank == 3 else "quantity"


def category_count(spec: BoundedTensorSpec, name: str) -> int:
    """Returns how many values each entry of a category has. Refuses a leaf that is too large to encode one-hot."""
    count = int(spec.maximum.max()) - int(spec.minimum.min()) + 1
    if (total := count * spec.shape.num_elements()) > _readings.MOST_CATEGORIES:
        raise UsageError(
            f"{name} has {total:,} categories, and the limit is {_readings.MOST_CATEGORIES:,}. "
            f"If it is a quantity, make it a float, or set `Adapter.read_as = {{{name!r}: 'quantity'}}`."
        )
    return count


def reshaped(spec: tf.TensorSpec, shape: Sequence[int | None]) -> tf.TensorSpec:
    """Returns `spec` with leading axes added or removed. Along a removed axis the bounds must not vary."""
    if not isinstance(spec, BoundedTensorSpec):
        return tf.TensorSpec(shape, spec.dtype)
    low, high = (bound[(0,) * max(bound.ndim - len(shape), 0)] for bound in (spec.minimum, spec.maximum))
    return spec._with(shape, low, high)


def stacked(spec: Nest, *sizes: int | None) -> Nest:
    """Returns `spec` with `sizes` as new leading axes of every leaf."""
    return tree.map_structure(lambda leaf: reshaped(leaf, [*sizes, *leaf.shape]), spec)


def zeros(spec: Nest, outer_dims: Sequence[int | tf.Tensor] = ()) -> Nest:
    """Returns a nest of zeros that matches `spec`, with `outer_dims` before each leaf's shape."""
    return tree.map_structure(lambda leaf: tf.zeros([*outer_dims, *leaf.shape], leaf.dtype), spec)


def sample(spec: Nest, seed: int | tf.Tensor = 0, outer_dims: Sequence[int | tf.Tensor] = ()) -> Nest:
    """Draws a random nest that matches `spec`: uniform between finite bounds, and normal for unbounded floats."""
    leaves = tree.flatten(spec)
    seeds = rng.split(rng.as_seed(seed), len(leaves))
    drawn = [_sample_leaf(leaf, [*outer_dims, *leaf.shape], seed) for leaf, seed in zip(leaves, seeds, strict=True)]
    return tree.unflatten_as(spec, drawn)


def _sample_leaf(spec: tf.TensorSpec, shape: list[Any], seed: tf.Tensor) -> tf.Tensor:
    bounded = isinstance(spec, BoundedTensorSpec)
    if spec.dtype.is_floating:
        low, high = (spec.minimum, spec.maximum) if bounded else np.array([-np.inf, np.inf], spec.dtype.as_numpy_dtype)
        fraction, normal = (tf.cast(draw(shape, seed), spec.dtype) for draw in (rng.uniform, rng.normal))
        one_sided = tf.where(np.isfinite(low), low + tf.abs(normal), high - tf.abs(normal))
        value = tf.where(np.isfinite(low) & np.isfinite(high), (1 - fraction) * low + fraction * high, one_sided)
        return tf.clip_by_value(tf.where(np.isfinite(low) | np.isfinite(high), value, normal), low, high)
    low, high = (spec.minimum, spec.maximum) if bounded else np.array([0, 1 if spec.dtype.is_bool else 127])
    count = np.minimum(high.astype(np.float64) - low.astype(np.float64) + 1, 2**31 - 1).astype(np.int64)
    return tf.cast(tf.cast(rng.integers(shape, seed, count), tf.int64) + low.astype(np.int64), spec.dtype)


def conform(value: Nest, spec: Nest, name: str = "value", outer_rank: int | None = None) -> Nest:
    """Returns `value` as validated tensors, without the keys that `spec` lacks."""
    value = as_tensors(prune_extra_keys(spec, value), spec)
    validate(value, spec, name, outer_rank)
    return value


def as_tensors(value: Nest, spec: Nest) -> Nest:
    """Returns `value` with tensors as leaves. Python numbers take their spec's dtype; arrays keep their own."""
    if all(isinstance(leaf, tf.Tensor) for leaf in tree.flatten(value)):
        return value
    dtypes = {path: leaf.dtype for path, leaf in tree.flatten_with_path(spec)}

    def convert(path: tuple[Any, ...], leaf: Any) -> Any:
        if leaf is None or isinstance(leaf, tf.Tensor):
            return leaf
        return tf.convert_to_tensor(leaf, dtype_hint=None if hasattr(leaf, "dtype") else dtypes.get(path))

    return tree.map_structure_with_path(convert, value)


def validate(value: Nest, spec: Nest, name: str = "value", outer_rank: int | None = None) -> tf.TensorShape:
    """Checks the structure, dtypes and shapes of `value`, and returns the outer shape that its leaves share.

    Args:
      value: A nest of tensors or arrays.
      spec: A nest of specs.
      name: What errors call `value`.
      outer_rank: How many axes come before each spec's shape. By default, as many as on the first leaf.

    Raises:
      TypeError: A container or a dtype is of the wrong type.
      ValueError: A key, a length or a shape is wrong, or a nest stands in place of a tensor.
    """
    outer, first = tf.TensorShape(None if outer_rank is None else [None] * outer_rank), name
    known: list[int | None] = []
    for path, leaf, leaf_spec in _paired_leaves(value, spec, (), name):
        shape, dtype = leaf.shape, tf.as_dtype(leaf.dtype)
        shape = shape if isinstance(shape, tf.TensorShape) else tf.TensorShape(shape)
        # The usual case, in plain lists. The general one would be a third of the time of a user's loop.
        if known and dtype == leaf_spec.dtype and shape.rank and shape.as_list() == known + leaf_spec.shape.as_list():
            continue
        rank = max((shape.rank or 0) - leaf_spec.shape.rank, 0) if outer.rank is None else outer.rank
        if dtype != leaf_spec.dtype or not shape.is_compatible_with([None] * rank + leaf_spec.shape.as_list()):
            axes = ", ".join(map(str, [*_AXES.get(rank, ["outer"] * rank), *leaf_spec.shape]))
            raise (TypeError if dtype != leaf_spec.dtype else ValueError)(
                f"{path_name(name, path)}: expected shape [{axes}] {leaf_spec.dtype.name}, "
                f"got {list(shape) if shape.rank is not None else 'an unknown shape'} {dtype.name}"
            )
        if not outer.is_compatible_with(shape[:rank]):
            raise ValueError(
                f"{path_name(name, path)}: expected the outer shape {list(outer)} of {first}, got {list(shape[:rank])}"
            )
        if first == name:
            first = path_name(name, path)
        outer = outer.merge_with(shape[:rank])
        known = outer.as_list() if outer else []
    return outer


def _paired_leaves(value: Nest, spec: Nest, path: tuple[Any, ...], name: str) -> list[tuple[Any, Any, tf.TensorSpec]]:
    value, spec = unwrapped(value), unwrapped(spec)
    if isinstance(spec, tf.TensorSpec):
        if not (hasattr(value, "shape") and hasattr(value, "dtype")):
            raise (ValueError if tree.is_nested(value) else TypeError)(
                f"{path_name(name, path)}: expected a {spec.dtype.name} tensor, got {type(value).__name__}"
            )
        return [(path, value, spec)]
    if not same_container(spec, value):
        raise TypeError(f"{path_name(name, path)}: expected a {type(spec).__name__}, got {type(value).__name__}")
    if isinstance(spec, Mapping):
        if set(spec) != set(value):
            raise ValueError(f"{path_name(name, path)}: expected the keys {list(spec)}, got {list(value)}")
        children = [(key, value[key], spec[key]) for key in spec]
    elif len(spec) != len(value):
        raise ValueError(f"{path_name(name, path)}: expected {len(spec)} items, got {len(value)}")
    else:
        children = list(zip(getattr(spec, "_fields", range(len(spec))), value, spec, strict=True))
    return [leaf for key, child, inner in children for leaf in _paired_leaves(child, inner, (*path, key), name)]
