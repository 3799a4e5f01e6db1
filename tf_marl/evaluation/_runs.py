"""Run directories, as sets of learning curves that differ only in their seeds."""

import collections
import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_marl._errors import UsageError, unknown

_METRICS, _CONFIG = "metrics.jsonl", "config.gin"
# The lines in which the runs of one experiment may differ. `total_updates` follows from the steps, and a comment with
# a binding in it records a value that was given from Python.
_INCIDENTAL = re.compile(r"(#.*: )?([\w.]+\.)?train\.(seed|steps|workers|ray)\s*=|total_updates\s*=|#(?!.* = )")
_SEED_SUFFIX = re.compile(r"[-_.,= ]*(seed|(?<![a-z])(run|s))?[-_.= ]*\d*$", re.IGNORECASE)


class Run(NamedTuple):
    """One metric of one run, at rising step counts."""

    steps: np.ndarray
    values: np.ndarray


def experiments(directories: Iterable[str | os.PathLike[str]], metric: str) -> dict[str, list[Run]]:
    """The runs in or under `directories`, by the label of their experiment."""
    found = dict.fromkeys(run for directory in directories for run in _runs_under(Path(directory)))
    if not found:
        raise UsageError("Give at least one run directory.")
    by_config: dict[object, list[Path]] = collections.defaultdict(list)
    for directory in found:
        by_config[_settings(directory)].append(directory)
    groups = list(by_config.values())
    return {label: [_read(run, metric) for run in runs] for label, runs in zip(_labels(groups), groups, strict=True)}


def _runs_under(root: Path) -> list[Path]:
    runs = []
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
    if not (directory / _CONFIG).is_file():
        return directory
    text = (directory / _CONFIG).read_text(encoding="utf-8-sig", errors="replace")
    lines = (line.strip() for line in text.replace("\\\n", "").splitlines())
    return frozenset(line for line in lines if line and not _INCIDENTAL.match(line))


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


def _read(directory: Path, metric: str) -> Run:
    file, points = directory / _METRICS, {}
    known: set[str] = set()
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line) if line.strip() else {}
                known.update(row.keys())
                if isinstance(row.get(metric), int | float) and math.isfinite(row[metric]):
                    points[float(row["env_steps"])] = row[metric]
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                if lines.read().strip():  # The last line may be torn, by a kill or by a run that is still writing.
                    raise UsageError(f"Line {number} of {file} is not a row of metrics: {error!r}") from error
    if not points:
        cause = unknown("metric", metric, sorted(known)) if known and metric not in known else "It has no values yet."
        raise UsageError(f"Cannot plot {metric!r} from {file}. {cause}")
    return Run(*np.array(sorted(points.items()), float).T)
