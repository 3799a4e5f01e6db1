"""The result of `compare`, and its tables."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tf_marl._errors import require_choice
from tf_marl.evaluation.statistics import CONFIDENCE, MeanInterval
from tf_marl.evaluation.tables import Table, format_csv, format_table, significant, with_interval
from tf_marl.runs.curves import FINAL_SHARE

_INTERVAL = f"({CONFIDENCE:.0%} interval)"
_SCORES = f"Interquartile mean over runs of the last {FINAL_SHARE:.0%} of their training {_INTERVAL}"


class _Block(NamedTuple):
    """A table with its caption, and the number of its columns that hold names."""

    caption: str
    table: Table
    names: int = 1


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The result of `compare`. An experiment is one method on one environment, over several seeds.

    Attributes:
      runs: The number of runs of each experiment.
      steps: The environment steps at which each experiment's runs were scored.
      scores: The interquartile mean, by experiment and then by metric: the one asked for, and each task's or side's.
      improvements: For `(experiment, against, metric)` on one environment, the probability that a run of the first
        scores higher.
      environments: The name of each experiment's environment.
      methods: The name of each experiment's method.
      aggregates: With several environments, the mean of the normalised scores, by method and then by metric. In each
        environment, the lowest run's score is 0 and the highest is 1.
      limits: By experiment and then by key, the `limit`, the `mean` cost of the finished runs' served policies, the
        number of those `runs`, and how many of them `met` it.
    """

    runs: Mapping[str, int]
    steps: Mapping[str, int]
    scores: Mapping[str, Mapping[str, MeanInterval]]
    improvements: Mapping[tuple[str, str, str], MeanInterval]
    environments: Mapping[str, str]
    methods: Mapping[str, str]
    aggregates: Mapping[str, Mapping[str, MeanInterval]]
    limits: Mapping[str, Mapping[str, Mapping[str, float]]]

    def table(self, format: str = "text") -> str:
        """Writes the comparison as `"text"`, `"markdown"`, `"latex"`, `"csv"` or `"json"`."""
        require_choice("format", format, ["text", "markdown", "latex", "csv", "json"])
        if format == "json":
            return json.dumps(self._as_dict(), indent=2, allow_nan=False)
        if format == "csv":
            return format_csv(self._as_rows())
        blocks = self._by_environment() if len(set(self.environments.values())) > 1 else [self._by_experiment()]
        blocks += [self._limits()] if self.limits else []
        blocks += [self._improvements()] if self.improvements else []
        layout = "% {}\n{}" if format == "latex" else "{}\n\n{}"
        return "\n\n".join(layout.format(x.caption, format_table(x.table, x.names, format)) for x in blocks)

    def __str__(self) -> str:
        return self.table()

    def _by_experiment(self) -> _Block:
        metrics = list(dict.fromkeys(metric for own in self.scores.values() for metric in own))
        table = [["experiment", "runs", "steps", *metrics]]
        for name, own in self.scores.items():
            cells = [with_interval(own[x]) if x in own else "" for x in metrics]
            table.append([name, str(self.runs[name]), f"{self.steps[name]:,}", *cells])
        return _Block(_SCORES, table)

    def _by_environment(self) -> list[_Block]:
        """Returns tables with a row for each method and a column for each environment."""
        cells: dict[str, dict[str, str]] = {}  # By column, and then by method.
        sizes: dict[str, dict[str, str]] = {}
        has_one_metric = len({metric for own in self.scores.values() for metric in own}) == 1
        for name, own in self.scores.items():
            environment, method = self.environments[name], self.methods[name]
            sizes.setdefault(environment, {})[method] = f"{self.runs[name]} at {self.steps[name]:,}"
            for metric, score in own.items():
                column = environment if has_one_metric else f"{environment}: {metric}"
                cells.setdefault(column, {})[method] = with_interval(score)
        for method, own in self.aggregates.items():
            for metric, score in own.items():
                column = "normalised mean" if has_one_metric else f"normalised mean: {metric}"
                cells.setdefault(column, {})[method] = with_interval(score, share=True)

        def table(columns: dict[str, dict[str, str]]) -> Table:
            methods = dict.fromkeys(self.methods.values())
            return [["method", *columns], *([x, *(column.get(x, "") for column in columns.values())] for x in methods)]

        scale = ". Normalised, an environment's lowest run scores 0 and its highest 1" * bool(self.aggregates)
        return [_Block(_SCORES + scale, table(cells)), _Block("Runs, and the step of their scores", table(sizes))]

    def _limits(self) -> _Block:
        table = [["experiment", "cost", "limit", "mean", "runs that meet it"]]
        for name, own in self.limits.items():
            for key, x in own.items():
                table.append([name, key, *significant(x["limit"], x["mean"], decimals=0), f"{x['met']} of {x['runs']}"])
        return _Block("Limits, and the costs of the served policies. A score that breaks one is not earned", table, 2)

    def _improvements(self) -> _Block:
        table = [["experiment", "against", "metric", "probability", "scores"]]
        table += [[*names, with_interval(x, share=True), _verdict(x)] for names, x in self.improvements.items()]
        return _Block(f"Probability that a run of the experiment scores higher {_INTERVAL}", table, 3)

    def _as_rows(self) -> list[list[Any]]:
        head = ["statistic", "experiment", "against", "metric", "runs", "steps", *MeanInterval._fields]
        rows: list[list[Any]] = [[*head, "environment", "method"]]
        for name, own in self.scores.items():
            setup = self.environments[name], self.methods[name]
            rows += [["iqm", name, "", key, self.runs[name], self.steps[name], *x, *setup] for key, x in own.items()]
        for names, odds in self.improvements.items():
            setup = self.environments[names[0]], self.methods[names[0]]
            rows.append(["probability_of_improvement", *names, "", "", *odds, *setup])
        for name, limits in self.limits.items():
            setup = self.environments[name], self.methods[name]
            for key, x in limits.items():
                values = {"limit": x["limit"], "mean_cost": x["mean"], "runs_within_limit": x["met"]}
                rows += [[kind, name, "", key, x["runs"], "", value, "", "", *setup] for kind, value in values.items()]
        for method, own in self.aggregates.items():
            rows += [["aggregate", "", "", key, "", "", *x, "", method] for key, x in own.items()]
        return rows

    def _as_dict(self) -> dict[str, Any]:
        def plain(estimates: Mapping[str, MeanInterval]) -> dict[str, Any]:
            return {metric: estimate._asdict() for metric, estimate in estimates.items()}

        return {
            "confidence": CONFIDENCE,
            "experiments": {
                name: {
                    "environment": self.environments[name],
                    "method": self.methods[name],
                    "runs": self.runs[name],
                    "steps": self.steps[name],
                    "iqm": plain(own),
                }
                | ({"limits": self.limits[name]} if name in self.limits else {})
                for name, own in self.scores.items()
            },
            "probability_of_improvement": [
                {"experiment": first, "against": second, "metric": metric, **odds._asdict()}
                for (first, second, metric), odds in self.improvements.items()
            ],
            "aggregates": {method: plain(own) for method, own in self.aggregates.items()},
        }


def _verdict(odds: MeanInterval) -> str:
    if odds.low is None or odds.high is None or odds.low <= 0.5 <= odds.high:
        return "unclear"
    return "higher" if odds.value > 0.5 else "lower"
