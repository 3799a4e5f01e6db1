"""The training loop, and the names that users need of configs, run directories, opponents and logs.

Names load on first use, so that listing the configs does not import TensorFlow.
"""

import importlib
from typing import Any

_HOMES = {
    "Checkpointing": "runs.checkpoints",
    "Checkpoints": "runs.checkpoints",
    "Iteration": "training._iteration",
    "PeriodicEvaluation": "training._best",
    "Psro": "seats.psro",
    "Replaying": "training._updates",
    "Rollouts": "training._iteration",
    "SelfPlay": "seats.self_play",
    "configured": "config.gin_bindings",
    "load_policy": "runs.loading",
    "record": "data.recorder",
    "shipped_configs": "config.gin_files",
    "train": "training._train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"tf_marl.{_HOMES[name]}"), name)
