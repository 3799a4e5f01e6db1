"""The number by which a run's policies are compared."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tf_marl._errors import require_choice
from tf_marl._metrics import INFO, OWN_SUM, REWARD_PER_STEP, SIDE, TEAM_SUM, signed
from tf_marl.agents import Agent
from tf_marl.environments import Environment
from tf_marl.evaluation import Estimate, Evaluation, Evaluator
from tf_marl.policies import Policy
from tf_marl.seats.lineup import learning_seats
from tf_marl.seats.sides import Sides
from tf_marl.teams import Team

_AGAINST_RANDOM = "_against_random"
_OUTCOMES = "wins", "draws", "losses"


@dataclasses.dataclass(frozen=True)
class Results:
    """What a policy earned on some episodes.

    Attributes:
      together: With the policy in every seat that learns, if that was played.
      against_random: With the policy on one side and random players on the others, for each opposed side.
    """

    together: Evaluation | None
    against_random: Sequence[Evaluation]

    @property
    def each(self) -> list[Evaluation]:
        return [*filter(None, [self.together]), *self.against_random]

    @property
    def env_steps(self) -> int:
        """The environment steps that it took."""
        return int(self.lengths.sum())

    @property
    def lengths(self) -> np.ndarray:
        """The steps of each episode."""
        return np.concatenate([x.lengths.ravel() for x in self.each])

    def metrics(self) -> dict[str, float]:
        """Returns the means. Those against random players are averaged over the sides."""
        metrics = self.together.metrics() if self.together else {}
        for name in _OUTCOMES if self.against_random else ():
            metrics[name + _AGAINST_RANDOM] = float(np.mean([x.metrics()[name] for x in self.against_random]))
        return metrics


class Criterion:
    """Says which policy is the better one, and plays the episodes that show it.

    The default metric, the team's return, stands for the learners' own return where some seats are fixed. Where the
    learners oppose each other, it stands for their wins against random players.

    Args:
      metric: As in `PeriodicEvaluation`.
      agent: What learns.
      team: The environment's.
      fixed: The players of the fixed seats.
      sides: The learners' opposed sides, if they have any.

    Attributes:
      metric: The metric's name.
      sign: 1 if more is better, and -1 if less is.
      sides: As given.
      shows_progress: Whether an earlier policy that scores higher is to be served in place of the last.
    """

    def __init__(self, metric: str, agent: Agent, team: Team, fixed: Mapping[Any, Any], sides: Sides) -> None:
        self.sides, self._team, self._fixed = sides, team, fixed
        # A policy that bluffs more may beat a random player more often, and yet be easier to exploit.
        self.shows_progress = not (sides and metric == TEAM_SUM)
        if metric == TEAM_SUM:
            metric = f"wins{_AGAINST_RANDOM}" if self.sides else OWN_SUM if fixed else TEAM_SUM
        self.metric, self.sign = signed(metric)
        # In training, each seat's return is the mean over its agents.
        seats = learning_seats(agent) if self.metric == OWN_SUM else {}
        self._columns = {f"{SIDE}/{name}": len(own) for name, own in seats.items()} or {self.metric: 1}
        if not self.metric.startswith(f"{INFO}/"):  # Only play shows those.
            require_choice("metric", self.metric, self._known_metrics())

    @property
    def is_against_random(self) -> bool:
        return self.metric.endswith(_AGAINST_RANDOM)

    def in_training(self, row: Mapping[str, float]) -> float | None:
        """Returns the metric of a row's training episodes, signed so that more is better, if the row has it."""
        if self.sides or not self._columns.keys() <= row.keys():  # Opponents that learn make it a moving target.
            return None
        return self.sign * sum(row[name] * count for name, count in self._columns.items())

    def evaluator(
        self,
        policy: Policy,
        env: Environment,
        episodes: int,
        seed: int,
        every_metric: bool = False,
        is_reported: bool = True,
        **options: Any,
    ) -> Callable[[], Results]:
        """Returns a function that plays the same episodes at each call. `options` are those of `Evaluator`.

        It warns of episodes that were cut off only if the result `is_reported`.
        """

        def build(fixed: Mapping[Any, Any]) -> Callable[[], Evaluation]:
            evaluator = Evaluator(policy, env, episodes, seed, fixed=fixed, **{"sample": False, **options})
            return evaluator if is_reported else lambda: evaluator._play()[0]

        together = build(fixed=self._fixed) if every_metric or not self.is_against_random else None
        sides = self.sides.values() if every_metric or self.is_against_random else ()
        fixed = {agent for own in self._fixed for agent in ([own] if isinstance(own, str) else own)}
        learning = [agent for own in self.sides.values() for agent in own if agent not in fixed]
        opponents: list[Any] = [tuple(x for x in learning if x not in own) for own in sides]
        by_side = [build(fixed={**self._fixed, others: "random"}) for others in opponents]
        return lambda: Results(together() if together else None, [play() for play in by_side])

    def name_in(self, results: Results) -> str:
        """Returns the metric's name, or the reward for each step in its place if no episode came to an end."""
        return REWARD_PER_STEP if self.metric == TEAM_SUM and results.each[0].endless else self.metric

    def score(self, results: Results) -> Estimate:
        """Returns the metric's mean and its interval."""
        name = self.name_in(results).removesuffix(_AGAINST_RANDOM)
        return _mean([x.estimate(name) for x in self._counted(results)])

    def gain(self, results: Results, other: Results) -> Estimate:
        """Returns by how much `results` are better than `other`, which are of the same episodes."""
        name = self.name_in(results) if self.name_in(results) == self.name_in(other) else self.metric
        ours, theirs = (self._counted(x) for x in (results, other)[:: self.sign])
        gains = [x.difference(y).get(name.removesuffix(_AGAINST_RANDOM)) for x, y in zip(ours, theirs, strict=True)]
        return _mean([gain or Estimate(0.0, None, None) for gain in gains])

    def _counted(self, results: Results) -> Sequence[Evaluation]:
        return results.against_random if self.is_against_random else results.each[:1]

    def _known_metrics(self) -> list[str]:
        team, shape = self._team, [len(self._team.tasks) or 1, 1]
        returns, fixed = np.zeros([*shape, len(team.agents)]), team.agents[1:] if self._fixed else ()
        blank = Evaluation(team, returns, np.ones(shape), np.zeros(shape, bool), fixed=fixed, endless=True)
        return [*blank.metrics(), *(name + _AGAINST_RANDOM for name in _OUTCOMES if self.sides)]


def _mean(estimates: Sequence[Estimate]) -> Estimate:
    """Averages the values and the ends, which gives an interval that errs on the wide side."""
    values, lows, highs = zip(*estimates, strict=True)
    low, high = (None if None in ends else float(np.mean(ends)) for ends in (lows, highs))
    return Estimate(float(np.mean(values)), low, high)


def seed_for(purpose: str, run_seed: int) -> int:
    """Returns a seed for episodes that no other purpose, and no `evaluate` with a small seed, plays."""
    return int(np.random.SeedSequence([run_seed, *purpose.encode()]).generate_state(1)[0])
