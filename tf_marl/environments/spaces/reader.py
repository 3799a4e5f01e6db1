"""Decides how each part of a Gymnasium space is read: as an image, as categories or as quantities."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_marl import _readings
from tf_marl._errors import UsageError, unknown
from tf_marl.environments._options import Adapter
from tf_marl.environments.spaces.leaves import Leaf
from tf_marl.nest_utils import Nest

_FIELDS = "observation", "action", "state"
_WIDEST_CHOICE = 2**20  # What masks are made for. Agents have a lower limit of their own.


class SpaceReader:
    """Turns spaces into nests of leaves, under `Adapter.read_as` and `Adapter.leave_out`.

    Attributes:
      left_out: The names of the parts that are left out.
    """

    def __init__(self, adapter: Adapter) -> None:
        self._infers = adapter.infer_readings
        self._chosen = {_full_name(name): how for name, how in (adapter.read_as or {}).items()}
        self.left_out = [_full_name(name) for name in adapter.leave_out]
        self._parts: dict[str, None] = {}
        self._keys: dict[str, None] = {}

    def leaves(self, space: Any, name: str, owner: str = "", how: str | None = None) -> Nest:
        """Returns `space` as dicts and tuples of leaves. `name` is its field, and errors begin with `owner`."""
        self._parts[name] = None
        how = self._chosen.get(name, how)
        if isinstance(space, spaces.Dict):
            names = {key: f"{name}.{key}" for key in space}
            self._keys |= {} if name.startswith("action") else dict.fromkeys(names.values())
            kept = [key for key in space if names[key] not in self.left_out]
            if names and not kept:
                raise UsageError(f"{owner}`Adapter.leave_out` leaves nothing of {name}.")
            return {key: self.leaves(space[key], names[key], owner, how) for key in kept}
        if isinstance(space, spaces.Tuple):
            return tuple(self.leaves(inner, f"{name}.{at}", owner, how) for at, inner in enumerate(space))
        if (bounds := _bounds(space)) is None:
            key = next((key for key in reversed(self._keys) if f"{name}.".startswith(f"{key}.")), None)
            remedy = f", or do without it: `Adapter.leave_out = [{key!r}]`" if key else ""
            raise UsageError(
                f"{owner}{name} is a {type(space).__name__} space, which has no fixed numeric shape. "
                f"Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them{remedy}."
            )
        read = self._action if name.startswith("action") else self._observation
        try:
            return read(space, *bounds, how or getattr(space, "read_as", None))
        except UsageError as error:
            raise UsageError(f"{owner}{name} is {space}. {error}") from None

    def has_settings_for(self, field: str) -> bool:
        """Returns whether the settings name `field`, or a part of it."""
        return any(name.partition(".")[0] == field for name in (*self._chosen, *self.left_out))

    def require_settings_used(self) -> None:
        """Refuses a name in the settings that none of the spaces read so far has."""
        _require_known("leaf in `Adapter.read_as`", self._chosen, self._parts)
        if self.left_out and not self._keys:
            raise UsageError("`Adapter.leave_out` names keys, but neither the observation nor the state is a Dict.")
        _require_known("key in `Adapter.leave_out`", self.left_out, self._keys)

    def _action(self, space: Any, low: np.ndarray, high: np.ndarray, how: str | None) -> Leaf:
        continuous = low.dtype.kind == "f"
        if how not in (None, "quantity", *(() if continuous else ("category",))):
            raise UsageError(f"Such an action cannot be read as {how!r}.")
        if continuous:
            return Leaf(np.float32, low, high, bounded=True)
        _require_countable(low, high, _WIDEST_CHOICE, "Use a float Box.")
        ordered = how == "quantity" if how else self._infers and _is_integer_box(space)
        return Leaf(np.int32, low, high, bounded=True, kind=type(space), quantity=ordered)

    def _observation(self, space: Any, low: np.ndarray, high: np.ndarray, how: str | None) -> Leaf:
        is_box = isinstance(space, spaces.Box)
        if how is None and is_box and not self._infers:
            return Leaf(np.uint8 if low.dtype == np.uint8 and low.ndim == 3 else np.float32, low, high, bounded=False)
        if how is None:
            has_planes = is_box or (isinstance(space, spaces.MultiBinary) and self._infers)
            image = has_planes and _readings.looks_like_image(low.shape, low.dtype)
            how = "image" if image else "quantity" if is_box else "category"
        if how == "quantity":
            return Leaf(np.float32, low, high, bounded=low.ndim == 3, quantity=low.ndim == 3)
        if how == "category":
            _require_countable(low, high, np.inf, "Give it narrower bounds, or read it as a quantity.")
            return Leaf(np.int32, low, high, bounded=True, kind=type(space))
        layout = _readings.usual_layout(low.shape) if how == "image" else how
        if len(layout) != low.ndim:
            raise UsageError(f"The layout {layout!r} must have a letter for each of its {low.ndim} axes.")
        stored = np.int32 if not is_box else np.uint8 if low.dtype == np.uint8 else np.float32
        return Leaf(stored, low, high, bounded=True, layout=layout)


def _full_name(name: Any) -> str:
    field, dot, path = str(name).partition(".")
    return field.lower() + dot + path if field.lower() in _FIELDS else f"observation.{name}"


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray] | None:
    if isinstance(space, spaces.Box):
        return space.low.copy(), space.high.copy()
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return np.asarray(space.start, space.dtype), np.asarray(space.start + (count - 1), space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, space.dtype), np.ones(space.shape, space.dtype)
    return None


def _is_integer_box(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.low.dtype.kind in "iu"


def _require_countable(low: np.ndarray, high: np.ndarray, most: float, remedy: str) -> None:
    lowest, highest = low.astype(float), high.astype(float)
    if np.any((lowest < -(2**31)) | (highest >= 2**31) | (highest - lowest >= most)):
        raise UsageError(f"It has too many values to treat one by one. {remedy}")


def _require_known(kind: str, names: Iterable[str], known: dict[str, None]) -> None:
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)
