"""Policies against each other, or beside each other, in every seat."""

import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from tf_marl._errors import UsageError
from tf_marl._metrics import outcomes
from tf_marl._metrics import sides as usual_sides
from tf_marl.environments import Environment
from tf_marl.evaluation._matches import Match, Schedule
from tf_marl.evaluation.evaluator import Evaluator
from tf_marl.evaluation.pictures import picture_path, save_picture
from tf_marl.evaluation.statistics import CONFIDENCE, mean_over_episodes
from tf_marl.evaluation.tables import format_table, printable, significant
from tf_marl.policies import RandomPolicy
from tf_marl.seats.fixed import Source, require_source
from tf_marl.seats.names import members

_MOST_PLAYERS = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Tournament:
    """The result of `tournament`. `str()` makes tables of it.

    A score is by how much a player's return exceeded the other's, or in a cooperative game, the mean of the two.

    Attributes:
      players: Their names.
      matches: Each `Match`.
      cooperative: Whether the sides were partners.
    """

    players: tuple[str, ...]
    matches: tuple[Match, ...]
    cooperative: bool

    @property
    def table(self) -> np.ndarray:
        """`[players, players]`: the row's mean score with the column, over the seats. NaN if they never met."""
        table = np.full([len(self.players)] * 2, np.nan)
        for (row, column), own in self._pairs().items():
            table[row, column] = np.mean([sign * self._scores(self.matches[index]).mean() for index, sign in own])
        return table

    @property
    def ratings(self) -> dict[str, float]:
        """Higher is better. Their differences fit the table, by least squares. If cooperative, the mean cross-play."""
        return dict(zip(self.players, self._episode_ratings.mean(1).tolist(), strict=True))

    def to_json(self) -> str:
        """Returns the `ratings`, their 95% `intervals`, the `table` by row and column, and each of the `matches`."""
        table = {
            name: {other: x for other, x in zip(self.players, row, strict=True) if np.isfinite(x)}
            for name, row in zip(self.players, self.table.tolist(), strict=True)
        }
        matches = [
            dict(zip(Match._fields[:3], x, strict=False))
            | {"return": x.returns.mean(), "other_return": x.others.mean()}
            | (
                {}
                if self.cooperative
                else {name: flags.mean() for name, flags in outcomes(x.returns, x.others).items()}
            )
            for x in self.matches
        ]
        summary = {"cooperative": self.cooperative, "ratings": self.ratings, "intervals": self._intervals}
        return json.dumps(summary | {"table": table, "matches": matches}, indent=2, allow_nan=False)

    def __str__(self) -> str:
        numbers, ratings = [str(index + 1) for index in range(len(self.players))], self.ratings
        head = [
            "",
            "player",
            "rating",
            f"{CONFIDENCE:.0%} interval",
            *(f"with {x}" if self.cooperative else f"v {x}" for x in numbers),
        ]
        rows = []
        for number, name, row in zip(numbers, self.players, self.table, strict=True):
            rating, *ends = significant(ratings[name], *(self._intervals[name] or ()))
            rows.append(
                [number, name, rating, " to ".join(ends), *(significant(x)[0] if np.isfinite(x) else "" for x in row)]
            )
        text = f"{format_table([head, *rows], names=2)}\n{self._caption}."
        if self.cooperative:
            return text
        shares = [[*x[:3], *(f"{flags.mean():.0%}" for flags in outcomes(*x[3:]).values())] for x in self.matches]
        return f"{text}\n\n{format_table([['player', 'against', 'seat', 'wins', 'draws', 'losses'], *shares], names=3)}"

    def plot(self, out: str | os.PathLike[str]) -> None:
        """Draws the table as a heat map. The suffix of `out`, such as `.png` or `.pdf`, gives the format."""
        save_picture(self._heat_map, picture_path(out))

    def _heat_map(self) -> Any:
        from matplotlib import figure

        table, labels = self.table, list(map(printable, self.players))
        most = np.nanmax(np.abs(table)) or 1
        colours: dict[str, Any] = {} if self.cooperative else {"cmap": "RdBu", "vmin": -most, "vmax": most}
        canvas = figure.Figure((3 + 0.6 * len(table), 2 + 0.6 * len(table)))
        axes = canvas.subplots()
        canvas.colorbar(axes.imshow(table, **colours))
        axes.set_xticks(range(len(table)), labels, rotation=45, ha="right")
        axes.set_yticks(range(len(table)), labels)
        axes.set_title(self._caption, fontsize=9)
        style: Any = {"ha": "center", "va": "center", "size": 7, "bbox": {"color": "white", "alpha": 0.6, "pad": 1}}
        for row, column in np.argwhere(np.isfinite(table)):
            axes.text(column, row, f"{table[row, column]:.3g}", **style)
        return canvas

    @property
    def _caption(self) -> str:
        return (
            "The mean return of an agent in a mixed team" if self.cooperative else "The row's return less the column's"
        )

    def _scores(self, match: Match) -> np.ndarray:
        return (match.returns + match.others) / 2 if self.cooperative else match.returns - match.others

    def _pairs(self) -> dict[tuple[int, int], list[tuple[int, int]]]:
        """Returns the index and the sign of each match, by the row and the column of its players."""
        pairs: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for index, match in enumerate(self.matches):
            row, column = map(self.players.index, match[:2])
            pairs.setdefault((row, column), []).append((index, 1))
            pairs.setdefault((column, row), []).append((index, 1 if self.cooperative else -1))
        return pairs

    @functools.cached_property
    def _episode_ratings(self) -> np.ndarray:
        """`[players, episodes]`: the ratings that each episode gives by itself.

        All matches play the same episodes and so share their luck. Only whole episodes are independent.
        """
        pairs = {pair: own for pair, own in self._pairs().items() if pair[0] != pair[1]} or self._pairs()
        cells = [np.mean([sign * self._scores(self.matches[i]) for i, sign in own], 0) for own in pairs.values()]
        eye = np.eye(len(self.players))
        return np.linalg.pinv([eye[row] - (0 if self.cooperative else eye[column]) for row, column in pairs]) @ cells

    @functools.cached_property
    def _intervals(self) -> dict[str, Any]:
        estimates = (mean_over_episodes([own]) for own in self._episode_ratings)
        return {
            name: None if x.low is None else [x.low, x.high] for name, x in zip(self.players, estimates, strict=True)
        }


