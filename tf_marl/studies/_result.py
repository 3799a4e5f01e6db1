"""The result of a search."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tf_marl._metrics import signed
from tf_marl.evaluation import MeanInterval
from tf_marl.evaluation.statistics import CONFIDENCE, is_share, probability_of_improvement, score_over_runs
from tf_marl.evaluation.tables import format_table, significant, with_interval
from tf_marl.runs.experiments import DEFAULTS, TUNED


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """The result of `tune`: the best trial, and what its settings and the defaults score on fresh seeds.

    Attributes:
      metric: What was scored. After a minus sign less is better.
      trial: The best trial's number.
      settings: Its values, as gin bindings.
      config: The path of `best.gin`.
      seeds: The fresh seeds.
      scores: For "tuned" and "defaults", the score of each seed, or `None` if its run failed.
    """

    metric: str
    trial: int
    settings: Sequence[str]
    config: Path
    seeds: Sequence[int]
    scores: Mapping[str, Sequence[float | None]]

    @property
    def estimates(self) -> dict[str, MeanInterval | None]:
        """For "tuned" and "defaults", the interquartile mean. A failed run counts as the worst of all the others."""
        name, sign = signed(self.metric)
        worst = sign * min((sign * x for own in self.scores.values() for x in own if x is not None), default=0.0)
        return {
            kind: score_over_runs(np.array([worst if x is None else x for x in own]), is_share(name))
            if set(own) != {None}
            else None
            for kind, own in self.scores.items()
        }

    @property
    def improvement(self) -> MeanInterval:
        """The probability that a run of the tuned settings does better than one of the defaults."""
        _, sign = signed(self.metric)
        ranked = ([-np.inf if x is None else sign * x for x in self.scores[kind]] for kind in (TUNED, DEFAULTS))
        return probability_of_improvement(*map(np.array, ranked))

    @property
    def beats_defaults(self) -> bool:
        """Whether the 95% interval of `improvement` lies above one half."""
        return (self.improvement.low or 0.0) > 0.5

    def to_json(self) -> str:
        """Returns the attributes and the estimates as JSON."""
        estimates = {kind: x and x._asdict() for kind, x in self.estimates.items()}
        summary = {"estimates": estimates, "improvement": self.improvement._asdict()}
        own = {name: x for name, x in vars(self).items() if name != "config"}
        return json.dumps(own | summary | {"beats_defaults": self.beats_defaults}, indent=1, allow_nan=False)

    def __str__(self) -> str:
        name, sign = signed(self.metric)
        table = [["", f"interquartile mean ({CONFIDENCE:.0%} interval)", *(f"seed {seed}" for seed in self.seeds)]]
        for kind, estimate in self.estimates.items():
            each = ["failed" if x is None else significant(x, decimals=0)[0] for x in self.scores[kind]]
            table.append([kind, with_interval(estimate) if estimate else "failed", *each])
        heading = f"On fresh seeds, {name}{', of which less is better' * (sign < 0)}:"
        lines = [f"The best settings are trial_{self.trial}'s:", *(f"  {x}" for x in self.settings), "", heading]
        return "\n".join([*lines, format_table(table), "", self._verdict()])

    def _verdict(self) -> str:
        odds = self.improvement
        chance = with_interval(odds, share=True)
        if self.beats_defaults:
            verdict = "The tuned settings beat the defaults"
        elif odds.value <= 0.5:
            verdict = "The tuned settings did not beat the defaults"
        else:
            verdict = "It takes more --seeds to tell whether the tuned settings beat the defaults"
        return f"{verdict}: a run of them does better with probability {chance}."
