"""The settings of an update, and Keras's optimizers as gin knows them."""

import dataclasses
import inspect
from types import ModuleType
from typing import Any

import gin
import keras

from tf_marl._errors import UsageError, require_positive_or_none
from tf_marl.optim._combiners import GradientCombiner

# No config has a use for base classes, or for wrappers, which an `UpdateRule` refuses.
_PLUMBING = {"get", "serialize", "deserialize", "Optimizer", "LearningRateSchedule"}
_PLUMBING |= {"LossScaleOptimizer", "MultiOptimizer", "OptimizerMap"}


def _register(module: ModuleType, name: str) -> dict[str, Any]:
    """`gin.tf`, which would do this, fails to import with Keras 3."""
    members = inspect.getmembers(module, lambda member: inspect.isclass(member) or inspect.isfunction(member))
    return {key: gin.external_configurable(member, key, name) for key, member in members if key not in _PLUMBING}


_OPTIMIZERS = _register(keras.optimizers, "keras.optimizers")
_register(keras.optimizers.schedules, "keras.optimizers.schedules")
_register(keras.activations, "keras.activations")


@gin.configurable(module="tf_marl.optim")
@dataclasses.dataclass(frozen=True)
class UpdateRule:
    """How gradients change a network.

    Attributes:
      optimizer: A Keras optimizer, Adam by default. It is a template: each network gets a copy. Its `weight_decay`
        is decoupled from the gradient.
      max_grad_norm: The largest global norm of a step's gradients, or `None` for no clipping.
      combiner: On a task set, what makes one gradient of the tasks'. `None` takes their mean in a single pass.
      decay_steps: The learning rate falls linearly to zero over this many calls of `train`.
    """

    optimizer: keras.optimizers.Optimizer = dataclasses.field(default_factory=_OPTIMIZERS["Adam"])
    max_grad_norm: float | None = 10.0
    combiner: GradientCombiner | None = None
    decay_steps: int | None = None

    def __post_init__(self) -> None:
        require_positive_or_none(max_grad_norm=self.max_grad_norm, decay_steps=self.decay_steps)
        if not isinstance(self.optimizer, keras.optimizers.Optimizer):
            raise UsageError(f"`optimizer` must be a Keras optimizer, such as Adam(), got {self.optimizer!r}.")
        if not isinstance(self.combiner, GradientCombiner | None):
            raise UsageError(f"`combiner` must be a GradientCombiner, such as PCGrad(), got {self.combiner!r}.")
        rate = self.optimizer.get_config().get("learning_rate")
        if rate is None:
            raise UsageError(
                f"A {type(self.optimizer).__name__} has no learning rate of its own. Pass the optimizer that it wraps."
            )
        if isinstance(rate, float):
            require_positive_or_none(learning_rate=rate or None)
        elif self.decay_steps:
            raise UsageError("Give either `decay_steps` or an optimizer with a learning-rate schedule, not both.")
