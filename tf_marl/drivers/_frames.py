"""Frames in which no step is taken."""

import numpy as np
import tensorflow as tf
import tree

from tf_marl.trajectories import StepType, TimeStep


def held(time_step: TimeStep) -> TimeStep:
    """Returns the time step after a frame for which the environment is not stepped, such as a rollout's last."""
    lib = tf if tf.is_tensor(time_step.step_type) else np
    first, mid = np.int32(StepType.FIRST), np.int32(StepType.MID)
    step_type = lib.where(lib.equal(time_step.step_type, StepType.LAST), first, mid)
    return TimeStep(
        step_type, tree.map_structure(lib.zeros_like, time_step.reward), lib.ones_like(time_step.discount), ()
    )
