"""Describes a value from Python in one line, which is the same in every process and differs if the value does."""

import copyreg
import dataclasses
import enum
import functools
import hashlib
import inspect
import numbers
import os
import random
import sys
import sysconfig
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gin.config import ConfigurableReference

from tf_marl._runtime import gin_state, keras_internals
from tf_marl.config import python_code
from tf_marl.config.gin_names import is_ours
from tf_marl.config.stored_text import UNDESCRIBED

_MAX_LENGTH, _MAX_DEPTH = 400, 40
# Their state is drawn afresh in each process, so no description of it would let the same program resume.
_UNSTABLE = np.random.Generator, np.random.RandomState, random.Random, tf.Module, keras.Layer
_NOT_MEMBERS = "_abc_impl", "_field_defaults"
_INSTALLED = sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[1]) + os.sep, "<frozen"


def describe(value: Any) -> str:
    """Returns the description. It ends in `UNDESCRIBED` and the kinds of thing that it had to leave out, if any.

    Text is spelled out only where it is an argument of one of the library's classes. Any other may be a secret, and
    appears as a checksum.
    """
    describer = _Describer()
    text = describer.of(value)
    return with_gaps(text, describer.undescribed)


def describe_callbacks(callbacks: Iterable[Any]) -> str:
    """Describes callbacks by their classes and numbers. The rest, such as paths and trackers, differs between seeds."""

    def is_numeric(value: Any) -> bool:
        parts = value if isinstance(value, list | tuple) else [value]
        return bool(parts) and all(isinstance(x, numbers.Real) for x in parts)

    def one(callback: Any) -> str:
        settings = {name.lstrip("_"): x for name, x in vars(callback).items() if is_numeric(x)}
        return _Describer().call(type(callback).__name__, [], settings)

    return f"[{', '.join(map(one, callbacks))}]"


def with_gaps(description: str, gaps: Iterable[str]) -> str:
    """Appends to `description` a marker that lists the `gaps`, the kinds of thing that it leaves out."""
    return description + (f"{UNDESCRIBED}{', '.join(names)}>" if (names := sorted(gaps)) else "")


def without_gaps(description: str) -> str:
    return description.partition(UNDESCRIBED)[0]


def importable_name(value: Any) -> str | None:
    """Returns the shortest "module:callable" that names `value`."""
    parts, name = str(getattr(value, "__module__", "")).split("."), getattr(value, "__qualname__", "")
    modules = [".".join(parts[: depth + 1]) for depth in range(len(parts)) if name and parts != ["__main__"]]
    return next((f"{x}:{name}" for x in modules if getattr(sys.modules.get(x), name, None) is value), None)


