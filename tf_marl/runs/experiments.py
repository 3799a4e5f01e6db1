"""Run directories, as sets of learning curves that differ only in their seeds."""

import collections
import dataclasses
import itertools
import json
import logging
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from tf_marl._errors import UsageError, require_local, unknown
from tf_marl._metrics import GROUP_SUM, SIDE, TEAM_SUM
from tf_marl.config.gin_text import experiment_settings

Directories: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

REWARD_PER_STEP = "reward_per_step"

_LOG = logging.getLogger("tf_marl")
_METRICS, _CONFIG = "metrics.jsonl", "config.gin"
_SEED_SUFFIX = re.compile(r"[-_.,= ]*(seed|(?<![a-z])(run|s))?[-_.= ]*\d*$", re.IGNORECASE)


class Curve(NamedTuple):
    """One metric of one run, at rising step counts."""

    steps: np.ndarray
    values: np.ndarray


@dataclasses.dataclass(frozen=True)
class Run:
    """A run's directory, and the curve of each of its metrics."""

    directory: Path
    curves: dict[str, Curve]

    def curve(self, metric: str) -> Curve:
        if metric not in self.curves:
            cause = unknown("metric", metric, sorted(self.curves)) if self.curves else "It has no values yet."
            raise UsageError(f"There is no {metric!r} in {self.directory / _METRICS}. {cause}")
        return self.curves[metric]


Experiments: TypeAlias = dict[str, list[Run]]


def experiments(directories: Directories, labels: Sequence[str] | None = None) -> Experiments:
    """The runs in or under `directories`, by the label of their experiment."""
    given = [directories] if isinstance(directories, str | os.PathLike) else list(directories)
    found = dict.fromkeys(run for directory in given for run in _runs_under(directory))
    if not found:
        raise UsageError("Give at least one run directory.")
    by_config: dict[object, list[Path]] = collections.defaultdict(list)
    for directory in found:
        by_config[_settings(directory)].append(directory)
    groups = list(by_config.values())
    names = _labels(groups)
    if labels:
        names = _renamed(names, labels, in_given_order=len(names) <= len(given))
    return {name: list(map(_read, runs)) for name, runs in zip(names, groups, strict=True)}


def _renamed(names: list[str], labels: Sequence[str], in_given_order: bool) -> list[str]:
    by_name = {old: new for old, _, new in (label.partition("=") for label in labels) if old in names and new}
    is_by_name = len(by_name) == len(labels)
    renamed = [by_name.get(name, name) for name in names] if is_by_name else list(labels)
    if isinstance(labels, str) or not len(set(renamed)) == len(renamed) == len(names):
        raise UsageError(
            f"Give a label of its own to each experiment, as OLD=NEW or in this order: {names}. Got {labels!r}."
        )
    if not (is_by_name or in_given_order):
        pairs = ", ".join(f"{old!r} as {new!r}" for old, new in zip(names, renamed, strict=True))
        _LOG.warning("Warning: the labels go by the order of the folders: %s. Write OLD=NEW to choose.", pairs)
    return renamed


def parts(found: Experiments, metric: str) -> list[str]:
    """The keys `<metric>/<name>` that any run has, such as a return's for each task."""
    keys = (key for runs in found.values() for run in runs for key in run.curves)
    return list(dict.fromkeys(key for key in keys if key.startswith(f"{metric}/")))


def shown(found: Experiments, metric: str) -> list[str]:
    """The keys that stand for `metric`: itself, each side beside a return that they cancel in, or else its parts."""
    runs = [run for own in found.values() for run in own]
    if not any(metric in run.curves for run in runs) and (own_parts := parts(found, metric)):
        return own_parts
    # A method's own metric is missing from its baseline.
    without = [name for name, own in found.items() if not any(metric in run.curves for run in own)]
    for name, own in found.items():
        for run in own if name not in without or len(without) == len(found) else ():
            run.curve(metric)
    if without:
        _LOG.warning("Warning: there is no %r in %s.", metric, ", ".join(map(repr, without)))
    return [metric, *(parts(found, SIDE) or _opposed_groups(found) if metric == TEAM_SUM else ())]


def _opposed_groups(found: Experiments) -> list[str]:
    """Each group's return, if in some run one group gains while another loses."""
    keys = parts(found, GROUP_SUM)
    for run in itertools.chain.from_iterable(found.values()):
        means = [run.curves[key].values.mean() for key in keys if key in run.curves]
        if min(means, default=0) < 0 < max(means):
            return keys
    return []


def _runs_under(given: str | os.PathLike[str]) -> list[Path]:
    require_local(given)
    root, runs = Path(given).expanduser(), []
    for directory, children, files in os.walk(root):
        children.sort()
        if _METRICS in files:
            runs.append(Path(directory).resolve())
            children.clear()
        # A link may lead to a run, but is followed no further, since it may also lead in a circle.
        links = (Path(directory, child) for child in children)
        runs += [link.resolve() for link in links if link.is_symlink() and (link / _METRICS).is_file()]
    if not runs:
        raise UsageError(f"There is no {_METRICS} in or under {root}. Give a run's directory, or a parent of several.")
    return runs


def _settings(directory: Path) -> object:
    """What the runs of one experiment share. A run without a config stands alone."""
    config = directory / _CONFIG
    return frozenset(experiment_settings(config).items()) if config.is_file() else directory


def _labels(groups: Sequence[Sequence[Path]]) -> list[str]:
    """What each group's directory names share, with as many parents as it takes to tell the groups apart."""
    names = [_shared_name(runs) for runs in groups]
    for depth in range(1, max(len(name.parts) for name in names) + 1):
        labels = ["/".join(name.parts[-depth:]) for name in names]
        if len(set(labels)) == len(set(names)):
            break
    return [
        label if labels.count(label) == 1 else f"{label} [{', '.join(run.name for run in runs)}]"
        for label, runs in zip(labels, groups, strict=True)
    ]


def _shared_name(runs: Sequence[Path]) -> Path:
    if len(runs) == 1:
        return runs[0] if _SEED_SUFFIX.sub("", runs[0].name) else runs[0].parent
    names = [run.name for run in runs]
    prefix = os.path.commonprefix(names)  # noqa: RUF071
    stem = prefix if len(set(names)) == 1 else _SEED_SUFFIX.sub("", prefix, count=1)
    parent = Path(os.path.commonpath(runs))
    return parent / stem if stem else parent


def _read(directory: Path) -> Run:
    file = directory / _METRICS
    points: dict[str, dict[float, float]] = collections.defaultdict(dict)
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line) if line.strip() else {}
                for metric, value in row.items():
                    if metric != "env_steps" and isinstance(value, int | float) and math.isfinite(value):
                        steps = float(row["env_steps"])
                        points[metric][steps] = value
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                if lines.read().strip():  # The last line may be torn, by a kill or by a run that is still writing.
                    raise UsageError(f"Line {number} of {file} is not a row of metrics: {error!r}") from error
    return Run(directory, {metric: Curve(*np.array(sorted(own.items()), float).T) for metric, own in points.items()})
