"""The one switch between XLA, plain graph mode and eager mode."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias, get_args

import tensorflow as tf

from tf_marl._errors import require_choice

__all__ = ["Compiled", "mode"]

Mode: TypeAlias = Literal["xla", "graph", "eager"]

_MODE: contextvars.ContextVar[Mode] = contextvars.ContextVar("mode", default="xla")


@contextlib.contextmanager
def mode(name: Mode) -> Iterator[None]:
    """Runs policies, agents and drivers with XLA (the default), as plain graphs, or eagerly for debugging."""
    require_choice("mode", name, get_args(Mode))
    token = _MODE.set(name)
    try:
        yield
    finally:
        _MODE.reset(token)


class Compiled:
    """A function that runs in the current `mode`. Compiled functions that it calls become part of it.

    There is no AutoGraph: use `tf.cond` and `tf.while_loop` for control flow that depends on tensors.
    """

    def __init__(self, function: Callable[..., Any], *, xla: bool = True) -> None:
        # A partial, since TensorFlow warns of retracing when many functions share one piece of code.
        inlining = functools.partial(_inlined, function)
        self._functions = {
            "eager": function,
            "graph": tf.function(inlining, autograph=False),
            "xla": tf.function(inlining, autograph=False, jit_compile=xla),
        }

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._functions[_present_mode()](*args, **kwargs)

    def _trace_for(self, *args: Any) -> Callable[..., Any]:
        """The function for arguments of just these shapes and dtypes. A call of it skips the search for its trace."""
        function = self._functions[name := _present_mode()]
        return function if name == "eager" else function.get_concrete_function(*args)

    @property
    def traces(self) -> int:
        """How often the function has been traced. More than once for each shape of input is a fault."""
        return sum(self._functions[name].experimental_get_tracing_count() for name in ("graph", "xla"))


def _present_mode() -> Mode:
    return "eager" if tf.config.functions_run_eagerly() else _MODE.get()


def _inlined(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with mode("eager"):
        return function(*args, **kwargs)
