"""Scoring experiments over their seeds, and estimating how likely one is to beat another."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tf_marl._errors import UsageError, require_count
from tf_marl._metrics import TEAM_SUM
from tf_marl.evaluation._comparison import Comparison
from tf_marl.evaluation.limits import limits_of
from tf_marl.evaluation.statistics import (
    MeanInterval,
    is_share,
    mean_of_estimates,
    probability_of_improvement,
    score_over_runs,
)
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.experiments import (
    Directories,
    Experiments,
    StoredRun,
    by_environment,
    experiments,
    parts,
    require_metric,
    shown,
)

_LOG = logging.getLogger("tf_marl")
_MOST_EXPERIMENTS = 100
# Runs of one planned length end a little apart, since each finishes its last iteration.
_SAME_LENGTH = 1.02

# By experiment and then by metric, a score for each run.
_RunScores: TypeAlias = dict[str, dict[str, np.ndarray]]


def compare(
    run_dirs: Directories,
    metric: str | Sequence[str] = TEAM_SUM,
    *,
    labels: Sequence[str] | None = None,
    steps: int | None = None,
) -> Comparison:
    """Scores each run by a metric's mean over the last tenth of its steps, and compares experiments over their runs.

    A run gives one score, also on a task set. Only experiments on the same environment are compared with each other.

    Args:
      run_dirs: Run directories, or parents of them. They form experiments as in `plot`.
      metric: A key of `metrics.jsonl`, or several. Runs that have no return are scored by `reward_per_step`.
      labels: A name for each experiment or method, in the order of `run_dirs`, or as `"old=new"`.
      steps: Scores each run as if it had ended here. By default, where its environment's shortest run ends.
    """
    require_count(steps=1 if steps is None else steps)
    found, metrics = experiments(run_dirs, labels), [metric] if isinstance(metric, str) else metric
    if len(found) > _MOST_EXPERIMENTS:
        raise UsageError(f"At most {_MOST_EXPERIMENTS} experiments can be compared, got {len(found)}.")
    for asked in metrics:
        require_metric(found, asked)

    run_scores: _RunScores = {}
    ends, improvements = {}, {}
    for group in by_environment(found).values():
        main = [key for asked in metrics for key in shown(group, asked)]
        keys = dict.fromkeys([*main, *(key for asked in metrics for key in parts(group, asked))])
        end = steps or _common_end(group)
        for name, runs in group.items():
            own = [key for key in keys if all(key in run.curves for run in runs)]
            run_scores[name] = {key: np.array([_score(run, key, end) for run in runs]) for key in own}
            ends[name] = end
        for (first, second), key in itertools.product(itertools.combinations(group, 2), main):
            if key in run_scores[first] and key in run_scores[second]:
                improvements[first, second, key] = probability_of_improvement(
                    run_scores[first][key], run_scores[second][key]
                )

    aggregates: dict[str, dict[str, MeanInterval]] = {}
    for asked in metrics:
        for method, aggregate in _aggregates(found, run_scores, asked).items():
            aggregates.setdefault(method, {})[asked] = aggregate
    scores = {name: {key: score_over_runs(x, is_share(key)) for key, x in run_scores[name].items()} for name in found}
    return Comparison(
        runs={name: len(runs) for name, runs in found.items()},
        steps=ends,
        scores=scores,
        improvements=improvements,
        environments={name: runs[0].environment for name, runs in found.items()},
        methods={name: runs[0].method for name, runs in found.items()},
        aggregates=aggregates,
        limits={name: kept for name, runs in found.items() if (kept := _limits(runs))},
    )


def _limits(runs: list[StoredRun]) -> dict[str, dict[str, float]]:
    """Returns how the served policies of an experiment's finished runs keep each of its limits."""
    judged = [own for run in runs if (own := limits_of(RunDirectory(run.directory).policy))]
    by_key = {key: [own[key] for own in judged] for key in next(iter(judged), ())}
    return {
        key: {"limit": own[0]["limit"], "mean": float(np.mean([x["mean"] for x in own]))}
        | {"runs": len(own), "met": sum(x["met"] for x in own)}
        for key, own in by_key.items()
    }


def _common_end(group: Experiments) -> int:
    """Returns the last step that all runs have reached."""
    runs = sorted((run for runs in group.values() for run in runs), key=lambda run: run.last_step)
    shortest = next((run for run in runs if run.curves), runs[0])
    if runs[-1].last_step > _SAME_LENGTH * shortest.last_step:
        end = f"{shortest.last_step:,}"
        _LOG.warning("Warning: %s ends at %s steps, so longer runs are scored there too.", shortest.directory, end)
    return shortest.last_step


def _score(run: StoredRun, metric: str, end: int) -> float:
    """Returns the metric's mean over the last tenth of the steps before `end`."""
    curve = run.curve(metric)
    if end <= run.last_step <= _SAME_LENGTH * end:
        end = run.last_step
    if not curve.steps[0] <= end <= run.last_step:
        raise UsageError(
            f"{run.directory} cannot be scored at {end:,} steps: it has {metric!r} from {curve.steps[0]:,.0f} steps, "
            f"and ends at {run.last_step:,}."
        )
    return curve.final_mean(end)


def _aggregates(found: Experiments, run_scores: _RunScores, metric: str) -> Mapping[str, MeanInterval]:
    """Returns the mean normalised score of each method that ran on every environment."""
    groups = by_environment(found)
    normalised: dict[str, list[MeanInterval]] = {}
    for group in groups.values():
        key = next(iter(shown(group, metric)), metric)
        scores = {found[name][0].method: run_scores[name][key] for name in group if key in run_scores[name]}
        # A lone method would only be ranked against its own seeds. One part of a metric does not stand for it.
        if len(groups) < 2 or len(scores) < 2 or key in parts(group, metric):
            return {}
        every = np.concatenate(list(scores.values()))
        for method, own in scores.items():
            scaled = (own - every.min()) / np.ptp(every) if np.ptp(every) else np.full(len(own), 0.5)
            normalised.setdefault(method, []).append(score_over_runs(scaled))
    return {method: mean_of_estimates(own) for method, own in normalised.items() if len(own) == len(groups)}