class _Describer:
    """One walk over a value, which visits each part once.

    Attributes:
      undescribed: The names of the types that it left out.
    """

    def __init__(self) -> None:
        self.undescribed: set[str] = set()
        self._known: dict[tuple[int, bool], tuple[Any, str]] = {}  # It keeps the value, so that no other gets its id.
        self._depth = 0

    def of(self, value: Any, shows_text: bool = False) -> str:
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) in (bool, int, float, complex, type(None)):
            return repr(value)
        if type(value) in (str, bytes):
            return repr(value) if shows_text else f"text#{_checksum(repr(value))}"
        if (key := (id(value), shows_text)) not in self._known:
            self._known[key], self._depth = (value, "..."), self._depth + 1
            try:
                text = self._compound(value, shows_text) if self._depth < _MAX_DEPTH else self._left_out(value)
            except Exception:  # A user's object may raise anything, and a lock or a file refuses to give its state.
                text = self._left_out(value)
            text = text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH // 2]}...#{_checksum(text)}"
            self._known[key], self._depth = (value, text), self._depth - 1
        return self._known[key][1]

    def call(self, name: str, arguments: Iterable[Any], keywords: Mapping[str, Any], shows_text: bool = False) -> str:
        parts = [self.of(x, shows_text) for x in arguments]
        parts += [f"{key}={self.of(keywords[key], shows_text)}" for key in sorted(keywords)]
        return f"{name}({', '.join(parts)})"

    def _left_out(self, value: Any) -> str:
        self.undescribed.add(type(value).__name__)
        return type(value).__name__

    def _compound(self, value: Any, shows_text: bool) -> str:
        if type(value) in (list, tuple):
            return f"[{', '.join(self.of(x, shows_text) for x in value)}]"
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(self.of(x, shows_text) for x in value))}}}"
        if type(value) in (dict, types.MappingProxyType):
            return f"{{{', '.join(f'{self.of(key, True)}: {self.of(x, shows_text)}' for key, x in value.items())}}}"
        if isinstance(value, ConfigurableReference):
            return repr(value)
        if isinstance(value, os.PathLike):
            return self.of(os.fspath(value))
        if isinstance(value, enum.Enum):
            return f"{type(value).__name__}.{value.name}"
        if isinstance(value, np.ndarray | tf.Tensor):
            array = np.asarray(value)
            content = self.of(array.tolist()).encode() if array.dtype == object else array.tobytes()
            return f"{array.dtype}{list(array.shape)}#{_checksum(content)}"
        if isinstance(value, types.ModuleType):
            return value.__name__ if _is_installed(value) else self._left_out(value)
        if isinstance(value, functools.partial):
            return self.call("partial", [value.func, *value.args], value.keywords, _is_library(value.func))
        if isinstance(value, types.MethodType):
            return self.call("method", [value.__func__, value.__self__], {})
        if isinstance(value, type | types.FunctionType):
            return self._definition(value)
        return self._instance(value)

    def _definition(self, value: Any) -> str:
        """Describes a class or a function: by its name if that says which it is, and otherwise by its code."""
        if selector := gin_state.selector_of(value):
            return selector.rpartition(".")[2]
        if isinstance(value, type):
            if name := importable_name(value):
                return name
            bases = [base for base in value.__bases__ if base is not object]
            return f"{value.__name__}#{_checksum(self.call('', bases, _members(value)))}"
        code = value.__code__
        is_installed = _is_installed_file(code.co_filename)
        if is_installed and (name := importable_name(value)) and _is_installed(sys.modules[value.__module__]):
            return name
        outside = {} if is_installed else dict(value.__globals__)
        outside.update(zip(code.co_freevars, value.__closure__ or (), strict=True))
        used = dict(_accessed(access, outside) for access in python_code.accesses(code) if access[0] in outside)
        if {"environ", "getenv"} & set(code.co_names) and not is_installed:
            used |= {f"${x}": os.environ[x] for x in python_code.texts_in(code) if x in os.environ}
        parts = [python_code.code_text(value), value.__defaults__, value.__kwdefaults__]
        return f"{value.__name__}#{_checksum(self.call('', parts, used))}"

    def _instance(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, keras.optimizers.Optimizer):
            return self._configured(kind, keras_internals.optimizer_settings(value))
        if isinstance(value, _UNSTABLE):
            return self._left_out(value)
        if "__wrapped__" in getattr(value, "__dict__", ()):  # As after `functools.cache` or `tf.function`.
            return self.of(value.__wrapped__)
        if _is_library(kind):
            fields = [x.name for x in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else vars(value)
            settings = value.get_config() if hasattr(value, "get_config") else {x: getattr(value, x) for x in fields}
            return self._configured(kind, settings)
        # What `copy` and `pickle` would rebuild it from.
        reducer = copyreg.dispatch_table.get(kind)
        recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return f"{getattr(value, '__module__', '')}:{recipe}"
        padded: list[Any] = [*recipe, None, None, None]
        maker, arguments, state, items, pairs = padded[:5]
        contents = [*(items or ()), *(pairs or ())]
        if arguments[:1] and arguments[0] is kind:
            maker, arguments = kind, arguments[1:]
        if isinstance(state, dict) and all(isinstance(name, str) for name in state):
            return self.call(self.of(maker), [*arguments, *contents], state)
        return self.call(self.of(maker), [*arguments, *contents, *([] if state is None else [state])], {})

    def _configured(self, kind: type, settings: Mapping[str, Any]) -> str:
        """Describes an object by its class and settings.

        Defaults are left out, so that a new setting changes no description.
        """
        defaults = {name: x.default for name, x in inspect.signature(kind).parameters.items()}

        def is_default(name: str, value: Any) -> bool:
            default = defaults.get(name)
            return type(value) is type(default) and self.of(value) == self.of(default)

        named = {name.lstrip("_"): x for name, x in settings.items() if name != "name"}  # Keras numbers its names.
        changed = {name: x for name, x in named.items() if not is_default(name, x)}
        return self.call(self.of(kind), [], changed, _is_library(kind))


def _accessed(access: python_code.Access, outside: Mapping[str, Any]) -> tuple[str, Any]:
    """Follows `args.size` or `config["size"]`, since the rest of `args` may hold the seed or the steps."""
    path, value = access[0], outside[access[0]]
    value = value.cell_contents if isinstance(value, types.CellType) else value
    for step in access[1:]:
        is_opaque = isinstance(value, type) or (isinstance(value, types.ModuleType) and _is_installed(value))
        holder = value if step[0] == "[" else {} if is_opaque else getattr(value, "__dict__", {})
        if not (isinstance(holder, dict) and step[1:] in holder):
            break
        path, value = path + step, holder[step[1:]]
    return path, value


def _members(kind: type) -> dict[str, Any]:
    """Returns a class's own methods and attributes, without those that Python generates."""
    members: dict[str, Any] = {}
    for name, member in vars(kind).items():
        if isinstance(member, property | functools.cached_property | staticmethod | classmethod):
            members[name] = [getattr(member, x, None) for x in ("fget", "fset", "func", "__func__")]
        elif inspect.isfunction(member):
            is_generated = inspect.unwrap(member).__code__.co_qualname.startswith("__create_fn__")
            members |= {} if is_generated else {name: member}
        elif not (name.startswith("__") or name in _NOT_MEMBERS or inspect.isdatadescriptor(member)):
            members[name] = member
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return members | {x.name: x.default_factory for x in fields if x.default_factory is not dataclasses.MISSING}


def _is_library(target: Any) -> bool:
    return isinstance(target, type | types.FunctionType) and is_ours(gin_state.selector_of(target) or "")


def _is_installed(module: types.ModuleType) -> bool:
    file = vars(module).get("__file__")
    return _is_installed_file(file) if file else module.__name__ in sys.builtin_module_names


def _is_installed_file(name: str) -> bool:
    return name.startswith(_INSTALLED) or not {"site-packages", "dist-packages"}.isdisjoint(Path(name).parts)


def _checksum(content: str | bytes) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:12]
