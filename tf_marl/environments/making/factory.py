"""Calls the user's callable to make environments."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import gin

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.tf_agents import TimeStepEnv, has_specs
from tf_marl.environments.making.arguments import own_arguments
from tf_marl.environments.making.names import resolve
from tf_marl.environments.making.user_errors import blamed, exits_as_errors, is_own

MakeEnv: TypeAlias = str | Callable[..., Any] | Mapping[str, Any]


class Factory:
    """Makes copies of the user's environment, or of each of its tasks."""

    def __init__(self, make_env: MakeEnv, adapter: Adapter) -> None:
        self.adapter = adapter
        self._make_env = resolve(make_env)
        self._tasks = _as_tasks(self._make_env) if isinstance(self._make_env, Mapping) else None

    def first_copies(self) -> Iterator[tuple[str | None, Any]]:
        """Yields the name and one copy of each task. A lone environment has the name `None`."""
        if self._tasks is None and not isinstance(made := self.make(None), Mapping):
            yield None, made
        else:
            self._tasks = self._tasks or _as_tasks(made)
            yield from ((task, self.make(task)) for task in self._tasks)

    def make(self, task: str | None, batch_size: int | None = None) -> Any:
        """Returns a new environment. `batch_size` is passed on if the callable has such a parameter."""
        arguments = self.adapter.arguments or {}
        if task is None:
            return self._call(self._make_env, arguments, batch_size, "the environment")
        self._tasks = self._tasks or _as_tasks(self.make(None))
        for_task = arguments if isinstance(self._make_env, Mapping) else {}
        return self._call(self._tasks[task], for_task, batch_size, f"task {task!r}")

    def _call(self, make: Any, arguments: Mapping[str, Any], batch_size: int | None, what: str) -> Any:
        if not (callable(make) or is_own(make)):
            raise UsageError(f"Expected a callable that makes a new copy of {what}, got a {type(make).__name__}.")
        with exits_as_errors(), blamed(f"Making {what}"):
            if is_own(make):
                if arguments:
                    raise UsageError(f"`Adapter.arguments` needs a callable, but {what} is already made.")
                return copy.deepcopy(make) if is_own(make, "PythonEnvironment") else make
            made = self._made(make, _sized(make, batch_size) | dict(arguments))
            return TimeStepEnv(made) if has_specs(made) else made

    def _made(self, make: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        if self.adapter.render and _may_take(make, "render_mode"):
            with contextlib.suppress(TypeError):  # `**kwargs` may lead to a constructor that does not take it.
                return make(**own_arguments(arguments) | {"render_mode": "rgb_array"})
        return make(**own_arguments(arguments))


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Compiled code may have no signature.
        return {}


def _sized(make: Callable[..., Any], batch_size: int | None) -> dict[str, int]:
    """Returns the argument that asks for `batch_size` copies, or for one if it is unknown and cannot be left out."""
    parameter = _parameters(make).get("batch_size")
    if parameter is None or _is_bound(make) or (batch_size is None and parameter.default is not parameter.empty):
        return {}
    return {"batch_size": batch_size or 1}


def _is_bound(make: Callable[..., Any]) -> bool:
    try:
        return "batch_size" in gin.get_bindings(make, resolve_references=False)
    except ValueError:  # It is no configurable.
        return False


def _may_take(function: Callable[..., Any], name: str) -> bool:
    parameters = _parameters(function)
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _as_tasks(tasks: Mapping[Any, Any]) -> dict[str, Any]:
    named = {str(name): resolve(make) for name, make in tasks.items()}
    if not named or len(named) < len(tasks):
        raise UsageError(f"A dict of tasks needs at least one task, and a name of its own for each, got {list(tasks)}.")
    return named
