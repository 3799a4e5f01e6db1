"""The base class of agents."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.agents._parts._trainable import Trainable
from tf_marl.data_converter import AsTrajectory, AsTransition, DataContext, is_transition
from tf_marl.nest_utils import Nest
from tf_marl.policies import Policy
from tf_marl.replay.turns import Decisions, with_decisions
from tf_marl.trajectories import TimeStep, Trajectory


class _Expectations(NamedTuple):
    training_data_spec: Nest
    train_argspec: Mapping[str, Nest]


class Agent(Trainable):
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
      train_step_counter: The int64 variable that counts the calls of `train`. By default, a new one.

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
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        super().__init__(train_step_counter)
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
        with self._unnamed():
            self._policy, self._collect_policy = policy, collect_policy
        self.train_sequence_length, self.validate_args = train_sequence_length, validate_args

    @property
    def data_context(self) -> DataContext:
        """The specs that the converters of `tf_marl.data_converter` take."""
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
        return with_decisions(self.data_context.trajectory_spec, self._decisions())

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
    def _tuned_to_policy(self) -> list[tf.Variable]:
        """The variables that follow the policy, and so must stand still while it does."""
        return []

    def _decisions(self) -> Decisions | None:
        """Returns who learns from which decisions, if agents take turns and the waits between them may be skipped."""
        return None

    def _counted_by(self, statistic: str) -> str:
        """Returns the key in `LossInfo.extra` that holds the number of samples behind a statistic.

        Where `extra` has that key, a run's means leave out the calls in which it is 0, such as those in which TD3's
        actors wait. By default it is `actor_samples` for `actor_loss`, and so on.
        """
        return f"{statistic.split('_')[0]}_samples"

    def _argspec(self) -> Mapping[str, Nest] | None:
        argspec = self.train_argspec  # First, since it raises if a subclass has not called the constructor.
        return argspec if self.validate_args else None

    def _named_state(self) -> Mapping[str, Any]:
        return {**super()._named_state(), "policy": self._policy, "collect_policy": self._collect_policy}

    def _conform(self, experience: Nest) -> Nest:
        spec = self._expects().training_data_spec
        if spec is None:
            return as_experience(experience, self.data_context, self.train_sequence_length)
        experience = specs.conform(experience, spec, "experience")
        outer = specs.validate(experience, spec)
        if self.train_sequence_length and not outer[1:].is_compatible_with([self.train_sequence_length]):
            raise ValueError(f"experience: expected the outer shape [batch, {self.train_sequence_length}], got {outer}")
        return experience


def as_experience(experience: Nest, context: DataContext, length: int | None) -> Nest:
    """Returns `experience` as a validated `Trajectory`, or as a `Transition` with or without a time axis."""
    if is_transition(experience):
        flat = len(np.shape(experience.time_step.step_type)) == 1
        return AsTransition(context, squeeze_time_dim=flat)(experience)
    return AsTrajectory(context, length)(experience)
