"""A run's `config.gin`: the text that repeats the run, and how another config differs from it."""

import dataclasses
import inspect
import math
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

import gin
import numpy as np
from gin.config import ConfigurableReference

from tf_marl._migrations import descriptions as old_descriptions
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import MACRO, Key
from tf_marl.config import descriptions, gin_files, gin_names, lookup, manifest, stored_text
from tf_marl.config.gin_names import is_ours
from tf_marl.config.gin_text import mapped
from tf_marl.config.stored_text import FROM_PYTHON, OWN_NAMES, PINS, TITLE, UNREAD

UNSET = "(not set)"
CALLBACKS = Key("", gin_names.TRAIN, "callbacks")
# For each value that changed while a run used it, such as a list that counts resets, its description before that run.
_BEFORE_RUN: dict[str, str] = {}


class _Inexpressible(Exception):
    """The value cannot be written in gin."""


@dataclasses.dataclass(frozen=True)
class Record:
    """Every setting of a run.

    Attributes:
      chosen: The bindings that the user made.
      pins: The defaults that were in force.
      described: A description of each chosen value that gin cannot write, such as a lambda, by its binding's name.
      unread: The chosen bindings that nothing read.
      objects: The values that are `described`, unless the record was read from a file.
    """

    chosen: dict[Key, Any]
    pins: dict[Key, Any]
    described: dict[str, str]
    unread: frozenset[Key] = frozenset()
    objects: dict[Key, Any] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, bindings: Mapping[Key, Any], pins: dict[Key, Any]) -> Self:
        chosen, objects = {}, {}
        for key, value in bindings.items():
            try:
                chosen[key] = _in_gin(value)
            except _Inexpressible:
                objects[key] = value
        pins = {key: _in_gin(value) for key, value in pins.items() if key not in bindings}
        described = {str(key): _description(key, value) for key, value in objects.items()}
        for name, text in described.items():
            if text in _BEFORE_RUN:
                gaps = [] if name == str(CALLBACKS) else ["what an earlier run changed in it"]
                described[name] = descriptions.with_gaps(_BEFORE_RUN[text], gaps)
        return cls(chosen, pins, described, objects=objects)

    def note_end_of_run(self) -> None:
        """Notes how the run has left its objects, so that the same program can go on with it."""
        for key, value in self.objects.items():
            before = descriptions.without_gaps(self.described[str(key)])
            if descriptions.without_gaps(after := _description(key, value)) != before:
                _BEFORE_RUN[after] = before

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a run's `config.gin`, and imports what it names."""
        text, reading = manifest.read_config(path), gin_files.read_stored(path)
        lookup.import_modules(reading, lenient=True)
        sections = stored_text.stored_sections(text, str(path.absolute()))
        chosen, unread, pins = (lookup.values(lookup.bindings_of(reading.only(x), lenient=True)) for x in sections)
        return cls(chosen | unread, pins, stored_text.python_values(text), frozenset(unread))

    def text(self) -> str:
        def lines(bindings: dict[Key, Any]) -> list[str]:
            return sorted((_line(key, value) for key, value in bindings.items()), key=str.lower)

        blocks = [
            [TITLE],
            self._preamble(),
            [f"{FROM_PYTHON}{name} = {description}" for name, description in self.described.items()],
            lines({key: value for key, value in self.chosen.items() if key not in self.unread}),
            [UNREAD, *lines({key: self.chosen[key] for key in self.unread})] if self.unread else [],
            [PINS, *lines(self.pins)],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def changes(self, new: "Record") -> dict[str, str]:
        """Returns the old and the new value of each parameter that differs in `new`, however the two spell it."""
        keys = {key for record in (self, new) for key in (*record.chosen, *record.pins) if key.selector != MACRO}
        values = {str(key): (self._in_effect(key), new._in_effect(key)) for key in keys}
        shown = {name: [x if x is UNSET else _written(x) for x in pair] for name, pair in values.items()}
        changed = {name for name, (old, now) in values.items() if not same(old, now)}
        objects = {str(key): value for key, value in new.objects.items()}
        for name in {*self.described, *new.described}:
            before, after = shown.get(name, [UNSET, UNSET])
            before, after = shown[name] = [self.described.get(name, before), new.described.get(name, after)]
            is_same = descriptions.without_gaps(before) == descriptions.without_gaps(after)
            is_same = is_same or (name in objects and old_descriptions.describes(before, objects[name]))
            changed = changed - {name} if is_same else changed | {name}
        return {name: f"{shown[name][0]} -> {shown[name][1]}" for name in sorted(changed)}

    def written_over(self, path: Path, names: Collection[str]) -> str:
        """Returns the `config.gin` at `path`, with this record's lines for the settings `names`."""
        text, before = manifest.read_config(path), lookup.bindings_of(gin_files.read_stored(path), lenient=True)
        added = [_line(key, value) for key, value in (self.pins | self.chosen).items() if str(key) in names]
        added += [f"{FROM_PYTHON}{name} = {x}" for name, x in self.described.items() if name in names]
        dropped = [x.location.line_num for key, x in before.items() if x.location and str(key) in names]
        described = tuple(f"{FROM_PYTHON}{name} = " for name in names)
        dropped += [number for number, line in enumerate(text.split("\n"), 1) if line.startswith(described)]
        # A new callback may come from a module that the run did not name.
        preamble = [line for line in self._preamble() if line not in text.split("\n")] if added else []
        return stored_text.edited(text, dropped, preamble + sorted(added))

    def _in_effect(self, key: Key) -> Any:
        bindings = self.pins | self.chosen
        for outer in key.outwards():
            if outer in bindings:
                return _expanded(bindings[outer], bindings)
        try:
            return _in_gin(gin_names.default(key))
        except _Inexpressible:
            return UNSET

    def modules(self) -> list[str]:
        """Returns the modules that the configs import, and those that define the user's configurables."""
        homes = {gin_state.configurable(name).wrapped.__module__ for name in self._own_selectors()}
        return sorted(gin_state.imports() | homes & set(sys.modules) - {"__main__"})

    def _own_selectors(self) -> set[str]:
        bindings = self.pins | self.chosen
        selectors = {key.selector for key in bindings}
        selectors |= {reference.configurable.selector for reference in gin.config.iterate_references(bindings)}
        return {selector for selector in selectors if not is_ours(selector)}

    def _preamble(self) -> list[str]:
        """Returns the first lines of a `config.gin`: the imports, and the names of the user's own configurables."""
        names = sorted(map(gin_state.short_name, self._own_selectors()))
        return [f"import {module}" for module in self.modules()] + [OWN_NAMES + ", ".join(names)] * bool(names)


def defaults_of(keys: Collection[Key]) -> dict[Key, Any]:
    """Returns the defaults that gin can write. They have no scope, so that a plain binding overrides them."""
    pins = {}
    for key in keys:
        default = gin_names.default(key)
        if _is_literal(default):
            pins[key._replace(scope="")] = default
    return pins


def same(one: Any, other: Any) -> bool:
    """Returns whether two values of bindings are equal, however they are spelt."""
    return one is other or _comparable(one) == _comparable(other)


def is_callback(kind: Any) -> bool:
    """Returns whether `kind` is a class of `training.Callback`."""
    return isinstance(kind, type) and hasattr(kind, "on_train_begin")


def _is_literal(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return all(map(_is_literal, value.items() if isinstance(value, dict) else value))
    return type(value) in (bool, int, str, bytes, type(None)) or (type(value) is float and not math.isnan(value))


def _in_gin(value: Any) -> Any:
    """Returns `value` as literals and references."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, ConfigurableReference) or _is_literal(value):
        return value
    if type(value) is dict:
        return dict(_in_gin(list(value.items())))
    if type(value) in (list, tuple):
        return type(value)(map(_in_gin, value))
    if (inspect.isclass(value) or inspect.isfunction(value)) and (selector := gin_state.selector_of(value)):
        return ConfigurableReference(selector, evaluate=False)
    raise _Inexpressible


def _line(key: Key, value: Any) -> str:
    name = key.scope if key.selector == MACRO else f"{key.scope}/{gin_state.short_name(key.selector)}.{key.parameter}"
    return f"{name.lstrip('/')} = {_written(value)}"


def _written(value: Any) -> str:
    """Writes a value as gin. Gin's own writer would sort the keys of dicts, whose order numbers tasks and groups."""
    if isinstance(value, ConfigurableReference) and not repr(value).startswith("%"):
        name = "/".join([*value.scopes, gin_state.short_name(value.configurable.selector)])
        return f"@{name}()" if value.evaluate else f"@{name}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(key)}: {_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_written, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value).replace("inf", "1e999") if isinstance(value, float) else repr(value)


def _description(key: Key, value: Any) -> str:
    is_callbacks = key == CALLBACKS and isinstance(value, list | tuple) and all(map(is_callback, map(type, value)))
    return descriptions.describe_callbacks(value) if is_callbacks else descriptions.describe(value)


def _expanded(value: Any, bindings: dict[Key, Any]) -> Any:
    """Returns `value` with each macro replaced by what it stands for."""

    def leaf(value: Any) -> Any:
        if isinstance(value, ConfigurableReference) and value.configurable.selector == MACRO:
            key = Key("/".join(value.scopes), MACRO, "value")
            return _expanded(bindings[key], bindings) if key in bindings else value
        return value

    return mapped(leaf, value)


def _comparable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _comparable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_comparable(inner) for inner in value]
    return (_written(value),) if isinstance(value, ConfigurableReference) else value
