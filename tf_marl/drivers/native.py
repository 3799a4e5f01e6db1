"""Rollouts of a native environment, as one compiled loop."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, specs, trajectories
from tf_marl._errors import UsageError
from tf_marl._runtime.module import Cell
from tf_marl.compilation import Compiled
from tf_marl.drivers._frames import held
from tf_marl.environments import NativeEnvironment
from tf_marl.environments.native import time_steps
from tf_marl.environments.native.info import native_info
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops import where
from tf_marl.ops.arrays import all_finite, swap_outer
from tf_marl.policies import Policy
from tf_marl.teams import with_costs
from tf_marl.trajectories import TimeStep, Trajectory


class World(NamedTuple):
    """The state that passes from one frame to the next.

    Its time step has no observation, which follows from `state`.
    """

    state: Nest
    time_step: TimeStep
    policy_state: Nest


def new_world(env: NativeEnvironment, policy: Policy, seed: tf.Tensor) -> World:
    """Starts an episode in every copy."""
    state, first = time_steps.start(env, seed)
    for path, leaf in tree.flatten_with_path(state):
        if leaf.shape[:1] != [env.batch_size]:
            raise UsageError(f"{path_name('state', path)}: expected a first axis of {env.batch_size}, got {leaf.shape}")
    return World(state, first, policy.get_initial_state(env.batch_size))


def play_frame(
    env: NativeEnvironment,
    policy: Policy,
    world: World,
    seed: tf.Tensor,
    moves: tf.Tensor,
    screen: Callable[[Nest], Nest] | None = None,
) -> tuple[Trajectory, World]:
    """Returns one frame of experience, and the world after it. Copies stay as they are where `moves` is false.

    `screen` turns the policy's action, which the frame holds, into the one that the environment gets.
    """
    policy_seed, step_seed, reset_seed = rng.split(seed, 3)
    time_step = time_steps.observed(env, world.state, world.time_step)
    step = policy.action(time_step, world.policy_state, policy_seed)
    action = screen(step.action) if screen else step.action
    state, following = time_steps.advance(env, world.state, time_step.is_last(), action, step_seed, reset_seed)
    frame = trajectories.from_transition(time_step, step, where(moves, following, held(time_step)))
    return frame, where(moves, World(state, following, step.state), world)


class NativeRollouts:
    """Collects the rollouts of a native environment, whose state it holds in variables."""

    def __init__(self, env: NativeEnvironment, policy: Policy, steps: int, seeds: rng.Stream) -> None:
        self._env, self._policy, self._steps, self._seeds = env, policy, steps, seeds
        start = new_world(env, policy, seeds.next())
        self.world = tree.map_structure(Cell, start)
        self._info = {
            key: tf.Variable(tf.fill([env.batch_size, steps], np.nan), trainable=False)
            for key in native_info(env, start.state)
        }
        self.next = Compiled(self._rollout)

    def info(self) -> dict[str, np.ndarray]:
        return {key: variable.numpy() for key, variable in self._info.items()}

    def restart(self) -> None:
        self._keep(new_world(self._env, self._policy, self._seeds.next()))

    def _keep(self, world: World) -> None:
        tree.map_structure(Cell.assign, self.world, world)

    def _rollout(self) -> tuple[Trajectory, tf.Tensor]:
        frame_spec = with_costs(self._policy.trajectory_spec, self._env._cost_keys)
        seed, spec = self._seeds.next(), (frame_spec, dict.fromkeys(self._info, tf.TensorSpec([])))

        def record(index: tf.Tensor, world: World, arrays: list[tf.TensorArray]) -> Nest:
            # The last frame comes from the same graph, with the world held still, so that it compiles only once.
            frame, world = play_frame(self._env, self._policy, world, rng.fold_in(seed, index), index < self._steps)
            info = {key: tf.where(frame.is_last(), x, np.nan) for key, x in native_info(self._env, world.state).items()}
            leaves = tree.flatten((specs.conform(frame, spec[0], "trajectory", 1), info))
            return index + 1, world, [array.write(index, leaf) for array, leaf in zip(arrays, leaves, strict=True)]

        frames = self._steps + 1
        arrays = [
            tf.TensorArray(leaf.dtype, frames, element_shape=[self._env.batch_size, *leaf.shape])
            for leaf in tree.flatten(spec)
        ]
        start = tf.constant(0), tree.map_structure(Cell.read, self.world), arrays
        _, world, arrays = tf.while_loop(lambda index, *_: index < frames, record, start)
        self._keep(world)
        stacked = [tf.ensure_shape(array.stack(), [frames, *array.element_shape]) for array in arrays]
        trajectory, info = tree.unflatten_as(spec, [swap_outer(leaf) for leaf in stacked])
        for key, variable in self._info.items():
            variable.assign(info[key][:, :-1])
        return trajectory, all_finite((trajectory.observation, trajectory.reward))
