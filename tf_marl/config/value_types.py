"""Refuses a binding whose value is of the wrong type."""

import inspect
import types
import typing
from collections import abc
from typing import Any

from tf_marl._errors import UsageError
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import Key
from tf_marl.agents import Agent
from tf_marl.config import gin_names
from tf_marl.config.gin_text import Macro, Reference
from tf_marl.replay import ReplayBuffer

_PLAIN_TYPES = {bool: "True or False", int: "a whole number", float: "a number", str: "text", type(None): "None"}
_FACTORIES = {"agent": Agent, "replay": ReplayBuffer}


def of_declared_type(key: Key, value: Any) -> Any:
    """Checks `value` against this library's annotation, and returns it, with a float such as 1e6 as an integer."""
    declared = gin_names.parameter(key) if key.selector.startswith("tf_marl.") else None
    if declared is None or isinstance(value, Reference | Macro):
        return value
    kinds = _kinds(declared)
    if float in kinds:  # A coefficient may be a schedule too, but no literal is one.
        kinds = tuple(kind for kind in kinds if typing.get_origin(kind) is not abc.Callable)
    if int in kinds and float not in kinds and isinstance(value, float) and value.is_integer():
        return int(value)
    fits = type(value) in kinds or (type(value) is int and float in kinds)
    if not fits and all(kind in _PLAIN_TYPES for kind in kinds):
        raise _mismatch(key, " or ".join(_PLAIN_TYPES[kind] for kind in kinds), value)
    return value


def require_keras_type(key: Key, value: Any) -> None:
    """Refuses text for a number or a flag of Keras's, which has no annotations and would take 'False' as true."""
    if not key.selector.startswith("keras.optimizers.") or key.parameter == "name":
        return
    default = gin_names.default(key)
    if isinstance(value, str) and (default is None or isinstance(default, int | float) or "rate" in key.parameter):
        raise _mismatch(key, _PLAIN_TYPES[bool if isinstance(default, bool) else float], value)
    if key.parameter == "learning_rate" and type(value) is int:
        raise UsageError(f"Keras takes `{key}` only with a decimal point. Write {value}.0.")


def require_call_or_none(key: Key, reference: Any) -> None:
    """Refuses `@Name()` where the class is meant, and `@Name` where an object is."""
    target, name = reference.configurable.wrapped, gin_state.short_name(reference.configurable.selector)
    if not inspect.isclass(target):
        return
    if key.selector == gin_names.TRAIN and issubclass(target, _FACTORIES.get(key.parameter, ())) and reference.evaluate:
        raise UsageError(f"`{key}` takes the class, which `train` calls with the specs. Write @{name}, without ().")
    declared = gin_names.parameter(key) if key.selector.startswith("tf_marl.") else None
    kinds = _kinds(declared) if declared else ()
    takes_objects = all(isinstance(kind, type) and kind not in vars(abc).values() for kind in kinds)
    is_object = takes_objects and any(kind is not object and kind in target.__mro__ for kind in kinds)
    is_schedule = key.selector.startswith("keras.optimizers.") and key.parameter == "learning_rate"
    if (is_object or is_schedule) and not reference.evaluate:
        raise UsageError(f"`{key}` takes an object, and not its class. Write @{name}(), with the brackets.")


def _kinds(declared: inspect.Parameter) -> tuple[Any, ...]:
    is_union = typing.get_origin(declared.annotation) in (types.UnionType, typing.Union)
    return typing.get_args(declared.annotation) if is_union else (declared.annotation,)


def _mismatch(key: Key, expected: str, value: Any) -> UsageError:
    advice = " Leave out the quotes." if isinstance(value, str) and "text" not in expected else ""
    return UsageError(f"`{key}` must be {expected}, got {value!r}.{advice}")
