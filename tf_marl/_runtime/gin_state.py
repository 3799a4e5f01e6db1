"""Reads and changes what gin keeps private: its bindings, its record of calls, and its registry of names."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import gin
from gin import config
from gin.config_parser import ImportStatement

from tf_marl._runtime import gin_turns

MACRO = "gin.macro"


class Key(NamedTuple):
    """What a binding sets. `selector` is the configurable's full name. A macro's name is its `scope`."""

    scope: str
    selector: str
    parameter: str

    def __str__(self) -> str:
        if self.selector == MACRO:
            return self.scope
        return f"{self.scope}/{short_name(self.selector)}.{self.parameter}".lstrip("/")

    def outwards(self) -> list["Key"]:
        """Returns the keys that a call in this scope looks at, from the one that wins to the unscoped one."""
        scopes = self.scope.split("/") if self.scope else []
        return [self._replace(scope="/".join(scopes[:depth])) for depth in range(len(scopes), -1, -1)]


@contextlib.contextmanager
def sandbox() -> Iterator[None]:
    """Waits for this thread's turn, starts a new record of calls, and afterwards undoes the changes to gin's state."""
    with gin_turns.turn(), _restoring():
        yield


@contextlib.contextmanager
def _restoring() -> Iterator[None]:
    stores: list[Any] = [config._CONFIG, config._OPERATIVE_CONFIG, config._SINGLETONS, config._IMPORTS]
    saved = [{key: dict(values) for key, values in config._CONFIG.items()}, *(store.copy() for store in stores[1:])]
    config._OPERATIVE_CONFIG.clear()
    try:
        with gin.unlock_config():
            yield
    finally:
        for store, before in zip(stores, saved, strict=True):
            store.clear()
            store.update(before)


def bound() -> dict[Key, Any]:
    return _by_key(config._CONFIG)


def bind(bindings: Mapping[Key, Any]) -> None:
    """Binds values. Unlike `gin.bind_parameter`, this needs no configurable to be registered yet."""
    for key, value in bindings.items():
        config._CONFIG.setdefault((key.scope, key.selector), {})[key.parameter] = value


def unbind(keys: Iterable[Key]) -> None:
    for key in keys:
        config._CONFIG.get((key.scope, key.selector), {}).pop(key.parameter, None)


@contextlib.contextmanager
def overriding(bindings: Mapping[Key, Any]) -> Iterator[None]:
    before = {key: value for key, value in bound().items() if key in bindings}
    bind(bindings)
    try:
        yield
    finally:
        unbind(bindings)
        bind(before)


def note_read(key: Key) -> None:
    """Records a binding as one that a call has taken."""
    config._OPERATIVE_CONFIG.setdefault((key.scope, key.selector), {})[key.parameter] = bound()[key]


def calls() -> set[tuple[str, str]]:
    """Returns the scope and the selector of each call so far."""
    return set(config._OPERATIVE_CONFIG)


def left_to_gin() -> set[Key]:
    """Returns the parameters that those calls took from a binding or a default, under the scope of the call."""
    return set(_by_key(config._OPERATIVE_CONFIG))


def take_left_to_gin(selector: str) -> set[str]:
    """Returns the parameters that calls of a configurable have left to gin since this was last asked."""
    records = [values for (_, called), values in config._OPERATIVE_CONFIG.items() if called == selector]
    names = {name for values in records for name in values}
    for values in records:
        values.clear()
    return names


def imports() -> set[str]:
    return {statement.module for statement in config._IMPORTS}


def note_import(statement: ImportStatement) -> None:
    config._IMPORTS.add(statement)


def selectors() -> list[str]:
    return [selector for selector, _ in config._REGISTRY.items()]


def configurable(selector: str) -> config.Configurable:
    return config._REGISTRY[selector]


def selector_of(target: Any) -> str | None:
    """Returns the full name under which a class or a function is registered."""
    found = config._inverse_lookup(target)
    return found.selector if found else None


def short_name(selector: str) -> str:
    """Returns the shortest name that nothing else has."""
    return config._REGISTRY.minimal_selector(selector) if selector in config._REGISTRY else selector


def namesakes(name: str) -> list[str]:
    """Returns every selector that ends in `name`."""
    return list(config._REGISTRY.matching_selectors(name))


def is_constant(name: str) -> bool:
    return bool(config._CONSTANTS.matching_selectors(name))


def shared_state() -> dict[str, Any]:
    """Returns the objects that gin's wrappers refer to, by name. Each process has its own."""
    plain = bool | int | str | tuple | None
    return {name: value for name, value in vars(config).items() if name.isupper() and not isinstance(value, plain)}


def _by_key(store: Mapping[tuple[str, str], Mapping[str, Any]]) -> dict[Key, Any]:
    return {Key(scope, selector, name): x for (scope, selector), values in store.items() for name, x in values.items()}
