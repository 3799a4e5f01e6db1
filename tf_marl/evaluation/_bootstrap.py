"""Estimates, and their bootstrap intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
_RESAMPLES = 2000
# The most resampled numbers in memory at once.
_CHUNK = 4_000_000


class Estimate(NamedTuple):
    """A value and the ends of its interval, which are `None` where a sample has only one number."""

    value: float
    low: float | None
    high: float | None


def estimate(samples: Sequence[np.ndarray], statistic: Callable[..., np.ndarray]) -> Estimate:
    """`statistic` of some vectors, as `interval` takes it."""
    value = float(statistic(*samples, axis=-1))
    if min(map(len, samples)) < 2:
        return Estimate(value, None, None)
    return Estimate(value, *map(float, interval(samples, statistic)))


def interquartile_mean(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of the middle half of all the strata's values together (Agarwal et al. 2021)."""
    from scipy import stats

    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)


def probability_of_improvement(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    """The chance that a value of X is above one of Y, with a tie as a half, averaged over strata.

    `strata` holds X's values for each stratum, and then Y's, on their last axis.
    """
    pairs = zip(strata[: len(strata) // 2], strata[len(strata) // 2 :], strict=True)
    return np.mean([(1 + np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1))) / 2 for x, y in pairs], axis=0)


def interval(samples: Sequence[np.ndarray], statistic: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The percentile interval of `statistic(*samples, axis=-1)`. Each sample is resampled apart, on its last axis."""
    from scipy import stats

    low, high = stats.bootstrap(
        samples,
        statistic,
        n_resamples=_RESAMPLES,
        batch=max(_CHUNK // sum(sample.size for sample in samples), 1),
        vectorized=True,
        axis=-1,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=0,
    ).confidence_interval
    return low, high