def tournament(
    policies: Mapping[str, Source],
    env: Environment,
    episodes: int = 200,
    seed: int = 0,
    *,
    sides: Mapping[str, Sequence[str]] | None = None,
    cooperative: bool | None = None,
) -> Tournament:
    """Plays each policy with each other one, from every seat that it can take. Each acts as it is served.

    Args:
      policies: By name, a `Policy`, `"random"`, or a function that is called as `function(agent, observation)`. A
        greedy policy, such as `agent.policy`, stays greedy. Wrap it in `policies.SamplingPolicy` to sample.
      env: Where they play.
      episodes: For each pair and seat.
      seed: Seeds the episodes, which start the same for every pair.
      sides: The agents or groups of each side. By default each group is one, or each agent if there is only one group.
      cooperative: Whether the sides are partners. The result is then cross-play: how well a policy does beside
        strangers, and on the diagonal, beside itself. By default, whether their returns in random play go together.
    """
    team = env.team
    if not isinstance(policies, Mapping):
        raise UsageError(f"`policies` must be a dict from names to players, got a {type(policies).__name__}.")
    for source in policies.values():
        require_source(source)
    if not 2 <= len(policies) <= _MOST_PLAYERS:
        raise UsageError(f"A tournament takes 2 to {_MOST_PLAYERS} players, got {len(policies)}.")
    seats = members(team, sides) if sides else {name: team.agents[own] for name, own in usual_sides(team).items()}
    if len(seats) < 2:
        raise UsageError("A tournament needs two sides, and this environment has one agent.")
    if cooperative is None:
        found = _are_partners(env, next(iter(seats.values())), seed)
        cooperative = not sides if found is None else found
    if cooperative and not sides and len(seats) > 2:
        seats = {
            "first half": team.agents[: len(team.agents) // 2],
            "second half": team.agents[len(team.agents) // 2 :],
        }
    if len(seats) == 2:  # One player's second seat is the other's first.
        seats = dict(itertools.islice(seats.items(), 1))
    schedule = Schedule(policies, env, seats, self_play=cooperative)
    played = tqdm(schedule.play(episodes, seed), "Playing", len(schedule), leave=False, unit="match")
    order = {name: index for index, name in enumerate(policies)}
    matches = sorted(played, key=lambda match: (order[match.player], order[match.other]))
    return Tournament(tuple(policies), tuple(matches), cooperative)


def _are_partners(env: Environment, side: Sequence[str], seed: int) -> bool | None:
    """Returns whether the side's returns rise and fall with the others' in random play, or `None` if unclear."""
    random = RandomPolicy(env.time_step_spec(), env.action_spec())
    returns = Evaluator(random, env, 200, seed, max_steps=2000)._play().returns  # Cut episodes show it too.
    is_own, returns = np.isin(env.team.agents, side), returns - returns.mean(axis=1, keepdims=True)
    covariance = np.mean(returns[..., is_own].mean(-1) * returns[..., ~is_own].mean(-1))
    return bool(covariance > 0) if abs(covariance) > 1e-12 else None
