"""Frames in which no step is taken."""

import numpy as np
import tensorflow as tf
import tree

from tf_marl.ops._arrays import where, zero_unless
from tf_marl.trajectories import StepType, TimeStep, Trajectory


def held(time_step: TimeStep) -> TimeStep:
    """What follows a frame for which the environment is not stepped, such as a rollout's last."""
    lib = tf if tf.is_tensor(time_step.step_type) else np
    first, mid = np.int32(StepType.FIRST), np.int32(StepType.MID)
    step_type = lib.where(lib.equal(time_step.step_type, StepType.LAST), first, mid)
    return TimeStep(
        step_type, tree.map_structure(lib.zeros_like, time_step.reward), lib.ones_like(time_step.discount), ()
    )


def as_boundaries(frames: Trajectory, unused: tf.Tensor) -> Trajectory:
    """`frames` with the `unused` ones turned into boundary rows, which nothing counts or trains on."""
    return frames._replace(
        step_type=tf.where(unused, StepType.LAST, frames.step_type),
        next_step_type=tf.where(unused, StepType.FIRST, frames.next_step_type),
        reward=zero_unless(~unused, frames.reward),
        discount=where(unused, tf.ones_like(frames.discount), frames.discount),
    )
