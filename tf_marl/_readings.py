"""How a leaf of an observation is read: as an image, as categories or as quantities. Workers import this too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tf_marl._errors import UsageError

MIN_GREY_SIDE = 8
"""The shortest side of an image with two axes. A smaller table of bytes is more often a list of entities."""

MOST_CATEGORIES = 100_000
_MOST_COLOURS = 4


class Stack(NamedTuple):
    """An image that holds the latest `frames`, oldest first, along `axis`, which counts from the end.

    Frames from before an episode's start are zeros with `starts_blank`, and otherwise copies of its first frame.
    """

    axis: int
    frames: int
    starts_blank: bool = False


def looks_like_image(shape: Sequence[int], dtype: DTypeLike) -> bool:
    if len(shape) == 2:
        return np.dtype(dtype) == np.uint8 and min(shape) >= MIN_GREY_SIDE
    return len(shape) in (3, 4) and min(shape) > 0


def usual_layout(shape: Sequence[int]) -> str:
    """Returns the likeliest layout of an image's axes: H (height), W (width), C (channels), S (stacked frames)."""
    if len(shape) not in (2, 3, 4):
        raise UsageError(f"An image has two to four axes, got the shape {list(shape)}.")
    if len(shape) == 2:
        return "HW"
    return "S" * (len(shape) - 3) + ("CHW" if _channels_come_first(*shape[-3:]) else "HWC")


def _channels_come_first(first: int, middle: int, last: int) -> bool:
    if middle == last != first:
        return True
    if last <= _MOST_COLOURS:
        return False
    if first <= _MOST_COLOURS and min(middle, last) >= MIN_GREY_SIDE:
        return True
    return max(middle / last, last / middle) < max(first / middle, middle / first)  # Which leaves the squarer picture.


def is_layout(text: object) -> bool:
    return isinstance(text, str) and text.count("H") == text.count("W") == 1 and set(text) <= set("SHWC")


def limits(dtype: DTypeLike) -> tuple[Any, Any]:
    """Returns the lowest and the highest value of `dtype`, which are infinite for floats."""
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if kind == "b" else (-np.inf, np.inf)


def gives_scale(low: np.ndarray, high: np.ndarray) -> bool:
    """Returns whether bounds give the scale of an image's values. Infinity and the limits of a wide dtype do not."""
    if high.dtype.kind == "f":
        limit = min(1e30, float(np.finfo(high.dtype).max))
    else:
        limit = np.inf if high.dtype.itemsize == 1 else float(np.iinfo(high.dtype).max)
    return bool(np.all(np.abs(low.astype(float)) < limit) and np.all(np.abs(high.astype(float)) < limit))
