"""The data types that environments, policies and agents exchange. All are batch-major."""

from typing import NamedTuple

import tensorflow as tf

from tf_marl.nest_utils import Nest

__all__ = ["PolicyStep", "StepType", "TimeStep", "Trajectory", "Transition", "from_transition", "time_step_spec"]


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
        """Whether an episode starts here."""
        return tf.equal(self.step_type, StepType.FIRST)

    def is_mid(self) -> tf.Tensor:
        """Whether an episode neither starts nor ends here."""
        return tf.equal(self.step_type, StepType.MID)

    def is_last(self) -> tf.Tensor:
        """Whether an episode ends here."""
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
        """Whether an episode starts at this frame."""
        return tf.equal(self.step_type, StepType.FIRST)

    def is_last(self) -> tf.Tensor:
        """Whether the move from this frame ends the episode."""
        return tf.equal(self.next_step_type, StepType.LAST)

    def is_boundary(self) -> tf.Tensor:
        """Whether this frame only holds an episode's last observation. Its move is a reset, and not a step."""
        return tf.equal(self.step_type, StepType.LAST)


class Transition(NamedTuple):
    """One move. Its reward and discount are in `next_time_step`."""

    time_step: TimeStep
    action_step: PolicyStep
    next_time_step: TimeStep


def time_step_spec(observation_spec: Nest, reward_spec: Nest = None) -> TimeStep:
    """The spec of a `TimeStep`. The reward is one float32 by default."""
    scalar = tf.TensorSpec([], tf.float32)
    return TimeStep(
        tf.TensorSpec([], tf.int32), scalar if reward_spec is None else reward_spec, scalar, observation_spec
    )


def from_transition(time_step: TimeStep, action_step: PolicyStep, next_time_step: TimeStep) -> Trajectory:
    """The frame that records one move. It works on specs too."""
    return Trajectory(
        step_type=time_step.step_type,
        observation=time_step.observation,
        action=action_step.action,
        policy_info=action_step.info,
        next_step_type=next_time_step.step_type,
        reward=next_time_step.reward,
        discount=next_time_step.discount,
    )
