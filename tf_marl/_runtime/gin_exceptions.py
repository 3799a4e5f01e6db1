"""Undoes gin's wrapping of exceptions. Gin replaces one that passes through a configurable with a proxy."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def with_original_exceptions(configurable: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a configurable function raise the very exception that its body raised."""
    note = f"In call to configurable {configurable.__name__!r}"

    @functools.wraps(configurable)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        try:
            return configurable(*args, **kwargs)
        except Exception as proxy:
            if (original := proxy.__context__) is None or note not in str(proxy):
                raise
        raise original  # Outside the handler, so that it keeps its own context.

    return call
