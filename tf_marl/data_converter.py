"""Converters that validate and prune experience, and put it into the form that an algorithm learns from.

Each takes a `Trajectory`, a `Transition`, or any namedtuple with the fields of one, eagerly or inside `tf.function`.
A wrong type raises `TypeError`, and a wrong shape or length `ValueError`.
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs, trajectories
from tf_marl._errors import UsageError, require_count, require_range
from tf_marl.nest_utils import Nest, unwrapped
from tf_marl.trajectories import PolicyStep, StepType, TimeStep, Trajectory, Transition

__all__ = ["AsHalfTransition", "AsNStepTransition", "AsTrajectory", "AsTransition", "DataContext"]


class DataContext:
    """The specs of an agent's experience, without batch or time axes.

    Attributes:
      time_step_spec: What the environment returns.
      action_spec: What it takes.
      info_spec: What the collecting policy records.
      policy_state_spec: The policy's state, which only a transition holds.
      use_half_transition: Whether a transition has a float32 zero in place of its next observation.
      trajectory_spec: The spec of a `Trajectory`.
      transition_spec: The spec of a `Transition`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        info_spec: Nest,
        policy_state_spec: Nest = (),
        use_half_transition: bool = False,
    ) -> None:
        if not _has_fields(time_step_spec, TimeStep):
            raise TypeError(f"time_step_spec: expected a TimeStep, got {type(time_step_spec).__name__}")
        for leaf in tree.flatten([time_step_spec, action_spec, info_spec, policy_state_spec]):
            if not isinstance(leaf, tf.TensorSpec):
                raise TypeError(f"A `DataContext` takes nests of `tf.TensorSpec`, got {leaf!r} in one of them.")
        self.time_step_spec = step = TimeStep(*(getattr(time_step_spec, field) for field in TimeStep._fields))
        self.action_spec = action_spec
        self.info_spec = info_spec
        self.policy_state_spec = policy_state_spec
        self.use_half_transition = use_half_transition
        next_step = step._replace(observation=tf.TensorSpec([], tf.float32)) if use_half_transition else step
        self.transition_spec = Transition(step, PolicyStep(action_spec, policy_state_spec, info_spec), next_step)
        self.trajectory_spec = trajectories.from_transition(*self.transition_spec)


class AsTrajectory:
    """Converts experience to a `Trajectory`.

    Args:
      data_context: The specs.
      sequence_length: The number of frames to require, or `None` for any.
      num_outer_dims: 2 for `[batch, time, ...]` experience, and 1 for `[batch, ...]`.
    """

    def __init__(self, data_context: DataContext, sequence_length: int | None = None, num_outer_dims: int = 2) -> None:
        require_count(num_outer_dims=num_outer_dims)
        if sequence_length is not None:
            require_count(sequence_length=sequence_length)
            if num_outer_dims < 2:
                raise UsageError("`sequence_length` needs a time axis. Leave it out, or set `num_outer_dims` to 2.")
        self._context = data_context
        self._sequence_length = sequence_length
        self._outer_rank = num_outer_dims

    def __call__(self, value: Any) -> Trajectory:
        """Returns `value`, validated and pruned, as a `Trajectory`."""
        if is_transition(value):
            value = trajectories.from_transition(*_transition(value, self._context, self._outer_rank))
        return _trajectory(value, self._context, self._sequence_length, self._outer_rank)


