"""Rollouts of a native environment, as one compiled loop."""

from typing import NamedTuple

import tensorflow as tf
import tree

from tf_marl import rng, specs, trajectories
from tf_marl._errors import UsageError
from tf_marl.compilation import Compiled
from tf_marl.environments import NativeEnvironment, _time_steps
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops._arrays import all_finite, swap_outer, where
from tf_marl.policies import Policy
from tf_marl.trajectories import StepType, TimeStep, Trajectory


class _World(NamedTuple):
    """All that passes from one frame to the next. The time step has no observation, which follows from the state."""

    state: Nest
    time_step: TimeStep
    policy_state: Nest


class NativeRollouts:
    def __init__(self, env: NativeEnvironment, policy: Policy, steps: int, seeds: rng.Stream) -> None:
        self._env, self._policy, self._steps, self._seeds = env, policy, steps, seeds
        size = env.batch_size
        state, first = _time_steps.start(env, seeds.next())
        for path, leaf in tree.flatten_with_path(state):
            if leaf.shape[:1] != [size]:
                raise UsageError(f"{path_name('state', path)}: expected a first axis of {size}, got {leaf.shape}")
        self._world = tree.map_structure(
            lambda leaf: tf.Variable(leaf, trainable=False), _World(state, first, policy.get_initial_state(size))
        )
        self.variables = [*seeds.variables, *tree.flatten(self._world)]
        self.next = Compiled(self._rollout)

    def _rollout(self) -> tuple[Trajectory, tf.Tensor]:
        seed, spec = self._seeds.next(), self._policy.trajectory_spec

        def record(index: tf.Tensor, world: _World, arrays: list[tf.TensorArray]) -> Nest:
            # The last frame comes from the same graph, with the world held still, so that it compiles only once.
            frame, world = self._frame(world, rng.fold_in(seed, index), moves=index < self._steps)
            leaves = tree.flatten(specs.conform(frame, spec, "trajectory", 1))
            return index + 1, world, [array.write(index, leaf) for array, leaf in zip(arrays, leaves, strict=True)]

        frames = self._steps + 1
        arrays = [
            tf.TensorArray(leaf.dtype, frames, element_shape=[self._env.batch_size, *leaf.shape])
            for leaf in tree.flatten(spec)
        ]
        start = tf.constant(0), tree.map_structure(tf.convert_to_tensor, self._world), arrays
        _, world, arrays = tf.while_loop(lambda index, *_: index < frames, record, start)
        tree.map_structure(lambda variable, value: variable.assign(value), self._world, world)
        stacked = [tf.ensure_shape(array.stack(), [frames, *array.element_shape]) for array in arrays]
        trajectory = tree.unflatten_as(spec, [swap_outer(leaf) for leaf in stacked])
        return trajectory, all_finite((trajectory.observation, trajectory.reward))

    def _frame(self, world: _World, seed: tf.Tensor, moves: tf.Tensor) -> tuple[Trajectory, _World]:
        env, (policy_seed, step_seed, reset_seed) = self._env, rng.split(seed, 3)
        time_step = world.time_step._replace(observation=env.observe(world.state))
        step = self._policy.action(time_step, world.policy_state, policy_seed)
        outcome = env.step(world.state, step.action, step_seed)

        resets, (fresh, first) = time_step.is_last(), _time_steps.start(env, reset_seed)
        still = first._replace(step_type=tf.where(resets, StepType.FIRST, StepType.MID))
        following = where(moves & ~resets, _time_steps.after(env, outcome), still)
        moved = _World(where(resets, fresh, outcome.state), following, step.state)
        return trajectories.from_transition(time_step, step, following), where(moves, moved, world)
