"""Starts and watches the runs of a search, and keeps the output of each in a log."""

import collections
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import filelock

from tf_marl.runs.directory import RunDirectory
from tf_marl.studies._scores import is_finished
from tf_marl.studies.processes import Ended
from tf_marl.studies.runners import runner

LOGS = "logs"

_SECONDS_BETWEEN_LOOKS = 1.0
_ERROR = "tf-marl: error"


class Supervisor:
    """Trains runs inside `root`, each named by its path from there. Leaving the block makes them save and end.

    Args:
      root: The search's directory.
      most: The most runs at once.
      ray: The address of a cluster to train on.
      options: Those of `tf-marl train` that every run gets.
    """

    def __init__(self, root: Path, most: int, ray: str | None, options: Sequence[str] = ()) -> None:
        self._root, self._options, self._runner = root, options, runner(most, ray, self._on_line)
        self._commands: dict[str, list[str]] = {}
        self._waiting = collections.deque[str]()
        self._may_retry: set[str] = set()
        self._may_retry_if_killed: set[str] = set()

    def __enter__(self) -> Self:
        self._runner.__enter__()
        return self

    def __exit__(self, *failure: object) -> None:
        self._runner.__exit__(*failure)

    @property
    def has_room(self) -> bool:
        """Whether another run would start at once."""
        return self._runner.has_room and not self._waiting

    def start(self, name: str, seed: int, arguments: Sequence[str]) -> None:
        """Starts or resumes a run, as soon as there is room."""
        self._commands[name] = [
            "train",
            f"--seed={seed}",
            f"--root_dir={self._root / name}",
            *self._options,
            *arguments,
        ]
        self._may_retry_if_killed.add(name)
        if self.log(name).exists():  # The process that a killed search left behind may yet get in its way.
            self._may_retry.add(name)
        self._waiting.append(name)
        self._start_waiting()

    def stop(self, name: str) -> None:
        """Asks a run to save and end. `wait` still returns it."""
        self._may_retry.discard(name)
        self._may_retry_if_killed.discard(name)
        if name in self._runner.running:
            self._runner.stop(name)

    def wait(self) -> Ended | None:
        """Returns the next run to end, or `None` after a second. One that was killed is first given a second try.

        Raises:
          KeyboardInterrupt: Ctrl-C has come.
          SystemExit: SIGTERM has.
        """
        self._start_waiting()
        ended = self._runner.wait(_SECONDS_BETWEEN_LOOKS)
        if number := self._runner.signal:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        if ended is None or is_finished(self._root / ended.name):
            return ended
        if ended.name not in (self._may_retry if 0 <= ended.code < 128 else self._may_retry_if_killed):
            return ended
        self.stop(ended.name)
        self._waiting.appendleft(ended.name)
        return None

    def log(self, name: str) -> Path:
        return self._root / LOGS / f"{name.replace('/', '_')}.log"

    def output(self, name: str) -> list[str]:
        """Returns the lines that a run has printed."""
        return self.log(name).read_text("utf-8", "replace").splitlines()

    def cause(self, ended: Ended) -> str:
        """Returns why a run has failed, as far as its output says."""
        lines = self.output(ended.name)
        errors = [number for number, line in enumerate(lines) if line.startswith(_ERROR)]
        if not (lines and 0 < ended.code < 128):
            return f"{ended}."
        return "\n".join(lines[errors[-1] :]).removeprefix(_ERROR).lstrip(": ") if errors else lines[-1]

    def _start_waiting(self) -> None:
        while self._waiting and self._runner.has_room:
            name = self._waiting.popleft()
            if RunDirectory(self._root / name).exists:
                with filelock.FileLock(self._root / name / ".lock"):  # The last process may still be saving.
                    pass
            self.log(name).parent.mkdir(exist_ok=True)
            self.log(name).touch()
            self._runner.start(name, self._commands[name])

    def _on_line(self, name: str, line: str) -> None:
        with self.log(name).open("a", encoding="utf-8") as log:
            print(line, file=log)
