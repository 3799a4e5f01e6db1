"""The callback that keeps the score between sides, and lets a pool of opponents grow."""

import json

from tf_marl.runs import safe_files
from tf_marl.seats.referee import Referee
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._iteration import Iteration


class Matches(Callback):
    """Shows each rollout to `referee`, and adds its results to the metrics."""

    def __init__(self, referee: Referee, iteration: Iteration) -> None:
        self._referee, self._iteration = referee, iteration
        self._files: dict[str, str] = {}

    def on_iteration_end(self, run: Run) -> None:
        rollout = self._iteration.latest_rollout()
        self._iteration._add(self._referee.after(rollout, run.previous_env_steps, run.env_steps))

    def on_metrics(self, run: Run, row: object) -> None:
        self._write_files(run)

    def on_train_end(self, run: Run) -> None:
        if run.rows:
            self._write_files(run)

    def _write_files(self, run: Run) -> None:
        for name, content in self._referee.files().items():
            if (text := json.dumps(content) + "\n") != self._files.get(name):
                safe_files.write_text(run.root_dir / name, text)
                self._files[name] = text
