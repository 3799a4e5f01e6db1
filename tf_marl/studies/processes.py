"""Runs `tf-marl` commands side by side, each in a process of its own and on cores of its own."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, overload

import psutil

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


class Processes:
    """At most `most` commands at once, and no more than there are cores. `on_line` gets each one's name and output.

    Inside its block, Ctrl-C or SIGTERM asks them all to save and end, and a second one ends them at once. None outlives
    the block, or this process.

    Attributes:
      signal: The first signal that came, if any has.
    """

    def __init__(self, most: int, on_line: Callable[[str, str], None] = print_line) -> None:
        process = psutil.Process()
        cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(range(os.cpu_count() or 1))
        count = min(most, len(cores))
        self._free = [cores[index::count][: len(cores) // count] for index in range(count)]
        self._running: dict[str, tuple[subprocess.Popen[str], list[int]]] = {}
        self._ended = queue.SimpleQueue[Ended]()
        self._handlers, self._printing = contextlib.ExitStack(), threading.Lock()
        self._on_line = on_line
        self.signal: int | None = None

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            self._handlers.callback(signal.signal, number, signal.signal(number, self._on_signal))
        return self

    def __exit__(self, *failure: object) -> None:
        with self._handlers:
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
        return bool(self._free) and self.signal is None

    def start(self, name: str, arguments: Sequence[str]) -> None:
        """Starts `tf-marl` with `arguments`, under a name that no running command has."""
        cores = self._free.pop(0)
        # Left to itself, TensorFlow claims all of a GPU's memory for the first process.
        defaults = {"TF_NUM_INTRAOP_THREADS": str(len(cores)), "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        child = subprocess.Popen(
            [*_CHILD, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=defaults | dict(os.environ) | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"},
        )
        self._running[name] = child, cores
        with contextlib.suppress(AttributeError, psutil.Error):  # macOS has no affinity.
            psutil.Process(child.pid).cpu_affinity(cores)
        threading.Thread(target=self._follow, args=(name, child), daemon=True).start()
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
        child, cores = self._running.pop(ended.name)
        assert child.stdin
        child.stdin.close()
        self._free.append(cores)
        return ended

    def stop(self, name: str) -> None:
        """Asks a command to save and end."""
        child, _ = self._running[name]
        with contextlib.suppress(OSError, ValueError):  # It has ended.
            assert child.stdin
            os.write(child.stdin.fileno(), b"\n")

    def stop_all(self) -> None:
        for name in self.running:
            self.stop(name)

    def _on_signal(self, number: int, frame: object) -> None:
        for child, _ in self._running.values() if self.signal is not None else ():
            child.terminate()
        self.signal = self.signal or number
        self.stop_all()

    def _follow(self, name: str, child: subprocess.Popen[str]) -> None:
        (relay := threading.Thread(target=self._relay, args=(name, child), daemon=True)).start()
        code = child.wait()
        relay.join(_SECONDS_FOR_OUTPUT)  # A process that it left behind may hold the pipe open.
        self._ended.put(Ended(name, code))

    def _relay(self, name: str, child: subprocess.Popen[str]) -> None:
        assert child.stdout
        with child.stdout as lines:
            for line in lines:
                with self._printing, contextlib.suppress(OSError, UnicodeError):  # Unread, the child would block.
                    self._on_line(name, line.rstrip())
