"""Run directories, grouped into experiments: sets of runs that differ only in their seeds."""

import collections
import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from tf_marl._errors import UsageError, require_local, unknown
from tf_marl._metrics import GROUP_SUM, REWARD_PER_STEP, SIDE, SUCCESS, TEAM_SUM
from tf_marl.runs.curves import Curve, read_curves
from tf_marl.runs.labels import apply_labels, experiment_names, method_names
from tf_marl.runs.setups import Setup, environment_names, read_setup, replicate_of, same_methods

Directories: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


# The file that marks a search's directory, and its folders for the runs on fresh seeds.
SEARCH, DEFAULTS, TUNED = "search.json", "defaults", "tuned"

_LOG = logging.getLogger("tf_marl")
_METRICS = "metrics.jsonl"


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """A run's directory, the curve of each of its metrics, and the names of its environment and its method."""

    directory: Path
    curves: dict[str, Curve]
    environment: str = ""
    method: str = ""

    @property
    def last_step(self) -> int:
        return int(max((curve.steps[-1] for curve in self.curves.values()), default=0))

    def curve(self, metric: str) -> Curve:
        if metric not in self.curves:
            cause = unknown("metric", metric, sorted(self.curves)) if self.curves else "It has no values yet."
            raise UsageError(f"There is no {metric!r} in {self.directory / _METRICS}. {cause}")
        return self.curves[metric]


Experiments: TypeAlias = dict[str, list[StoredRun]]


def experiments(directories: Directories, labels: Sequence[str] | None = None) -> Experiments:
    """Reads the runs in or under `directories`, and groups them under the name of their experiment."""
    given = [directories] if isinstance(directories, str | os.PathLike) else list(directories)
    if not given:
        raise UsageError("Give at least one run directory.")
    by_setup = _by_setup(dict.fromkeys(run for directory in given for run in _runs_under(directory)))
    setups, groups = list(by_setup), list(by_setup.values())
    names = experiment_names([[run.directory for run in runs] for runs in groups])
    environments = environment_names(setups, list(map(_tasks, groups)))
    rows = same_methods(setups, environments)
    row_names = method_names([[names[index] for index in row] for row in rows])
    method_of = {index: name for row, name in zip(rows, row_names, strict=True) for index in row}
    methods = [method_of[index] for index in range(len(groups))]
    if labels:
        methods = apply_labels(names, methods, labels, len(given))
        names = [method if methods.count(method) == 1 else name for name, method in zip(names, methods, strict=True)]
        if min(len(set(names)), len(set(zip(methods, environments, strict=True)))) < len(groups):
            raise UsageError(f"Experiments on the same environment need different labels. Got {labels!r}.")
    return {
        name: [dataclasses.replace(run, environment=environment, method=method) for run in runs]
        for name, runs, environment, method in zip(names, groups, environments, methods, strict=True)
    }


def _by_setup(directories: Iterable[Path]) -> dict[Setup, list[StoredRun]]:
    """Groups the runs. Those with one setup and one seed are copies, of which the longest is kept."""
    copies: dict[tuple[Setup, object], list[StoredRun]] = collections.defaultdict(list)
    for directory in directories:
        run = StoredRun(directory, read_curves(directory / _METRICS))
        copies[read_setup(directory), replicate_of(directory)].append(run)
    groups = collections.defaultdict(list)
    for (setup, _), runs in copies.items():
        groups[setup].append(longest := max(runs, key=lambda run: run.last_step))
        if others := ", ".join(str(run.directory) for run in runs if run is not longest):
            _LOG.warning("Warning: %s counts once. Its settings and seed are also in %s.", longest.directory, others)
    alone = ", ".join(str(runs[0].directory) for setup, runs in groups.items() if not setup.is_complete)
    if alone and len(groups) > 1:
        _LOG.warning("Warning: these runs do not record all their settings, so each stands alone: %s.", alone)
    return groups


def _tasks(runs: list[StoredRun]) -> frozenset[str]:
    return frozenset(key.partition("/")[2] for metric in (TEAM_SUM, SUCCESS) for key in parts({"": runs}, metric))


def _runs_under(given: str | os.PathLike[str]) -> list[Path]:
    require_local(given)
    root, runs = Path(given).expanduser(), []
    for directory, children, files in os.walk(root):
        children.sort()
        if _METRICS in files:
            runs.append(Path(directory).resolve())
            children.clear()
        elif SEARCH in files and TUNED in children:  # Its trials have one seed each, and many were cut short.
            children[:] = [child for child in children if child in (DEFAULTS, TUNED)]
        # A link may lead to a run, but is followed no further, since it may also lead in a circle.
        links = (Path(directory, child) for child in children)
        runs += [link.resolve() for link in links if link.is_symlink() and (link / _METRICS).is_file()]
    if not runs:
        raise UsageError(f"There is no {_METRICS} in or under {root}. Give a run's directory, or a parent of several.")
    return runs


def by_environment(found: Experiments) -> dict[str, Experiments]:
    """Groups experiments by the name of their environment."""
    groups: dict[str, Experiments] = {}
    for name, runs in found.items():
        groups.setdefault(runs[0].environment, {})[name] = runs
    return groups


def parts(found: Experiments, metric: str) -> list[str]:
    """Returns the keys `<metric>/<name>` that any run has, such as a return's for each task."""
    keys = (key for runs in found.values() for run in runs for key in run.curves)
    return list(dict.fromkeys(key for key in keys if key.startswith(f"{metric}/")))


def shown(found: Experiments, metric: str) -> list[str]:
    """Returns the keys to show for `metric` in one environment, or none if no run has it.

    They are the metric itself, with each side's return beside a team's sum. Runs that lack it show its parts, or in
    place of a return, the reward for each step.
    """
    if not _has(found, metric):
        per_step = metric.removesuffix(TEAM_SUM) + REWARD_PER_STEP
        return parts(found, metric) or [per_step] * _has(found, per_step)
    return [metric, *(parts(found, SIDE) or _opposed_groups(found) if metric == TEAM_SUM else ())]


def require_metric(found: Experiments, metric: str) -> None:
    """Refuses a metric that no run has, or that only some runs of an experiment have.

    A whole experiment may lack it, as a baseline lacks a method's own metric. That is named in a warning.
    """
    without = []
    for group in by_environment(found).values():
        keys = shown(group, metric)
        for name, runs in group.items():
            present = [key for key in keys if _has({name: runs}, key)]
            if not present:
                without.append(name)
            for run in runs if present else ():
                run.curve(present[0])
    if len(without) == len(found):
        found[without[0]][0].curve(metric)
    if without:
        _LOG.warning("Warning: there is no %r in %s.", metric, ", ".join(map(repr, without)))


def _has(found: Experiments, metric: str) -> bool:
    return any(metric in run.curves for runs in found.values() for run in runs)


def _opposed_groups(found: Experiments) -> list[str]:
    """Returns the keys of the groups' returns, if in some run one group gains while another loses."""
    keys = parts(found, GROUP_SUM)
    for run in itertools.chain.from_iterable(found.values()):
        means = [run.curves[key].values.mean() for key in keys if key in run.curves]
        if min(means, default=0) < 0 < max(means):
            return keys
    return []
