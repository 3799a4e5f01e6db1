"""The settings of an update, and Keras's optimizers as gin knows them."""

import dataclasses
import inspect
from types import ModuleType
from typing import Any, Literal

import gin
import keras
import tensorflow as tf

from tf_marl._errors import UsageError, require_flag, require_positive_or_none, require_range
from tf_marl._runtime.keras_internals import schedule_of
from tf_marl.optim._combiners import GradientCombiner
from tf_marl.optim._famo import FAMO

# No config has a use for base classes, or for wrappers, which an `UpdateRule` refuses.
_PLUMBING = {"get", "serialize", "deserialize", "Optimizer", "LearningRateSchedule"}
_PLUMBING |= {"LossScaleOptimizer", "MultiOptimizer", "OptimizerMap"}
_WRAPPERS = tuple(
    vars(keras.optimizers)[x] for x in ("LossScaleOptimizer", "MultiOptimizer") if x in dir(keras.optimizers)
)
_CORRECTS_BIAS = keras.optimizers.Adam, keras.optimizers.Adamax, keras.optimizers.Lamb, keras.optimizers.Nadam
_DECAYS = {"beta_1", "beta_2", "adam_beta_1", "adam_beta_2", "momentum", "rho"}
_AMOUNTS = {"epsilon", "weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "loss_scale_factor"}


def _register(module: ModuleType, name: str) -> dict[str, Any]:
    """Registers a Keras module's classes and functions with gin. `gin.tf` would, but fails to import with Keras 3."""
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
      combiner: On a task set, what combines the tasks' gradients. `None` takes their mean in a single pass.
      decay_steps: The learning rate falls linearly to zero over this many calls of `train`, or with `%total_updates`
        over the run. `"auto"` is the latter, but leaves the rate alone if it is a schedule, or in a loop of your own.
      norm_by_agent: Whether an optimizer that takes a weight's norm, such as Lamb, takes that of each agent's values,
        and not that of all agents' together.
      strict: Whether to refuse settings that make no sense, such as a `beta_1` of 2, or more minibatches than rows.
    """

    optimizer: keras.optimizers.Optimizer = dataclasses.field(default_factory=_OPTIMIZERS["Adam"])
    max_grad_norm: float | None = 10.0
    combiner: GradientCombiner | FAMO | None = None
    decay_steps: int | Literal["auto"] | None = None
    _: dataclasses.KW_ONLY
    norm_by_agent: bool = True
    strict: bool = True

    def __post_init__(self) -> None:
        length = None if self.decay_steps == "auto" else self.decay_steps
        require_positive_or_none(max_grad_norm=self.max_grad_norm, decay_steps=length)
        if not isinstance(self.optimizer, keras.optimizers.Optimizer):
            raise UsageError(f"`optimizer` must be a Keras optimizer, such as Adam(), got {self.optimizer!r}.")
        if not isinstance(self.combiner, GradientCombiner | FAMO | None):
            raise UsageError(f"`combiner` must be a GradientCombiner, such as PCGrad(), got {self.combiner!r}.")
        require_flag(norm_by_agent=self.norm_by_agent, strict=self.strict)
        if isinstance(self.optimizer, _WRAPPERS):
            raise UsageError(
                f"A {type(self.optimizer).__name__} has no learning rate of its own. Pass the optimizer that it wraps."
            )
        if not schedule_of(self.optimizer):
            require_positive_or_none(learning_rate=float(self.optimizer.learning_rate) or None)
        elif length:
            raise UsageError("Give either `decay_steps` or an optimizer with a learning-rate schedule, not both.")
        if self.strict:
            _require_sense(self.optimizer)


def _require_sense(optimizer: keras.optimizers.Optimizer) -> None:
    """Refuses an optimizer's settings that make no sense, since Keras checks few of them."""
    for name, parameter in inspect.signature(type(optimizer).__init__).parameters.items():
        value, label = vars(optimizer).get(name), f"{type(optimizer).__name__}.{name}"
        if value is None or callable(value) or tf.is_tensor(value):
            continue
        if isinstance(parameter.default, bool) and value not in (True, False):
            raise UsageError(f"`{label}` must be True or False, got {value!r}.")
        if name in _DECAYS:
            require_range(0, 1, **{label: value})
        if name in _AMOUNTS:
            require_range(**{label: value})
    if isinstance(optimizer, _CORRECTS_BIAS) and 1 in (optimizer.beta_1, optimizer.beta_2):
        raise UsageError(f"With a `beta_1` or `beta_2` of 1, {type(optimizer).__name__} never sees a gradient.")
    if optimizer.use_ema and not optimizer.ema_overwrite_frequency:
        raise UsageError(
            "With `use_ema` alone, Keras puts the average into the weights when `fit` ends, and a run can always go "
            "on. Set `ema_overwrite_frequency` too."
        )
