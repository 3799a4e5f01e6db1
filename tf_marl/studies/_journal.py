"""The trials of a search, in Optuna's journal file: what to try next, and when to give a trial up."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tf_marl._errors import missing_extra
from tf_marl.studies._space import Parameter

RUNNING, FINISHED, PRUNED, FAILED = "running", "finished", "pruned", "failed"

# A trial is pruned between these tenths of its steps, if its best tenth is below this share of the finished trials.
_FIRST_STAGE, _LAST_STAGE, _PERCENTILE = 4, 8, 75
_FINISHED_BEFORE_PRUNING = 5
_BEST_SHARE = 0.25


@dataclasses.dataclass(frozen=True)
class Trial:
    """One set of values, and how it did.

    Attributes:
      number: Counted from 0.
      values: By the parameter's name.
      state: `RUNNING`, `FINISHED`, `PRUNED` or `FAILED`.
      score: That of a finished trial, in the metric's own sign.
    """

    number: int
    values: dict[str, Any]
    state: str = RUNNING
    score: float | None = None

    @property
    def name(self) -> str:
        return f"trial_{self.number}"

    @property
    def bindings(self) -> list[str]:
        return [f"{name} = {value!r}" for name, value in self.values.items()]


def import_optuna() -> Any:
    try:
        import optuna
    except ImportError as error:
        raise missing_extra("A search", "tune", error) from error
    return optuna


class Journal:
    """The trials in the file `path`, which only one process may have open. Optuna maximises `sign` times the score."""

    def __init__(self, path: Path, space: Sequence[Parameter], sign: int, seed: int) -> None:
        self._optuna = optuna = import_optuna()
        self._space, self._sign, self._seed = space, sign, seed
        if path.exists():  # A kill may have torn the last line, and Optuna would append to it.
            with path.open("r+b") as file:
                file.truncate(file.read().rfind(b"\n") + 1)
        # Optuna's own lock would outlive a process that is killed.
        lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
        storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path), lock))
        pruner = optuna.pruners.PercentilePruner(_PERCENTILE, _FINISHED_BEFORE_PRUNING, _FIRST_STAGE, n_min_trials=3)
        with self._quietly():
            self._study = optuna.create_study(
                storage=storage, study_name="tune", pruner=pruner, direction="maximize", load_if_exists=True
            )

    def __len__(self) -> int:
        return len(self._study.get_trials(deepcopy=False))

    @property
    def notes(self) -> dict[str, Any]:
        """What `note` has stored."""
        return self._study.user_attrs

    def note(self, name: str, value: Any) -> None:
        self._study.set_user_attr(name, value)

    def trials(self) -> list[Trial]:
        """Returns every trial, in order."""
        return list(map(self._read, self._study.get_trials(deepcopy=False)))

    def best(self) -> Trial | None:
        """Returns the first of the trials that have the best score."""
        finished = [trial for trial in self.trials() if trial.state == FINISHED]
        return max(finished, key=lambda trial: self._sign * (trial.score or 0.0), default=None)

    def ask(self) -> Trial:
        """Adds a trial."""
        number = self._study.ask().number
        return self._read(self._study.get_trials(deepcopy=False)[number])

    def report(self, trial: Trial, stages: Mapping[int, float]) -> bool:
        """Notes a trial's score in each tenth of its steps so far, and returns whether it is to be pruned."""
        own, frozen = self._open(trial.number), self._study.get_trials(deepcopy=False)[trial.number]
        # Stage by stage, so that the verdict does not depend on when this is asked.
        for stage in sorted(stages.keys() - frozen.intermediate_values.keys()):
            own.report(self._sign * stages[stage], stage)
            if stage <= _LAST_STAGE and own.should_prune():
                return True
        return False

    def end(self, trial: Trial, state: str, score: float | None = None) -> None:
        """Notes how a trial has ended. Optuna would ignore a failed one and try its like again, so it is pruned."""
        self._open(trial.number).set_user_attr("state", state)
        with self._quietly():
            if score is None:
                self._study.tell(trial.number, state=self._optuna.trial.TrialState.PRUNED)
            else:
                self._study.tell(trial.number, self._sign * score)

    def importances(self) -> dict[str, float]:
        """Returns each parameter's share in setting the best quarter of the trials apart, or none for too few."""
        optuna, ended = self._optuna, [x for x in self._study.get_trials(deepcopy=False) if x.state.is_finished()]
        scores = [trial.value for trial in ended if self._read(trial).state == FINISHED]
        if len(set(scores)) < 3:
            return {}
        # Optuna would leave out the trials that were pruned or failed, and they show best what does not work.
        worst = min(scores) - np.ptp(scores)
        with self._quietly():
            study = optuna.create_study(direction="maximize")
            for trial in ended:
                value = worst if self._read(trial).score is None else trial.value
                own = {"params": trial.params, "distributions": trial.distributions}
                study.add_trial(optuna.trial.create_trial(value=value, **own))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_BEST_SHARE, evaluate_on_local=False)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)

    def _read(self, frozen: Any) -> Trial:
        source = frozen
        if len(frozen.params) < len(self._space):
            # Seeded anew for each trial, so that a resumed search draws what an unbroken one would.
            seed = int(np.random.SeedSequence([self._seed, frozen.number]).generate_state(1)[0])
            self._study.sampler = self._optuna.samplers.TPESampler(seed=seed)
            source = self._open(frozen.number)
        values = {parameter.name: parameter.suggest(source) for parameter in self._space}
        state = frozen.user_attrs["state"] if frozen.state.is_finished() else RUNNING
        return Trial(frozen.number, values, state, self._sign * frozen.value if state == FINISHED else None)

    def _open(self, number: int) -> Any:
        return self._optuna.trial.Trial(self._study, number)  # In a journal of one study, a trial's id is its number.

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        logging, before = self._optuna.logging, self._optuna.logging.get_verbosity()
        logging.set_verbosity(max(before, logging.WARNING))
        try:
            yield
        finally:
            logging.set_verbosity(before)
