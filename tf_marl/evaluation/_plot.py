"""Learning curves over seeds."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tf_marl._errors import UsageError, require_range
from tf_marl._metrics import TEAM_SUM
from tf_marl.evaluation.pictures import picture_path, save_picture, write_file
from tf_marl.evaluation.statistics import CONFIDENCE, interquartile_mean, interval_over_runs, is_share
from tf_marl.evaluation.tables import format_csv, printable
from tf_marl.runs.curves import Curve
from tf_marl.runs.experiments import Directories, Experiments, by_environment, experiments, parts, require_metric, shown

_MOST_POINTS, _MOST_PANELS = 400, 100
_RAGGED_SHARE = 0.05


class Stretch(NamedTuple):
    """A part of a curve that rests on the same runs throughout. One run alone has no band."""

    runs: int
    steps: np.ndarray
    centre: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None


class _Panel(NamedTuple):
    """One metric in one environment, with the curve of each run by method."""

    environment: str
    metric: str
    curves: dict[str, list[Curve]]


def plot(
    run_dirs: Directories,
    out: str | os.PathLike[str],
    metric: str | Sequence[str] = TEAM_SUM,
    *,
    per_task: bool = False,
    labels: Sequence[str] | None = None,
    smooth: float = 0.0,
    title: str | None = None,
    ylabel: str | None = None,
) -> None:
    """Draws a metric against environment steps: the interquartile mean over seeds, and its 95% interval.

    Runs whose configs differ only in the seed, or in what does not affect learning, form one curve. It is dashed where
    some of them have no data. Each environment has its own panels.

    Args:
      run_dirs: Run directories, or parents of them.
      out: The file to write. Its suffix gives the format: `.png`, `.svg` or `.pdf`, or `.csv` for the curves' numbers.
      metric: A key of `metrics.jsonl`, or several, with a panel for each. Opposed sides get panels beside their sum.
        Runs that have no return show `reward_per_step`.
      per_task: Whether each task of a task set gets a panel too.
      labels: A name for each curve, in the order of `run_dirs`, or as `"old=new"`.
      smooth: The width of a moving average over each run, as a share of its steps.
      title: Goes above the panels, in place of a description of the curves.
      ylabel: Names the vertical axes, in place of the metric.
    """
    target = picture_path(out, also=[".csv"])
    require_range(0, 1, smooth=smooth)
    is_table = target.suffix.lower() == ".csv"
    if is_table and (title or ylabel):
        raise UsageError("A CSV file has no place for a title or a ylabel. Leave them out, or write a picture.")
    panels = _panels(experiments(run_dirs, labels), [metric] if isinstance(metric, str) else metric, per_task, smooth)
    if is_table:
        return write_file(target, lambda new: new.write_text(format_csv(_rows(panels)) + "\n", "utf-8"))
    if title is None:
        title = f"Interquartile mean over runs, with its {CONFIDENCE:.0%} interval"
        title += f", smoothed over {100 * smooth:g}% of the steps" if smooth else ""
    save_picture(lambda: _figure(panels, title, ylabel), target)


def smoothed(curve: Curve, share: float) -> Curve:
    """Returns a centred moving average. Its window narrows at the ends, so that a steady rise is not bent there."""
    steps, values = curve
    reach = np.minimum(share * (steps[-1] - steps[0]) / 2, np.minimum(steps - steps[0], steps[-1] - steps))
    first, stop = np.searchsorted(steps, steps - reach), np.searchsorted(steps, steps + reach, side="right")
    sums = np.concatenate([[0], np.cumsum(values)])
    # Rounding in the sums must not carry a share past 1.
    means = np.clip((sums[stop] - sums[first]) / (stop - first), values.min(), values.max())
    return Curve(steps, means) if share else curve


def stretches(runs: Sequence[Curve], share: bool = False) -> list[Stretch]:
    """Combines the curves of some runs. Each is interpolated between its own rows, and never extended.

    Seeds of one experiment start and end some steps apart. Such ragged ends are left out.
    """
    grid = np.unique(np.concatenate([run.steps for run in runs]))
    if len(grid) > _MOST_POINTS:
        grid = grid[np.linspace(0, len(grid) - 1, _MOST_POINTS).astype(int)]
    edges = np.unique([run.steps[[0, -1]] for run in runs])
    first, last = max(run.steps[0] for run in runs), min(run.steps[-1] for run in runs)
    if first < last:
        margin = _RAGGED_SHARE * (last - first)
        edges = edges[edges >= first] if first - edges[0] <= margin else edges
        edges = edges[edges <= last] if edges[-1] - last <= margin else edges
    spans = [*itertools.pairwise(edges), *((run.steps[0],) * 2 for run in runs if len(run.steps) == 1)]
    result = []
    for start, stop in dict.fromkeys(spans):
        if present := [run for run in runs if run.steps[0] <= start and stop <= run.steps[-1]]:
            steps = np.union1d(grid[(start < grid) & (grid < stop)], [start, stop])
            values = np.stack([np.interp(steps, *run) for run in present], axis=-1)
            band = interval_over_runs(values, share) if len(present) > 1 else None
            result.append(Stretch(len(present), steps, interquartile_mean(values), band))
    return result


def _panels(found: Experiments, metrics: Sequence[str], per_task: bool, smooth: float) -> list[_Panel]:
    for metric in metrics:
        require_metric(found, metric)
    if per_task and not any(parts(found, metric) for metric in metrics):
        raise UsageError(f"These runs have no {' or '.join(metrics)} for each task. Were they trained on a task set?")
    panels = []
    for environment, group in by_environment(found).items():
        for key in dict.fromkeys(key for x in metrics for key in (*shown(group, x), *parts(group, x) * per_task)):
            panels.append(panel := _Panel(environment, key, {}))
            for run in itertools.chain.from_iterable(group.values()):
                if key in run.curves:
                    panel.curves.setdefault(run.method, []).append(smoothed(run.curves[key], smooth))
    if not 0 < len(panels) <= _MOST_PANELS:
        raise UsageError(f"A figure has from 1 to {_MOST_PANELS} panels, and this one would have {len(panels)}.")
    return panels


def _rows(panels: Sequence[_Panel]) -> Iterator[list[Any]]:
    yield ["environment", "method", "metric", "env_steps", "runs", "value", "low", "high"]
    for environment, metric, by_method in panels:
        for method, curves in by_method.items():
            points: dict[int, list[Any]] = {}
            # Where two stretches meet, the one with more runs counts.
            for runs, steps, centre, band in sorted(stretches(curves, is_share(metric)), key=lambda x: x.runs):
                numbers = np.transpose([centre, *(band or np.full([2, len(steps)], None))]).tolist()
                points |= {round(step): [runs, *own] for step, own in zip(steps, numbers, strict=True)}
            yield from ([environment, method, metric, step, *points[step]] for step in sorted(points))


def _figure(panels: Sequence[_Panel], title: str, ylabel: str | None) -> Any:
    from matplotlib import colormaps, figure, lines

    counts: dict[str, list[int]] = {}
    for panel in panels:
        for method, curves in panel.curves.items():
            counts.setdefault(method, []).append(len(curves))
    few = len(counts) <= 10
    palette = colormaps["tab10"](range(len(counts))) if few else colormaps["turbo"](np.linspace(0, 1, len(counts)))
    colours = dict(zip(counts, palette, strict=True))

    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    width, height = (8, 4.5) if len(panels) == 1 else (4 * columns, 2.8 * rows + 0.7)
    canvas = figure.Figure(figsize=(width, height + 0.11 * len(counts)), layout="constrained")
    has_environments = len({panel.environment for panel in panels}) > 1
    has_metrics = len({panel.metric for panel in panels}) > 1
    for index, panel in enumerate(panels):
        axes = canvas.add_subplot(rows, columns, index + 1)
        _draw(axes, panel, colours)
        heading = [panel.environment] * has_environments + [panel.metric] * has_metrics
        axes.set_title("\n".join(map(printable, heading)), fontsize="medium")
        if index % columns == 0 and (ylabel is not None or not has_metrics):
            axes.set_ylabel(printable(panel.metric if ylabel is None else ylabel))
        if index + columns >= len(panels):
            axes.set_xlabel("environment steps")
    canvas.suptitle(printable(title), fontsize="medium")

    # The labels go in afterwards, since a legend drops those that start with "_".
    handles = [lines.Line2D([], [], color=colour, label="curve") for colour in palette]
    legend = canvas.legend(handles=handles, loc="outside lower center", ncols=max(columns, 2), frameon=False)
    for text, (method, own) in zip(legend.get_texts(), counts.items(), strict=True):
        runs = " to ".join(map(str, sorted({min(own), max(own)})))
        text.set_text(f"{printable(method)} ({runs} run{'s' * (runs != '1')})")
    return canvas


def _draw(axes: Any, panel: _Panel, colours: dict[str, Any]) -> None:
    from matplotlib import ticker

    for method, curves in panel.curves.items():
        for runs, steps, centre, band in stretches(curves, is_share(panel.metric)):
            is_point = len(steps) == 1
            axes.plot(steps, centre, "o" if is_point else "-" if runs == len(curves) else "--", color=colours[method])
            if band:
                axes.fill_between(steps, *band, color=colours[method], alpha=0.2, linewidth=2 * is_point)
    # With two or three runs, a band can be so wide that the curves would look flat.
    values = np.concatenate([curve.values for curves in panel.curves.values() for curve in curves])
    if margin := np.ptp(values) / 4:
        bottom, top = axes.get_ylim()
        axes.set_ylim(max(bottom, values.min() - margin), min(top, values.max() + margin))
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
