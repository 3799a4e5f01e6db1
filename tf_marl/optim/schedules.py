"""Settings that change as training goes on."""

import functools
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import gin
import keras
import tensorflow as tf
import tree

from tf_marl._errors import UsageError

Coefficient: TypeAlias = float | Callable[[tf.Tensor], Any]
"""A number, or a schedule: a function of the calls of `train` so far, such as one of Keras's."""


class Horizon(int):
    """The value of `%total_updates`: the updates that are planned for a run, or for one member of a population.

    How many are made depends on the lengths of the episodes. So a schedule of this length reads `position` in place of
    the counter of updates, and ends when the run does.

    Attributes:
      position: The share of the training that is done, times the planned updates.
    """

    position: tf.Variable

    def __new__(cls, updates: int, position: tf.Variable | None = None) -> Self:
        horizon = super().__new__(cls, updates)
        horizon.position = tf.Variable(0.0, trainable=False) if position is None else position
        return horizon

    @classmethod
    def finished(cls) -> Self:
        """Returns a horizon whose schedules are at their ends."""
        return cls(1000, tf.Variable(1000.0, trainable=False))

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # Gin copies a value each time that it is used.

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (int(self),)


@functools.cache
def _received(updates: int) -> Horizon:
    """Returns one horizon for a whole collector, so that its policy has as many variables as the learner's."""
    return Horizon(updates)


def total_updates() -> int | None:
    """Returns the value of `%total_updates`, or `None` outside a run."""
    try:
        gin.query_parameter("%total_updates")
    except ValueError:
        return None
    return gin.get_configurable("total_updates/gin.macro")()


def horizon_in(schedule: Any) -> Horizon | None:
    """Returns the `Horizon` that a length is, or that a schedule holds."""
    if isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
        return next(filter(None, map(horizon_in, tree.flatten(list(vars(schedule).values())))), None)
    return schedule if isinstance(schedule, Horizon) else None


def clock_for(schedule: Any, updates: Any) -> Any:
    """Returns what a schedule or a length is measured against: the run's position, or else the counter `updates`."""
    horizon = horizon_in(schedule)
    return horizon.position if horizon else updates


def share_left(length: int, updates: Any) -> tf.Tensor:
    """Returns a factor that falls in a line from 1 to 0 over `length` updates."""
    return tf.maximum(1 - tf.cast(clock_for(length, updates), tf.float32) / length, 0.0)


def part_of(length: int, share: float) -> int:
    """Returns the first `share` of a length, which is measured against the same clock."""
    part = max(round(share * length), 1)
    return Horizon(part, length.position) if isinstance(length, Horizon) else part


def value_at(coefficient: Coefficient | None, updates: Any) -> Any:
    """Returns a coefficient's present value: a schedule's as a float32 tensor, and a number or `None` as it is.

    Args:
      coefficient: A number or a schedule.
      updates: The counter of `train` calls.
    """
    if not callable(coefficient):
        return coefficient
    return tf.cast(coefficient(tf.convert_to_tensor(clock_for(coefficient, updates))), tf.float32)


def first_values(**coefficients: Any) -> dict[str, Any]:
    """Returns what each coefficient starts at, for checks such as `settings.require_range`."""
    values = dict(coefficients)
    for name, coefficient in coefficients.items():
        if callable(coefficient):
            try:
                values[name] = float(coefficient(tf.constant(0, tf.int64)))
            except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
                raise UsageError(
                    f"`{name}` must be a number or a schedule, such as @CosineDecay() with its brackets. A schedule "
                    f"gets the updates so far as an int64 tensor, and returns one number. {coefficient!r} gave: {error}"
                ) from error
    return values
