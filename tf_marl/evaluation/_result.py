"""The episodes of an evaluation, and their summaries."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_marl._metrics import INFO, SUCCESS, TEAM_SUM, flat_metrics, measures, outcomes
from tf_marl.evaluation._statistics import CONFIDENCE, estimate, interval
from tf_marl.evaluation._tables import as_text, printable, significant
from tf_marl.teams import Team


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """What each episode gave. `str()` makes a table of it. Without a task set, the axis of tasks has length 1.

    Attributes:
      team: The environment's team, which names the agents and the tasks.
      returns: `[tasks, episodes, agents]`, undiscounted.
      lengths: `[tasks, episodes]`, in environment steps.
      successes: bool `[tasks, episodes]`: whether any frame flagged success.
      info: The environment's own numbers by key, each `[tasks, episodes]`, with NaN where an episode gave none.
      actions: `"greedy"`, `"sampled"`, `"scripted"` or `"random"`, or `None` if that is not known.
      same_game: Whether all the episodes of each task showed the same observations, actions and rewards.
      baselines: Evaluations to compare with, by their `actions`.
      fixed: The agents in fixed seats. If there are any, the others' wins, draws and losses against them are measured.
      exploitability: The policy's, if it has been computed.
    """

    team: Team
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray
    info: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    actions: str | None = None
    same_game: bool = False
    baselines: Mapping[str, "Evaluation"] = dataclasses.field(default_factory=dict)
    fixed: tuple[str, ...] = ()
    exploitability: float | None = None

    @property
    def episodes(self) -> int:
        """How many were played, for each task on a task set."""
        return self.lengths.shape[1]

    def metrics(self) -> dict[str, float]:
        """The means, under the names that `EpisodeTracker.flush` gives them."""
        tasks = list(self.team.tasks)
        metrics = flat_metrics({name: values.mean(1) for name, values in self._measures().items()}, tasks)
        for name, by_task in self._given_info().items():
            means = {task: float(values.mean()) for task, values in by_task.items()}
            metrics[name] = float(np.mean(list(means.values())))
            metrics |= {f"{name}/{tasks[task]}": mean for task, mean in means.items() if tasks}
        return metrics

    def to_json(self) -> str:
        """The means as strict JSON, each with the `low` and `high` end of its 95% interval: `null` for one episode."""
        baselines = {"baselines": {name: x._summary for name, x in self.baselines.items()}} if self.baselines else {}
        return json.dumps(self._summary | baselines, indent=2, allow_nan=False)

    def __str__(self) -> str:
        title = f"{self.episodes:,} episode{'s' * (self.episodes > 1)}{' per task' * bool(self.team.tasks)}"
        spans = self.episodes > 1 and not self.same_game
        others = [baseline._rows() for baseline in self.baselines.values()]
        head = [title, f"{self.actions or ''} mean".lstrip(), f"{CONFIDENCE:.0%} interval" * spans]
        table = [[*head, *(f"{name} mean" for name in self.baselines)]]
        for name, own in self._rows().items():
            mean, *ends = significant(*(x for x in own.values() if x is not None))
            beside = [significant(other[name]["mean"])[0] if name in other else "" for other in others]
            table.append([name, mean, " to ".join(ends) * spans, *beside])
        note = "Every episode was the same game, so there is no interval: this is the result of one episode."
        note += " Sampled actions would vary it." * (self.actions == "greedy" and bool(self.fixed))
        lines = [as_text(table), *[note] * self.same_game]
        if self.fixed:
            judged = ", ".join(printable(agent) for agent in self.team.agents if agent not in self.fixed)
            lines.append(f"Each column has its player as {judged}, whose wins, draws and losses these are.")
        if self.info:
            lines.append("Unless `Adapter.info` says otherwise, `info/` is the agents' mean at the last step.")
        if self.exploitability is not None:
            lines.append(f"The exploitability of its probabilities is {significant(self.exploitability)[0]}.")
        return "\n".join(lines)

    def _rows(self) -> dict[str, dict[str, Any]]:
        summary, info = self._summary, self._given_info()
        rows = {name: summary[name] for name in (*self._measures(), *info)}
        rows |= {f"return of {agent}": own for agent, own in summary["agents"].items()}
        for task, own in summary.get("tasks", {}).items():
            rows |= {f"{name}/{task}": own[name] for name in (TEAM_SUM, SUCCESS, *info) if name in own}
        return rows

    def _given_info(self) -> dict[str, dict[int, np.ndarray]]:
        """By metric and task id, the values of the episodes that gave one."""
        given = {f"{INFO}/{key}": [x[np.isfinite(x)].astype(float) for x in table] for key, table in self.info.items()}
        by_task = {name: {task: x for task, x in enumerate(rows) if x.size} for name, rows in given.items()}
        return {name: own for name, own in by_task.items() if own}

    def _measures(self) -> dict[str, np.ndarray]:
        starts = np.cumsum([0, *(group.size for group in self.team.groups.values())])[:-1]
        named = measures(self.team, np.add.reduceat(self.returns, starts, axis=-1), self.lengths, self.successes)
        if not self.fixed:
            return named
        is_fixed = np.isin(self.team.agents, self.fixed)
        return named | outcomes(self.returns[..., ~is_fixed].mean(-1), self.returns[..., is_fixed].mean(-1))

    @functools.cached_property
    def _summary(self) -> dict[str, Any]:
        named = self._measures()
        samples = list(np.stack([*named.values(), *np.moveaxis(self.returns, -1, 0)], axis=1, dtype=float))
        means = _stratified_means(*samples)
        low, high = interval(samples, _stratified_means) if self.episodes > 1 else np.full([2, *means.shape], None)

        def scope(row: int) -> dict[str, Any]:
            ends = zip(means[row].tolist(), low[row].tolist(), high[row].tolist(), strict=True)
            estimates = [dict(zip(("mean", "low", "high"), each, strict=True)) for each in ends]
            agents = dict(zip(self.team.agents, estimates[len(named) :], strict=True))
            return {**dict(zip(named, estimates, strict=False)), "agents": agents}

        summary, tasks = scope(0), {task: scope(index + 1) for index, task in enumerate(self.team.tasks)}
        for name, by_task in self._given_info().items():
            summary[name] = _mean_of(*by_task.values())
            for index, values in by_task.items() if tasks else ():
                tasks[self.team.tasks[index]][name] = _mean_of(values)
        facts: dict[str, Any] = {"episodes": self.episodes, "actions": self.actions, "same_game": self.same_game}
        facts |= {} if self.exploitability is None else {"exploitability": self.exploitability}
        return {**facts, "confidence": CONFIDENCE, **summary, **({"tasks": tasks} if tasks else {})}


def _mean_of(*tasks: np.ndarray) -> dict[str, float | None]:
    mean, low, high = estimate(tasks, lambda *each, axis: _stratified_means(*each, axis=axis)[0])
    return {"mean": mean, "low": low, "high": high}


def _stratified_means(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean over equally weighted tasks, and then each task's own."""
    means = [task.mean(axis) for task in tasks]
    return np.stack([np.mean(means, axis=0), *means])
