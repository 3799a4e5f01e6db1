"""Reduces the numbers in an environment's `info` over its agents, and then over an episode."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tf_marl._errors import NonFiniteError, UsageError, unknown
from tf_marl.environments.apis.base import Api, Frame

MOST_KEYS = 256
_DEEPEST = 4
_SCALARS = float, int, np.float32
_COMBINE: dict[str, Any] = {"min": min, "max": max}


def entries(api: Api, frame: Frame) -> list[tuple[str, Any]]:
    """Returns every value in the agents' infos, and beside them. The keys of nested dicts are joined by slashes."""
    found: list[tuple[str, Any]] = []
    for key, info in frame.infos.items():
        if key in api.agents and isinstance(info, dict):
            found += _flattened(info, "", api.adapter._mask_key) if info else ()
        elif info is not None:
            found += _flattened({"value" if key in api.agents else key: info}, "", None)
    return found


def _flattened(info: Mapping[Any, Any], prefix: str, skipped: str | None) -> list[tuple[str, Any]]:
    found = []
    for key, value in info.items():
        if value is None or key == skipped:
            continue
        if isinstance(value, dict) and prefix.count("/") < _DEEPEST:
            found += _flattened(value, f"{prefix}{key}/", None)
        else:
            found.append((f"{prefix}{key}", value))
    return found


def as_number(value: Any) -> float | None:
    if isinstance(value, _SCALARS):
        return float(value)
    is_number = isinstance(value, np.generic | np.ndarray) and value.size == 1 and value.dtype.kind in "biuf"
    return float(value.item()) if is_number else None


def require_costs(keys: Sequence[str], given: Collection[str]) -> None:
    """Refuses a cost that `info` has never `given`, since its sum would be 0 and meet any limit."""
    for key in keys:
        if key not in given:
            nearest = unknown("key", key, sorted(given)) if given else "It holds no numbers."
            raise UsageError(
                f"There is a limit on {key!r}, but the environment's `info` has not given that as a single number. "
                f"{nearest} If it comes only with a rare event, give it as 0 in the other steps."
            )


class EpisodeNumbers:
    """Follows one copy's numbers through its episodes. But for a cost, a NaN or an infinity counts as not given."""

    def __init__(self, api: Api) -> None:
        self._api, self._reductions = api, api.adapter._reductions
        self._totals: dict[str, tuple[float, int]] = {}
        self._empty_sums = {key: 0.0 for key, how in self._reductions.items() if how == "sum" and key != "*"}

    def add(self, frame: Frame, first: bool) -> None:
        if first:
            self._totals = {}
        given = self._numbers(frame, first)
        new = given if frame.new_infos is None else self._numbers(frame._replace(infos=frame.new_infos), first)
        usual = self._reductions.get("*")
        for key, numbers in given.items():
            how = self._reductions.get(key, usual)
            if how is None or (first and how != "last"):  # What `reset` returns belongs to no step.
                continue
            if how in ("sum", "mean") and not (numbers := new.get(key, [])):
                continue
            number = sum(numbers) / len(numbers)
            if how == "last" or key not in self._totals:
                self._totals[key] = number, 1
            else:
                total, count = self._totals[key]
                self._totals[key] = _COMBINE.get(how, sum)([total, number]), count + (how == "mean")

    def _numbers(self, frame: Frame, first: bool) -> dict[str, list[float]]:
        given: dict[str, list[float]] = {}
        for key, value in entries(self._api, frame) if self._reductions else ():
            if (number := as_number(value)) is not None and math.isfinite(number):
                given.setdefault(key, []).append(number)
            elif key in self._api.adapter.costs and not first:
                error = UsageError if number is None else NonFiniteError
                raise error(f"The cost `info[{key!r}]` must be one finite number, got {value!r}.")
        return given

    def costs(self) -> list[float]:
        """Returns the sum of each of `Adapter.costs` in the episode so far."""
        return [self._totals.get(key, (0.0,))[0] for key in self._api.adapter.costs]

    def result(self) -> dict[str, float]:
        """Returns the numbers of the episode so far. A sum of nothing is 0."""
        return self._empty_sums | {key: total / count for key, (total, count) in self._totals.items()}
