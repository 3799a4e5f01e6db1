"""A paper's table: where experiments end up over their seeds, and how likely one is to beat another."""

import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tf_marl._errors import UsageError, require_choice, require_count
from tf_marl._metrics import TEAM_SUM
from tf_marl.evaluation import _tables
from tf_marl.evaluation._bootstrap import (
    CONFIDENCE,
    Estimate,
    estimate,
    interquartile_mean,
    probability_of_improvement,
)
from tf_marl.runs.experiments import Directories, Experiments, Run, experiments, parts, shown

_LOG = logging.getLogger("tf_marl")
# A run's score is the metric's mean over this last share of its steps.
_FINAL_SHARE = 0.1
_FEW_RUNS, _MOST_EXPERIMENTS = 3, 100


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`. An estimate is `(value, low, high)`, whose ends are `None` with a single run.

    Attributes:
      runs: The number of runs of each experiment.
      steps: The fewest environment steps at which one of an experiment's runs was scored.
      scores: The interquartile mean, by experiment and then by metric: the one asked for, and each task's or side's.
      improvements: For `(experiment, against, metric)`, the probability that a run of the first scores higher.
    """

    runs: Mapping[str, int]
    steps: Mapping[str, int]
    scores: Mapping[str, Mapping[str, Estimate]]
    improvements: Mapping[tuple[str, str, str], Estimate]

    def table(self, format: str = "text") -> str:
        """The comparison as `"text"`, `"markdown"`, `"latex"`, `"csv"` or `"json"`."""
        require_choice("format", format, ["text", "markdown", "latex", "csv", "json"])
        if format == "json":
            return json.dumps(self._as_dict(), indent=2, allow_nan=False)
        if format == "csv":
            return _tables.format_csv(self._as_rows())
        write = functools.partial(_tables.format_table, format=format)
        blocks = []
        for caption, table, names in self._as_tables():
            blocks += [f"% {caption}\n{write(table, names)}"] if format == "latex" else [caption, write(table, names)]
        return "\n\n".join(blocks)

    def __str__(self) -> str:
        return self.table()

    def _as_tables(self) -> list[tuple[str, _tables.Table, int]]:
        """Each one's caption, cells and number of columns that hold names."""
        metrics = list(dict.fromkeys(metric for own in self.scores.values() for metric in own))
        scores = [["experiment", "runs", "steps", *metrics]]
        for name, own in self.scores.items():
            cells = (
                _cell(own[metric], functools.partial(_tables.significant, decimals=0)) if metric in own else ""
                for metric in metrics
            )
            scores.append([name, str(self.runs[name]), f"{self.steps[name]:,}", *cells])
        odds = [["experiment", "against", "metric", "probability"]]
        odds += [
            [*names, _cell(value, lambda *numbers: [f"{x:.2f}" for x in numbers])]
            for names, value in self.improvements.items()
        ]
        caption = f"Interquartile mean over runs of the last {_FINAL_SHARE:.0%} of their training"
        interval = f"({CONFIDENCE:.0%} bootstrap interval)"
        if min(self.runs.values()) <= _FEW_RUNS:
            interval = f"({CONFIDENCE:.0%} bootstrap interval, too narrow with {_FEW_RUNS} runs or fewer)"
        tables: list[tuple[str, _tables.Table, int]] = [(f"{caption} {interval}", scores, 1)]
        if self.improvements:
            tables.append((f"Probability that a run of the experiment scores higher {interval}", odds, 3))
        return tables

    def _as_rows(self) -> list[list[Any]]:
        rows: list[list[Any]] = [["statistic", "experiment", "against", "metric", "runs", "steps", *Estimate._fields]]
        for name, own in self.scores.items():
            rows += [["iqm", name, "", key, self.runs[name], self.steps[name], *x] for key, x in own.items()]
        return rows + [["probability_of_improvement", *names, "", "", *x] for names, x in self.improvements.items()]

    def _as_dict(self) -> dict[str, Any]:
        return {
            "confidence": CONFIDENCE,
            "experiments": {
                name: {
                    "runs": self.runs[name],
                    "steps": self.steps[name],
                    "iqm": {k: x._asdict() for k, x in own.items()},
                }
                for name, own in self.scores.items()
            },
            "probability_of_improvement": [
                {"experiment": first, "against": second, "metric": metric, **value._asdict()}
                for (first, second, metric), value in self.improvements.items()
            ],
        }


def compare(
    run_dirs: Directories,
    metric: str | Sequence[str] = TEAM_SUM,
    *,
    labels: Sequence[str] | None = None,
    steps: int | None = None,
) -> Comparison:
    """Scores each run by a metric's mean over the last tenth of its steps, and compares experiments over their runs.

    On a task set the bootstrap is stratified: it resamples each task's runs apart (Agarwal et al. 2021).

    Args:
      run_dirs: Run directories, or parents of them. They form experiments as in `plot`.
      metric: A key of `metrics.jsonl`, or several.
      labels: A name for each experiment, in the order of `run_dirs`, or as `"old=new"`.
      steps: Scores each run as if it had ended here. By default, each at its own end.
    """
    require_count(steps=1 if steps is None else steps)
    found = experiments(run_dirs, labels)
    if len(found) > _MOST_EXPERIMENTS:
        raise UsageError(f"At most {_MOST_EXPERIMENTS} experiments can be compared, got {len(found)}.")
    tasks = {key: parts(found, key) for key in ([metric] if isinstance(metric, str) else metric)}
    main = [key for asked in tasks for key in shown(found, asked)]
    every, scores, strata = dict.fromkeys(itertools.chain(main, *tasks.values())), {}, {}
    for name, runs in found.items():
        keys = [key for key in every if all(key in run.curves for run in runs)]
        strata[name] = {key: {key: np.array([_score(run, key, steps) for run in runs])} for key in keys}
        for asked, its_parts in tasks.items():
            if asked in keys and (own := {key: strata[name][key][key] for key in its_parts if key in keys}):
                strata[name][asked] = own
        scores[name] = {key: estimate(list(x.values()), interquartile_mean) for key, x in strata[name].items()}

    improvements = {}
    for (first, second), key in itertools.product(itertools.combinations(found, 2), main):
        ours, theirs = strata[first].get(key), strata[second].get(key)
        if ours and theirs and ours.keys() == theirs.keys():
            samples = [*ours.values(), *(theirs[task] for task in ours)]
            improvements[first, second, key] = estimate(samples, probability_of_improvement)
        elif ours and theirs:
            _LOG.warning("Warning: %r and %r have different tasks, so neither can be said to be better.", first, second)
    return Comparison({name: len(runs) for name, runs in found.items()}, _ends(found, steps), scores, improvements)


def _score(run: Run, metric: str, steps: int | None) -> float:
    curve = run.curve(metric)
    if steps is not None and not curve.steps[0] <= steps <= _last_step(run):
        raise UsageError(
            f"{run.directory} cannot be scored at {steps:,} steps: it has {metric!r} from {curve.steps[0]:,.0f} steps, "
            f"and ends at {_last_step(run):,.0f}."
        )
    end = curve.steps[curve.steps <= (steps or np.inf)][-1]
    final = (curve.steps == end) | (((1 - _FINAL_SHARE) * end < curve.steps) & (curve.steps < end))
    return float(curve.values[final].mean())


def _ends(found: Experiments, steps: int | None) -> dict[str, int]:
    ends = {name: [steps or _last_step(run) for run in runs] for name, runs in found.items()}
    least, most = min(map(min, ends.values())), max(map(max, ends.values()))
    if least < (1 - _FINAL_SHARE) * most:
        span = f"from {least:,} to {most:,} steps"
        _LOG.warning("Warning: the runs have %s. `--steps %d` would score them all at the same point.", span, least)
    return {name: min(own) for name, own in ends.items()}


def _last_step(run: Run) -> int:
    return int(max((curve.steps[-1] for curve in run.curves.values()), default=0))


def _cell(value: Estimate, write: Callable[..., list[str]]) -> str:
    centre, *ends = write(*(number for number in value if number is not None))
    return f"{centre} ({' to '.join(ends)})" if ends else centre
