"""The base class of agents."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl._errors import NonFiniteError
from tf_marl._module import Module
from tf_marl.compilation import Compiled
from tf_marl.data_converter import AsTrajectory, AsTransition, DataContext, is_transition
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops._arrays import all_finite
from tf_marl.policies import Policy
from tf_marl.trajectories import TimeStep, Trajectory


class LossInfo(NamedTuple):
    """The total loss, and statistics. The shipped agents' `extra` is a dict of scalars and `[tasks]` vectors."""

    loss: Nest
    extra: Nest = ()


class _Expectations(NamedTuple):
    training_data_spec: Nest
    train_argspec: Mapping[str, Nest]


class Agent(Module):
    """Learns a policy from experience. The public methods check specs, and private hooks do the work.

    A subclass overrides `_train`, and `_loss` if it offers `loss`.

    Args:
      time_step_spec: A `TimeStep` of specs.
      action_spec: A nest of specs.
      policy: The policy to evaluate and serve.
      collect_policy: The policy that gathers experience.
      train_sequence_length: The number of frames that `train` needs in each row, or `None` for any.
      training_data_spec: The specs of what `train` takes. By default, the trajectories of `collect_policy`.
      train_argspec: The specs of further arguments of `train`, by name.
      validate_args: Whether to prune and check the arguments, and to refuse a loss that is not finite.

    Attributes:
      train_sequence_length: As given. It is the `window` for a `ReplayBuffer`.
      validate_args: As given.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        policy: Policy,
        collect_policy: Policy,
        train_sequence_length: int | None,
        training_data_spec: Nest = None,
        train_argspec: Mapping[str, Nest] | None = None,
        validate_args: bool = True,
    ) -> None:
        super().__init__()
        for name, given in ("policy", policy), ("collect_policy", collect_policy):
            if not isinstance(given, Policy):
                raise TypeError(f"`{name}` must be a Policy, got {type(given).__name__}.")
        argspec = {} if train_argspec is None else train_argspec
        if not isinstance(argspec, Mapping) or not all(isinstance(x, tf.TensorSpec) for x in tree.flatten(argspec)):
            raise TypeError(f"`train_argspec` must be a dict of nests of specs, got {argspec!r}.")
        if {"experience", "weights"} & set(argspec):
            raise ValueError("`train_argspec` cannot name `experience` or `weights`, which `train` already takes.")
        self._context = DataContext(time_step_spec, action_spec, collect_policy.info_spec)
        # Behind a function, since a `tf.Module` would wrap the user's containers to track them.
        self._expects = lambda: _Expectations(training_data_spec, argspec)
        self._policy, self._collect_policy = policy, collect_policy
        self.train_sequence_length, self.validate_args = train_sequence_length, validate_args
        self._train_step_counter = new_counter()
        self._compiled_train = Compiled(self._counted_train)
        # A gradient cannot cross into XLA from the caller's tape through a loop.
        self._compiled_loss = Compiled(self._checked_loss, xla=False)

    @property
    def data_context(self) -> DataContext:
        """For the converters of `tf_marl.data_converter`."""
        return self._require_init("_context")

    @property
    def time_step_spec(self) -> TimeStep:
        """The specs of what the environment returns."""
        return self.data_context.time_step_spec

    @property
    def action_spec(self) -> Nest:
        """The specs of the actions."""
        return self.data_context.action_spec

    @property
    def collect_data_spec(self) -> Trajectory:
        """The specs of what `collect_policy` gathers."""
        return self.data_context.trajectory_spec

    @property
    def training_data_spec(self) -> Nest:
        """The specs of the experience that `train` takes."""
        given = self._require_init("_expects")().training_data_spec
        return self.collect_data_spec if given is None else given

    @property
    def train_argspec(self) -> Mapping[str, Nest]:
        """The specs of the further arguments of `train`, by name."""
        return self._require_init("_expects")().train_argspec

    @property
    def policy(self) -> Policy:
        """The policy to evaluate and serve."""
        return self._require_init("_policy")

    @property
    def collect_policy(self) -> Policy:
        """The policy that gathers experience."""
        return self._require_init("_collect_policy")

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
        loss_info, finite = self._compiled_train(experience, weights, kwargs)
        if self.validate_args and tf.executing_eagerly() and not finite:
            self._explain_non_finite(experience)
            require_finite(loss_info)
        return loss_info

    def loss(self, experience: Nest, weights: Any = None, **kwargs: Any) -> LossInfo:
        """The loss on what `train` takes. It changes nothing, and can be differentiated under the caller's tape."""
        arguments = self._checked(experience, weights, kwargs)
        return self._compiled_loss(*arguments)

    def _train(self, experience: Nest, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        """Learns from checked experience, inside the compiled call. `weights` is `None`, a scalar or `[batch]`."""
        raise NotImplementedError(f"{type(self).__name__} does not define `_train`.")

    def _loss(self, experience: Nest, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        """The loss on what `_train` takes. It must change no variable."""
        raise NotImplementedError(f"{type(self).__name__} does not define `_loss`.")

    def _explain_non_finite(self, experience: Nest) -> None:
        """Raises an error that names the cause, if it lies in the experience."""

    def _conform(self, experience: Nest) -> Nest:
        spec = self._expects().training_data_spec
        if spec is None:
            return as_experience(experience, self.data_context, self.train_sequence_length)
        experience = specs.conform(experience, spec, "experience")
        outer = specs.validate(experience, spec)
        if self.train_sequence_length and not outer[1:].is_compatible_with([self.train_sequence_length]):
            raise ValueError(f"experience: expected the outer shape [batch, {self.train_sequence_length}], got {outer}")
        return experience

    def _checked(self, experience: Nest, weights: Any, kwargs: dict[str, Any]) -> tuple[Nest, Any, dict[str, Any]]:
        argspec = self.train_argspec
        if not self.validate_args:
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


def as_experience(experience: Nest, context: DataContext, length: int | None) -> Nest:
    """A validated `Trajectory`, or a `Transition` with or without a time axis."""
    if is_transition(experience):
        flat = len(np.shape(experience.time_step.step_type)) == 1
        return AsTransition(context, squeeze_time_dim=flat)(experience)
    return AsTrajectory(context, length)(experience)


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
