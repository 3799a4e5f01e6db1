"""From statements to gin's bindings, with a clear refusal of each unknown name and wrong type."""

import contextlib
import inspect
import types
import typing
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gin
from gin.config_parser import BindingStatement, ImportStatement

import tf_marl
from tf_marl._errors import UsageError, unknown
from tf_marl.environments._adapters._source import resolve
from tf_marl.training import _config_files
from tf_marl.training._config_files import Macro, PathLike, Reference, Statement, place

MACRO = "gin.macro"
TRAIN = "tf_marl.training.train"
TOTAL_UPDATES = "total_updates"

_PLAIN_TYPES = {bool: "True or False", int: "a whole number", float: "a number", str: "text", type(None): "None"}


class Key(NamedTuple):
    """What a binding sets. `selector` is the configurable's full name. A macro's name is its `scope`."""

    scope: str
    selector: str
    parameter: str

    def __str__(self) -> str:
        if self.selector == MACRO:
            return self.scope
        return f"{self.scope}/{short_name(self.selector)}.{self.parameter}".lstrip("/")


@contextlib.contextmanager
def configured(*configs: PathLike, bindings: Sequence[str] = ()) -> Iterator[None]:
    """Puts gin configs in force, as `tf-marl train` reads them, and afterwards restores gin to what it was.

    Args:
      *configs: Paths or shipped names. Later ones override earlier ones.
      bindings: Lines of gin, which override the files.
    """
    with in_force(_config_files.read(configs, bindings)):
        yield


@contextlib.contextmanager
def in_force(statements: Sequence[Statement], lenient: bool = False) -> Iterator[None]:
    """Binds `statements`. With `lenient`, what cannot be imported is left out, and fails only if it is used."""
    with sandbox():
        bind(looked_up(statements, lenient))
        yield


@contextlib.contextmanager
def sandbox() -> Iterator[None]:
    """Undoes the changes to gin's state, and starts a new record of the configurables that were called."""
    config = gin.config
    stores: list[Any] = [config._CONFIG, config._OPERATIVE_CONFIG, config._SINGLETONS, config._IMPORTS]
    saved = [{key: dict(values) for key, values in config._CONFIG.items()}, *(store.copy() for store in stores[1:])]
    config._OPERATIVE_CONFIG.clear()
    try:
        with gin.unlock_config():
            register_all()
            yield
    finally:
        for store, before in zip(stores, saved, strict=True):
            store.clear()
            store.update(before)


def register_all() -> None:
    """Gin knows a configurable only once its module is imported."""
    for name in tf_marl.__all__:
        package = getattr(tf_marl, name)
        for member in getattr(package, "__all__", ()):
            getattr(package, member)


def bound(store: dict[Any, Any] = gin.config._CONFIG) -> dict[Key, Any]:
    return {Key(scope, selector, name): x for (scope, selector), values in store.items() for name, x in values.items()}


def bind(bindings: dict[Key, Any]) -> None:
    for key, value in bindings.items():
        gin.config._CONFIG.setdefault((key.scope, key.selector), {})[key.parameter] = value


def short_name(selector: str) -> str:
    return gin.config._REGISTRY.minimal_selector(selector)


def is_ours(selector: str) -> bool:
    """Whether this library registers the configurable."""
    return selector.startswith(("tf_marl.", "keras.", "gin."))


def looked_up(statements: Sequence[Statement], lenient: bool = False) -> dict[Key, Any]:
    """The bindings that `statements` make. The modules that they name are imported first, the environment's too."""
    assignments = [statement for statement in statements if isinstance(statement, BindingStatement)]
    macros = {_macro_name(each): each for each in assignments if not each.arg_name}
    for statement in statements:
        if isinstance(statement, ImportStatement):
            with _located(statement, lenient):
                _import(statement)
    for statement in [each for each in assignments if _sets_env(each)][-1:]:
        if not lenient and isinstance(name := _through_macros(statement.value, macros), str):
            resolve(name)

    # Only the last of each, since an earlier one may name a macro or a type that nothing needs any more.
    latest: dict[Key, BindingStatement] = {}
    for statement in assignments:
        with _located(statement, lenient):
            # A user cannot edit a shipped config, and a stored one named all that clashed when it was written.
            if lenient or Path(statement.location.filename or "").parent == _config_files.SHIPPED:
                statement = _meaning_ours(statement)
            latest[_key(statement)] = statement
    known = {*macros, TOTAL_UPDATES, *(key.scope for key in bound() if key.selector == MACRO)}
    bindings = {}
    for key, statement in latest.items():
        with _located(statement, lenient=False):
            literal = _through_macros(statement.value, macros)
            checked = _of_declared_type(key, literal)
            bindings[key] = _value(statement.value if checked is literal else checked, known, lenient)
    return bindings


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
    gin.config._IMPORTS.add(statement)


def _sets_env(statement: BindingStatement) -> bool:
    return statement.arg_name == "env" and f".{TRAIN}".endswith(f".{statement.selector}")


def _macro_name(statement: BindingStatement) -> str:
    return f"{statement.scope}/{statement.selector}".lstrip("/")


