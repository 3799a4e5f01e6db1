"""A run's `config.gin`: the text that repeats the run, and how another config differs from it."""

import dataclasses
import functools
import inspect
import math
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import gin
import numpy as np
from gin.config import ConfigurableReference

from tf_marl import __version__
from tf_marl._errors import unknown
from tf_marl.training import _bindings, _config_files
from tf_marl.training._bindings import MACRO, Key

_PINS = "# The defaults that were in force."
_OPAQUE = "# Given from Python, and beyond gin: "
_AGENT_SCOPES = "actor", "critic"
_UNSET = "(not set)"


class _Inexpressible(Exception):
    """The value cannot be written in gin."""


@dataclasses.dataclass(frozen=True)
class Record:
    """A whole config.

    Attributes:
      chosen: The bindings that the user made.
      pins: The defaults that were in force.
      opaque: A description of each chosen value that gin cannot write, such as a lambda, by its binding's name.
    """

    chosen: dict[Key, Any]
    pins: dict[Key, Any]
    opaque: dict[str, str]

    @classmethod
    def of(cls, bindings: Mapping[Key, Any], pins: dict[Key, Any]) -> Self:
        chosen, opaque = {}, {}
        for key, value in bindings.items():
            try:
                chosen[key] = _in_gin(value)
            except _Inexpressible:
                opaque[str(key)] = _description(value)
        return cls(chosen, {key: value for key, value in pins.items() if key not in bindings}, opaque)

    @classmethod
    def read(cls, path: Path) -> Self:
        text = _config_files.read_text(path)
        parts: list[Any] = [_config_files.parse(part, str(path)) for part in text.partition(_PINS)[::2]]
        chosen, pins = (_bindings.looked_up(statements, lenient=True) for statements in parts)
        return cls(chosen, pins, dict(re.findall(f"^{_OPAQUE}(.*?) = (.*)$", text, re.MULTILINE)))

    def text(self) -> str:
        def lines(bindings: dict[Key, Any]) -> list[str]:
            return sorted((f"{key} = {_written(value)}" for key, value in bindings.items()), key=str.lower)

        blocks = [
            [f"# Written by tf_marl {__version__}. To repeat the run: tf-marl train config.gin --root_dir NEW"],
            [f"import {module}" for module in self._modules()],
            [f"{_OPAQUE}{name} = {description}" for name, description in self.opaque.items()],
            lines(self.chosen),
            [_PINS, *lines(self.pins)],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def changes(self, new: "Record") -> list[str]:
        """A line for each parameter that takes another value in `new`, however the two spell it."""
        keys = {key for record in (self, new) for key in (*record.chosen, *record.pins) if key.selector != MACRO}
        values = {str(key): (self._in_effect(key), new._in_effect(key)) for key in keys}
        shown = {name: [x if x is _UNSET else _written(x) for x in pair] for name, pair in values.items()}
        changed = {name for name, (old, now) in values.items() if _comparable(old) != _comparable(now)}
        for name in {*self.opaque, *new.opaque}:
            before, after = shown.get(name, [_UNSET, _UNSET])
            shown[name] = [self.opaque.get(name, before), new.opaque.get(name, after)]
            changed |= {name} if shown[name][0] != shown[name][1] else set()
        return [f"{name}: {shown[name][0]} -> {shown[name][1]}" for name in sorted(changed)]

    def _in_effect(self, key: Key) -> Any:
        bindings, scopes = self.pins | self.chosen, key.scope.split("/")
        for depth in range(len(scopes), -1, -1):
            if (outer := key._replace(scope="/".join(scopes[:depth]))) in bindings:
                return _expanded(bindings[outer], bindings)
        try:
            return _in_gin(getattr(_bindings.parameter(key), "default", inspect.Parameter.empty))
        except _Inexpressible:
            return _UNSET

    def _modules(self) -> list[str]:
        """The modules that define the user's configurables."""
        bindings = self.pins | self.chosen
        selectors = {key.selector for key in bindings}
        selectors |= {reference.configurable.selector for reference in gin.config.iterate_references(bindings)}
        homes = {gin.config._REGISTRY[name].wrapped.__module__ for name in selectors if not _bindings.is_ours(name)}
        return sorted({statement.module for statement in gin.config._IMPORTS} | homes & set(sys.modules) - {"__main__"})


def defaults_in_force() -> dict[Key, Any]:
    """The defaults of what has been called. They have no scope, so that a plain binding overrides them."""
    pins = {}
    for key in _bindings.bound(gin.config._OPERATIVE_CONFIG):
        default = getattr(_bindings.parameter(key), "default", inspect.Parameter.empty)
        if _is_literal(default):
            pins[key._replace(scope="")] = default
    return pins


def require_entered_scopes(remote: bool) -> None:
    """Refuses a scope that nothing has entered, which gin would ignore. `remote` code may enter the user's own."""
    bindings = _bindings.bound()
    references = [x for x in gin.config.iterate_references(bindings) if x.configurable.selector != MACRO]
    entered = {*_AGENT_SCOPES, *(scope for scope, selector in gin.config._OPERATIVE_CONFIG if selector != MACRO)}
    entered |= {"/".join(reference.scopes) for reference in references}
    for key in bindings:
        unseen = key.selector == MACRO or (remote and not _bindings.is_ours(key.selector))
        if key.scope and not unseen and not any(f"{scope}/".startswith(f"{key.scope}/") for scope in entered):
            error = unknown("scope", key.scope, sorted(entered - {""}))
            raise type(error)(f"{error} Nothing uses `{key}`.")


def overridden() -> list[Key]:
    """The bindings that every call of their configurable has ignored, such as an agent's `seed`."""
    called = {selector for _, selector in gin.config._OPERATIVE_CONFIG}
    used = {key._replace(scope="") for key in _bindings.bound(gin.config._OPERATIVE_CONFIG)}
    return [key for key in _bindings.bound() if key.selector in called and key._replace(scope="") not in used]


def importable_name(value: Any) -> str | None:
    """The shortest "module:callable" that names `value`."""
    parts, name = str(getattr(value, "__module__", "")).split("."), getattr(value, "__qualname__", "")
    modules = [".".join(parts[: depth + 1]) for depth in range(len(parts)) if parts != ["__main__"]]
    return next((f"{x}:{name}" for x in modules if getattr(sys.modules.get(x), name, None) is value), None)


def _is_literal(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return all(map(_is_literal, value.items() if isinstance(value, dict) else value))
    return type(value) in (bool, int, str, bytes, type(None)) or (type(value) is float and not math.isnan(value))


def _in_gin(value: Any) -> Any:
    """`value` as literals and references."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, ConfigurableReference) or _is_literal(value):
        return value
    if type(value) is dict:
        return dict(_in_gin(list(value.items())))
    if type(value) in (list, tuple):
        return type(value)(map(_in_gin, value))
    if (inspect.isclass(value) or inspect.isfunction(value)) and (found := gin.config._inverse_lookup(value)):
        return ConfigurableReference(found.selector, evaluate=False)
    raise _Inexpressible


def _written(value: Any) -> str:
    """Gin's own writer would sort the keys of dicts, whose order numbers tasks and groups."""
    if isinstance(value, ConfigurableReference) and not repr(value).startswith("%"):
        name = "/".join([*value.scopes, _bindings.short_name(value.configurable.selector)])
        return f"@{name}()" if value.evaluate else f"@{name}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(key)}: {_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_written, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value).replace("inf", "1e999") if isinstance(value, float) else repr(value)


def _description(value: Any) -> str:
    """The same in every process."""
    if isinstance(value, functools.partial):
        arguments = [*map(_description, (value.func, *value.args))]
        arguments += [f"{name}={_description(inner)}" for name, inner in sorted(value.keywords.items())]
        return f"partial({', '.join(arguments)})"
    return " ".join(re.sub(r" at 0x[0-9a-f]+", "", getattr(value, "__qualname__", None) or repr(value)).split())


def _expanded(value: Any, bindings: dict[Key, Any]) -> Any:
    """`value` with each macro replaced by what it stands for."""
    if isinstance(value, ConfigurableReference) and value.configurable.selector == MACRO:
        key = Key("/".join(value.scopes), MACRO, "value")
        return _expanded(bindings[key], bindings) if key in bindings else value
    if isinstance(value, dict):
        return {key: _expanded(inner, bindings) for key, inner in value.items()}
    return type(value)(_expanded(x, bindings) for x in value) if isinstance(value, list | tuple) else value


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _comparable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(inner) for inner in value]
    return (_written(value),) if isinstance(value, ConfigurableReference) else value