class AsTransition:
    """Converts experience to a `Transition`. A trajectory of T frames holds T − 1 moves.

    A trajectory does not record the reward and discount that led to a frame, so those of `time_step` are zero.

    Args:
      data_context: The specs.
      squeeze_time_dim: Whether the result is `[batch, ...]`, and not `[batch, time, ...]`. A trajectory must then
        have two frames, and a transition no time axis.
      prepend_t0_to_next_time_step: Whether the next observations start with the very first one, and so are one
        longer than the other fields. A recurrent target network needs that.
    """

    def __init__(
        self, data_context: DataContext, squeeze_time_dim: bool = False, prepend_t0_to_next_time_step: bool = False
    ) -> None:
        if squeeze_time_dim and prepend_t0_to_next_time_step:
            raise UsageError("`prepend_t0_to_next_time_step` needs the time axis that `squeeze_time_dim` removes.")
        _require_half(data_context, False, self)
        self._context = data_context
        self._squeeze = squeeze_time_dim
        self._prepend = prepend_t0_to_next_time_step

    def __call__(self, value: Any) -> Transition:
        """Returns `value`, validated and pruned, as a `Transition`."""
        if is_transition(value):
            now, action_step, then = _transition(value, self._context, 1 if self._squeeze else 2)
        else:
            frames = _trajectory(value, self._context, 2 if self._squeeze else None, at_least=2)
            earlier, later = (0, 1) if self._squeeze else (np.s_[:-1], np.s_[1:])
            now, action_step, then = _moves(_at(frames, earlier), _at(frames.observation, later))
        if self._prepend:
            first = _at(now.observation, np.s_[:1])
            then = then._replace(observation=tree.map_structure(lambda *x: tf.concat(x, 1), first, then.observation))
        return Transition(now, action_step, then)


class AsHalfTransition:
    """Converts experience to a `Transition` whose next observation is a zero, so that T frames hold T moves.

    Args:
      data_context: The specs, with `use_half_transition=True`.
      squeeze_time_dim: Whether the result is `[batch, ...]`, and not `[batch, time, ...]`. A trajectory must then
        have one frame, and a transition no time axis.
    """

    def __init__(self, data_context: DataContext, squeeze_time_dim: bool = False) -> None:
        _require_half(data_context, True, self)
        self._context = data_context
        self._squeeze = squeeze_time_dim

    def __call__(self, value: Any) -> Transition:
        """Returns `value`, validated and pruned, as a `Transition` without next observations."""
        if is_transition(value):
            return _transition(value, self._context, 1 if self._squeeze else 2)
        frames = _trajectory(value, self._context, 1 if self._squeeze else None)
        frames = _at(frames, 0) if self._squeeze else frames
        return _moves(frames, tf.zeros_like(frames.step_type, tf.float32))


class AsNStepTransition:
    """Gives one `[batch, ...]` `Transition` for each window of n + 1 frames. A flat transition is only validated.

    The move spans the window's first m steps: all n, or fewer if the episode ends sooner. Its next observation is
    frame m's, and nothing after that frame has any effect. With the frames' rewards r and discounts d:

        reward   = r_0 + γ d_0 r_1 + ... + γ^(m−1) d_0 ... d_(m−2) r_(m−1)
        discount = γ^(m−1) d_0 ... d_(m−1)

    So a target is `reward + γ * discount * value`, as for one step. The reward and discount of `time_step` are
    unknown, and NaN. A window that starts on a boundary frame is no real move: give it no weight.

    Args:
      data_context: The specs.
      gamma: The discount factor γ.
      n: The number of steps to require, or `None` for any.
    """

    def __init__(self, data_context: DataContext, gamma: float, n: int | None = None) -> None:
        if not tf.is_tensor(gamma):
            require_range(0, 1, gamma=gamma)
        if n is not None:
            require_count(n=n)
        _require_half(data_context, False, self)
        self._context = data_context
        self._gamma = gamma
        self._frames = None if n is None else n + 1

    def __call__(self, value: Any) -> Transition:
        """Returns `value`, validated and pruned, as a `Transition` with one n-step move for each row."""
        if is_transition(value):
            return _transition(value, self._context, 1)
        frames = _trajectory(value, self._context, self._frames, at_least=2)
        ends = frames.is_last()[:, :-1]
        counted = tf.equal(tf.cumsum(tf.cast(ends, tf.int32), axis=1, exclusive=True), 0)
        steps = tf.reduce_sum(tf.cast(counted, tf.int32), axis=1)
        discount = tf.where(counted, frames.discount[:, :-1], 1)
        decay = tf.math.cumprod(tf.cast(self._gamma, discount.dtype) * discount, axis=1, exclusive=True)

        def discounted_sum(reward: tf.Tensor) -> tf.Tensor:
            per_agent = (..., *[None] * (reward.shape.rank - 2))
            earned = tf.where(counted[per_agent], reward[:, :-1], 0)
            return tf.reduce_sum(earned * tf.cast(decay, reward.dtype)[per_agent], axis=1)

        move = _at(frames, 0)._replace(
            next_step_type=tf.where(tf.reduce_any(ends, axis=1), StepType.LAST, frames.step_type[:, -1]),
            reward=tree.map_structure(discounted_sum, frames.reward),
            discount=tf.gather(decay * discount, steps - 1, batch_dims=1),
        )
        reached = tree.map_structure(lambda leaf: tf.gather(leaf, steps, batch_dims=1), frames.observation)
        return _moves(move, reached, unknown=np.nan)


