"""What learns from experience: checked arguments, one compiled call, and a count of the calls."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl._errors import NonFiniteError
from tf_marl._runtime.module import Module
from tf_marl.compilation import Compiled
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops.arrays import all_finite


class LossInfo(NamedTuple):
    """The total loss, and statistics. The shipped agents' `extra` is a dict of scalars and `[tasks]` vectors."""

    loss: Nest
    extra: Nest = ()


class Trainable(Module):
    """The base of `Agent` and `VCritic`."""

    def __init__(self, counter: tf.Variable | None = None) -> None:
        super().__init__()
        with self._unnamed():
            self._train_step_counter = new_counter() if counter is None else counter
        self._compiled_train = Compiled(self._counted_train)
        # A gradient cannot cross into XLA from the caller's tape through a loop.
        self._compiled_loss = Compiled(self._checked_loss, xla=False)

    @property
    def train_step_counter(self) -> tf.Variable:
        """The number of calls of `train` so far."""
        return self._require_init("_train_step_counter")

    def train(self, experience: Nest, weights: Any = None, **kwargs: Any) -> LossInfo:
        """Learns from `[batch, time, ...]` experience, in one compiled call.

        Args:
          experience: A `Trajectory` or a `Transition`, or what `training_data_spec` describes.
          weights: A number, or one for each row, that scales its losses. Zero removes a row.
          **kwargs: The arguments in `train_argspec`.

        Raises:
          NonFiniteError: A loss or a statistic is not finite. The shipped agents have then skipped that step.
        """
        experience, weights, kwargs = self._checked(experience, weights, kwargs)
        if tf.executing_eagerly():
            self._inspect(experience)
        loss_info, finite = self._compiled_train(experience, weights, kwargs)
        if self._argspec() is not None and tf.executing_eagerly() and not finite:
            self._explain_non_finite(experience)
            require_finite(loss_info)
        return loss_info

    def loss(self, experience: Nest, weights: Any = None, **kwargs: Any) -> LossInfo:
        """Returns the loss on what `train` takes. It changes nothing, and is differentiable under the caller's tape."""
        arguments = self._checked(experience, weights, kwargs)
        return self._compiled_loss(*arguments)

    def _train(self, experience: Nest, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        """Learns from checked experience, inside the compiled call. `weights` is `None`, a scalar or `[batch]`."""
        raise NotImplementedError(f"{type(self).__name__} does not define `_train`.")

    def _loss(self, experience: Nest, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        """Returns the loss on what `_train` takes. It must change no variable."""
        raise NotImplementedError(f"{type(self).__name__} does not define `_loss`.")

    def _inspect(self, experience: Nest) -> None:
        """Looks at the values of what `train` got, outside the compiled call, and may refuse them."""

    def _explain_non_finite(self, experience: Nest) -> None:
        """Raises an error that names the cause, if it lies in the experience."""

    def _conform(self, experience: Nest) -> Nest:
        raise NotImplementedError

    def _argspec(self) -> Mapping[str, Nest] | None:
        """Returns the specs of the further arguments of `train`, or `None` if nothing is checked."""
        return {}

    def _named_state(self) -> Mapping[str, Any]:
        return {"train_step_counter": self._train_step_counter}

    def _checked(self, experience: Nest, weights: Any, kwargs: dict[str, Any]) -> tuple[Nest, Any, dict[str, Any]]:
        if (argspec := self._argspec()) is None:
            return experience, None if weights is None else tf.cast(weights, tf.float32), kwargs
        experience = self._conform(experience)
        if missing := [name for name in argspec if name not in kwargs]:
            raise ValueError(f"`train_argspec` asks for the arguments {missing}, which were not given.")
        kwargs = kwargs | {name: specs.conform(kwargs[name], spec, name) for name, spec in argspec.items()}
        return experience, checked_weights(weights, experience), kwargs

    def _counted_train(self, experience: Nest, weights: Any, kwargs: dict[str, Any]) -> tuple[LossInfo, tf.Tensor]:
        counter = self.train_step_counter
        following = counter + 1
        loss_info = self._as_loss_info(self._train(experience, weights, **kwargs), "_train")
        # A `_train` that counts for itself, as in TF-Agents, is not counted twice.
        counter.assign(tf.maximum(counter, following))
        return loss_info, all_finite(loss_info)

    def _checked_loss(self, experience: Nest, weights: Any, kwargs: dict[str, Any]) -> LossInfo:
        return self._as_loss_info(self._loss(experience, weights, **kwargs), "_loss")

    def _as_loss_info(self, result: Any, hook: str) -> LossInfo:
        if not isinstance(result, LossInfo):
            raise TypeError(f"{type(self).__name__}.{hook} must return a LossInfo, got {type(result).__name__}.")
        return result


def new_counter() -> tf.Variable:
    return tf.Variable(0, dtype=tf.int64, trainable=False)


def checked_weights(weights: Any, experience: Nest) -> tf.Tensor | None:
    if weights is None:
        return None
    weights, batch = tf.cast(weights, tf.float32), tree.flatten(experience)[0].shape[:1]
    if weights.shape.rank and not weights.shape.is_compatible_with(batch):
        raise ValueError(f"weights: expected a number or the shape {batch.as_list()}, got {weights.shape.as_list()}")
    return weights


def require_finite(loss_info: LossInfo) -> None:
    """Raises an error that names each statistic, and so each component, that is not finite."""
    leaves = [*tree.flatten_with_path(loss_info.extra), *((("loss",), x) for x in tree.flatten(loss_info.loss))]
    floats = [(path, leaf) for path, leaf in leaves if leaf is not None and np.asarray(leaf).dtype.kind == "f"]
    if names := [path_name("", path).lstrip(".") for path, leaf in floats if not np.isfinite(leaf).all()]:
        raise NonFiniteError(
            f"Training gave a NaN or an infinity in: {', '.join(names)}. "
            "Try a lower learning rate, or smaller rewards and observations."
        )
