"""Limits on the mean of an episode's costs: checking their values, and judging results against them."""

import math
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from tf_marl import serving
from tf_marl._errors import LimitError, UsageError
from tf_marl.evaluation.tables import printable, significant
from tf_marl.serving.interface import TEAM_FILE

_ROUNDING = 1e-5  # As a share of the limit. Ten costs of 0.1 may add up to a little more than 1.


class LimitResult(TypedDict):
    """How a policy kept one limit, as JSON and an export's provenance hold it.

    Where it was not played, the result is `estimated` from a log, and has no `share_over`. Where some episodes were
    cut off, `unfinished` counts them. The numbers then lack the rest of those episodes, so the limit is not `met`.
    """

    limit: float
    mean: float
    low: float | None
    high: float | None
    share_over: float | None
    met: bool
    estimated: NotRequired[bool]
    unfinished: NotRequired[int]


def require_limits(limits: Any) -> None:
    """Refuses anything but `None` or a dict from keys to finite numbers."""
    if not isinstance(limits, Mapping | None) or not all(isinstance(key, str) and key for key in limits or ()):
        raise UsageError(f"`limits` must be a dict by key of `info`, such as {{'overload': 0.5}}, got {limits!r}.")
    for key, limit in (limits or {}).items():
        if isinstance(limit, bool) or not isinstance(limit, numbers.Real) or not math.isfinite(limit):
            raise UsageError(f"The limit on {key!r} must be a finite number, got {limit!r}.")


def is_over(cost: Any, limit: Any) -> Any:
    """Returns whether a cost, or each in an array, is over its limit by more than rounding."""
    return cost > limit + _ROUNDING * abs(limit)


def excess(costs: Mapping[str, float], limits: Mapping[str, float]) -> float:
    """Returns by what share of itself the worst limit is broken. It is 0 or less if all are kept."""
    return max(((costs[key] - x - _ROUNDING * abs(x)) / (abs(x) or 1) for key, x in limits.items()), default=0.0)


def excess_of(results: Mapping[str, LimitResult]) -> float:
    """Returns `excess` for these results."""
    return excess({key: x["mean"] for key, x in results.items()}, {key: x["limit"] for key, x in results.items()})


def unless_cut_off(excess: float, unfinished: int) -> float:
    """Returns `excess`, but above 0 if any episodes are `unfinished`, since their whole costs are not known."""
    return max(excess, _ROUNDING) if unfinished else excess


def any_cut_off(results: Mapping[str, LimitResult]) -> bool:
    """Returns whether the limits were judged on episodes of which some were cut off."""
    return any(x.get("unfinished") for x in results.values())


def broken_limits(results: Mapping[str, LimitResult]) -> str:
    """Describes the limits that are not met, or returns "" if all are."""
    return ", and ".join(verdict(key, x) for key, x in results.items() if not x["met"])


def breach(results: Mapping[str, LimitResult]) -> str:
    """Returns what to say of a player that does not meet its limits, from the verb on, or "" if it meets them."""
    broken = broken_limits(results)
    return broken and f"{'may break' if any_cut_off(results) else 'breaks'} a limit: {broken}"


def verdict(key: str, result: LimitResult) -> str:
    """Says how a cost stands to its limit, as in "heat is 9.00, over the limit of 3.00"."""
    mean, most = significant(result["mean"], result["limit"], decimals=0)
    start, limit = f"{printable(key)} is", f"the limit of {most}"
    if unfinished := result.get("unfinished"):
        cause = f"{unfinished:,} of the episodes had not ended ({mean} so far)"
        return f"{start} not known to be within {limit}, since {cause}"
    estimated = "estimated at " * result.get("estimated", False)
    return f"{start} {estimated}{mean}, {'within' if result['met'] else 'over'} {limit}"


def limits_of(export: Path) -> dict[str, LimitResult]:
    """Returns how a run's export kept each of its limits. That is empty if it has none, or is not there."""
    return serving.provenance(export).get("limits") or {} if (export / TEAM_FILE).is_file() else {}


def require_limits_met(export: Path) -> None:
    """Raises a `LimitError` if a finished run's export breaks a limit, or is not known to keep it."""
    broken = broken_limits(results := limits_of(export))
    if any_cut_off(results):
        raise LimitError(
            f"The run cannot show that a policy meets its limits. With the one in {export}, {broken}. "
            "Raise --steps to go on, play longer episodes with `tf-marl evaluate`, or start a run with a time limit: "
            "`Adapter.time_limit`, for an environment in Python."
        )
    if broken:
        raise LimitError(
            f"No policy that the run found meets its limits. {export} holds the nearest, with which {broken}. "
            "Raise --steps to go on, or if no policy can do better, start a run with a looser limit."
        )
