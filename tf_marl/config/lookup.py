"""From statements to gin's bindings, with a clear refusal of each unknown name."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import gin
from gin.config_parser import BindingStatement, ImportStatement, Location

from tf_marl._errors import UsageError, unknown
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import MACRO, Key
from tf_marl.config import gin_names
from tf_marl.config.gin_files import is_shipped
from tf_marl.config.gin_names import Author
from tf_marl.config.gin_text import TOTAL_UPDATES, Macro, Reference, Statement, mapped, name_of, place
from tf_marl.config.value_types import of_declared_type, require_call_or_none, require_keras_type
from tf_marl.environments.making.names import names_file, resolve


class Binding(NamedTuple):
    """A value as gin holds it, and where it was written. A default, of today or of a stored run, has no location.

    `displaced` is where the user wrote another value, if this one is from a shipped config that came later.
    """

    value: Any
    location: Location | None
    displaced: Location | None = None


def looked_up(statements: Sequence[Statement], stored: bool = False, was_accepted: bool = False) -> dict[Key, Binding]:
    """The bindings that `statements` make. The modules that they name are imported first, the environment's too.

    If they are `stored` by a run, what cannot be imported is left out, and fails only if it is used. With
    `was_accepted`, they are of format 1, which took some values that are refused in a new run.
    """
    assignments = [statement for statement in statements if isinstance(statement, BindingStatement)]
    macros = {name_of(each): each for each in assignments if not each.arg_name}
    environment = [(each, _through_macros(each.value, macros)) for each in assignments if _sets_env(each)][-1:]
    for setting, name in environment:
        if isinstance(name, str) and names_file(name):  # It comes first, since `import` cannot find it until then.
            with _located(setting, lenient=stored):
                resolve(name)
    for statement in statements:
        if isinstance(statement, ImportStatement):
            with _located(statement, lenient=stored):
                _import(statement)
    for _, name in environment:
        if not stored and isinstance(name, str):
            resolve(name)

    def author(statement: BindingStatement) -> Author:
        return "run" if stored else "library" if is_shipped(statement.location) else "user"

    # Only the last of each, since an earlier one may name a macro or a type that nothing needs any more.
    latest: dict[Key, BindingStatement] = {}
    users: dict[Key, BindingStatement] = {}
    for statement in assignments:
        with _located(statement, lenient=stored):
            latest[key := _key(statement, author(statement))] = statement
            users |= {key: statement} if author(statement) == "user" else {}
    known = {*macros, TOTAL_UPDATES, *(key.scope for key in gin_state.bound() if key.selector == MACRO)}
    bindings = {}
    for key, statement in latest.items():
        with _located(statement, lenient=False):
            literal = _through_macros(statement.value, macros)
            checked = of_declared_type(key, literal)
            value = _value(statement.value if checked is literal else checked, known, author(statement))
            if not (stored or was_accepted):
                require_keras_type(key, literal)
                if isinstance(value, gin.config.ConfigurableReference):
                    require_call_or_none(key, value)
            own = users.get(key, statement)
            bindings[key] = Binding(value, statement.location, None if own.value == statement.value else own.location)
    return bindings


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


def _sets_env(statement: BindingStatement) -> bool:
    return statement.arg_name == "env" and f".{gin_names.TRAIN}".endswith(f".{statement.selector}")


def _through_macros(value: Any, macros: dict[str, BindingStatement]) -> Any:
    seen = []
    while isinstance(value, Macro) and value.name in macros:
        if value in seen:
            raise UsageError(f"The macro %{value.name} refers to itself.")
        seen.append(value)
        value = macros[value.name].value
    return value


def _key(statement: BindingStatement, author: Author) -> Key:
    if not statement.arg_name:
        return Key(name_of(statement), MACRO, "value")
    selector = gin_names.selector(statement.selector, author)
    names, takes_any = gin_names.parameters(selector)
    if statement.arg_name not in names and not takes_any:
        raise unknown(f"parameter of {statement.selector}", statement.arg_name, names)
    return Key(statement.scope, selector, statement.arg_name)


def _value(value: Any, macros: Collection[str], author: Author) -> Any:
    delegate = gin.config.ParserDelegate(skip_unknown=author == "run")

    def leaf(value: Any) -> Any:
        if isinstance(value, Reference):
            scope, slash, name = value.name.rpartition("/")
            try:
                name = gin_names.selector(name, author)
            except UsageError:
                if author != "run":
                    raise
                name = f"missing.{name}"  # So that gin finds no namesake.
            return delegate.configurable_reference(scope + slash + name, value.evaluate)
        if isinstance(value, Macro):
            if not (author == "run" or value.name in macros or gin_state.is_constant(value.name)):
                raise unknown("macro", value.name, sorted(macros))
            if value.name in ("REQUIRED", "gin.REQUIRED"):
                raise UsageError("A later config or `--gin_param` must give this a value.")
            return delegate.macro(value.name)
        return value

    return mapped(leaf, value)
