"""Tells whose code an exception came from."""

import contextlib
import signal
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_marl._errors import UsageError


class ExitError(RuntimeError):
    """The user's code called `sys.exit`, which would pass for the end of the run."""


@contextlib.contextmanager
def exits_as_errors() -> Iterator[None]:
    """Turns a `sys.exit` in the block into an `ExitError`, unless SIGTERM asked for it."""
    try:
        yield
    except SystemExit as request:
        if request.code == 128 + signal.SIGTERM:
            raise
        raise ExitError(f"The environment called sys.exit({request.code!r}).") from request


@contextlib.contextmanager
def blamed(doing: str) -> Iterator[None]:
    """Turns an exception in the user's code into a brief error, with the user's own file and line."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        ours = str(Path(__file__).parents[2]), sysconfig.get_path("stdlib") + "/contextlib", "<frozen"
        libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
        frames = [frame for frame in frames if not frame.filename.startswith(libraries)] or frames
        place = "".join(f"\n  {frame.filename}, line {frame.lineno}: {frame.line}" for frame in frames[-1:])
        place = "" if isinstance(error, SyntaxError) else place  # Its message has the place already.
        raise UsageError(f"{doing} raised {type(error).__name__}: {error}{place}") from error


def is_own(env: Any, kind: str = "Environment") -> bool:
    """Returns whether `env` has one of this library's interfaces, without importing TensorFlow to find out."""
    interfaces = sys.modules.get("tf_marl.environments._environment")
    return interfaces is not None and isinstance(env, getattr(interfaces, kind))


def raised_in_environment(error: BaseException) -> bool:
    """Returns whether `error` came out of a method of a `PythonEnvironment`."""
    frames = traceback.walk_tb(error.__traceback__)
    return isinstance(error, ExitError) or any(
        is_own(frame.f_locals.get("self"), "PythonEnvironment") for frame, _ in frames
    )
