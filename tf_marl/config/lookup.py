"""Turns statements into gin's bindings, and refuses each unknown name."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gin
from gin.config_parser import BindingStatement, ImportStatement, Location

from tf_marl._errors import UsageError, unknown
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import MACRO, Key
from tf_marl.config import gin_names
from tf_marl.config.gin_files import SHIPPED, Reading, is_shipped
from tf_marl.config.gin_names import Owner
from tf_marl.config.gin_scopes import AGENT_SCOPES
from tf_marl.config.gin_text import (
    TOTAL_UPDATES,
    Macro,
    Reference,
    Statement,
    expanded,
    macro_values,
    mapped,
    name_of,
    place,
)
from tf_marl.config.value_types import of_declared_type, require_call_or_none, require_keras_type
from tf_marl.environments.making.names import names_file, resolve

# These configs' settings for one side give way to a user's for both, who need not know that the two sides differ.
_GIVE_WAY = {str(SHIPPED / name) for name in ("hasac.gin", "ppo.gin", "sac_mt10.gin")}


class Binding(NamedTuple):
    """A value as gin holds it, and where it was written. A default, of today or of a stored run, has no location.

    `displaced` is where the user wrote another value, if this one is from a shipped config that came later.
    `is_pinned` says that a stored `config.gin` lists it among its defaults.
    `replaced_add_ons` names the user's add-ons that chose another value, if this one is from a later shipped config.
    """

    value: Any
    location: Location | None
    displaced: Location | None = None
    is_pinned: bool = False
    replaced_add_ons: tuple[str, ...] = ()


def looked_up(reading: Reading) -> dict[Key, Binding]:
    """Imports the modules that the statements name, the environment's too, and returns their bindings."""
    import_modules(reading, lenient=False)
    return bindings_of(reading, lenient=False)


def import_modules(reading: Reading, lenient: bool) -> None:
    """Imports what the `import` lines name, and the environment's module. With `lenient`, a failure is ignored."""
    environment = [(x, reading.expanded(x.value)) for x in reading.assignments if sets_env(x)][-1:]
    for setting, name in environment:
        if isinstance(name, str) and names_file(name):  # It comes first, since `import` cannot find it until then.
            with _located(setting, lenient):
                resolve(name)
    for statement in reading.statements:
        if isinstance(statement, ImportStatement):
            with _located(statement, lenient):
                _import(statement)
    for _, name in environment:
        if not lenient and isinstance(name, str):
            resolve(name)


def bindings_of(reading: Reading, lenient: bool) -> dict[Key, Binding]:
    """Returns the bindings that the statements make, among the configurables that are registered.

    With `lenient`, what cannot be found is left out, and fails only if it is used.
    """
    macros = macro_values(reading.statements)
    latest = latest_statements(reading, lenient)
    users = latest_statements(reading.only([x for x in reading.statements if not is_shipped(x.location)]), lenient)
    choices = _choices_of_add_ons(reading, lenient)
    known = {*macros, TOTAL_UPDATES, *(key.scope for key in gin_state.bound() if key.selector == MACRO)}
    bindings = {}
    for key, statement in latest.items():
        with _located(statement, lenient=False):
            literal = expanded(statement.value, macros)
            checked = of_declared_type(key, literal)
            given = statement if checked is literal else statement._replace(value=checked)
            value = _value(given, reading, known, lenient)
            if statement.location.filename not in reading.stored:  # A run has trained with those.
                require_keras_type(key, literal)
                if isinstance(value, gin.config.ConfigurableReference):
                    require_call_or_none(key, value)
            own = users.get(key, statement)
            displaced = None if own.value == statement.value else own.location
            replaced = tuple(name for name, choice in choices.get(key, {}).items() if choice != statement.value)
            bindings[key] = Binding(value, statement.location, displaced, replaced_add_ons=replaced)
    return bindings


def _choices_of_add_ons(reading: Reading, lenient: bool) -> dict[Key, dict[str, Any]]:
    """Returns what the user's add-ons give each key, by add-on, unless a later statement of the user's sets it."""
    choices: dict[Key, dict[str, Any]] = {}
    for statement in reading.assignments:
        with _located(statement, lenient):
            if (file := statement.location.filename) in reading.add_ons:
                choices.setdefault(key_of(statement, reading), {})[Path(file).stem] = statement.value
            elif choices and not is_shipped(statement.location):
                choices.pop(key_of(statement, reading), None)
    return choices


def latest_statements(reading: Reading, lenient: bool) -> dict[Key, BindingStatement]:
    """Returns the last statement for each key. An earlier one may name a macro or a type that nothing needs.

    A user's statement with no scope also replaces those that a config in `_GIVE_WAY` made for the actor or the critic.
    """
    latest: dict[Key, BindingStatement] = {}
    for statement in reading.assignments:
        with _located(statement, lenient):
            latest[key := key_of(statement, reading)] = statement
            if not (key.scope or is_shipped(statement.location)):
                for scoped in (key._replace(scope=scope) for scope in AGENT_SCOPES):
                    if scoped in latest and latest[scoped].location.filename in _GIVE_WAY:
                        del latest[scoped]
    return latest


def selector_of(name: str, statement: BindingStatement, reading: Reading) -> str:
    """Returns the full name of the configurable that `name` means in `statement`."""
    own = reading.stored.get(statement.location.filename)
    owner: Owner = "either" if own is None else "user" if name in own else "library"
    return gin_names.selector(name, "library" if is_shipped(statement.location) else owner)


def values(bindings: dict[Key, Binding]) -> dict[Key, Any]:
    return {key: binding.value for key, binding in bindings.items()}


@contextlib.contextmanager
def _located(statement: Statement, lenient: bool) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        if not lenient:
            raise UsageError(f"{error}{place(statement.location)}") from None


def _import(statement: ImportStatement) -> None:
    if statement.module.startswith("__gin__"):
        raise UsageError("Dynamic registration is not supported. Mark your classes with @gin.configurable.")
    resolve(f"{statement.module}:__name__")  # As `--env` does, this looks in the current directory too.
    gin_state.note_import(statement)


def sets_env(statement: BindingStatement) -> bool:
    return statement.arg_name == "env" and f".{gin_names.TRAIN}".endswith(f".{statement.selector}")


def key_of(statement: BindingStatement, reading: Reading) -> Key:
    if not statement.arg_name:
        return Key(name_of(statement), MACRO, "value")
    selector = selector_of(statement.selector, statement, reading)
    names, takes_any = gin_names.parameters(selector)
    if statement.arg_name not in names and not takes_any:
        raise unknown(f"parameter of {statement.selector}", statement.arg_name, names)
    return Key(statement.scope, selector, statement.arg_name)


def _value(statement: BindingStatement, reading: Reading, macros: Collection[str], lenient: bool) -> Any:
    delegate = gin.config.ParserDelegate(skip_unknown=lenient)

    def leaf(value: Any) -> Any:
        if isinstance(value, Reference):
            scope, slash, name = value.name.rpartition("/")
            try:
                name = selector_of(name, statement, reading)
            except UsageError:
                if not lenient:
                    raise
                name = f"missing.{name}"  # So that gin finds no namesake.
            return delegate.configurable_reference(scope + slash + name, value.evaluate)
        if isinstance(value, Macro):
            if not (lenient or value.name in macros or gin_state.is_constant(value.name)):
                raise unknown("macro", value.name, sorted(macros))
            if value.name in ("REQUIRED", "gin.REQUIRED"):
                raise UsageError("A later config or `--gin_param` must give this a value.")
            return delegate.macro(value.name)
        return value

    return mapped(leaf, statement.value)
