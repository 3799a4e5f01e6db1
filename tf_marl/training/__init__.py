"""The training loop, and the names that users need of configs, run directories, opponents and logs.

Names load on first use, so that listing the configs does not import TensorFlow.
"""

import importlib
from typing import Any

_HOMES = {
    "Callback": "training._callbacks",
    "Checkpointing": "runs.checkpoints",
    "Checkpoints": "runs.checkpoints",
    "EarlyStopping": "training._early_stopping",
    "Iteration": "training._iteration",
    "PeriodicEvaluation": "training._periodic_evaluation",
    "Psro": "seats.psro",
    "Replaying": "training._updates",
    "Rollouts": "training._iteration",
    "Run": "training._callbacks",
    "RunSettings": "training._settings",
    "SelfPlay": "seats.self_play",
    "configured": "config.gin_bindings",
    "load_policy": "runs.loading",
    "record": "data.recorder",
    "shipped_configs": "config.gin_files",
    "train": "training._train",
    "trust": "runs.loading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"tf_marl.{_HOMES[name]}"), name)
