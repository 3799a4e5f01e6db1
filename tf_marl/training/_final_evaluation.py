"""Chooses the policy that a run serves, and scores it, within a budget of environment steps."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tf_marl import compilation
from tf_marl._metrics import LENGTH
from tf_marl.environments import Environment
from tf_marl.evaluation import Estimate
from tf_marl.policies import GreedyPolicy, Policy, SamplingPolicy
from tf_marl.policies.introspection import has_greedy, unwrapped_policy
from tf_marl.runs.snapshot import Snapshot
from tf_marl.training._callbacks import Run
from tf_marl.training._criterion import Criterion, Results, seed_for
from tf_marl.training._periodic_evaluation import PREFIX

_MOST_CHOOSING, _MOST_SCORING = 100, 200  # Episodes of each task.
# Without an episode's end to go by, a play is taken to last this long, if the budget allows a few.
_UNKNOWN_LENGTH, _SHORTEST_PLAY = 1000, 20


class Choice(NamedTuple):
    """The policy that a run is to serve.

    Attributes:
      policy: The agent's, in the chosen manner of acting.
      is_candidate: Whether with the candidate's weights, and not the last ones.
    """

    policy: Policy
    is_candidate: bool


class Score(NamedTuple):
    """What a served policy earned, on this many episodes of each task and side."""

    metric: str
    estimate: Estimate
    episodes: int
    is_held_out: bool = False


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
      is_held_out: As given.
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
        self._policy, self._criterion, self._open_env, self._seed = run.agent.policy, criterion, open_env, seed
        self._budget, self.is_held_out = budget, is_held_out
        # Each episode is played for every task, and against random players from every side.
        self._plays = (len(run.env.team.tasks) or 1) * (len(criterion.sides) if criterion.is_against_random else 1)
        column = PREFIX + LENGTH if is_held_out and any(PREFIX + LENGTH in row for row in run.rows) else LENGTH
        lengths = [row[column] for row in run.rows if column in row]
        guess = max(min(_UNKNOWN_LENGTH, budget / (12 * self._plays)), _SHORTEST_PLAY)
        self._length = max(lengths[-3:], default=guess)
        self._longest = max(10 * max(lengths), _UNKNOWN_LENGTH) if lengths else guess
        self._has_lengths = bool(lengths)
        # Greedy play, or other scenarios, may well last longer than training did.
        self._is_length_known = not (lengths and (is_held_out or np.ptp(lengths) > 1e-3))
        self._hidden_length = 0.0  # How much longer, on average, the episodes of the choice could have gone on.

    def choose(self, candidate: Snapshot | None, has_fallen: bool) -> Choice:
        """Returns the last policy acting greedily, unless the candidate, or sampling, does better on new episodes.

        Args:
          candidate: Earlier weights.
          has_fallen: Whether the run has scored less of late than it did with those.
        """
        policy, inner = self._policy, unwrapped_policy(self._policy)
        has_manners = has_greedy(inner) and not isinstance(policy, SamplingPolicy)
        policy = GreedyPolicy(inner) if has_manners else policy
        if not self._has_lengths:
            self._find_an_end(policy)
        episodes = self._affordable(self._budget / 6, _MOST_CHOOSING)
        may_sample, candidate = has_manners and episodes > 1, candidate if self._criterion.shows_progress else None
        if candidate and has_fallen:
            episodes = episodes or self._affordable(self._budget / 3, 1)
        elif episodes < 2:  # One episode has no interval, and so cannot show a gain that nothing led us to expect.
            candidate = None
        if not (episodes and (candidate or may_sample)):
            return Choice(policy, False)
        # A policy that never finishes must not spend the whole budget.
        max_steps = min(self._longest, max(2 * self._length, self._budget / (3 * episodes * self._plays)))
        play = self._evaluator(policy, episodes, "choice", max_steps)
        best, is_candidate = play(), False
        # Episodes that had to be cut off cost double, and the score needs what is left.
        if candidate and (has_fallen or best.lengths.max() < max_steps):
            with candidate.applied():
                earlier = play()
            if is_candidate := _is_positive(self._criterion.gain(earlier, best), is_expected=has_fallen):
                best = earlier
        if may_sample:
            with candidate.applied() if candidate and is_candidate else contextlib.nullcontext():
                sampled = self._evaluator(SamplingPolicy(inner), episodes, "choice", max_steps)()
            if _is_positive(self._criterion.gain(sampled, best)):
                policy, best = SamplingPolicy(inner), sampled
        self._length, self._is_length_known = float(best.lengths.mean()), True
        self._hidden_length = float(np.mean(best.lengths >= max_steps)) * max(self._longest - max_steps, 0)
        return Choice(policy, is_candidate)

    def score(self, served: Policy) -> Score | None:
        """Plays new episodes with what is left of the budget. Returns `None` if that is less than one."""
        if not self._affordable(self._budget, 1):
            return None
        max_steps, first = max(self._longest, self._length), None
        if not self._is_length_known or self._affordable(self._budget, 1, self._hidden_length) < 1:
            limit = math.floor(self._budget / self._plays) + 1
            first = self._evaluator(served, 1, "length", min(max_steps, limit))()
            if first.lengths.max() >= limit:
                return None
            self._length = max(self._length, float(first.lengths.mean()))
        # The margin is for episodes that last longer than those seen so far.
        episodes = max(self._affordable(0.8 * self._budget, _MOST_SCORING, self._hidden_length), 1)
        results = first if first and episodes == 1 else self._evaluator(served, episodes, "score", max_steps)()
        return Score(self._criterion.name_in(results), self._criterion.score(results), episodes, self.is_held_out)

    def _find_an_end(self, policy: Policy) -> None:
        """Measures an episode where training gave no length, as on a log. A guess would cut the score short."""
        max_steps = min(self._budget / (3 * self._plays), 10 * _UNKNOWN_LENGTH)
        if max_steps > self._length:
            lengths = self._evaluator(policy, 1, "end", max_steps)().lengths
            if lengths.min() < max_steps:
                self._length, self._longest = float(lengths.mean()), max(10 * float(lengths.max()), max_steps)

    def _affordable(self, steps: float, most: int, longer_by: float = 0.0) -> int:
        return min(max(math.floor(steps / ((self._length + longer_by) * self._plays)), 0), most)

    @functools.cached_property
    def _env(self) -> Environment:
        return self._open_env(max(self._affordable(self._budget / 6, _MOST_CHOOSING), 1))

    def _evaluator(self, policy: Policy, episodes: int, purpose: str, max_steps: float) -> Callable[[], Results]:
        seed = seed_for(purpose, self._seed)
        evaluate = self._criterion.evaluator(
            policy, self._env, episodes, seed, is_reported=purpose == "score", max_steps=math.ceil(max_steps)
        )

        def play() -> Results:
            # So few steps do not repay XLA's compiling.
            with compilation.mode("eager" if compilation.present_mode() == "eager" else "graph"):
                results = evaluate()
            self._budget -= results.env_steps
            return results

        return play


def _is_positive(gain: Estimate, is_expected: bool = False) -> bool:
    """Returns whether a gain's interval lies above 0. One that training has led us to expect needs half that margin."""
    if gain.low is None:
        return is_expected and gain.value > 0
    return gain.value > (gain.value - gain.low) / (2 if is_expected else 1)
