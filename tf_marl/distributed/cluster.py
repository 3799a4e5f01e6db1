"""Joining a Ray cluster, with the user's own modules."""

import logging
import os
import site
import socket
import sys
import sysconfig
import urllib.parse
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from tf_marl._errors import UsageError, missing_extra

_SECONDS_TO_CONNECT = 5


def import_ray() -> ModuleType:
    try:
        import ray
    except ModuleNotFoundError as error:
        raise missing_extra("Ray", "ray", error) from error
    return ray


def connect(address: str, modules: Sequence[str] = ()) -> None:
    """Joins a cluster. Its actors get the files and packages `modules`."""
    if address not in ("auto", "local"):
        _require_listener(address)
    # What git ignores, such as a data file, is still part of the package. `.rayignore` leaves files out.
    os.environ.setdefault("RAY_RUNTIME_ENV_IGNORE_GITIGNORE", "1")
    runtime = {"py_modules": list(modules)} if modules else {}  # Ray fails on an empty list.
    try:
        import_ray().init(address, runtime_env=runtime, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UsageError(f"Cannot join the Ray cluster at {address!r}: {error}") from error


def own_modules() -> list[str]:
    """Lists the files and packages that this process has imported, and that no installer put in place."""
    found: set[Path] = set()
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec is not None and name == spec.name and "." not in name:
            found.update(x for x in own_locations(spec) if x.suffix == ".py" or x.is_dir())
    return [str(path) for path in sorted(found)]


def own_locations(spec: ModuleSpec) -> list[Path]:
    """Returns the file or the folders of a top-level module, unless it is installed or is this library."""
    installed = [Path(x) for x in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))]
    found = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    paths = [Path(x).absolute() for x in found if spec.name != "tf_marl"]
    return [path for path in paths if not any(map(path.is_relative_to, installed))]


def _require_listener(address: str) -> None:
    """Refuses an address at which nothing listens. Ray itself would try again for a long time."""
    try:
        parts = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise UsageError(f"Expected the address of a Ray cluster as HOST:PORT, or 'auto', got {address!r}.")
    try:
        socket.create_connection((host, port), _SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise UsageError(
            f"No Ray cluster answers at {address} ({error.strerror or error}). `ray start --head` starts one."
        ) from None
