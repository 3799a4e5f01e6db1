"""Runs `tf-marl` commands side by side, each in a process of its own and on cores of its own."""

import abc
import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, Self, overload

import psutil

from tf_marl._runtime.cores import usable_cores

_CHILD = sys.executable, "-m", "tf_marl.studies.child"
_SECONDS_FOR_OUTPUT = 5


class Ended(NamedTuple):
    """A command that has ended. `code` is its exit code, or minus the signal that killed it."""

    name: str
    code: int

    def __str__(self) -> str:
        if self.code >= 0:
            return f"{self.name} ended with exit code {self.code}"
        cause = {x.value: x.name for x in signal.Signals}.get(-self.code, f"signal {-self.code}")
        return f"{self.name} was killed by {cause}" + ", as happens when memory runs out" * (cause == "SIGKILL")


def print_line(name: str, line: str) -> None:
    print(f"{name}: {line}", flush=True)


class Job(Protocol):
    """A command that has been started."""

    def stop(self) -> None:
        """Asks it to save and end."""

    def terminate(self) -> None:
        """Ends it at once, after `stop`."""


class Runner(abc.ABC):
    """Runs commands side by side. `on_line` gets each one's name and output.

    Inside its block, Ctrl-C or SIGTERM asks them all to save and end, and a second one ends them at once. None outlives
    the block, or this process.

    Attributes:
      signal: The first signal that came, if any has.
    """

    def __init__(self, on_line: Callable[[str, str], None]) -> None:
        self._running: dict[str, Job] = {}
        self._ended = queue.SimpleQueue[Ended]()
        self._cleanup, self._printing = contextlib.ExitStack(), threading.Lock()
        self._on_line = on_line
        self.signal: int | None = None

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            self._cleanup.callback(signal.signal, number, signal.signal(number, self._on_signal))
        return self

    def __exit__(self, *failure: object) -> None:
        with self._cleanup:
            self.stop_all()
            while self._running:
                self.wait()

    @property
    def running(self) -> list[str]:
        """The names of the commands that `wait` has yet to return."""
        return list(self._running)

    @property
    def has_room(self) -> bool:
        """Whether another command may start."""
        return self.signal is None and self._has_room()

    def start(self, name: str, arguments: Sequence[str]) -> None:
        """Starts `tf-marl` with `arguments`, under a name that no running command has."""

        def on_line(line: str) -> None:
            with self._printing, contextlib.suppress(OSError, UnicodeError):  # Unread, the command would block.
                self._on_line(name, line)

        self._running[name] = self._start(name, arguments, on_line, lambda code: self._ended.put(Ended(name, code)))
        if self.signal is not None:
            self.stop(name)

    @overload
    def wait(self) -> Ended: ...
    @overload
    def wait(self, timeout: float) -> Ended | None: ...
    def wait(self, timeout: float | None = None) -> Ended | None:
        """Returns the next command to end, or `None` if none does within `timeout` seconds."""
        try:
            ended = self._ended.get(timeout=timeout)
        except queue.Empty:
            return None
        del self._running[ended.name]
        self._release(ended.name)
        return ended

    def stop(self, name: str) -> None:
        """Asks a command to save and end."""
        self._running[name].stop()

    def stop_all(self) -> None:
        for name in self.running:
            self.stop(name)

    def _on_signal(self, number: int, frame: object) -> None:
        for job in self._running.values() if self.signal is not None else ():
            job.terminate()
        self.signal = self.signal or number
        self.stop_all()

    @abc.abstractmethod
    def _has_room(self) -> bool:
        """Returns whether there are cores for another command."""

    @abc.abstractmethod
    def _start(
        self, name: str, arguments: Sequence[str], on_line: Callable[[str], None], on_end: Callable[[int], None]
    ) -> Job:
        """Takes cores for a command, and starts it. It calls `on_end` once, with its exit code."""

    @abc.abstractmethod
    def _release(self, name: str) -> None:
        """Frees what a command that has ended held."""


class Processes(Runner):
    """Runs at most `most` commands at once on this machine, and no more than it has cores."""

    def __init__(self, most: int, on_line: Callable[[str, str], None] = print_line) -> None:
        super().__init__(on_line)
        cores = usable_cores()
        count = min(most, len(cores))
        self._free = [cores[index::count][: len(cores) // count] for index in range(count)]
        self._taken: dict[str, tuple[Child, list[int]]] = {}

    def _has_room(self) -> bool:
        return bool(self._free)

    def _start(
        self, name: str, arguments: Sequence[str], on_line: Callable[[str], None], on_end: Callable[[int], None]
    ) -> Job:
        cores = self._free.pop(0)
        child = Child(arguments, len(cores), on_line, on_end)
        self._taken[name] = child, cores
        with contextlib.suppress(AttributeError, psutil.Error):  # macOS has no affinity.
            psutil.Process(child.process.pid).cpu_affinity(cores)
        return child

    def _release(self, name: str) -> None:
        child, cores = self._taken.pop(name)
        child.close()
        self._free.append(cores)


class Child:
    """`tf-marl` in a process of its own, which saves and ends if this process dies.

    Args:
      arguments: Those of the command.
      threads: How many TensorFlow may use.
      on_line: Gets each line of its output.
      on_end: Gets its exit code, after its last line.
      folder: Its current directory.
      variables: Environment variables that override this process's.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        threads: int,
        on_line: Callable[[str], None],
        on_end: Callable[[int], None],
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        # Left to itself, TensorFlow claims all of a GPU's memory for the first process.
        defaults = {"TF_NUM_INTRAOP_THREADS": str(threads), "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        self.process = subprocess.Popen(
            [*_CHILD, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            cwd=folder,
            env={**defaults, **os.environ, **(variables or {}), "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
        )
        threading.Thread(target=self._follow, args=(on_line, on_end), daemon=True).start()

    def stop(self) -> None:
        """Asks it to save and end."""
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError):  # It has ended.
            os.write(self.process.stdin.fileno(), b"\n")

    def terminate(self) -> None:
        self.process.terminate()

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def _follow(self, on_line: Callable[[str], None], on_end: Callable[[int], None]) -> None:
        (relay := threading.Thread(target=self._relay, args=(on_line,), daemon=True)).start()
        code = self.process.wait()
        relay.join(_SECONDS_FOR_OUTPUT)  # A process that it left behind may hold the pipe open.
        on_end(code)

    def _relay(self, on_line: Callable[[str], None]) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                on_line(line.rstrip())
