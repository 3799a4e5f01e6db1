"""Finds the benchmarks."""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[2]


def benchmarks() -> dict[str, ModuleType]:
    """Returns, by name, each module of the package that has a `measure`."""
    names = [found.name for found in pkgutil.iter_modules([str(ROOT / "benchmarks")]) if found.name[0] != "_"]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "measure")}
