"""Evaluation during training, and `best_policy/`."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import gin

from tf_marl import serving
from tf_marl._errors import UsageError, require_choice, require_count, require_range
from tf_marl._metrics import EVAL, INFO
from tf_marl.config import descriptions
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.evaluation.limits import unless_cut_off
from tf_marl.policies import Policy
from tf_marl.runs import safe_files
from tf_marl.runs.checkpoints import Checkpoints
from tf_marl.runs.directory import BEST_CHECKPOINT, RunDirectory
from tf_marl.runs.origin import origin_of
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._criterion import Criterion, Results

_RESULT = "assets.extra/evaluation.json"
_UNFINISHED = "unfinished"
_LOWEST = -math.inf, -math.inf


@gin.configurable(module="tf_marl.training")
@dataclasses.dataclass(frozen=True)
class PeriodicEvaluation:
    """How a run plays its policy, to choose the best one and to score it. It changes nothing of what is learned.

    Attributes:
      every_steps: The environment steps between evaluations during training, or `None` for none. With them, the
        run's end has one too.
      episodes: How many each of those plays, of each task. They start the same way every time.
      metric: What the best policy has the most of, or after a minus sign the least. With fixed seats the default
        stands for `return_own_sum`, and between opponents that all learn for `wins_against_random`.
      sample: Whether the policy draws its actions in those evaluations, in place of taking the likeliest.
      share: What choosing and scoring the policy at the end may cost, as a share of the run's steps. With 0 the run
        exports its last policy, unscored, unless it has limits.
      env: A held-out environment, as `train.env` takes one, in which all these episodes are played. It needs the
        agents and spaces of the one in training, and does not get that one's `Adapter.arguments`.
      arguments: Keyword arguments for `env`. Without that, they override the training's `Adapter.arguments`.
    """

    every_steps: int | None = None
    episodes: int = 32
    metric: str = "return_team_sum"
    sample: bool = False
    share: float = 0.1
    env: MakeEnv | None = None
    arguments: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        require_count(every_steps=1 if self.every_steps is None else self.every_steps, episodes=self.episodes)
        require_range(0, 1000, share=self.share)
        if not isinstance(self.arguments, Mapping | None):
            raise UsageError(f"`arguments` must be a dict, such as {{'level': 3}}, got {self.arguments!r}.")

    @property
    def _is_held_out(self) -> bool:
        return self.env is not None or bool(self.arguments)

    def _scenarios(self) -> str:
        """Returns a checksum of what is held out, or "". A resume may change that, and old scores then do not count."""
        described = descriptions.describe([self.env, dict(self.arguments or {})])
        return hashlib.sha256(described.encode()).hexdigest()[:12] if self._is_held_out else ""


class PeriodicEvaluator(Callback):
    """Calls `play` at intervals, logs its results, and exports the best `policy` so far into `best_policy/`.

    The folder also holds that policy's score and checkpoint, so they stay together whenever the process ends.
    """

    def __init__(
        self,
        every_steps: int,
        policy: Policy,
        play: Callable[[], Results],
        criterion: Criterion,
        directory: RunDirectory,
        scenarios: str,
    ) -> None:
        self._every_steps, self._play, self._criterion = every_steps, play, criterion
        self._policy, self._directory, self._folder = policy, directory, directory.best_policy
        self._held_out = {"held_out": scenarios} if scenarios else {}

    def on_iteration_end(self, run: Run) -> None:
        if not (run.is_finished or run.has_passed(self._every_steps)):
            return
        results = self._play()
        metrics, name = results.metrics(), self._criterion.name_in(results)
        require_choice("metric", name, metrics)
        run.log(**{EVAL + key: value for key, value in metrics.items()})
        run.request_row()
        if self._criterion.limits and results.each[0].unfinished:
            metrics[_UNFINISHED] = results.each[0].unfinished
        so_far = self._best_metrics()
        # Only an evaluation in which no episode ended has a reward per step. Beside one whose episodes did end, its
        # return up to the cut-off counts: more for a pole that never falls, and less for a goal that is never reached.
        shared = name if name in so_far else self._criterion.metric
        score, best = self._rank(metrics, shared), self._rank(so_far, shared) if so_far else _LOWEST
        # Wins against a random player reach their limit long before a policy stops improving.
        if score > best or (score == best and self._criterion.is_against_random):
            self._export(run, metrics, name)

    def _export(self, run: Run, metrics: dict[str, float], name: str) -> None:
        with safe_files.replacing(self._folder, keep_others=True) as partial:
            # It was chosen for this score, so fresh episodes are likely to give a little less.
            scoring = {"score": metrics[name], "scoring": {"metric": name, "selected": True}}
            provenance = origin_of(self._directory, run.env_steps) | scoring
            serving.export(self._policy, partial, provenance=provenance)
            Checkpoints(partial / BEST_CHECKPOINT, agent=run.agent).save(0)
            result = {"env_steps": run.env_steps, **metrics, **self._held_out}
            (partial / _RESULT).write_text(json.dumps(result, indent=1))

    def _rank(self, metrics: Mapping[str, float], name: str) -> tuple[float, float]:
        """Returns what the better policy has more of. Keeping the limits comes first."""
        excess = unless_cut_off(self._criterion.excess(metrics), int(metrics.get(_UNFINISHED, 0)))
        # The best so far may have been scored by another metric. How it kept the limits still counts.
        return -max(excess, 0), self._criterion.sign * metrics[name] if name in metrics else -math.inf

    def _best_metrics(self) -> dict[str, Any]:
        """Returns the results of the best policy so far, or none if they are of other scenarios or lack a cost."""
        try:
            result = json.loads((self._folder / _RESULT).read_text())
        except (FileNotFoundError, ValueError):
            return {}
        has_costs = all(f"{INFO}/{key}" in result for key in self._criterion.limits)
        return result if has_costs and result.get("held_out") == self._held_out.get("held_out") else {}
