"""Learning curves over seeds."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_marl._errors import UsageError, require_choice
from tf_marl.evaluation._metrics import TEAM_SUM
from tf_marl.evaluation._runs import Run, experiments
from tf_marl.evaluation._statistics import CONFIDENCE, interval

_MOST_POINTS = 400


class Stretch(NamedTuple):
    """A part of a curve that rests on the same runs throughout. One run alone has no interval."""

    runs: int
    steps: np.ndarray
    centre: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None


def plot(
    run_dirs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    metric: str = TEAM_SUM,
) -> None:
    """Draws a metric against environment steps: the interquartile mean over seeds, and its 95% bootstrap interval.

    Runs whose configs differ only in the seed, the steps or the workers form one curve. It is dashed where some of
    them have no data.

    Args:
      run_dirs: Run directories, or parents of them.
      out: The picture to write. Its suffix, such as `.png`, `.svg` or `.pdf`, gives the format.
      metric: A key of `metrics.jsonl`.
    """
    from matplotlib import colormaps, figure, lines, ticker

    canvas, target = figure.Figure(figsize=(8, 4.5), layout="constrained"), Path(out)
    require_choice("picture format", target.suffix.lower(), [f".{x}" for x in canvas.canvas.get_supported_filetypes()])
    curves = experiments([run_dirs] if isinstance(run_dirs, str | os.PathLike) else run_dirs, metric)
    axes, palette = canvas.subplots(), colormaps["tab10" if len(curves) <= 10 else "turbo"]
    colours = palette(np.arange(len(curves)) if len(curves) <= 10 else np.linspace(0, 1, len(curves)))
    for runs, colour in zip(curves.values(), colours, strict=True):
        for stretch in stretches(runs):
            _draw(axes, stretch, colour, complete=stretch.runs == len(runs))

    axes.set_title(f"Interquartile mean over runs, with its {CONFIDENCE:.0%} bootstrap interval", fontsize="medium")
    axes.set_xlabel("environment steps")
    axes.set_ylabel(metric, parse_math=False)
    axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    # The labels go in afterwards, since a legend drops those that start with "_".
    handles = [lines.Line2D([], [], color=colour, label="curve") for colour in colours]
    legend = canvas.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    canvas.set_figheight(4.5 + 0.11 * len(curves))
    for text, (label, runs) in zip(legend.get_texts(), curves.items(), strict=True):
        text.set(text=f"{label} ({len(runs)} run{'s' * (len(runs) > 1)})", parse_math=False)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        canvas.savefig(target, dpi=150, bbox_inches="tight")
    except OSError as error:
        raise UsageError(f"Cannot write {target}: {error}") from error


def stretches(runs: Sequence[Run]) -> list[Stretch]:
    """The curve of some runs, each interpolated between its own rows and never beyond them."""
    from scipy import stats

    def interquartile_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.trim_mean(values, 0.25, axis)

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
