"""The episodes of an evaluation, and their summaries."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf_marl._errors import UsageError, require_choice
from tf_marl._metrics import INFO, OWN_SUM, REWARD_PER_STEP, SUCCESS, TEAM_SUM, measures, outcomes
from tf_marl.evaluation.limits import LimitResult, breach, is_over
from tf_marl.evaluation.statistics import CONFIDENCE, Bounds, MeanInterval, is_share, mean_over_episodes
from tf_marl.evaluation.tables import format_table, mean_and_interval, printable, significant
from tf_marl.teams import Team


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The results of each episode. `str()` makes a table of them. Without a task set, the axis of tasks has length 1.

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
      endless: Whether the environment never ends, so that each episode was cut off. It adds `reward_per_step`.
      against: Another player's evaluation on the same episodes. The table and the JSON then show the `difference`.
      truncated: bool `[tasks, episodes]`: whether a time limit ended the episode, if that is known.
      limits: By key of `info`, the most that its mean may be.
      unfinished: How many episodes `max_steps` cut off. If any, no limit counts as met.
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
    endless: bool = False
    against: "Evaluation | None" = None
    truncated: np.ndarray | None = None
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    unfinished: int = 0

    @property
    def episodes(self) -> int:
        """The number of episodes, for each task on a task set."""
        return self.lengths.shape[1]

    def metrics(self) -> dict[str, float]:
        """Returns the means, under the names that `EpisodeTracker.flush` gives them."""
        return {name: float(np.mean([x.mean() for x in _given(table)])) for name, table in self._values.items()}

    def estimate(self, metric: str = TEAM_SUM) -> MeanInterval:
        """Returns the mean of one of the `metrics`, with the ends of its 95% interval."""
        require_choice("metric", metric, self._values)
        return self._estimate(metric, self._values[metric])

    def limit_results(self) -> dict[str, LimitResult]:
        """Returns for each limit a dict of `limit`, the cost's `mean`, `low` and `high`, `share_over` and `met`.

        If episodes were cut off, their whole costs are not known. `met` is then false, and `unfinished` counts them.
        """
        results = {}
        for key, limit in self.limits.items():
            mean, low, high = self.estimate(name := f"{INFO}/{key}")
            share = float(np.mean([is_over(x, limit).mean() for x in _given(self._values[name])]))
            met = not (self.unfinished or is_over(mean, limit))
            results[key] = LimitResult(limit=float(limit), mean=mean, low=low, high=high, share_over=share, met=met)
            if self.unfinished:
                results[key]["unfinished"] = self.unfinished
        return results

    def difference(self, other: "Evaluation") -> dict[str, MeanInterval]:
        """Returns each metric's mean less that of `other`, which played the same episodes, with its 95% interval.

        The episodes are paired, so the luck that both had cancels.
        """
        if (self.episodes, self.team.tasks) != (other.episodes, other.team.tasks):
            raise UsageError("Only evaluations of the same episodes can be paired. These differ in number or in tasks.")
        differences = {}
        for name, ours in self._values.items():
            if name in other._values and (paired := _given(ours - (theirs := other._values[name]))):
                are_flags = self._are_flags(name, ours) and other._are_flags(name, theirs)
                varies = not (self.same_game and other.same_game)
                differences[name] = mean_over_episodes(paired, (-1, 1) if are_flags and varies else None)
        return differences

    def to_json(self) -> str:
        """Returns the means as strict JSON, each with the `low` and `high` end of its 95% interval, or `null`."""
        summary = self._summary()
        if self.baselines:
            summary["baselines"] = {name: baseline._summary() for name, baseline in self.baselines.items()}
        if self.against:
            summary["against"] = self.against._summary()
            summary["difference"] = {name: _as_dict(x) for name, x in self.difference(self.against).items()}
        return json.dumps(summary, indent=2, allow_nan=False)

    def __str__(self) -> str:
        lines = [self._table(), *self._notes()]
        if self.limits:
            lines += ["", self._limit_table()]
        if self.against:
            lines += ["", *self._comparison(self.against)]
        return "\n".join(lines)

    @functools.cached_property
    def _measures(self) -> dict[str, np.ndarray]:
        """Each metric's `[tasks, episodes]` values, with NaN where an episode gave none."""
        starts = np.cumsum([0, *(group.size for group in self.team.groups.values())])[:-1]
        named = measures(self.team, np.add.reduceat(self.returns, starts, axis=-1), self.lengths, self.successes)
        if self.endless:
            named[REWARD_PER_STEP] = named[TEAM_SUM] / self.lengths
        if self.fixed:
            is_fixed = np.isin(self.team.agents, self.fixed)
            named[OWN_SUM] = self.returns[..., ~is_fixed].sum(-1)
            named |= outcomes(self.returns[..., ~is_fixed].mean(-1), self.returns[..., is_fixed].mean(-1))
        named |= {f"{INFO}/{key}": table for key, table in self.info.items() if np.isfinite(table).any()}
        return {name: np.asarray(table, float) for name, table in named.items()}

    @functools.cached_property
    def _values(self) -> dict[str, np.ndarray]:
        """The measures, and then those that each task reports on its own, as `[1, episodes]`."""
        own = [name for name in self._measures if name in (TEAM_SUM, SUCCESS) or name.startswith(f"{INFO}/")]
        by_task = {
            f"{name}/{task}": self._measures[name][[index]]
            for index, task in enumerate(self.team.tasks)
            for name in own
        }
        return self._measures | {name: table for name, table in by_task.items() if _given(table)}

    def _are_flags(self, name: str, table: np.ndarray) -> bool:
        """Returns whether each episode gives 0 or 1, so that an outcome that was never seen still has a known size."""
        if name.startswith(f"{INFO}/"):
            return bool(np.isin(table[np.isfinite(table)], (0, 1)).all())
        pays_for_success = self.team.reports_success and np.array_equal(self._measures[TEAM_SUM], self.successes)
        return is_share(name) or (name.partition("/")[0] == TEAM_SUM and pays_for_success)

    def _estimate(self, name: str, table: np.ndarray) -> MeanInterval:
        bounds: Bounds | None = (0, 1) if self._are_flags(name, table) and not self.same_game else None
        return mean_over_episodes(_given(table), bounds)

    def _agents(self, tasks: slice = slice(None)) -> dict[str, MeanInterval]:
        returns = np.moveaxis(self.returns[tasks], -1, 0)
        return {agent: mean_over_episodes(list(own)) for agent, own in zip(self.team.agents, returns, strict=True)}

    def _summary(self) -> dict[str, Any]:
        def of(tasks: slice) -> dict[str, Any]:
            tables = {name: table[tasks] for name, table in self._measures.items() if _given(table[tasks])}
            metrics = {name: _as_dict(self._estimate(name, table)) for name, table in tables.items()}
            return metrics | {"agents": {agent: _as_dict(x) for agent, x in self._agents(tasks).items()}}

        summary: dict[str, Any] = {"episodes": self.episodes, "actions": self.actions, "same_game": self.same_game}
        if self.exploitability is not None:
            summary["exploitability"] = self.exploitability
        summary |= {"confidence": CONFIDENCE, **of(slice(None))}
        if self.limits:
            summary["limits"] = self.limit_results()
        if self.team.tasks:
            summary["tasks"] = {task: of(slice(index, index + 1)) for index, task in enumerate(self.team.tasks)}
        return summary

    def _rows(self) -> dict[str, MeanInterval]:
        rows = {name: self.estimate(name) for name in self._measures}
        rows |= {f"return of {agent}": own for agent, own in self._agents().items()}
        return rows | {name: self.estimate(name) for name in self._values if name not in rows}

    def _table(self) -> str:
        title = f"{self.episodes:,} episode{'s' * (self.episodes > 1)}{' per task' * bool(self.team.tasks)}"
        has_intervals = self.episodes > 1 and not self.same_game
        others = [baseline._rows() for baseline in self.baselines.values()]
        head = [title, f"{self.actions or ''} mean".lstrip(), f"{CONFIDENCE:.0%} interval" * has_intervals]
        table = [[*head, *(f"{name} mean" for name in self.baselines)]]
        for name, own in self._rows().items():
            mean, interval = mean_and_interval(own)
            beside = [significant(other[name].value)[0] if name in other else "" for other in others]
            table.append([name, mean, interval * has_intervals, *beside])
        return format_table(table)

    def _limit_table(self) -> str:
        table = [["Sum over an episode", "limit", "mean", "episodes over it", "the mean is"]]
        for key, x in self.limit_results().items():
            low, high, limit = x["low"], x["high"], x["limit"]
            is_close = low is None or high is None or (is_over(high, limit) and not is_over(low, limit))
            verdict = ("within it" if x["met"] else "over it") + ", but not clearly" * bool(is_close)
            if self.unfinished:
                verdict = f"not known: {self.unfinished:,} of the episodes had not ended"
            table.append([key, *significant(limit, x["mean"]), f"{x['share_over']:.1%}", verdict])
        return format_table(table)

    def _notes(self) -> list[str]:
        notes = []
        if self.same_game:
            hint = " Sampled actions would vary it." * (self.actions == "greedy" and bool(self.fixed))
            notes.append(
                f"Every episode was the same game, so there is no interval: this is the result of one episode.{hint}"
            )
        if self.fixed:
            judged = ", ".join(printable(agent) for agent in self.team.agents if agent not in self.fixed)
            notes.append(f"Each column has its player as {judged}, whose wins, draws and losses these are.")
        if self.info.keys() - self.limits.keys():
            notes.append("Unless `Adapter.info` says otherwise, `info/` is the agents' mean at the last step.")
        if self.exploitability is not None:
            notes.append(f"The policy's exploitability is {significant(self.exploitability)[0]}.")
        return notes

    def _comparison(self, other: "Evaluation") -> list[str]:
        """Returns the table of paired differences, and a sentence that says which player is better."""
        ours, theirs, differences = self.metrics(), other.metrics(), self.difference(other)
        table = [["On the same episodes", "this player", "the other", "difference", f"{CONFIDENCE:.0%} interval"]]
        table += [
            [name, *significant(ours[name], theirs[name]), *mean_and_interval(x)] for name, x in differences.items()
        ]
        # With fixed seats, the team's sum holds the opponents' returns too. Only two endless players share a rate.
        metric = next((x for x in (OWN_SUM, REWARD_PER_STEP) if x in differences), TEAM_SUM)
        lines = [format_table(table), _verdict(metric, differences[metric])]
        for who, result in ("This player", self), ("The other", other):
            lines += [f"{who} {breach(result.limit_results()) or 'keeps every limit'}."] * bool(self.limits)
        return lines


def _given(table: np.ndarray) -> list[np.ndarray]:
    """Returns the values that each task's episodes gave, without the tasks that gave none."""
    return [given for row in table if (given := row[np.isfinite(row)]).size]


def _as_dict(estimate: MeanInterval) -> dict[str, float | None]:
    return dict(zip(("mean", "low", "high"), estimate, strict=True))


def _verdict(metric: str, gain: MeanInterval) -> str:
    mean, interval = mean_and_interval(gain)
    if gain.low is None or gain.high is None:
        return f"One episode cannot tell which is better. The difference in {metric} was {mean}."
    if gain.low == gain.high == 0:
        return f"Neither is better: {metric} was the same in every episode."
    if gain.low <= 0 <= gain.high:
        return f"Neither is clearly better: {metric} differs by {mean} ({interval}). More episodes may tell."
    if gain.value > 0:
        return f"This player is better: {metric} is higher by {mean} ({interval})."
    mean, interval = mean_and_interval(MeanInterval(-gain.value, -gain.high, -gain.low))
    return f"This player is worse: {metric} is lower by {mean} ({interval})."
