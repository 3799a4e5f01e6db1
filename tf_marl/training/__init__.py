"""The training loop, and the names that users need of configs, run directories, opponents and logs.

Names load on first use, so that listing the configs does not import TensorFlow.
"""

import ast
import importlib
from pathlib import Path
from typing import Any

# The stub says where each name lives. `lazy_loader` cannot read it, since it names sibling packages.
_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_text("utf-8"))
_HOMES = {name.name: line.module for line in _STUB.body if isinstance(line, ast.ImportFrom) for name in line.names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
