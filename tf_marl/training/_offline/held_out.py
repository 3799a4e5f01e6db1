"""Reports on the episodes that a run from a log holds back, and chooses by them where nothing can be played."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_marl._metrics import INFO, TEAM_SUM
from tf_marl.agents import Agent
from tf_marl.data.episodes import Episodes
from tf_marl.evaluation import Evaluation, MeanInterval
from tf_marl.evaluation.limits import LimitResult
from tf_marl.policies import Policy
from tf_marl.policies.introspection import team_of
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._candidate import Earlier
from tf_marl.training._criterion import Criterion, Results
from tf_marl.training._final_evaluation import Choice, Tried, best_of
from tf_marl.training._offline.fitted_evaluation import FittedEvaluation, amounts
from tf_marl.training._offline.measures import action_errors, estimated_sums

ACTION_ERROR, ESTIMATED = "action_error", "estimated_"
_PREFIX = "held_out_"
_SHORTEST_GAP = 32  # In iterations.


class LogScore(NamedTuple):
    """How a policy did on this many logged episodes of each task.

    Attributes:
      metric: `action_error`, or `estimated_return`.
      logged_return: With the latter, what the logged controller earned in the same episodes.
      is_held_out: False if the log had too few episodes to hold any back.
    """

    metric: str
    estimate: MeanInterval
    episodes: int
    is_held_out: bool
    limits: Mapping[str, LimitResult]
    logged_return: float | None


class HeldOut(Callback):
    """Measures the policy on logged episodes now and then, and at the run's end.

    A clone is measured by how far its actions are from the logged ones. A policy that is to improve on the log should
    differ from it, so that is measured by an estimate of its return and its costs.

    Args:
      agent: What learns.
      episodes: Equally many of each task.
      is_held_out: Whether the agent does not train on them.
      fitted: What makes the estimates, or `None` for a clone. This callback trains it.
      limits: As in `train`, in the order of the episodes' costs.

    Attributes:
      criterion: Says which of two results of `measure` is the better.
      column: The column of the metrics that has its metric.
      steps: The frames of the episodes.
    """

    def __init__(
        self,
        agent: Agent,
        episodes: Episodes,
        is_held_out: bool,
        fitted: FittedEvaluation | None,
        limits: Mapping[str, float],
    ) -> None:
        self._policy, self._fitted, self._is_held_out = agent.policy, fitted, is_held_out
        self._team = team = team_of(agent.policy)
        self.criterion = Criterion(TEAM_SUM if fitted else f"-{INFO}/{ACTION_ERROR}", agent, team, {}, {}, limits)
        self._name, self._prefix = f"{ESTIMATED}return" if fitted else ACTION_ERROR, _PREFIX * is_held_out
        self.column, self.steps = self._prefix + self._name, len(episodes.episode)
        self._lengths = episodes.sums(np.ones(self.steps)).astype(int).reshape(len(team.tasks) or 1, -1)
        self._logged_return = float(episodes.sums(amounts(team, episodes))[:, 0].mean()) if fitted else None
        self._read = estimated_sums(agent.policy, episodes, fitted) if fitted else action_errors(agent.policy, episodes)

    def on_iteration_end(self, run: Run) -> None:
        if self._fitted:
            self._fitted.fit()
        # A measurement reads every episode, so its time stays a small share of training's.
        gap = _SHORTEST_GAP * -(-2 * self.steps * run.iterations // (_SHORTEST_GAP * max(run.env_steps, 1)))
        if run.is_finished or not run.iterations % gap:
            metrics = self.measure().metrics()
            run.log(**{self.column: metrics[self.criterion.metric]})
            run.log(**{f"{self._prefix}{ESTIMATED}{INFO}/{x}": metrics[f"{INFO}/{x}"] for x in self.criterion.limits})
            run.request_row()

    def measure(self) -> Results:
        """Returns the results of the policy's present weights, as if it had played the episodes."""
        team, limits, shape = self._team, self.criterion.limits, self._lengths.shape
        first, *costs = self._read().T.reshape(-1, *shape)
        returns = np.zeros([*shape, len(team.agents)])
        returns[..., 0] = first if self._fitted else 0
        info = dict(zip(limits, costs, strict=True)) if self._fitted else {ACTION_ERROR: first}
        return Results(Evaluation(team, returns, self._lengths, np.zeros(shape, bool), info, limits=limits), [])

    def choose(self, earlier: Sequence[Earlier], has_fallen: bool) -> list[Choice]:
        """Returns the clone with the least error, or else the policy with the best estimates.

        The latest critic makes them all, since its earlier weights had other errors. Its errors do not average out over
        episodes, and favour a policy that strays from the log. So if the last weights keep the limits, earlier ones
        replace them only if their whole interval lies higher.
        """
        if not self._fitted:
            return [Choice(self._policy, earlier[0] if earlier and has_fallen else None)]
        pool = []
        for choice in (Choice(self._policy, weights) for weights in (None, *earlier)):
            with choice.applied():
                results = self.measure()
            pool.append(Tried(choice, results, self.criterion.excess(results.metrics())))
        best, last = best_of(pool, self.criterion, has_fallen), pool[0]
        low, high = self.criterion.score(best.results).low, self.criterion.score(last.results).high
        is_clear = low is not None and high is not None and low > high
        return [best.choice if is_clear or last.excess > 0 else last.choice]

    def score(self, served: Policy) -> LogScore:
        """Returns the results of the policy's present weights, which `served` was exported from and checked against."""
        results = self.measure()
        # One episode's estimate is far noisier than its cost, so they do not tell how often that is over the limit.
        limits = results.each[0].limit_results()
        limits = {key: x | {"share_over": None, "estimated": True} for key, x in limits.items()}
        estimate, episodes = self.criterion.score(results), self._lengths.shape[1]
        return LogScore(self._name, estimate, episodes, self._is_held_out, limits, self._logged_return)
