"""Signs that a run is learning the wrong thing, or nothing. Each earns one warning, with advice."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from tf_marl.agents import Agent
from tf_marl.seats.population import population_of
from tf_marl.training._callbacks import Callback, Run

Rows = Sequence[dict[str, float]]

_LOG = logging.getLogger("tf_marl")
_RETURN, _ENTROPY, _EXPLAINED = "return_team_sum", "actor_entropy_share", "critic_explained_variance"
_WINDOW = 10  # The rows that a verdict is averaged over.
_PATIENCE = 64  # The rows that a critic is given.


class Health(Callback):
    """Warns, once for each sign, if the rows of metrics show that learning has stalled.

    Args:
      agent: What learns.
      has_opponents: Whether its learners oppose each other. The team's return then says nothing of their progress.
    """

    def __init__(self, agent: Agent, has_opponents: bool) -> None:
        self._agent, self._has_opponents, self._said = agent, has_opponents, set[str]()

    def on_train_begin(self, run: Run) -> None:
        self._weights, self._updates = self._fingerprint(), int(self._agent.train_step_counter)

    def on_metrics(self, run: Run, row: Mapping[str, float]) -> None:
        if self._has_opponents:
            return
        rows = run.rows
        if entropy_has_collapsed(rows):
            self._warn(
                _ENTROPY,
                f"the policy's entropy has collapsed to {rows[-1].get(_ENTROPY, 0):.0%} of its maximum, and the return "
                "has not risen, so it has stopped exploring too soon. Raise the agent's `entropy_coefficient`, or "
                "lower `Adam.learning_rate` or the agent's `epochs`.",
            )
        if critic_explains_nothing(rows):
            self._warn(
                _EXPLAINED,
                "the critic explains none of the variance of the returns, and the return has not risen, so the "
                "advantages are mostly noise. Check that rewards arrive, and that the observations and the state show "
                "what they depend on. `recurrent`, or a lower `Objective.gamma`, may help.",
            )

    def on_train_end(self, run: Run) -> None:
        if not run.is_finished or population_of(self._agent):  # PSRO keeps going back to its initial weights.
            return
        updates = int(self._agent.train_step_counter) - self._updates
        # A few updates may rightly change nothing, as a delayed actor's do.
        if updates >= _WINDOW and self._weights and self._weights == self._fingerprint():
            self._warn(
                "weights",
                f"the last {updates:,} updates left every weight of the policy as it was. Check whether the learning "
                "rate is 0, or has decayed to 0.",
            )

    def _fingerprint(self) -> list[int]:
        return [hash(np.asarray(x.numpy()).tobytes()) for x in self._agent.policy.trainable_variables]

    def _warn(self, sign: str, text: str) -> None:
        if sign not in self._said:
            self._said.add(sign)
            _LOG.warning("Warning: %s", text)


def entropy_has_collapsed(rows: Rows) -> bool:
    """Returns whether the entropy has fallen to nearly 0. If the return rose meanwhile, the task is simply solved."""
    shares = _column(rows, _ENTROPY)
    if len(shares) < _WINDOW or max(shares[-_WINDOW:]) > 0.1:
        return False
    exploring = [row for row in rows if row.get(_ENTROPY, 0) > 0.5]
    return not _has_risen(_column(exploring, _RETURN)[:_WINDOW], _column(rows, _RETURN)[-_WINDOW:])


def critic_explains_nothing(rows: Rows) -> bool:
    """Returns whether the critic explains no variance. A solved task does not count, as it may have none left."""
    explained, returns = _column(rows, _EXPLAINED), _column(rows, _RETURN)
    if len(explained) < _PATIENCE or np.median(explained[-_PATIENCE // 2 :]) > 0.02:
        return False
    # A policy that began sure of itself was trained before, and may have nothing left to gain.
    began_exploring = rows[0].get(_ENTROPY, 1) > 0.5
    return began_exploring and not _has_risen(returns[:_WINDOW], returns[-_WINDOW:])


def _has_risen(early: list[float], late: list[float]) -> bool:
    """Returns whether the returns have risen, or are too few to tell."""
    if not early or len(late) < _WINDOW:
        return True
    return bool(np.mean(late) > np.mean(early) + 0.01 * abs(np.mean(early)) or min(late) > min(early) + np.std(early))


def _column(rows: Rows, key: str) -> list[float]:
    return [row[key] for row in rows if key in row]
