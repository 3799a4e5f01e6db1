"""Chooses the policy that a run serves, and scores it, within a budget of environment steps."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_marl import compilation
from tf_marl._metrics import CHECK, EVAL, INFO, LENGTH
from tf_marl.drivers.quotas import MAX_STEPS
from tf_marl.environments import Environment
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.evaluation import MeanInterval
from tf_marl.evaluation.limits import LimitResult
from tf_marl.policies import GreedyPolicy, Policy, SamplingPolicy
from tf_marl.policies.introspection import has_greedy, unwrapped_policy
from tf_marl.training._callbacks import Run
from tf_marl.training._candidate import Earlier
from tf_marl.training._criterion import Criterion, Evaluators, Results, seed_for
from tf_marl.training._step_budget import MOST_LIMIT_EPISODES, StepBudget

_MOST_EPISODES = 200  # Episodes of each task.
_FEWEST_LIMIT_EPISODES = 8  # Limits need a verdict, whatever the budget.
_COST_TOLERANCE = 0.4  # As a share of the interval below a mean cost.
_LONGEST_SEARCH = 10_000  # The steps in which an end is looked for, where training has seen none.


class Choice(NamedTuple):
    """A policy that a run may serve.

    Attributes:
      policy: The agent's, in one action mode: greedy or sampling.
      earlier: Its weights, or `None` for the last ones.
    """

    policy: Policy
    earlier: Earlier | None = None

    def applied(self) -> contextlib.AbstractContextManager[None]:
        """Gives the policy its weights for the length of the block."""
        return self.earlier.weights.applied() if self.earlier else contextlib.nullcontext()


class Score(NamedTuple):
    """What a served policy earned, on this many episodes of each task and side."""

    metric: str
    estimate: MeanInterval
    episodes: int
    is_held_out: bool
    limits: Mapping[str, LimitResult]


class Tried(NamedTuple):
    """A choice, its results, and by what share they break the worst limit."""

    choice: Choice
    results: Results
    excess: float

    def falls_back_on(self, other: "Tried") -> bool:
        """Returns whether `other` may replace this choice, if its score breaks a limit."""
        # Episodes that were cut off may make a policy look safer than one that does keep the limits.
        bar = max(self.excess, 0.0) if self.results.each[0].unfinished else self.excess
        return other is not self and other.excess <= bar


def best_of(pool: Sequence[Tried], criterion: Criterion, has_fallen: bool) -> Tried:
    """Picks the policy to serve from `pool`, which is in order of preference.

    Of those that keep the limits, a later one wins only if it is clearly better. If none keeps them, the one that
    breaks them least wins.
    """
    best, *others = [x for x in pool if x.excess <= 0] or [min(pool, key=lambda x: x.excess)]
    for other in others:
        is_other_mode = other.choice.policy is not best.choice.policy
        if criterion.shows_progress or is_other_mode:
            is_better = criterion.is_better(other.results, best.results, has_fallen and not is_other_mode)
            best = other if is_better else best
    return best


class FinalEvaluation:
    """Plays a finished run's policies in a new environment. Choosing takes about half the budget, and scoring the rest.

    Args:
      run: The finished run.
      criterion: What makes a policy better.
      open_env: Makes the environment, with at most this many copies.
      budget: The environment steps that all may take.
      seed: The run's.
      is_held_out: Whether the environment differs from that of training.

    Attributes:
      criterion: As given.
    """

    def __init__(
        self,
        run: Run,
        criterion: Criterion,
        open_env: Callable[[int], Environment],
        budget: float,
        seed: int,
        is_held_out: bool = False,
    ) -> None:
        self._policy, self.criterion, self._open_env, self._seed = run.agent.policy, criterion, open_env, seed
        self._is_held_out = is_held_out
        self._most = MOST_LIMIT_EPISODES if criterion.limits else _MOST_EPISODES
        columns = [EVAL + LENGTH] * is_held_out + [CHECK + LENGTH, LENGTH]
        lengths = next(filter(None, ([row[x] for row in run.rows if x in row] for x in columns)), [])
        self._budget = StepBudget(budget, criterion.plays, lengths)
        # Where lengths vary, greedy play may well last longer than training did.
        self._is_length_known = bool(lengths) and not is_held_out and np.ptp(lengths) < 1e-3
        self._evaluators: dict[tuple[Policy, int], Evaluators] = {}

    def choose(self, earlier: Sequence[Earlier], has_fallen: bool) -> list[Choice]:
        """Returns the best policy, and after it those to fall back on if its score breaks a limit.

        That is the last policy acting greedily, unless earlier weights, or sampling, do better on new episodes.

        Args:
          earlier: Earlier weights, newest first.
          has_fallen: Whether the run has scored less of late than it did with those.
        """
        budget, limits, inner = self._budget, self.criterion.limits, unwrapped_policy(self._policy)
        tries_both_modes = has_greedy(inner) and not isinstance(self._policy, SamplingPolicy)
        last = Choice(GreedyPolicy(inner) if tries_both_modes else self._policy)
        earlier = earlier if self.criterion.shows_progress or limits else []
        self._measure_length(last.policy)
        budget.allow(2 * _FEWEST_LIMIT_EPISODES * bool(limits))
        share = 1 / (2 * (max(len(earlier), 1) + 2))
        episodes = budget.episodes(share, self._most // 2)
        if episodes < 2:  # One episode has no interval, and so can only confirm a fall that training has shown.
            episodes = int(bool(earlier) and has_fallen and budget.each(1 / 3) >= budget.usual)
            tries_both_modes = False
        if not (episodes and (earlier or tries_both_modes)):
            return [last]
        # A policy that never finishes must not spend the whole budget.
        max_steps = min(budget.longest, max(budget.each(1.5 * share, episodes), math.floor(budget.usual) + 1))

        def tried(choice: Choice) -> Tried:
            with choice.applied():
                results = self._play(choice.policy, "choice", episodes, max_steps)
            return Tried(choice, results, self.criterion.excess(_optimistic_costs(results)))

        pool = [tried(last), *(tried(last._replace(earlier=weights)) for weights in earlier)]
        if tries_both_modes:
            pool.append(tried(best_of(pool, self.criterion, has_fallen).choice._replace(policy=SamplingPolicy(inner))))
        ranking = [best_of(pool, self.criterion, has_fallen)]
        while limits and (pool := [x for x in pool if ranking[-1].falls_back_on(x)]):
            ranking.append(best_of(pool, self.criterion, has_fallen))
        budget.expect(ranking[0].results.lengths, max_steps)
        return [x.choice for x in ranking]

    def score(self, served: Policy) -> Score | None:
        """Plays new episodes with what choosing has left of the budget. Returns `None` if that does not finish one."""
        budget, criterion = self._budget, self.criterion
        budget.allow(_FEWEST_LIMIT_EPISODES * bool(criterion.limits))
        if budget.each(1) < min(budget.length, budget.usual or math.inf):
            return None
        episodes = max(budget.episodes(0.8, self._most), 1)  # The margin is for episodes that outlast those so far.
        max_steps = budget.longest if episodes > 1 else min(budget.longest, budget.each(1) + 1)
        left, results = budget.steps, self._play(served, "score", episodes, max_steps)
        budget.steps = left  # A policy that is fallen back on plays the same episodes.
        if results.lengths.max() >= max_steps and max_steps < budget.longest:
            return None
        if criterion.limits and (unfinished := results.each[0].unfinished):
            # A limit is on whole episodes. Those that were cut off share a further budget, unless a time limit
            # shows that they will end.
            time_limit = self._env.time_limit if isinstance(self._env, Adapted) else None
            longer = min(max(max_steps + int(max(left, MAX_STEPS) / unfinished), time_limit or 0), MAX_STEPS)
            if longer > max_steps:
                results, budget.steps = self._play(served, "score", episodes, longer), left
        limits = results.each[0].limit_results()
        return Score(criterion.name_in(results), criterion.score(results), episodes, self._is_held_out, limits)

    def _measure_length(self, policy: Policy) -> None:
        """Plays one episode if its length is in doubt, since too short a guess would overspend or cut the score off."""
        budget = self._budget
        max_steps = min(budget.each(1 / 3), budget.longest if budget.usual else _LONGEST_SEARCH)
        if not self._is_length_known and max_steps > budget.length:
            budget.expect(self._play(policy, "length", 1, max_steps).lengths, max_steps)
            budget.length = max(budget.length, budget.usual)

    @functools.cached_property
    def _env(self) -> Environment:
        return self._open_env(max(self._budget.episodes(1 / 6, self._most // 2), 1))

    def _play(self, policy: Policy, purpose: str, episodes: int, max_steps: int) -> Results:
        # A native environment's episodes depend on how many play at once, so paired plays must agree in that.
        key = policy, (size := max(episodes, self._env.batch_size))
        if key not in self._evaluators:
            self._evaluators[key] = self.criterion.evaluators(policy, self._env, size)
        # With limits, their verdict tells of the episodes that were cut off.
        warns = purpose == "score" and max_steps == self._budget.longest and not self.criterion.limits
        # So few steps do not repay XLA's compiling.
        with compilation.mode("eager" if compilation.present_mode() == "eager" else "graph"):
            results = self._evaluators[key].play(seed_for(purpose, self._seed), episodes, max_steps, warns)
        self._budget.steps -= results.env_steps
        return results


def _optimistic_costs(results: Results) -> dict[str, float]:
    """Returns each cost, less a part of its interval. The final score, with its many episodes, decides close cases."""
    estimates = {f"{INFO}/{key}": results.each[0].estimate(f"{INFO}/{key}") for key in results.each[0].limits}
    return {
        name: x.value - (0 if x.low is None else _COST_TOLERANCE * (x.value - x.low)) for name, x in estimates.items()
    }
