"""Evaluation at intervals, and `best_policy/`."""

import dataclasses
import functools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gin
import numpy as np

from tf_marl import evaluation, serving
from tf_marl._errors import require_choice, require_count
from tf_marl._metrics import TEAM_SUM, flat_metrics, measures, outcomes
from tf_marl.agents import Agent
from tf_marl.environments import Environment
from tf_marl.runs import safe_files
from tf_marl.runs.checkpoints import Checkpoints
from tf_marl.runs.directory import BEST_CHECKPOINT
from tf_marl.seats.population import Population
from tf_marl.training._callbacks import Callback, Run

_RESULT = "assets.extra/evaluation.json"
_AGAINST_RANDOM = "_against_random"


@gin.configurable(module="tf_marl.training")
@dataclasses.dataclass(frozen=True)
class PeriodicEvaluation:
    """Plays the policy during training, in environments of its own, and keeps the best one.

    Attributes:
      every_steps: The environment steps between evaluations, or `None` for none. The run's end has one too.
      episodes: How many to play, of each task. They start the same way every time.
      metric: What the best policy has the most of, or after a minus sign the least. In self-play and PSRO the default
        stands for `wins_against_random`.
      sample: Whether the policy draws its actions, in place of taking the likeliest.
    """

    every_steps: int | None = None
    episodes: int = 32
    metric: str = "return_team_sum"
    sample: bool = False

    def __post_init__(self) -> None:
        require_count(every_steps=1 if self.every_steps is None else self.every_steps, episodes=self.episodes)


class PeriodicEvaluator(Callback):
    """Evaluates at intervals, adds the results to the metrics, and exports the best policy so far into `folder`."""

    def __init__(
        self,
        settings: PeriodicEvaluation,
        agent: Agent,
        env: Environment,
        seed: int,
        folder: Path,
        fixed: Mapping[str, Any],
    ) -> None:
        self._settings, self._agent, self._folder = settings, agent, folder
        self._metric, self._sign = settings.metric.removeprefix("-"), -1 if settings.metric.startswith("-") else 1
        evaluator = functools.partial(
            evaluation.Evaluator, agent.policy, env, settings.episodes, seed, sample=settings.sample
        )
        self._evaluator = evaluator(fixed=fixed)
        # Playing itself says nothing of how strong a policy is.
        sides = agent.sides if isinstance(agent, Population) else {}
        others: Any = [tuple(x for x in env.team.agents if x not in own) for own in sides.values()]
        self._against_random = [evaluator(fixed={agents: "random"}) for agents in others]
        if sides and settings.metric == TEAM_SUM:
            self._metric = f"wins{_AGAINST_RANDOM}"

        zero = np.zeros(len(env.team.tasks) or 1)
        blank = measures(env.team, np.zeros([len(zero), len(env.team.groups)]), zero, zero)
        blank |= outcomes(zero, zero) if fixed else {}
        blank |= {name + _AGAINST_RANDOM: x for name, x in outcomes(zero, zero).items() if sides}
        if not self._metric.startswith("info/"):  # Only play shows those.
            require_choice("metric", self._metric, flat_metrics(blank, list(env.team.tasks)))

    def on_iteration_end(self, run: Run) -> None:
        if run.is_finished or run.has_passed(self._settings.every_steps or 1):
            run.log(**self._evaluate(run.env_steps))
            run.request_row()

    def _evaluate(self, env_steps: int) -> dict[str, float]:
        metrics, by_side = self._evaluator().metrics(), [x().metrics() for x in self._against_random]
        for name in ("wins", "draws", "losses") if by_side else ():
            metrics[name + _AGAINST_RANDOM] = float(np.mean([own[name] for own in by_side]))
        require_choice("metric", self._metric, metrics)
        score, best = self._sign * metrics[self._metric], self._best_score()
        # Wins against a random player reach their limit long before a policy stops improving.
        if score > best or (by_side and score == best):
            with safe_files.replacing(self._folder, keep_others=True) as partial:
                serving.export(self._agent.policy, partial)
                Checkpoints(partial / BEST_CHECKPOINT, agent=self._agent).save(0)
                (partial / _RESULT).write_text(json.dumps({"env_steps": env_steps, **metrics}, indent=1))
        return {f"eval_{name}": value for name, value in metrics.items()}

    def _best_score(self) -> float:
        try:
            return self._sign * json.loads((self._folder / _RESULT).read_text())[self._metric]
        except (FileNotFoundError, ValueError, KeyError):
            return -math.inf
