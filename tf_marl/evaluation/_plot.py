"""Learning curves over seeds."""

import itertools
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_marl._errors import UsageError, require_range
from tf_marl._metrics import TEAM_SUM
from tf_marl.evaluation._bootstrap import CONFIDENCE, interquartile_mean, interval
from tf_marl.evaluation._pictures import picture_path, save_picture
from tf_marl.evaluation._tables import printable
from tf_marl.runs.experiments import Curve, Directories, Experiments, experiments, parts, shown

_MOST_POINTS, _MOST_PANELS = 400, 100


class Stretch(NamedTuple):
    """A part of a curve that rests on the same runs throughout. One run alone has no interval."""

    runs: int
    steps: np.ndarray
    centre: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None


def plot(
    run_dirs: Directories,
    out: str | os.PathLike[str],
    metric: str | Sequence[str] = TEAM_SUM,
    *,
    per_task: bool = False,
    labels: Sequence[str] | None = None,
    smooth: float = 0.0,
    title: str | None = None,
) -> None:
    """Draws a metric against environment steps: the interquartile mean over seeds, and its 95% bootstrap interval.

    Runs whose configs differ only in the seed, or in what does not affect learning, form one curve. It is dashed where
    some of them have no data.

    Args:
      run_dirs: Run directories, or parents of them.
      out: The picture to write. Its suffix, such as `.png`, `.svg` or `.pdf`, gives the format.
      metric: A key of `metrics.jsonl`, or several, with a panel for each. Opposed sides get panels beside their sum.
      per_task: Whether each task of a task set gets a panel too.
      labels: A name for each curve, in the order of `run_dirs`, or as `"old=new"`.
      smooth: The width of a moving average over each run, as a share of its steps.
      title: Goes above the panels, in place of a description of the curves.
    """
    target = picture_path(out)
    require_range(0, 1, smooth=smooth)
    found = experiments(run_dirs, labels)
    panels = _panels(found, [metric] if isinstance(metric, str) else metric, per_task)
    if title is None:
        title = f"Interquartile mean over runs, with its {CONFIDENCE:.0%} bootstrap interval"
        title += f", smoothed over {100 * smooth:g}% of the steps" if smooth else ""
    save_picture(lambda: _figure(found, panels, smooth, title), target)


def smoothed(curve: Curve, share: float) -> Curve:
    """A centred moving average. Its window narrows at the ends, so that a steady rise is not bent there."""
    steps, values = curve
    reach = np.minimum(share * (steps[-1] - steps[0]) / 2, np.minimum(steps - steps[0], steps[-1] - steps))
    first, stop = np.searchsorted(steps, steps - reach), np.searchsorted(steps, steps + reach, side="right")
    sums = np.concatenate([[0], np.cumsum(values)])
    return Curve(steps, (sums[stop] - sums[first]) / (stop - first)) if share else curve


def _panels(found: Experiments, metrics: Sequence[str], per_task: bool) -> list[str]:
    panels = [key for metric in metrics for key in (*shown(found, metric), *parts(found, metric) * per_task)]
    if per_task and not any(parts(found, metric) for metric in metrics):
        raise UsageError(f"These runs have no {' or '.join(metrics)} for each task. Were they trained on a task set?")
    if not 0 < len(panels := list(dict.fromkeys(panels))) <= _MOST_PANELS:
        raise UsageError(f"A figure has from 1 to {_MOST_PANELS} panels, and this one would have {len(panels)}.")
    return panels


def _figure(found: Experiments, panels: Sequence[str], smooth: float, title: str) -> Any:
    from matplotlib import colormaps, figure, lines, ticker

    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    width, height = (8, 4.5) if len(panels) == 1 else (4 * columns, 2.8 * rows + 0.7)
    canvas = figure.Figure(figsize=(width, height + 0.11 * len(found)), layout="constrained")
    few = len(found) <= 10
    colours = colormaps["tab10"](range(len(found))) if few else colormaps["turbo"](np.linspace(0, 1, len(found)))
    for index, metric in enumerate(panels):
        axes = canvas.add_subplot(rows, columns, index + 1)
        for runs, colour in zip(found.values(), colours, strict=True):
            if curves := [smoothed(run.curves[metric], smooth) for run in runs if metric in run.curves]:
                for stretch in stretches(curves):
                    _draw(axes, stretch, colour, complete=stretch.runs == len(runs))
        if len(panels) == 1:
            axes.set_ylabel(printable(metric))
        else:
            axes.set_title(printable(metric), fontsize="medium")
        if index + columns >= len(panels):
            axes.set_xlabel("environment steps")
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    canvas.suptitle(printable(title), fontsize="medium")
    # The labels go in afterwards, since a legend drops those that start with "_".
    handles = [lines.Line2D([], [], color=colour, label="curve") for colour in colours]
    legend = canvas.legend(handles=handles, loc="outside lower center", ncols=max(columns, 2), frameon=False)
    for text, (label, runs) in zip(legend.get_texts(), found.items(), strict=True):
        text.set_text(f"{printable(label)} ({len(runs)} run{'s' * (len(runs) > 1)})")
    return canvas


def stretches(runs: Sequence[Curve]) -> list[Stretch]:
    """The curve of some runs, each interpolated between its own rows and never beyond them."""
    grid = np.unique(np.concatenate([run.steps for run in runs]))
    if len(grid) > _MOST_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, _MOST_POINTS).astype(int)]
    edges = np.unique([run.steps[[0, -1]] for run in runs])
    spans = [*itertools.pairwise(edges), *((run.steps[0],) * 2 for run in runs if len(run.steps) == 1)]
    result = []
    for start, stop in dict.fromkeys(spans):
        if present := [run for run in runs if run.steps[0] <= start and stop <= run.steps[-1]]:
            steps = np.union1d(grid[(start < grid) & (grid < stop)], [start, stop])
            values = np.stack([np.interp(steps, *run) for run in present], axis=-1)
            band = interval([values], interquartile_mean) if len(present) > 1 else None
            result.append(Stretch(len(present), steps, interquartile_mean(values), band))
    return result


def _draw(axes: Any, stretch: Stretch, colour: Any, complete: bool) -> None:
    lone = len(stretch.steps) == 1
    axes.plot(stretch.steps, stretch.centre, "o" if lone else "-" if complete else "--", color=colour)
    if stretch.band:
        axes.fill_between(stretch.steps, *stretch.band, color=colour, alpha=0.2, linewidth=2 * lone)