def _moves(frames: Trajectory, next_observation: Nest, unknown: float = 0) -> Transition:
    reward, discount = tree.map_structure(
        lambda leaf: tf.fill(tf.shape(leaf), tf.constant(unknown, leaf.dtype)), (frames.reward, frames.discount)
    )
    return Transition(
        TimeStep(frames.step_type, reward, discount, frames.observation),
        PolicyStep(frames.action, (), frames.policy_info),
        TimeStep(frames.next_step_type, frames.reward, frames.discount, next_observation),
    )


def _at(nest: Nest, time: int | slice) -> Nest:
    return tree.map_structure(lambda leaf: leaf[:, time], nest)


def _require_half(context: DataContext, wanted: bool, converter: object) -> None:
    if context.use_half_transition != wanted:
        raise UsageError(f"`{type(converter).__name__}` needs a `DataContext` with `use_half_transition={wanted}`.")


def is_transition(value: Any) -> bool:
    """Returns whether `value` is a transition, and not a trajectory. Raises `TypeError` if it is neither."""
    if not (_has_fields(value, Trajectory) or _has_fields(value, Transition)):
        raise TypeError(
            "experience: expected a Trajectory, a Transition or a namedtuple with the fields of one, "
            f"got {type(value).__name__}"
        )
    return not _has_fields(value, Trajectory)


def _trajectory(
    value: Any, context: DataContext, length: int | None, outer_rank: int = 2, at_least: int = 0
) -> Trajectory:
    spec = context.trajectory_spec
    value = _retyped(value, spec)
    if not tree.flatten((value.policy_info, spec.policy_info)):  # Empty nests may differ in shape.
        value = value._replace(policy_info=spec.policy_info)
    frames = specs.conform(value, spec, "experience", outer_rank)
    if length is None and not at_least:
        return frames
    found = specs.validate(frames, spec, "experience", outer_rank)[1]
    if found is not None and (found < at_least or length not in (None, found)):
        raise ValueError(
            f"experience: expected {length or f'at least {at_least}'} frames on the time axis, got {found}"
        )
    if found is None and length is not None:
        outer = [None, length, *[None] * (outer_rank - 2)]
        return tree.map_structure(lambda leaf: tf.ensure_shape(leaf, outer + list(leaf.shape[outer_rank:])), frames)
    return frames


def _transition(value: Any, context: DataContext, outer_rank: int) -> Transition:
    spec = context.transition_spec
    value = _retyped(value, spec)
    # A transition that was made from a trajectory has no policy state.
    if isinstance(value.action_step, PolicyStep) and not tree.flatten(value.action_step.state):
        spec = spec._replace(action_step=spec.action_step._replace(state=()))
    if isinstance(value.action_step, PolicyStep) and not tree.flatten((value.action_step.info, context.info_spec)):
        value = value._replace(action_step=value.action_step._replace(info=context.info_spec))
    return specs.conform(value, spec, "experience", outer_rank)


def _has_fields(value: Any, like: Any) -> bool:
    return isinstance(value, tuple) and set(like._fields) <= set(getattr(value, "_fields", ()))


def _retyped(value: Nest, spec: Nest) -> Nest:
    """Returns `value` with the spec's own class for each namedtuple that has the right fields."""
    value, spec = unwrapped(value), unwrapped(spec)
    if hasattr(spec, "_fields") and _has_fields(value, spec):
        return type(spec)(*(_retyped(getattr(value, field), getattr(spec, field)) for field in spec._fields))
    if isinstance(spec, Mapping) and isinstance(value, Mapping):
        children = {key: _retyped(child, spec.get(key)) for key, child in value.items()}
        return OrderedDict(children) if isinstance(value, OrderedDict) else children
    if type(value) in (list, tuple) and type(spec) is type(value) and len(spec) == len(value):
        return type(value)(map(_retyped, value, spec))
    return value
