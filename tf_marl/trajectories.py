"""The data types that environments, policies and agents exchange. All are batch-major."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tf_marl.nest_utils import Nest
from tf_marl.ops import where, zero_unless

__all__ = [
    "PolicyStep",
    "StepType",
    "TimeStep",
    "Trajectory",
    "Transition",
    "from_transition",
    "restart",
    "termination",
    "time_step_spec",
    "transition",
    "truncation",
]


class StepType:
    """Where a frame lies in its episode, as stored in int32 tensors."""

    FIRST = 0
    MID = 1
    LAST = 2


class TimeStep(NamedTuple):
    """What an environment returns. `reward` and `discount` belong to the move that led to `observation`."""

    step_type: Nest
    reward: Nest
    discount: Nest
    observation: Nest

    def is_first(self) -> tf.Tensor:
        """Returns whether an episode starts here."""
        return tf.equal(self.step_type, StepType.FIRST)

    def is_mid(self) -> tf.Tensor:
        """Returns whether an episode neither starts nor ends here."""
        return tf.equal(self.step_type, StepType.MID)

    def is_last(self) -> tf.Tensor:
        """Returns whether an episode ends here."""
        return tf.equal(self.step_type, StepType.LAST)


class PolicyStep(NamedTuple):
    """What a policy returns: its action, its state for the next call, and what training needs to know."""

    action: Nest = ()
    state: Nest = ()
    info: Nest = ()


class Trajectory(NamedTuple):
    """Frames of experience. `reward` and `discount` belong to the move from this frame to the next."""

    step_type: Nest
    observation: Nest
    action: Nest
    policy_info: Nest
    next_step_type: Nest
    reward: Nest
    discount: Nest

    def is_first(self) -> tf.Tensor:
        """Returns whether an episode starts at this frame."""
        return tf.equal(self.step_type, StepType.FIRST)

    def is_last(self) -> tf.Tensor:
        """Returns whether the move from this frame ends the episode."""
        return tf.equal(self.next_step_type, StepType.LAST)

    def is_boundary(self) -> tf.Tensor:
        """Returns whether this frame only holds an episode's last observation. Its move is a reset, and not a step."""
        return tf.equal(self.step_type, StepType.LAST)


class Transition(NamedTuple):
    """One move. Its reward and discount are in `next_time_step`."""

    time_step: TimeStep
    action_step: PolicyStep
    next_time_step: TimeStep


def time_step_spec(observation_spec: Nest, reward_spec: Nest = None) -> TimeStep:
    """Returns the spec of a `TimeStep`. The reward is one float32 by default."""
    scalar = tf.TensorSpec([], tf.float32)
    return TimeStep(
        tf.TensorSpec([], tf.int32), scalar if reward_spec is None else reward_spec, scalar, observation_spec
    )


def restart(observation: Nest, batch_size: int | None = None) -> TimeStep:
    """Returns the first time step of an episode, for a `PyEnvironment`."""
    return _time_step(StepType.FIRST, observation, np.zeros(batch_size or ()), 1.0)


def transition(observation: Nest, reward: ArrayLike, discount: ArrayLike = 1.0) -> TimeStep:
    """Returns a time step after which the episode goes on."""
    return _time_step(StepType.MID, observation, reward, discount)


def termination(observation: Nest, reward: ArrayLike) -> TimeStep:
    """Returns the last time step of an episode in which nothing more can be earned."""
    return _time_step(StepType.LAST, observation, reward, 0.0)


def truncation(observation: Nest, reward: ArrayLike, discount: ArrayLike = 1.0) -> TimeStep:
    """Returns the last time step of an episode that is cut off, so that values bootstrap from its observation."""
    return _time_step(StepType.LAST, observation, reward, discount)


def _time_step(step_type: int, observation: Nest, reward: ArrayLike, discount: ArrayLike) -> TimeStep:
    """Returns a `TimeStep` whose step type, reward and discount are NumPy arrays of the reward's shape."""
    earned = np.asarray(reward, np.float32)
    return TimeStep(
        np.full(earned.shape, step_type, np.int32), earned, np.full(earned.shape, discount, np.float32), observation
    )


def from_transition(time_step: TimeStep, action_step: PolicyStep, next_time_step: TimeStep) -> Trajectory:
    """Returns the frame that records one move. It works on specs too."""
    return Trajectory(
        step_type=time_step.step_type,
        observation=time_step.observation,
        action=action_step.action,
        policy_info=action_step.info,
        next_step_type=next_time_step.step_type,
        reward=next_time_step.reward,
        discount=next_time_step.discount,
    )


def as_pauses(frames: Trajectory, paused: tf.Tensor) -> Trajectory:
    """Returns `frames` with the `paused` ones turned into pauses: boundary rows whose episode goes on elsewhere."""
    following = tf.where(paused, StepType.MID, frames.next_step_type)
    return as_boundaries(frames, paused)._replace(next_step_type=following)


def is_pause(frames: Trajectory) -> tf.Tensor:
    """Returns which frames `as_pauses` made."""
    return frames.is_boundary() & tf.equal(frames.next_step_type, StepType.MID)


def as_boundaries(frames: Trajectory, unused: tf.Tensor) -> Trajectory:
    """Returns `frames` with the `unused` ones turned into boundary rows, which nothing counts or trains on."""
    return frames._replace(
        step_type=tf.where(unused, StepType.LAST, frames.step_type),
        next_step_type=tf.where(unused, StepType.FIRST, frames.next_step_type),
        reward=zero_unless(~unused, frames.reward),
        discount=where(unused, tf.ones_like(frames.discount), frames.discount),
    )
