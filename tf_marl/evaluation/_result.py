"""The episodes of an evaluation, and their summaries."""

import dataclasses
import functools
import json
from typing import Any

import numpy as np

from tf_marl.evaluation._metrics import SUCCESS, TEAM_SUM, flat_metrics, measures
from tf_marl.evaluation._statistics import CONFIDENCE, interval
from tf_marl.teams import Team


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """What each episode gave. `str()` makes a table of it. Without a task set, the axis of tasks has length 1.

    Attributes:
      team: The environment's team, which names the agents and the tasks.
      returns: `[tasks, episodes, agents]`, undiscounted.
      lengths: `[tasks, episodes]`, in environment steps.
      successes: bool `[tasks, episodes]`: whether any frame flagged success.
    """

    team: Team
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray

    @property
    def episodes(self) -> int:
        """How many were played, for each task on a task set."""
        return self.lengths.shape[1]

    def metrics(self) -> dict[str, float]:
        """The means, under the names that `EpisodeTracker.flush` gives them."""
        return flat_metrics({name: values.mean(1) for name, values in self._measures().items()}, list(self.team.tasks))

    def to_json(self) -> str:
        """The means as strict JSON, each with the `low` and `high` end of its 95% interval: `null` for one episode."""
        return json.dumps(self._summary, indent=2, allow_nan=False)

    def __str__(self) -> str:
        summary = self._summary
        rows = [(name, summary[name]) for name in self._measures()]
        rows += [(f"return of {agent}", estimate) for agent, estimate in summary["agents"].items()]
        for task, own in summary.get("tasks", {}).items():
            rows += [(f"{name}/{task}", own[name]) for name in (TEAM_SUM, SUCCESS) if name in own]
        title = f"{self.episodes:,} episode{'s' * (self.episodes > 1)}{' per task' * bool(self.team.tasks)}"
        table = [(title, "mean", f"{CONFIDENCE:.0%} interval")]
        for name, estimate in rows:
            span = "" if estimate["low"] is None else f"{estimate['low']:.3f} to {estimate['high']:.3f}"
            table.append((name if name.isprintable() else repr(name), f"{estimate['mean']:.3f}", span))
        first, second, third = (max(map(len, column)) for column in zip(*table, strict=True))
        return "\n".join(f"{a:<{first}}  {b:>{second}}  {c:>{third}}".rstrip() for a, b, c in table)

    def _measures(self) -> dict[str, np.ndarray]:
        starts = np.cumsum([0, *(group.size for group in self.team.groups.values())])[:-1]
        return measures(self.team, np.add.reduceat(self.returns, starts, axis=-1), self.lengths, self.successes)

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

        tasks = {task: scope(index + 1) for index, task in enumerate(self.team.tasks)}
        return {"episodes": self.episodes, "confidence": CONFIDENCE, **scope(0), **({"tasks": tasks} if tasks else {})}


def _stratified_means(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean over equally weighted tasks, and then each task's own."""
    means = [task.mean(axis) for task in tasks]
    return np.stack([np.mean(means, axis=0), *means])
