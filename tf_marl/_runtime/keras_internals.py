"""All that relies on Keras's private state."""

from collections.abc import Callable
from typing import Any

import keras


def layers_of(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer inside it, outer ones first."""
    return list(model._flatten_layers())


def schedule_of(optimizer: keras.optimizers.Optimizer) -> Callable[..., Any] | None:
    """Its learning rate if that is a schedule or a function, and not a number."""
    return optimizer._learning_rate if callable(optimizer._learning_rate) else None


def weight_decay_exclusions(optimizer: keras.optimizers.Optimizer) -> tuple[str | None, set[int]]:
    """What `exclude_from_weight_decay` was given: a pattern of names, and the ids of variables."""
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    return pattern and pattern.pattern, set(getattr(optimizer, "_exclude_from_weight_decay", ()))
