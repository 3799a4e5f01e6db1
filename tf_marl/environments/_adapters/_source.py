"""Finding and calling the user's callable."""

import contextlib
import importlib
import inspect
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from tf_marl._errors import UsageError, unknown

from ._options import Adapter

MakeEnv: TypeAlias = str | Callable[..., Any] | Mapping[str, Any]


def resolve(make_env: MakeEnv) -> Any:
    """What a "module:callable" string names. Anything else is returned as it is."""
    if not isinstance(make_env, str):
        return make_env
    module, _, attributes = make_env.partition(":")
    if not all(module.split(".")) or not attributes or "/" in module:
        raise UsageError(f"Expected MODULE:CALLABLE, such as 'my_project.envs:make', got {make_env!r}.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    with blamed(f"Importing {module!r}"):
        found = _imported(module)
        for attribute in attributes.split("."):
            if not hasattr(found, attribute):
                raise unknown("attribute", attribute, [name for name in dir(found) if not name.startswith("_")])
            found = getattr(found, attribute)
    return found


def _imported(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        missing = str(error.name)
    if module.endswith(".py"):
        raise UsageError(f"Name a module, not a file: {module.removesuffix('.py')!r} in place of {module!r}.")
    parent, dot, _ = missing.rpartition(".")
    paths = getattr(sys.modules[parent], "__path__", []) if parent else None
    error_ = unknown("module", missing, [found.name for found in pkgutil.iter_modules(paths, parent + dot)])
    if "Did you mean" in str(error_):
        raise error_
    raise UsageError(f"Unknown module {missing!r}. It must be installed, or lie in the current directory.")


@contextlib.contextmanager
def blamed(doing: str) -> Iterator[None]:
    """Turns an exception in the user's code into a brief error, with the user's own file and line."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        ours = str(Path(__file__).parents[2]), sysconfig.get_path("stdlib") + "/contextlib", "<frozen"
        libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
        frames = [frame for frame in frames if not frame.filename.startswith(libraries)] or frames
        place = "".join(f"\n  {frame.filename}, line {frame.lineno}: {frame.line}" for frame in frames[-1:])
        place = "" if isinstance(error, SyntaxError) else place  # Its message has the place already.
        raise UsageError(f"{doing} raised {type(error).__name__}: {error}{place}") from error


class Source:
    """Makes copies of the user's environment, or of each of its tasks."""

    def __init__(self, make_env: MakeEnv, adapter: Adapter) -> None:
        self.adapter = adapter
        self._make_env = resolve(make_env)
        self._tasks = _as_tasks(self._make_env) if isinstance(self._make_env, Mapping) else None

    def first_copies(self) -> Iterator[tuple[str | None, Any]]:
        """The name and one copy of each task. A lone environment has the name `None`."""
        if self._tasks is None and not isinstance(made := self.make(None), Mapping):
            yield None, made
        else:
            self._tasks = self._tasks or _as_tasks(made)
            yield from ((task, self.make(task)) for task in self._tasks)

    def make(self, task: str | None) -> Any:
        arguments = self.adapter.arguments or {}
        if task is None:
            return self._call(self._make_env, arguments, "the environment")
        self._tasks = self._tasks or _as_tasks(self.make(None))
        own_arguments = arguments if isinstance(self._make_env, Mapping) else {}
        return self._call(self._tasks[task], own_arguments, f"task {task!r}")

    def _call(self, make: Any, arguments: Mapping[str, Any], what: str) -> Any:
        if not callable(make):
            raise UsageError(f"Expected a callable that makes a new copy of {what}, got a {type(make).__name__}.")
        with blamed(f"Making {what}"):
            if self.adapter.render and _may_take(make, "render_mode"):
                with contextlib.suppress(TypeError):  # `**kwargs` may lead to a constructor that does not take it.
                    return make(**{**arguments, "render_mode": "rgb_array"})
            return make(**arguments)


def _may_take(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _as_tasks(tasks: Mapping[Any, Any]) -> dict[str, Any]:
    named = {str(name): resolve(make) for name, make in tasks.items()}
    if not named or len(named) < len(tasks):
        raise UsageError(f"A dict of tasks needs at least one task, and a name of its own for each, got {list(tasks)}.")
    return named
