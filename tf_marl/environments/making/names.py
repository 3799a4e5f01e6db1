"""Resolves the name of an environment: "module:callable", "path/to/file.py:callable" or a Gymnasium id."""

import functools
import hashlib
import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from tf_marl._errors import UsageError, unknown
from tf_marl.environments.apis.open_spiel import PREFIX, OpenSpiel
from tf_marl.environments.making.user_errors import blamed

_FORMS = "a Gymnasium id such as 'CartPole-v1', MODULE:CALLABLE such as 'my_project.envs:make', or FILE.py:CALLABLE"


def resolve(name: Any) -> Any:
    """Returns the callable or other object that a string names. Anything but a string is returned as it is."""
    if not isinstance(name, str):
        return name
    if name.startswith(PREFIX):
        return functools.partial(OpenSpiel, name.removeprefix(PREFIX))
    home, colon, attributes = name.rpartition(":")
    if not colon:
        return _registered(name) or _refuse_id(name)
    is_file = names_file(name)
    if not attributes or not (is_file or _is_dotted(home)):
        raise UsageError(f"Expected {_FORMS}, got {name!r}.")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    with blamed(f"Importing {home!r}"):
        return _member(_imported_file(home) if is_file else _imported(home), attributes)


def importable_path(name: str) -> str:
    """Rewrites "path/to/file.py:callable" with the path that the file has below its entry of `sys.path`."""
    if not names_file(name):
        return name
    home, _, attributes = name.rpartition(":")
    path, depth = Path(home).expanduser().resolve(), _imported_file(home).__name__.count(".")
    return f"{Path(*path.parts[-1 - depth :])}:{attributes}"


def names_file(name: str) -> bool:
    home = name.rpartition(":")[0]
    return home.endswith(".py") and (Path(home).expanduser().is_file() or not _is_dotted(home))


def import_root(file: Path) -> Path:
    """Returns the folder that holds a file's outermost package, or else the file itself."""
    return next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)


def _is_dotted(text: str) -> bool:
    return all(text.split(".")) and not set(text) & set("/\\:")


def _registered(name: str) -> Callable[..., Any] | None:
    """Makes the environment with this id, which may leave out its version."""
    known = name in gymnasium.registry or any(x.rpartition("-v")[0] == name for x in gymnasium.registry)
    return functools.partial(gymnasium.make, name) if known else None


def _refuse_id(name: str) -> Any:
    if name.endswith(".py"):
        raise UsageError(f"Name the callable in the file too, as in '{name}:make'.")
    nearest = _suggestion("Gymnasium id", name, list(gymnasium.registry)) or f"Expected {_FORMS}, got {name!r}."
    raise UsageError(f"{nearest} An id that a package registers needs the package's name, as in 'package:{name}'.")


def _suggestion(kind: str, name: str, known: list[str]) -> str | None:
    message = str(unknown(kind, name, known))
    return message if "Did you mean" in message else None


def _member(module: ModuleType, attributes: str) -> Any:
    found = module
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            if make := _registered(attributes):
                return make
            if "-" in attributes:
                nearest = _suggestion("Gymnasium id", attributes, list(gymnasium.registry))
                raise UsageError(nearest or f"{module.__name__!r} registers no Gymnasium id {attributes!r}.")
            raise unknown("attribute", attribute, [name for name in dir(found) if not name.startswith("_")])
        found = getattr(found, attribute)
    return found


def _imported(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        missing = str(error.name)
    if module.endswith(".py"):
        raise _no_file(module)
    parent, dot, _ = missing.rpartition(".")
    paths = getattr(sys.modules[parent], "__path__", []) if parent else None
    nearest = _suggestion("module", missing, [found.name for found in pkgutil.iter_modules(paths, parent + dot)])
    raise UsageError(nearest or f"Unknown module {missing!r}. It must be installed, or lie in the current directory.")


def _no_file(name: str) -> UsageError:
    return UsageError(f"There is no file {name!r}. A relative path starts from the current directory, {Path.cwd()}.")


def _imported_file(name: str) -> ModuleType:
    """Imports a file under the name that `import` would give it, so that it can import its package and neighbours."""
    path = Path(name).expanduser().resolve()
    if not path.is_file():
        raise _no_file(name)
    root = import_root(path)
    # Last, so that a neighbour called random.py hides nothing.
    sys.path += [str(folder) for folder in dict.fromkeys([root, path.parent]) if str(folder) not in sys.path]
    parts = path.relative_to(root).with_suffix("").parts
    if all(map(str.isidentifier, parts)) and _lies_in(parts[0], root):
        return importlib.import_module(".".join(parts))
    own_name = f"file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"  # Its name is taken, or is none for a module.
    if own_name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(own_name, path)
        sys.modules[own_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[own_name])
        except BaseException:
            del sys.modules[own_name]
            raise
    return sys.modules[own_name]


def _lies_in(module: str, folder: Path) -> bool:
    spec = getattr(sys.modules[module], "__spec__", None) if module in sys.modules else importlib.util.find_spec(module)
    origin = getattr(spec, "origin", None)
    return origin is not None and Path(origin).resolve() in (folder / f"{module}.py", folder / module / "__init__.py")
