"""The callback that saves a run."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from tf_marl._errors import UsageError
from tf_marl._migrations import loop_state
from tf_marl.runs.checkpoints import Checkpointing, Checkpoints
from tf_marl.runs.directory import RunDirectory
from tf_marl.training._callbacks import Callback, Run
from tf_marl.training._loop import Loop

_LOG = logging.getLogger("tf_marl")
# A run may move to Ray or back, and then starts new episodes. Without its best weights so far, it looks anew.
_OPTIONAL = "driver", "collectors", "best_weights", "pending_weights"


class Checkpointer(Callback):
    """Saves between iterations at intervals, and when training ends, even by an exception.

    It must be the first callback, so that it saves before any other begins the next iteration or ends the run.
    """

    def __init__(self, loop: Loop, directory: RunDirectory, settings: Checkpointing, parts: Mapping[str, Any]) -> None:
        self._loop, self._directory, self._interval = loop, directory, settings.seconds
        self._checkpoints = Checkpoints(directory.checkpoints, settings.keep, **parts)
        self._saved_at, self._saved = time.monotonic(), (0, 0, 0)

    def restore(self) -> None:
        """Takes the run back to its latest checkpoint, if it has one."""
        root = self._directory.root
        state = self._checkpoints._restore(optional=_OPTIONAL, build=self._loop.iteration._create_variables)
        if state is not None:
            self._loop.set_state(loop_state.migrated(state))
        elif self._directory.had_checkpoints():
            raise UsageError(
                f"The run in {root} has lost its checkpoints, and cannot go on. Put {self._directory.checkpoints} "
                "back, or use a new directory."
            )
        else:
            _LOG.info("The run in %s stopped before its first checkpoint, so it starts again.", root)

    def on_train_begin(self, run: Run) -> None:
        self._saved_at, self._saved = time.monotonic(), _position(run)

    def on_iteration_begin(self, run: Run) -> None:
        if time.monotonic() - self._saved_at >= self._interval:
            self._save(run)

    def on_train_end(self, run: Run) -> None:
        if self._directory.exists and not self._loop.iteration._is_mid_update:
            self._save(run)
            if run.iterations and not run.is_finished:
                _LOG.info("Stopped and saved at %s steps. The same command goes on from there.", f"{run.env_steps:,}")

    def _save(self, run: Run) -> None:
        if run.iterations and _position(run) != self._saved:
            try:
                self._loop.ask_for_states()
            finally:  # A callback's mistake must not cost the weights.
                self._checkpoints.save(run.env_steps, self._loop.get_state())
                self._directory.note_checkpoint()
                self._saved_at, self._saved = time.monotonic(), _position(run)


def _position(run: Run) -> tuple[int, int, int]:
    """Returns what differs whenever there is something new to save."""
    return run.iterations, len(run.rows), run._stopped_total
