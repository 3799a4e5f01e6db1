"""Finds when a run first reaches a target."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tf_marl
from benchmarks.harness import runs

CHECKS, CHECK_EPISODES, FINAL_EPISODES = 20, 10, 100


class Goal(NamedTuple):
    """The greedy policy's `metric` must reach `target` within `steps` and `seconds`."""

    config: str
    env: Any
    target: float
    steps: int
    seconds: float = math.inf
    metric: str = "return_team_sum"
    stops_there: bool = False


class Outcome(NamedTuple):
    """The steps and the seconds when the target was first reached, or `None`, and the score at the run's end."""

    steps: int | None
    seconds: float | None
    score: float


def pursue(goal: Goal, seed: int, bindings: Sequence[str] = ()) -> Outcome:
    """Trains in this process, until the goal's budget is spent. The config's own `train.steps` stays as it is."""
    start, every = time.monotonic(), min(goal.steps // CHECKS, 20_000)

    class Watcher(tf_marl.training.Callback):
        outcome = Outcome(None, None, -math.inf)

        def on_train_begin(self, run: Any) -> None:
            # The quick check only says when to measure, so that its luck is no part of the figure.
            self.check, self.measure = scorer(run, CHECK_EPISODES, 1000), scorer(run, FINAL_EPISODES, 2000)

        def on_iteration_end(self, run: Any) -> None:
            seconds, following = time.monotonic() - start, 2 * run.env_steps - run.previous_env_steps
            is_over = run.is_finished or following > goal.steps or seconds > goal.seconds - 1
            if is_over or (not self.outcome.steps and run.has_passed(every) and self.check() >= goal.target):
                self.outcome = self.outcome._replace(score=self.measure())
                if not self.outcome.steps and self.outcome.score >= goal.target:
                    self.outcome = Outcome(run.env_steps, seconds, self.outcome.score)
            if is_over or (self.outcome.steps and goal.stops_there):
                run.stop()

    def scorer(run: Any, episodes: int, seed: int) -> Callable[[], float]:
        env = stack.enter_context(tf_marl.environments.load(goal.env, min(episodes, 50)))
        evaluator = tf_marl.evaluation.Evaluator(run.agent.policy, env, episodes, seed)
        return lambda: evaluator().metrics()[goal.metric]

    config = tf_marl.training.configured(*goal.config.split(), bindings=[*bindings, runs.UNSCORED])
    with config, contextlib.ExitStack() as stack:
        tf_marl.training.train(runs.new_folder() / "run", env=goal.env, seed=seed, callbacks=[watcher := Watcher()])
    return watcher.outcome
