"""Reads the private state of Keras's layers and optimizers. No other module does."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np


def layers_of(model: keras.Layer) -> list[keras.Layer]:
    """Returns the model and every layer inside it, outer ones first."""
    return list(model._flatten_layers())


def schedule_of(optimizer: keras.optimizers.Optimizer) -> Callable[..., Any] | None:
    """Returns the learning rate if that is a schedule or a function, and not a number."""
    return optimizer._learning_rate if callable(optimizer._learning_rate) else None


def weight_decay_exclusions(optimizer: keras.optimizers.Optimizer) -> tuple[str | None, set[int]]:
    """Returns what `exclude_from_weight_decay` was given: a pattern of names, and the ids of variables."""
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    return pattern and pattern.pattern, set(getattr(optimizer, "_exclude_from_weight_decay", ()))


def optimizer_settings(optimizer: keras.optimizers.Optimizer) -> dict[str, Any]:
    """Returns `get_config()` with the exclusions from weight decay, and with a schedule as the object that it is."""
    schedule, twin = schedule_of(optimizer), object.__new__(type(optimizer))
    # Keras cannot serialise every schedule, and would put a function's bytecode into the config.
    vars(twin).update(vars(optimizer), **({"_learning_rate": None} if schedule else {}))
    config = twin.get_config()
    rate = schedule or float(str(np.float32(config["learning_rate"])))  # As it was written, and not 0.003000000026.
    return config | {"learning_rate": rate, "exclude_from_weight_decay": weight_decay_exclusions(optimizer)[0]}
