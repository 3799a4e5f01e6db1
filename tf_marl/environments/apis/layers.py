"""Reaches through an environment's wrappers, to read and set attributes."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from tf_marl._errors import UsageError, unknown
from tf_marl.environments.apis.vector import copies_have

WRAPPED = "env", "_env", "aec_env"
"""The attributes in which wrappers hold what they wrap."""

_ABSENT = object()


def layers(env: Any) -> list[Any]:
    """Returns `env` and all that it wraps, outermost first."""
    found = [env]
    for layer in found:
        inner = [getattr(layer, "__dict__", {}).get(name) for name in WRAPPED]
        for x in [x for x in inner if hasattr(x, "step")] or [getattr(layer, "unwrapped", None)]:
            if hasattr(x, "step") and not any(x is other for other in found):
                found.append(x)
    return found


def owner(env: Any, name: str) -> Any:
    """Returns the outermost layer that has the attribute itself. Many wrappers only pass reads on."""
    for layer in (found := layers(env)):
        if inspect.getattr_static(layer, name, _ABSENT) is not _ABSENT:
            return layer
    raise unknown("attribute of the environment", name, [x for x in dir(found[-1]) if not x.startswith("_")])


def for_each_copy(name: str, value: Any, copies: int) -> Sequence[Any]:
    """Returns each copy's value. As in Gymnasium, a list or a tuple holds one for each."""
    if not isinstance(value, list | tuple):
        return [value] * copies
    if len(value) != copies:
        raise UsageError(
            f"A list or tuple for {name!r} must have a value for each of the {copies} copies, got {len(value)}. "
            f"To give every copy that list, pass `[value] * {copies}`."
        )
    return value


def set_attr(env: Any, name: str, values: Sequence[Any]) -> None:
    """Sets an attribute of each copy in `env`. An object that holds many gets an array, if their values differ."""
    if isinstance(env, VectorEnv) and copies_have(env, name):
        env.unwrapped.set_attr(name, list(values))  # type: ignore[attr-defined]
    else:
        setattr(owner(env, name), name, values[0] if all(x is values[0] for x in values) else np.array(values))


def call(env: Any, name: str, copies: int, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Calls a method of `env`, or reads an attribute, and returns the result for each of its copies."""
    if isinstance(env, VectorEnv) and copies_have(env, name):
        return tuple(env.unwrapped.call(name, *args, **kwargs))  # type: ignore[attr-defined]
    member = getattr(owner(env, name), name)
    return (member(*args, **kwargs) if callable(member) else member,) * copies
