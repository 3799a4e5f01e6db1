"""Lets threads use gin's bindings in turn, since a process has only one set of them."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

_LOG = logging.getLogger("tf_marl")
_QUIET_SECONDS = 5


class _Level(NamedTuple):
    """A lock, for all threads but the `outsiders`, which take that of an outer level."""

    lock: Any
    outsiders: frozenset[threading.Thread]


_LEVELS = [_Level(threading.RLock(), frozenset())]


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """Waits until no other thread is using gin's bindings, and keeps the others out. A thread may nest these."""
    while True:
        level = _own_level()
        if not level.lock.acquire(timeout=_QUIET_SECONDS):
            _LOG.warning("Note: a thread waits for its turn, since another is inside `configured` or `train`.")
            level.lock.acquire()
        if level is _own_level():
            break
        level.lock.release()
    try:
        yield
    finally:
        level.lock.release()


@contextlib.contextmanager
def shared_with_new_threads() -> Iterator[None]:
    """Lets the threads that start in the block take turns inside the main thread's, which may be waiting for them."""
    main = threading.main_thread()
    if threading.current_thread() is not main:  # A new thread may then be a sibling, which must not see these bindings.
        yield
        return
    _LEVELS.append(level := _Level(threading.RLock(), frozenset(threading.enumerate()) - {main}))
    try:
        yield
    finally:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(level.lock)
            finally:
                _LEVELS.remove(level)


def _own_level() -> _Level:
    return next(level for level in _LEVELS[::-1] if threading.current_thread() not in level.outsiders)
