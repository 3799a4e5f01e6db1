"""Turns a native environment's results into time steps.

Observing comes last, since callers first choose among states.
"""

import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.environments._environment import NativeEnvironment
from tf_marl.nest_utils import Nest
from tf_marl.ops import where
from tf_marl.trajectories import StepType, TimeStep


def start(env: NativeEnvironment, seed: tf.Tensor) -> tuple[Nest, TimeStep]:
    """Returns the state in which new episodes start, and their FIRST time step without its observation."""
    size, state = env.batch_size, tree.map_structure(tf.convert_to_tensor, env.reset(seed))
    reward = specs.zeros(env.time_step_spec().reward, [size])
    return state, TimeStep(tf.fill([size], StepType.FIRST), reward, tf.ones([size]), ())


def advance(
    env: NativeEnvironment, state: Nest, resets: tf.Tensor, action: Nest, step_seed: tf.Tensor, reset_seed: tf.Tensor
) -> tuple[Nest, TimeStep]:
    """Steps the copies, and returns the next state and its time step without the observation.

    The copies in `resets` start new episodes.
    """
    outcome = env.step(state, action, step_seed)
    layout = tree.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:], leaf.dtype), state)
    moved = specs.as_tensors(outcome.state, layout)
    specs.validate(moved, layout, "The state after `step`", outer_rank=1)
    terminated, truncated = (tf.broadcast_to(x, [env.batch_size]) for x in (outcome.terminated, outcome.truncated))
    time_step = TimeStep(
        step_type=tf.where(terminated | truncated, StepType.LAST, StepType.MID),
        reward=specs.conform(outcome.reward, env.time_step_spec().reward, "reward", 1),
        discount=tf.where(terminated, 0.0, 1.0),
        observation=(),
    )
    return where(resets, start(env, reset_seed), (moved, time_step))


def observed(env: NativeEnvironment, state: Nest, time_step: TimeStep) -> TimeStep:
    """Returns `time_step` with the observation of `state`."""
    observation = specs.conform(env.observe(state), env.time_step_spec().observation, "observation", 1)
    return time_step._replace(observation=observation)
