"""The process that follows a run's `metrics.jsonl`, and sends it to one tracker.

Its arguments are the tracker's name, the run directory, and the seconds that it may go on after the run has ended. That
end comes as a line of JSON on its standard input, or if the run is killed as the end of that input. It reports in lines
of JSON on its standard output.
"""

import contextlib
import json
import os
import pkgutil
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from tf_marl.runs.metrics_log import parse_row
from tf_marl.training._tracking.tracker import TRACKERS, Files, Tracker

_POLL_SECONDS, _LONGEST_PAUSE = 1.0, 60.0
_ROWS_AT_ONCE = 100
_ENVIRONMENT = {
    # The clients' reports to their makers. Those of errors hold paths.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    # Repeating a request that did arrive would log its steps twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


class Sender:
    """Sends rows until the run ends. After a failure it opens the tracker again, and offers every row anew.

    Args:
      metrics: The run's `metrics.jsonl`.
      open_tracker: Opens the tracked run.
      report: Takes `confirmed`, the count of rows that the tracker is known to hold, or `error`, or `done`.
    """

    def __init__(self, metrics: Path, open_tracker: Callable[[], Tracker], report: Callable[..., None]) -> None:
        self._metrics, self._open_tracker, self._report = metrics, open_tracker, report
        self._has_ended = threading.Event()
        self._ending: dict[str, Any] = {}

    def end(self, **ending: Any) -> None:
        """Says that no more rows will come. `ending` has the arguments of `Tracker.close`."""
        self._ending = ending
        self._has_ended.set()

    def run(self) -> None:
        """Returns once all is sent, or once an attempt that began after the run's end has failed."""
        pause = _POLL_SECONDS
        while True:
            is_last = self._has_ended.is_set()
            try:
                return self._attempt()
            except Exception as error:  # The clients raise many kinds.
                traceback.print_exc()
                self._report(error=f"{type(error).__name__}: {error}")
            if is_last:
                return
            self._has_ended.wait(pause := min(2 * pause, _LONGEST_PAUSE))

    def _attempt(self) -> None:
        tracker, confirmed, unfinished_line = self._open_tracker(), 0, b""
        with self._metrics.open("rb") as file:
            while True:
                is_last = self._has_ended.is_set()
                *lines, unfinished_line = (unfinished_line + file.read()).split(b"\n")
                rows = [row for row in map(parse_row, lines) if row]
                for start in range(0, len(rows), _ROWS_AT_ONCE):
                    confirmed += tracker.send(rows[start : start + _ROWS_AT_ONCE])
                    self._report(confirmed=confirmed, error=None)
                if is_last:
                    break
                self._has_ended.wait(_POLL_SECONDS)
        tracker.close(**self._ending)
        self._report(done=True)


def main(name: str, root: str, seconds: str) -> None:
    files, reports = Files(Path(root), name), os.dup(1)
    os.dup2(2, 1)  # What the clients print goes to the log.
    os.environ |= _ENVIRONMENT
    os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")  # mlflow-skinny has no other local store.

    def report(**news: Any) -> None:
        with contextlib.suppress(OSError):  # The run was killed.
            os.write(reports, f"{json.dumps(news)}\n".encode())

    def open_tracker() -> Tracker:
        return pkgutil.resolve_name(TRACKERS[name])(files, json.loads(files.settings.read_text("utf-8")))

    def await_end() -> None:
        line = sys.stdin.readline()
        sender.end(**json.loads(line) if line else {"status": "stopped", "result": {}, "env_steps": 0})
        time.sleep(float(seconds))
        os._exit(1)

    sender = Sender(files.root / "metrics.jsonl", open_tracker, report)
    threading.Thread(target=await_end, daemon=True).start()
    with filelock.FileLock(files.lock):  # The sender of a killed run may still be at work.
        sender.run()
    sys.stdout.flush()
    os._exit(0)  # The clients' exit handlers may wait for a server.


if __name__ == "__main__":
    main(*sys.argv[1:])
