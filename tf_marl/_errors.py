"""The errors that users are meant to read, and the checks of arguments that raise them."""

import difflib
import math
import numbers
import os
import re
from collections.abc import Collection
from typing import Any


class UsageError(ValueError):
    """A mistake in an argument, config or environment. The command line prints it without a traceback."""


class NonFiniteError(FloatingPointError):
    """A NaN or an infinity came from an environment or from training."""


class LimitError(RuntimeError):
    """A run has finished, and no policy that it found meets its limits. The command line exits with 3."""

    exit_code = 3


def unknown(kind: str, name: Any, known: Collection[Any]) -> UsageError:
    """Returns the error for a name that is not among `known`. It suggests the nearest name, or else lists them."""
    by_lower_case = {str(option).lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {by_lower_case[nearest[0]]!r}?")
    return UsageError(f"Unknown {kind} {name!r}. Choose from: {', '.join(map(repr, known))}.")


def require_choice(kind: str, value: Any, known: Collection[Any]) -> None:
    """Refuses a value that is not among `known`, and suggests the nearest. `kind` names the setting."""
    if value not in list(known):
        raise unknown(kind, value, known)


def require_flag(**arguments: Any) -> None:
    """Refuses each argument that is neither true nor false, such as the text "False"."""
    for name, value in arguments.items():
        if value not in (False, True):
            raise UsageError(f"`{name}` must be True or False, got {value!r}.")


def require_count(minimum: int = 1, /, **arguments: Any) -> None:
    """Refuses each argument that is not a whole number of at least `minimum`."""
    for name, value in arguments.items():
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
            raise UsageError(f"`{name}` must be a whole number of at least {minimum}, got {value!r}.")


def require_range(low: float = 0, high: float = math.inf, /, **arguments: Any) -> None:
    """Refuses each argument that is not a number from `low` to `high`."""
    for name, value in arguments.items():
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low <= float(value) <= high:
            span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise UsageError(f"`{name}` must be a number {span}, got {value!r}.")


def require_positive_or_none(**arguments: Any) -> None:
    """Refuses each argument that is neither `None`, which turns a feature off, nor a number above zero."""
    for name, value in arguments.items():
        if value is not None and (isinstance(value, bool) or not isinstance(value, numbers.Real) or value <= 0):
            raise UsageError(f"`{name}` must be a number above 0, or None to turn it off, got {value!r}.")


def require_local(path: str | os.PathLike[str]) -> None:
    """Refuses an address such as gs://bucket/run, which would become a local folder named `gs:`."""
    # One slash, since `Path` merges the two. A single letter is a drive.
    if scheme := re.match(r"([A-Za-z][\w+.-]+):[/\\]", os.fspath(path)):
        raise UsageError(
            f"{os.fspath(path)} is a {scheme[1]}:// address, and only local paths work. Mount the storage as a folder, "
            "or use a local path and copy the files."
        )


def missing_extra(feature: str, extra: str, error: ImportError) -> UsageError:
    """Returns the error for a feature whose optional packages cannot be imported."""
    return UsageError(f'{feature} needs the extra `{extra}`. In your clone, run: pip install ".[{extra}]" ({error})')
