"""The callback that ends a run at a target or on a plateau."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import gin

from tf_marl._errors import UsageError, require_count, require_range, unknown
from tf_marl._metrics import TEAM_SUM, signed
from tf_marl.training._callbacks import Callback, Run

_LOG = logging.getLogger("tf_marl")


@gin.configurable(module="tf_marl.training")
class EarlyStopping(Callback):
    """Ends the run once a metric reaches a target, or has stopped improving.

    Args:
      metric: A key of `metrics.jsonl`, such as `"eval_return_team_sum"`. More is better, or after a minus sign less.
      target: The run ends with the first row in which the metric is at least this, or after a minus sign at most.
      patience: The run ends once this many rows in a row have held the metric, and none has beaten the best so far.
    """

    def __init__(self, metric: str = TEAM_SUM, target: float | None = None, patience: int | None = None) -> None:
        if target is None and patience is None:
            raise UsageError("EarlyStopping needs a `target`, a `patience`, or both.")
        if target is not None:
            require_range(-math.inf, target=target)
        if patience is not None:
            require_count(patience=patience)
        (self._metric, self._sign), self._target, self._patience = signed(metric), target, patience
        self._best: float | None = None
        self._waited = 0

    def get_state(self) -> Any:
        return {"metric": self._metric, "sign": self._sign, "best": self._best, "waited": self._waited}

    def set_state(self, state: Any) -> None:
        if (state["metric"], state["sign"]) == (self._metric, self._sign):
            self._best, self._waited = state["best"], state["waited"]

    def on_train_begin(self, run: Run) -> None:
        if not run.iterations:  # The same object may serve several runs.
            self._best, self._waited = None, 0

    def on_metrics(self, run: Run, row: Mapping[str, float]) -> None:
        if (value := row.get(self._metric)) is None:
            return
        improved = self._best is None or self._sign * value > self._sign * self._best
        self._best, self._waited = (value, 0) if improved else (self._best, self._waited + 1)
        if self._target is not None and self._sign * value >= self._sign * self._target:
            self._stop(run, f"is {value:.4g}, which meets the target")
        elif self._patience is not None and self._waited >= self._patience:
            self._stop(run, f"has not improved on {self._best:.4g} for {self._waited} rows")

    def on_train_end(self, run: Run) -> None:
        if run.is_finished and self._best is None:
            error = unknown("metric", self._metric, sorted({name for row in run.rows for name in row}))
            _LOG.warning("Warning: EarlyStopping had no effect, since no row held its metric. %s", error)

    def _stop(self, run: Run, reason: str) -> None:
        _LOG.info("Stopping early at %s steps: %s %s.", f"{run.env_steps:,}", self._metric, reason)
        self._waited = 0  # A run that is extended gets its full patience again.
        run.stop()
