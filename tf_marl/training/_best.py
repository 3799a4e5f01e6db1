"""Evaluation at intervals, and `best_policy/`."""

import dataclasses
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gin
import numpy as np

from tf_marl import evaluation, serving
from tf_marl._errors import require_choice, require_count
from tf_marl.environments import Environment
from tf_marl.evaluation._metrics import flat_metrics, measures, outcomes
from tf_marl.policies import Policy
from tf_marl.training import _files

_RESULT = "assets.extra/evaluation.json"


@gin.configurable(module="tf_marl.training")
@dataclasses.dataclass(frozen=True)
class PeriodicEvaluation:
    """Plays the policy during training, in environments of its own, and keeps the best one.

    Attributes:
      every_steps: The environment steps between evaluations, or `None` for none. The run's end has one too.
      episodes: How many to play, of each task. They start the same way every time.
      metric: What the best policy has the most of.
      sample: Whether the policy draws its actions, in place of taking the likeliest.
    """

    every_steps: int | None = None
    episodes: int = 32
    metric: str = "return_team_sum"
    sample: bool = False

    def __post_init__(self) -> None:
        require_count(every_steps=1 if self.every_steps is None else self.every_steps, episodes=self.episodes)


class BestPolicy:
    """Its score lies inside its folder, so the two stay together whenever the process ends."""

    def __init__(
        self,
        settings: PeriodicEvaluation,
        policy: Policy,
        env: Environment,
        seed: int,
        folder: Path,
        fixed: Mapping[str, Any],
    ) -> None:
        self._settings, self._policy, self._folder = settings, policy, folder
        zero = np.zeros(len(env.team.tasks) or 1)
        blank = measures(env.team, np.zeros([len(zero), len(env.team.groups)]), zero, zero)
        blank |= outcomes(zero, zero) if fixed else {}
        if not settings.metric.startswith("info/"):  # Only play shows those.
            require_choice("metric", settings.metric, flat_metrics(blank, list(env.team.tasks)))
        self._evaluator = evaluation.Evaluator(
            policy, env, settings.episodes, seed, sample=settings.sample, fixed=fixed
        )

    def is_due(self, before: int, env_steps: int) -> bool:
        every = self._settings.every_steps or math.inf
        return env_steps // every > before // every

    def evaluate(self, env_steps: int) -> dict[str, float]:
        """The results, as columns of the metrics."""
        metrics = self._evaluator().metrics()
        require_choice("metric", self._settings.metric, metrics)
        if metrics[self._settings.metric] > self._best_score():
            with _files.replacing(self._folder, keep_others=True) as partial:
                serving.export(self._policy, partial)
                (partial / _RESULT).parent.mkdir(exist_ok=True)
                (partial / _RESULT).write_text(json.dumps({"env_steps": env_steps, **metrics}, indent=1))
        return {f"eval_{name}": value for name, value in metrics.items()}

    def _best_score(self) -> float:
        try:
            return json.loads((self._folder / _RESULT).read_text())[self._settings.metric]
        except (FileNotFoundError, ValueError, KeyError):
            return -math.inf
