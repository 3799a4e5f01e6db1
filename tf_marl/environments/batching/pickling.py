"""Carries callables and settings to another process. Nothing here is ever stored."""

import copy
import io
import marshal
import pickle
import types
import warnings
from typing import Any

import cloudpickle
import gin
import gymnasium

from tf_marl._errors import UsageError
from tf_marl._runtime import gin_state

# A configurable from `__main__` travels by value. It must find the other side's gin, and not bring a copy of ours.
_GIN_GLOBALS = {id(value): name for name, value in gin_state.shared_state().items()}


class _Pickler(cloudpickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return _GIN_GLOBALS.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gin.config.ConfigurableReference) and value.configurable.selector == "gin.constant":
            return copy.copy, (copy.deepcopy(value),)  # To copy a reference is to evaluate it.
        if isinstance(value, types.CodeType):  # Cloudpickle would drop the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return gin_state.shared_state()[name]


class LazyPickle:
    """A value that is unpacked only if it is used, so that it imports nothing, and cannot fail, until then.

    Gin and Gymnasium deep-copy arguments before a call, and call an entry point. Either unpickles it.
    """

    def __init__(self, value: Any, name: str) -> None:
        self._problem = None
        stream = io.BytesIO()
        try:
            _Pickler(stream).dump(value)
        except Exception as error:
            self._problem = f"{name} cannot be sent to another process: {error}"
        self._content = stream.getvalue()

    def open(self) -> Any:
        if self._problem:
            raise UsageError(self._problem)
        return _Unpickler(io.BytesIO(self._content)).load()

    def __deepcopy__(self, memo: Any) -> Any:
        return copy.deepcopy(self.open())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.open()(*args, **kwargs)


class Settings:
    """This process's gin bindings and Gymnasium registrations.

    A binding takes effect wherever its configurable gets defined, and imports nothing. So those of agents and networks
    lie idle in a worker.
    """

    def __init__(self) -> None:
        self.scope = gin.current_scope()
        self._bindings = {
            key: _packed(value, f"The binding of {key.selector}.{key.parameter}")
            for key, value in gin_state.bound().items()
        }
        self._registry = {}
        for name, spec in gymnasium.registry.items():
            self._registry[name] = packed = copy.copy(spec)
            for field in "entry_point", "vector_entry_point", "kwargs":
                setattr(packed, field, _packed(getattr(spec, field), f"The registration of {name!r}"))

    def apply(self) -> None:
        gin_state.bind(self._bindings)
        gymnasium.registry.update(self._registry)
        warnings.filterwarnings("ignore", ".*Overriding environment .* already in registry")


def _packed(value: Any, name: str) -> Any:
    plain = all(type(leaf) in (bool, int, float, str, type(None)) for leaf in _leaves(value))
    return value if plain else LazyPickle(value, name)


def _leaves(value: Any) -> list[Any]:
    if type(value) is dict:
        return _leaves(list(value.items()))
    return [leaf for inner in value for leaf in _leaves(inner)] if type(value) in (list, tuple) else [value]
