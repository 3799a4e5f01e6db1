"""The callback that exports a finished run's best policy, and reports the score of that export."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

from tf_marl import serving
from tf_marl._metrics import TEAM_SUM
from tf_marl.policies import GreedyPolicy, Policy, SamplingPolicy
from tf_marl.runs.checkpoints import Checkpoints
from tf_marl.runs.directory import RunDirectory
from tf_marl.seats.composite import distilled_policy
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._candidate import Candidate
from tf_marl.training._final_evaluation import FinalEvaluation, Score
from tf_marl.training._progress import number

_LOG = logging.getLogger("tf_marl")


class Export(Callback):
    """Writes `policy/`, which marks the run as finished, and prints the run's last line.

    Args:
      directory: The run's.
      candidate: The weights that may be served in place of the last.
      evaluation: Makes the final evaluation. Without it the last policy is served, unscored.
    """

    def __init__(
        self, directory: RunDirectory, candidate: Candidate, evaluation: Callable[[Run], FinalEvaluation] | None
    ) -> None:
        self._directory, self._candidate, self._evaluation = directory, candidate, evaluation

    def on_train_end(self, run: Run) -> None:
        if not run.is_finished:
            return
        if distilled := distilled_policy(run.agent):
            serving.export(GreedyPolicy(distilled), self._directory.distilled_policy)
        evaluation, best_steps = self._evaluation and self._evaluation(run), self._candidate.env_steps
        best = None if best_steps in (None, run.env_steps) else self._candidate.best
        policy, is_candidate = (
            evaluation.choose(best, self._candidate.has_fallen) if evaluation else (run.agent.policy, False)
        )
        env_steps = best_steps if is_candidate and best_steps is not None else run.env_steps
        with best.applied() if best and is_candidate else contextlib.nullcontext():
            score = self._export(run, policy, env_steps, evaluation)
        verb = "Trained" if int(run.agent.train_step_counter) else "Made no update in"
        speed = f"{run.env_steps:,} steps in {run.seconds:,.1f} s ({number(run.env_steps / run.seconds)} steps/s)"
        manner = "samples its actions" if isinstance(policy, SamplingPolicy) else "acts greedily"
        served = f"The policy in {self._directory.policy} is from step {env_steps:,}, {manner}"
        _LOG.info("%s %s. %s, and %s.", verb, speed, served, _described(score, can_play=evaluation is not None))

    def _export(self, run: Run, policy: Policy, env_steps: int, evaluation: FinalEvaluation | None) -> Score | None:
        with self._directory.new_policy(run.env_steps) as partial:
            origin = {"run": run.root_dir.resolve().name, "env_steps": env_steps}
            served = serving.export(policy, partial, provenance=origin)
            if score := evaluation and served and evaluation.score(served):
                serving.update_provenance(partial, _as_provenance(score))
            # Unlike the export itself, these can be split by agent, converted, or trained further.
            Checkpoints(self._directory.policy_weights, keep=1, policy=run.agent.policy).save(run.env_steps)
        return score or None


def _as_provenance(score: Score) -> dict[str, Any]:
    mean, low, high = score.estimate
    scoring = {"metric": score.metric, "low": low, "high": high, "episodes": score.episodes}
    return {"score": mean, "scoring": scoring | ({"held_out": True} if score.is_held_out else {})}


def _described(score: Score | None, can_play: bool) -> str:
    if score is None:
        reason = ", since the run was too short to spare an episode" * can_play
        return f"has no score{reason}. `tf-marl evaluate` gives one"
    (mean, low, high), name = score.estimate, "return" if score.metric == TEAM_SUM else score.metric
    kind = "fresh held-out" if score.is_held_out else "fresh"
    if low is None or high is None:
        return f"scores {name} {number(mean)} on one {kind} episode"
    interval = f"95% interval {number(low)} to {number(high)}"
    return f"scores {name} {number(mean)} ({interval}) on {score.episodes} {kind} episodes"
