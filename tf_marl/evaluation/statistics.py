"""Estimates and their 95% intervals.

Each interval was chosen by its coverage on normal, skewed and bimodal scores, which `test_coverage.py` simulates. All
are in closed form: a bootstrap covers far too little with few runs.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2
# Up to five values say little about their distribution's shape, and Student's t needs this smaller tail to cover.
_FEW, _TAIL_OF_FEW = 5, 0.0075
_SHARE = re.compile(r"(eval_)?(success|(wins|draws|losses)(_against_\w+)?)(/.*)?", re.DOTALL)

Bounds: TypeAlias = tuple[float, float]


class MeanInterval(NamedTuple):
    """A value and the ends of its 95% interval. The ends are `None` if it rests on one run or one episode."""

    value: float
    low: float | None
    high: float | None


def is_share(metric: str) -> bool:
    """Returns whether the metric is a share of episodes, and so lies between 0 and 1."""
    return bool(_SHARE.fullmatch(metric))


def mean_over_episodes(tasks: Sequence[np.ndarray], bounds: Bounds | None = None) -> MeanInterval:
    """Estimates the mean over equally weighted tasks, from each task's independent episodes.

    The interval spans Student's, and the same corrected for skew. With `bounds`, it allows for outcomes that were
    never seen, and for a share it is the exact binomial interval.

    Args:
      tasks: A vector of values for each task.
      bounds: The least and the most that an episode can give, if that is known.
    """
    tasks = [np.asarray(task, float) for task in tasks]
    means, counts = np.array([task.mean() for task in tasks]), np.array([len(task) for task in tasks])
    mean = float(means.mean())
    if counts.min() < 2:
        return MeanInterval(mean, None, None)
    deviations = [task - own if np.ptp(task) else np.zeros_like(task) for task, own in zip(tasks, means, strict=True)]
    pooled = np.concatenate([own * counts.mean() / len(own) for own in deviations])
    if bounds:
        least, most = bounds[0] - means.max(), bounds[1] - means.min()
        least, most = min(least, pooled.min()), max(most, pooled.max())
        below, above = _rare_outcome_margin(-pooled, -most, -least), _rare_outcome_margin(pooled, least, most)
        return MeanInterval(mean, max(mean - below, bounds[0]), min(mean + above, bounds[1]))
    if not (scale := np.ptp(pooled)):  # Dividing by it keeps the powers below within the range of floats.
        return MeanInterval(mean, mean, mean)
    variances = np.array([np.var(own / scale, ddof=1) / len(own) for own in deviations])
    quantile = _t_quantile(variances.sum() ** 2 / np.sum(variances**2 / (counts - 1)))  # Welch's degrees of freedom.
    error = float(scale * math.sqrt(variances.sum()) / len(tasks))
    below = max(quantile, _unskewed(quantile, pooled / scale))
    above = max(quantile, -_unskewed(-quantile, pooled / scale))
    return MeanInterval(mean, mean - below * error, mean + above * error)


def _t_quantile(freedom: float) -> float:
    from scipy import special

    return float(special.stdtrit(freedom, 1 - (_TAIL_OF_FEW if round(freedom) < _FEW else _TAIL)))


def _unskewed(quantile: float, deviations: np.ndarray) -> float:
    """Corrects a quantile of the t statistic for the sample's skew, by the inverse of Hall's cubic transformation."""
    count = len(deviations)
    third_moment = np.sum(deviations**3) * count / max((count - 1) * (count - 2), 1)
    skew = third_moment / np.std(deviations, ddof=1) ** 3 / (6 * math.sqrt(count))
    return quantile if abs(skew) < 1e-9 else float((np.cbrt(1 + 6 * skew * (quantile - skew)) - 1) / (2 * skew))


def _rare_outcome_margin(deviations: np.ndarray, least: float, most: float) -> float:
    """Returns how far the true mean may lie above the sample's, if the next episode might give `most`.

    It fits a beta distribution to the mean under Dirichlet weights. For flags that is the Clopper-Pearson bound.
    """
    from scipy import special

    shares = (np.append(deviations, most) - least) / (most - least)
    mean, variance = shares.mean(), shares.var() / (len(shares) + 1)
    if not variance:
        return float(most)
    size = mean * (1 - mean) / variance - 1
    return float(least + (most - least) * special.betaincinv(mean * size, (1 - mean) * size, 1 - _TAIL))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Returns the mean of the middle half of `[..., runs]` scores (Agarwal et al. 2021)."""
    runs = scores.shape[-1]
    return np.sort(scores)[..., runs // 4 : runs - runs // 4].mean(-1)


def interval_over_runs(scores: np.ndarray, share: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ends of the interquartile mean's interval, from `[..., runs]` scores of at least two runs.

    It spans Student's interval and the sign test's interval of the median. The second holds for any distribution, and
    covers when some runs learn and others do not.

    Args:
      scores: One for each run.
      share: Whether a score lies between 0 and 1.
    """
    from scipy import special

    runs, centre, ordered = scores.shape[-1], interquartile_mean(scores), np.sort(scores)
    margin = _t_quantile(runs - 1) * scores.std(-1, ddof=1) / math.sqrt(runs)
    rank = max(int(np.sum(special.bdtr(np.arange(runs), runs, 0.5) <= _TAIL)) - 1, 0)
    low, high = np.minimum(centre - margin, ordered[..., rank]), np.maximum(centre + margin, ordered[..., -1 - rank])
    if not share or scores.min() < 0 or scores.max() > 1:
        return low, high
    # Runs that all solve a task, or all fail, have no spread. The binomial bounds on the share p that solve it give
    # those of the interquartile mean, which is 2p - 1/2.
    is_binary, solved = np.isin(scores, (0, 1)).all(-1), scores.sum(-1)
    fewest = np.nan_to_num(special.betaincinv(solved, runs - solved + 1, _TAIL), nan=0)
    most = np.nan_to_num(special.betaincinv(solved + 1, runs - solved, 1 - _TAIL), nan=1)
    low = np.where(is_binary, np.minimum(low, 2 * fewest - 0.5), low)
    high = np.where(is_binary, np.maximum(high, 2 * most - 0.5), high)
    return low.clip(0, 1), high.clip(0, 1)


def score_over_runs(scores: np.ndarray, share: bool = False) -> MeanInterval:
    """Estimates the interquartile mean from one score for each run."""
    value = float(interquartile_mean(scores))
    if len(scores) < 2:
        return MeanInterval(value, None, None)
    return MeanInterval(value, *map(float, interval_over_runs(scores, share)))


def mean_of_estimates(estimates: Sequence[MeanInterval]) -> MeanInterval:
    """Averages independent estimates. Their margins add as standard errors do, on each side apart."""
    values, lows, highs = np.array(estimates, float).T
    mean = float(values.mean())
    if np.isnan(lows).any():
        return MeanInterval(mean, None, None)
    below, above = (float(np.linalg.norm(ends - values)) / len(values) for ends in (lows, highs))
    return MeanInterval(mean, mean - below, mean + above)


def probability_of_improvement(ours: np.ndarray, theirs: np.ndarray) -> MeanInterval:
    """Estimates the chance that a run of ours scores higher than one of theirs. A tie counts as a half.

    The interval holds each probability that the estimate is consistent with, under Hanley and McNeil's variance at
    that probability. So it stays wide when each of a few runs beats each of the others.
    """
    from scipy import optimize, special

    pairs, ordered = len(ours) * len(theirs), np.sort(theirs)
    value = float(sum(np.searchsorted(ordered, ours, side).sum() for side in ("left", "right")) / (2 * pairs))
    if min(len(ours), len(theirs)) < 2:
        return MeanInterval(value, None, None)
    others, quantile = (len(ours) + len(theirs)) / 2 - 1, special.ndtri(1 - _TAIL)

    def excess(p: float) -> float:
        variance = p * (1 - p) * (1 + others * ((1 - p) / (2 - p) + p / (1 + p))) / pairs
        return abs(p - value) - 0.5 / pairs - quantile * math.sqrt(variance)  # With a continuity correction.

    low, high = (optimize.brentq(excess, value, end) if excess(end) > 0 else end for end in (0.0, 1.0))
    return MeanInterval(value, low, high)
