"""Checking a constructor's arguments, and filling in those that were left out from gin."""

from collections.abc import Callable
from typing import Any, TypeVar

import gin

from tf_marl._errors import UsageError, require_choice, require_count, require_positive_or_none, require_range

__all__ = [
    "builder_or_default",
    "or_default",
    "require_builders",
    "require_choice",
    "require_count",
    "require_positive_or_none",
    "require_range",
]

Settings = TypeVar("Settings")


def or_default(given: Settings | None, kind: Callable[[], Settings], scope: str | None = None) -> Settings:
    """Returns `given`, or else `kind()`, which takes gin's bindings for `scope`, such as `critic/Mlp.hidden`."""
    if given is None:
        with gin.config_scope(scope or gin.current_scope()):
            return kind()
    if isinstance(kind, type) and not isinstance(given, kind):
        raise UsageError(f"Expected a {kind.__name__}, such as {kind.__name__}(), got {given!r}.")
    return given


def builder_or_default(given: Callable[..., Any] | None, kind: type) -> Callable[..., Any]:
    """Returns `given` if it is a function that builds a part, and otherwise works as `or_default` does."""
    return given if callable(given) and given is not kind else or_default(given, kind)


def require_builders(**arguments: Any) -> None:
    """Refuses a part that is already built, where a class or a function that builds it is needed."""
    for name, given in arguments.items():
        if not callable(given):
            kind = type(given).__name__
            raise UsageError(f"`{name}` must build the {name}, as `functools.partial({kind}, ...)` or `@{kind}` do.")
