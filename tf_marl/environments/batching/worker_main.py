"""The program of a worker process: a `LocalCopies` that answers calls from its parent."""

import contextlib
import faulthandler
import fcntl
import functools
import mmap
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

import gin

from tf_marl._errors import UsageError
from tf_marl.environments.batching.copies import LocalCopies
from tf_marl.environments.batching.pickling import LazyPickle
from tf_marl.environments.batching.workers import BUSY, DONE, FAILED, REFUSED
from tf_marl.environments.making.factory import Factory


def serve(channel: int, lifeline: int, memory: int, stacks: int) -> None:
    """Runs until the parent sends `None`, or is gone. The arguments are inherited file descriptors."""
    _follow_parent(lifeline)
    _use_batch_scheduling()
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks, chain=True)  # Says where it hangs, and then dies of the signal.
    connection = Connection(channel)
    try:
        settings, factory = connection.recv()
        settings.apply()
        with gin.config_scope(settings.scope):
            copies = LocalCopies(
                Factory(*factory.open()), lambda size: mmap.mmap(memory, size), lambda: _reply(connection, BUSY)
            )
            try:
                _reply(connection, DONE)
                for method, *arguments in iter(connection.recv, None):
                    result = getattr(copies, method)(*arguments)
                    if method == "call":  # The user's own objects, which plain pickle may refuse.
                        result = LazyPickle(result, f"The result of {arguments[0]!r}")
                    _reply(connection, DONE, result)
            except (Exception, SystemExit) as error:
                _report(connection, error)  # Before closing, which may hang.
            finally:
                copies.close()
    except (Exception, SystemExit) as error:
        _report(connection, error)


def _reply(connection: Connection, status: int, value: Any = None) -> None:
    connection.send((status, value))


def _report(connection: Connection, error: BaseException) -> None:
    refused = isinstance(error, UsageError)
    try:
        _reply(connection, REFUSED if refused else FAILED, str(error) if refused else traceback.format_exc())
    except OSError:
        return  # The parent is gone.


def _follow_parent(lifeline: int) -> None:
    """Makes this worker ignore Ctrl-C and SIGTERM, which its parent handles, and end when the parent does."""
    for number in signal.SIGINT, signal.SIGTERM:
        # What the environment starts must still end on `terminate`. A program would inherit SIG_IGN, and a fork this.
        usual = signal.signal(number, lambda *_: None)
        os.register_at_fork(after_in_child=functools.partial(signal.signal, number, usual))
    # When the pipe's other end closes, the kernel sends SIGIO, which is fatal, to this process and its children.
    # Unlike a watchdog thread, that also works on a process that hangs with the interpreter's lock held.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _use_batch_scheduling() -> None:
    """Asks for batch scheduling.

    Otherwise a worker that wakes may take its parent's core, which delays waking the next worker.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # Some sandboxes forbid it, which only costs time.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
