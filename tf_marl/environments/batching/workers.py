"""Worker processes, as their parent sees them."""

import collections
import contextlib
import logging
import math
import mmap
import multiprocessing
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np

from tf_marl._errors import UsageError
from tf_marl._runtime.cores import usable_cores
from tf_marl.environments._options import Adapter
from tf_marl.environments.batching.copies import Placement, StepReport
from tf_marl.environments.batching.env_copy import Schedule
from tf_marl.environments.batching.pickling import LazyPickle, Settings
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.environments.survey.layout import Layout

# `multiprocessing` would import the parent's `__main__` again, and TensorFlow with it.
_PROGRAM = f"""import sys
descriptors, sys.path[:], sys.argv[1:] = sys.argv[1:5], sys.argv[5:], []
from {__package__}.worker_main import serve
serve(*map(int, descriptors))"""

DONE, BUSY, REFUSED, FAILED = range(4)
_SECONDS_TO_START = 120
_SECONDS_TO_EXIT = 3
_LOG = logging.getLogger("tf_marl")


class WorkerError(RuntimeError):
    """An environment in a worker process raised an exception, died or hung. The message has its traceback."""


class _Worker:
    def __init__(self, number: int, memory: IO[bytes]) -> None:
        self.name = f"Worker {number}"
        self.connection, channel = multiprocessing.Pipe()
        lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        self.lanes = collections.deque[int]()  # Those that it is stepping, in order.
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        with channel, lifeline:
            descriptors = [file.fileno() for file in (channel, lifeline, memory, self._stacks)]
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, descriptors), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                process_group=0,
                env={"OMP_NUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1", **os.environ},
            )

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # A dead worker shows when its answer is due.
            self.connection.send(message)

    def receive(self) -> tuple[int, Any]:
        try:
            status, value = self.connection.recv()
        except (EOFError, OSError):
            raise self.death() from None
        if status == REFUSED:
            raise UsageError(value)
        if status == FAILED:
            raise WorkerError(f"{self.name} failed.\n{value}")
        return status, value

    def death(self) -> WorkerError:
        stack = self._last_stack()
        code = self.process.returncode or 0
        cause = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
        return WorkerError(f"{self.name} died with {cause}.\n{stack}".strip())

    def hang(self, timeout: float) -> WorkerError:
        self.process.send_signal(signal.SIGUSR1)
        advice = "If the environment is just slow, raise `Adapter.timeout`."
        return WorkerError(
            f"{self.name} gave no answer within the timeout of {timeout:g} s. {advice}\n{self._last_stack()}"
        )

    def _last_stack(self) -> str:
        self._wait(1)
        self._stacks.seek(0)
        return self._stacks.read().decode(errors="replace")

    def _wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(seconds, 0))

    def end(self, deadline: float) -> None:
        """Waits until `deadline`, and then kills what is left of the worker's own process group."""
        self._wait(deadline - time.monotonic())
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for file in self.connection, self._lifeline, self._stacks:
            file.close()