def _through_macros(value: Any, macros: dict[str, BindingStatement]) -> Any:
    seen = []
    while isinstance(value, Macro) and value.name in macros:
        if value in seen:
            raise UsageError(f"The macro %{value.name} refers to itself.")
        seen.append(value)
        value = macros[value.name].value
    return value


def _meaning_ours(statement: BindingStatement) -> BindingStatement:
    """The statement with this library's full name for each name that a user's configurable shares."""

    def full(name: str) -> str:
        scope, slash, selector = name.rpartition("/")
        matches = gin.config._REGISTRY.matching_selectors(selector)
        ours = list(filter(is_ours, matches))
        return scope + slash + ours[0] if len(matches) > len(ours) == 1 else name

    def named(value: Any) -> Any:
        if isinstance(value, dict):
            return dict(named(list(value.items())))
        if isinstance(value, list | tuple):
            return type(value)(map(named, value))
        return Reference(full(value.name), value.evaluate) if isinstance(value, Reference) else value

    selector = full(statement.selector) if statement.arg_name else statement.selector
    return statement._replace(selector=selector, value=named(statement.value))


def _key(statement: BindingStatement) -> Key:
    if not statement.arg_name:
        return Key(_macro_name(statement), MACRO, "value")
    configurable = _configurable(statement.selector)
    names, takes_any = _parameters(configurable)
    if statement.arg_name not in names and not takes_any:
        raise unknown(f"parameter of {statement.selector}", statement.arg_name, names)
    return Key(statement.scope, configurable.selector, statement.arg_name)


def _configurable(name: str) -> gin.config.Configurable:
    registry = gin.config._REGISTRY
    matches = registry.matching_selectors(name)
    if len(matches) > 1:
        raise UsageError(f"{name!r} could mean {' or '.join(map(short_name, sorted(matches)))}. Name one of them.")
    if not matches:
        error = unknown("configurable", name, [short_name(selector) for selector, _ in registry.items()])
        hint = f"Unknown configurable {name!r}. If it is yours, `import` its module in the gin file."
        raise error if "Did you mean" in str(error) else UsageError(hint)
    return registry[matches[0]]


def _parameters(configurable: gin.config.Configurable) -> tuple[dict[str, inspect.Parameter], bool]:
    """The parameters that can be bound, and whether any other name can be too."""
    target = configurable.wrapped
    chain = [vars(base)["__init__"] for base in getattr(target, "__mro__", ())[:-1] if "__init__" in vars(base)]
    found: dict[str, inspect.Parameter] = {}
    takes_any = False
    for function in chain or [target]:
        own = inspect.signature(function).parameters
        found = {name: x for name, x in own.items() if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)} | found
        if not (takes_any := any(x.kind is x.VAR_KEYWORD for x in own.values())):
            break
    allowed = set(configurable.allowlist or found) - {"self", *(configurable.denylist or ())}
    # Keras takes `**kwargs` only to refuse them.
    takes_any = takes_any and not configurable.allowlist and not is_ours(configurable.selector)
    return {name: x for name, x in found.items() if name in allowed}, takes_any


def parameter(key: Key) -> inspect.Parameter | None:
    return _parameters(gin.config._REGISTRY[key.selector])[0].get(key.parameter)


def _of_declared_type(key: Key, value: Any) -> Any:
    """`value`, or the integer that a float such as 1e6 stands for. Only this library's annotations are trusted."""
    declared = parameter(key) if key.selector.startswith("tf_marl.") else None
    if declared is None or isinstance(value, Reference | Macro):
        return value
    is_union = typing.get_origin(declared.annotation) in (types.UnionType, typing.Union)
    kinds = typing.get_args(declared.annotation) if is_union else (declared.annotation,)
    if int in kinds and float not in kinds and isinstance(value, float) and value.is_integer():
        return int(value)
    fits = type(value) in kinds or (type(value) is int and float in kinds)
    if not fits and all(kind in _PLAIN_TYPES for kind in kinds):
        raise UsageError(f"`{key}` must be {' or '.join(_PLAIN_TYPES[kind] for kind in kinds)}, got {value!r}.")
    return value


def _value(value: Any, macros: Collection[str], lenient: bool) -> Any:
    if isinstance(value, dict):
        return dict(_value(list(value.items()), macros, lenient))
    if isinstance(value, list | tuple):
        return type(value)(_value(inner, macros, lenient) for inner in value)
    delegate = gin.config.ParserDelegate(skip_unknown=lenient)
    if isinstance(value, Reference):
        if not lenient:
            _configurable(value.name.rpartition("/")[2])
        return delegate.configurable_reference(value.name, value.evaluate)
    if isinstance(value, Macro):
        if not (lenient or value.name in macros or gin.config._CONSTANTS.matching_selectors(value.name)):
            raise unknown("macro", value.name, sorted(macros))
        if value.name in ("REQUIRED", "gin.REQUIRED"):
            raise UsageError("A later config or `--gin_param` must give this a value.")
        return delegate.macro(value.name)
    return value
