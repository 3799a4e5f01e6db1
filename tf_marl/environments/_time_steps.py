"""A native environment's results as time steps. Observing comes last, since callers first choose among states."""

import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.nest_utils import Nest
from tf_marl.trajectories import StepType, TimeStep


def start(env: NativeEnvironment, seed: tf.Tensor) -> tuple[Nest, TimeStep]:
    """The state in which new episodes start, and their FIRST time step without its observation."""
    size, state = env.batch_size, tree.map_structure(tf.convert_to_tensor, env.reset(seed))
    reward = specs.zeros(env.time_step_spec().reward, [size])
    return state, TimeStep(tf.fill([size], StepType.FIRST), reward, tf.ones([size]), ())


def after(env: NativeEnvironment, outcome: Outcome) -> TimeStep:
    """The time step that a move leads to, without its observation."""
    terminated, truncated = (tf.broadcast_to(x, [env.batch_size]) for x in (outcome.terminated, outcome.truncated))
    return TimeStep(
        step_type=tf.where(terminated | truncated, StepType.LAST, StepType.MID),
        reward=specs.conform(outcome.reward, env.time_step_spec().reward, "reward", 1),
        discount=tf.where(terminated, 0.0, 1.0),
        observation=(),
    )


def observed(env: NativeEnvironment, state: Nest, time_step: TimeStep) -> TimeStep:
    """`time_step` with the observation of `state`."""
    observation = specs.conform(env.observe(state), env.time_step_spec().observation, "observation", 1)
    return time_step._replace(observation=observation)
