"""Bootstrap intervals."""

from collections.abc import Callable, Sequence

import numpy as np

CONFIDENCE = 0.95
_RESAMPLES = 2000
# The most resampled numbers in memory at once.
_CHUNK = 4_000_000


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
