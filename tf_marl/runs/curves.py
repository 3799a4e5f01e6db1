"""A run's `metrics.jsonl`, read as a learning curve for each metric."""

import collections
import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_marl._errors import UsageError

# A run's score is a metric's mean over this last share of its steps.
FINAL_SHARE = 0.1


class Curve(NamedTuple):
    """One metric of one run, at rising step counts."""

    steps: np.ndarray
    values: np.ndarray

    def final_mean(self, end: float) -> float:
        """Returns the mean over the last tenth of the steps up to `end`, or with no point there, the value at `end`."""
        final = self.values[((1 - FINAL_SHARE) * end < self.steps) & (self.steps <= end)]
        return float(final.mean() if final.size else np.interp(end, self.steps, self.values))


def read_curves(file: Path) -> dict[str, Curve]:
    """Reads each metric's finite values. Blank lines and comments are skipped."""
    points: dict[str, dict[float, float]] = collections.defaultdict(dict)
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip() or line.lstrip().startswith(("#", "//")):
                continue
            try:
                row = json.loads(line)
                for metric, value in row.items():
                    if metric != "env_steps" and isinstance(value, int | float) and math.isfinite(value):
                        steps = float(row["env_steps"])
                        points[metric][steps] = value
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                if lines.read().strip():  # The last line may be torn, by a kill or by a run that is still writing.
                    raise UsageError(
                        f"Line {number} of {file} is not a row of metrics: {error!r}. A comment starts with #."
                    ) from error
    return {metric: Curve(*np.array(sorted(own.items()), float).T) for metric, own in points.items()}
