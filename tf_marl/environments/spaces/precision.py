"""Finds numbers that differ only in digits that float32 drops, such as the seconds of a Unix time."""

from typing import Any

import numpy as np

_LARGE = 1e5  # Below this, what float32 drops passes for a simulator's jitter.
_FEWEST_LEVELS = 16


class PrecisionWatch:
    """Follows the range of each entry of the arrays that hold large numbers in a type wider than float32."""

    def __init__(self) -> None:
        self.ranges: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, label: str, values: Any) -> None:
        """Takes in `[samples, ...]` values of the array that messages call `label`."""
        values = np.asarray(values)
        if values.dtype.itemsize < 4 or values.dtype == np.float32 or values.dtype.kind not in "fiu":
            return
        if label in self.ranges or np.abs(values).max(initial=0) > _LARGE:
            low, high = values.min(0).astype(float), values.max(0).astype(float)
            lowest, highest = self.ranges.get(label, (low, high))
            self.ranges[label] = np.minimum(low, lowest), np.maximum(high, highest)

    def fault(self) -> str | None:
        """Describes the first entry that varies, but by no more than a few steps of float32."""
        for label, (low, high) in self.ranges.items():
            with np.errstate(over="ignore", invalid="ignore"):
                size, span = np.abs(high), high - low
                step = np.spacing(size.astype(np.float32))
                lost = (size > _LARGE) & (span > 1e-12 * size) & (span < _FEWEST_LEVELS * step)
            for at in np.flatnonzero(lost):
                return (
                    f"{label} has an entry, number {at}, that lies near {low.flat[at]:.10g} and spans only "
                    f"{span.flat[at]:g}. Policies compute in float32, whose steps are {step.flat[at]:g} there. "
                    "Subtract an offset in the environment, such as the start of the episode from a time."
                )
        return None