class Workers:
    """Spreads `LocalCopies` over processes. Actions and time steps pass through shared memory."""

    def __init__(self, make_env: MakeEnv, adapter: Adapter, count: int, at_least: int) -> None:
        """Starts `at_least` of `count` workers now, and the rest once there are environments for them."""
        self._count, self._timeout = count, adapter.timeout or math.inf
        self._greeting = Settings(), LazyPickle((make_env, adapter), "The environment's callable")
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._workers: list[_Worker] = []
        self._finalizer = weakref.finalize(self, _shut_down, os.getpid(), self._workers, self._file)
        self._resize(min(count, at_least))
        self.lanes: list[Sequence[Placement]] = []
        self._parts = 1

    def memory(self, size: int) -> mmap.mmap:
        self._file.truncate(size)
        return mmap.mmap(self._file.fileno(), size)

    def survey(self, random_steps: int = 0) -> dict[str | None, Layout | None]:
        return self._ask(self._workers[:1], [("survey", random_steps)])[0]

    def build(self, layouts: Mapping[str | None, Layout], batch_size: int, placements: Sequence[Placement]) -> None:
        count = min(self._count, len(placements))
        self._resize(count)
        # In turn, so that each worker gets its share of a slow task.
        shares = [placements[at::count] for at in range(count)]
        self._ask(self._workers, [("build", layouts, batch_size, share) for share in shares])
        # With a core to spare for the policy, a worker steps one half of its copies while the other gets its actions.
        self._parts = 2 if len(usable_cores()) > count and len(placements) >= 2 * count else 1
        self.lanes = [share[part :: self._parts] for share in shares for part in range(self._parts)]

    def reset(self, seed: int) -> list[StepReport]:
        return self._reports("reset", seed)

    def follow(self, schedules: Mapping[int, Schedule]) -> list[StepReport]:
        return self._reports("follow", schedules)

    def step(self) -> list[StepReport]:
        return self._reports("step")

    def start(self, lane: int) -> None:
        self._require_open()
        worker = self._workers[lane // self._parts]
        worker.send(("step", lane % self._parts, self._parts))
        worker.lanes.append(lane)

    def finished(self) -> list[tuple[int, list[StepReport]]]:
        with self._or_closing():
            answers = _first_answers([worker for worker in self._workers if worker.lanes], self._timeout)
        return [(worker.lanes.popleft(), report) for worker, report in answers.items()]

    def ask(self, function: Any) -> None:
        raise UsageError("A function of the environment's own observations needs `workers = 0`.")

    def script(self, functions: Any) -> None:
        self._ask_each("script", LazyPickle(functions, "A seat's function"))

    def set_attr(self, name: str, values: Any) -> dict[int, Any]:
        answers = self._ask_each("set_attr", name, LazyPickle(values, f"The value for {name!r}"))
        return dict(collections.ChainMap(*answers))

    def call(self, name: str, arguments: Any) -> dict[int, Any]:
        answers = self._ask_each("call", name, LazyPickle(arguments, f"An argument of {name!r}"))
        return dict(collections.ChainMap(*(answer.open() for answer in answers)))

    def render(self) -> np.ndarray | None:
        return self._ask(self._workers[:1], [("render",)])[0]

    def close(self) -> None:
        """Waits for the copies to close, which may take as long as a step, and ends the workers."""
        try:
            if self._finalizer.alive:
                self._ask_each("close")
        except (WorkerError, UsageError) as error:
            _LOG.warning("Warning: the environment did not close. %s", error)
        self._finalizer()

    def _resize(self, count: int) -> None:
        _end_workers(self._workers[count:])
        del self._workers[count:]
        running = len(self._workers)
        self._workers.extend(_Worker(number, self._file) for number in range(running, count))
        if new := self._workers[running:]:
            self._ask(new, [self._greeting] * len(new), max(self._timeout, _SECONDS_TO_START))

    def _reports(self, *call: Any) -> list[StepReport]:
        return [report for answer in self._ask_each(*call) for report in answer]

    def _ask_each(self, *call: Any) -> list[Any]:
        return self._ask(self._workers, [call] * len(self._workers))

    def _ask(self, workers: Sequence[_Worker], messages: Sequence[Any], timeout: float | None = None) -> list[Any]:
        """Sends each worker its message, waits for all, and returns their answers."""
        self._require_open()
        answers: dict[_Worker, Any] = {}
        with self._or_closing():
            for worker, message in zip(workers, messages, strict=True):
                worker.send(message)
            while waiting := [worker for worker in workers if worker not in answers]:
                answers |= _first_answers(waiting, timeout or self._timeout)
        return list(answers.values())

    def _require_open(self) -> None:
        if not self._finalizer.alive:
            raise UsageError("The environment is closed, and its workers have ended.")

    @contextlib.contextmanager
    def _or_closing(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._finalizer()  # Answers may be under way, which the next call would take for its own.
            raise


def _first_answers(workers: Sequence[_Worker], timeout: float) -> dict[_Worker, Any]:
    """Waits until at least one of the workers has answered."""
    waiting = {worker.connection.fileno(): worker for worker in workers}
    poll = select.poll()
    for descriptor in waiting:
        poll.register(descriptor, select.POLLIN)
    # Silence is counted in polls, so that time spent suspended by Ctrl-Z is not taken for a hang.
    answers: dict[_Worker, Any] = {}
    silence, interval = 0.0, min(timeout, 0.25)
    while not answers:
        ready = poll.poll(1000 * interval)
        silence = 0.0 if ready else silence + interval
        for descriptor, _ in ready:
            status, value = waiting[descriptor].receive()
            if status == DONE:
                answers[waiting[descriptor]] = value
        for worker in () if ready else workers:
            if worker.process.poll() is not None and not worker.connection.poll():  # A child keeps its pipe open.
                raise worker.death()
            if silence >= timeout:
                raise worker.hang(timeout)
    return answers


def _end_workers(workers: Sequence[_Worker]) -> None:
    for worker in workers:
        worker.send(None)
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for worker in workers:
        worker.end(deadline)


def _shut_down(owner: int, workers: Sequence[_Worker], file: IO[bytes]) -> None:
    if os.getpid() == owner:  # And not a fork of it.
        _end_workers(workers)
        file.close()
