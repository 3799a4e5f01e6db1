"""The picture of a search: how it went, and which settings mattered."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tf_marl._metrics import signed
from tf_marl.evaluation.tables import printable
from tf_marl.studies._journal import FAILED, FINISHED, PRUNED, Trial
from tf_marl.studies._result import SearchResult
from tf_marl.studies._space import Parameter

_COLUMNS = 3
# A trial without a score is marked at the foot of its panel.
_UNSCORED = {PRUNED: {"marker": "v", "color": "tab:gray"}, FAILED: {"marker": "x", "color": "tab:red"}}


def search_figure(
    result: SearchResult, space: Sequence[Parameter], trials: Sequence[Trial], importances: Mapping[str, float]
) -> Any:
    """Draws the scores in order, each parameter's importance, and the scores against each parameter."""
    from matplotlib import figure, ticker

    space = sorted(space, key=lambda parameter: -importances.get(parameter.name, 0.0))
    rows = math.ceil(len(space) / _COLUMNS)
    canvas: Any = figure.Figure(figsize=(11, 3.4 + 2.5 * rows), layout="constrained")
    top, bottom = canvas.subfigures(2, 1, height_ratios=[3.1, 2.5 * rows])
    history, shares = top.subplots(1, 2, width_ratios=[3, 2])

    _draw_trials(history, result, trials, lambda trial: trial.number)
    name, sign = signed(result.metric)
    scored = {trial.number: trial.score for trial in trials if trial.score is not None}
    so_far = list(itertools.accumulate(scored.values(), max if sign > 0 else min))
    history.step([*scored, len(trials) - 1], [*so_far, so_far[-1]], where="post", linewidth=1, label="best so far")
    history.set(xlabel="trial", ylabel=printable(name))
    history.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    canvas.legend(*history.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    _draw_importances(shares, importances)

    for index, parameter in enumerate(space):
        axes = bottom.add_subplot(rows, _COLUMNS, index + 1)
        _draw_parameter(axes, result, trials, parameter)
        axes.set_ylabel(printable(name) * (index % _COLUMNS == 0))
    return canvas


def _draw_importances(axes: Any, importances: Mapping[str, float]) -> None:
    if not importances:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "Too few different scores to tell\nwhich settings mattered", ha="center", va="center")
        return
    axes.bar_label(axes.barh(list(importances), list(importances.values()), 0.6), fmt="{:.0%}", padding=3)
    axes.set_title("Which settings mattered", fontsize="medium")
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _draw_parameter(axes: Any, result: SearchResult, trials: Sequence[Trial], parameter: Parameter) -> None:
    from matplotlib import ticker

    axes.set_xlabel(parameter.name)
    if parameter.kind == "log":
        axes.set_xscale("log")
        axes.minorticks_off()
        low, high = parameter.values
        axes.set_xticks(ticks := np.geomspace(low, high, 3), [f"{x:.3g}" for x in ticks])
    elif parameter.is_whole:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    if parameter.kind != "choice":
        return _draw_trials(axes, result, trials, lambda trial: trial.values[parameter.name])
    choices = list(map(repr, parameter.values))
    _draw_trials(axes, result, trials, lambda trial: choices.index(repr(trial.values[parameter.name])))
    slant = {"rotation": 30, "ha": "right"} if len("".join(choices)) > 30 else {}
    axes.set_xticks(range(len(choices)), choices, **slant)
    axes.set_xlim(-0.5, len(choices) - 0.5)


def _draw_trials(axes: Any, result: SearchResult, trials: Sequence[Trial], x_of: Callable[[Trial], float]) -> None:
    finished, best = [trial for trial in trials if trial.state == FINISHED], trials[result.trial]
    axes.scatter(list(map(x_of, finished)), [trial.score for trial in finished], s=18, alpha=0.7, label=FINISHED)
    axes.scatter(x_of(best), best.score, s=130, marker="*", color="tab:orange", label="best", zorder=3)
    if defaults := result.estimates["defaults"]:
        axes.axhline(defaults.value, color="black", linestyle=":", linewidth=1, label="defaults")
    axes.margins(y=0.15)
    for state, style in _UNSCORED.items():
        if xs := [x_of(trial) for trial in trials if trial.state == state]:
            axes.plot(xs, np.full(len(xs), 0.04), transform=axes.get_xaxis_transform(), ls="", label=state, **style)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
