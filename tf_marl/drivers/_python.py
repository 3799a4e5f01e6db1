"""Rollouts of a Python environment, with one compiled call of the policy for each step."""

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, trajectories
from tf_marl._errors import UsageError
from tf_marl.compilation import Compiled
from tf_marl.environments import PythonEnvironment
from tf_marl.nest_utils import Nest, prune_extra_keys
from tf_marl.ops._arrays import all_finite
from tf_marl.policies import Policy
from tf_marl.trajectories import PolicyStep, StepType, TimeStep, Trajectory


class PythonRollouts:
    def __init__(self, env: PythonEnvironment, policy: Policy, steps: int, seeds: rng.Stream) -> None:
        self._env, self._policy, self._steps, self._seeds = env, policy, steps, seeds
        self._time_step: TimeStep | None = None
        self._policy_state = policy.get_initial_state(env.batch_size)
        self._spec = env.time_step_spec()
        self._act = Compiled(self._flat_action)
        self.variables = list(seeds.variables)

    def next(self) -> tuple[Trajectory, bool]:
        if not tf.executing_eagerly():
            raise UsageError("A Python environment cannot run inside a compiled function.")
        env_seed, *seeds = rng.fold_in(self._seeds.next(), tf.range(self._steps + 2)).numpy()
        # Not before now, so that the episodes after a restored checkpoint are new ones.
        time_step = self._time_step or self._env.reset(int(env_seed.view(np.uint32)[0]))
        frames: list[Trajectory] = []
        # Workers idle while the policy acts, and finding its trace would take as long as running it.
        act, traced_for = None, None
        for seed in seeds:
            leaves = tree.flatten(time_step)
            arguments = tf.constant(seed), self._policy_state, *map(tf.constant, leaves)
            kinds = [(np.shape(leaf), np.result_type(leaf)) for leaf in leaves]
            if act is None or kinds != traced_for:
                act, traced_for = self._act._trace_for(*arguments), kinds
            step, finite = act(*arguments)
            if not finite:
                self._env.team.require_finite(time_step)
            action, info = tree.map_structure(lambda leaf: leaf.numpy(), (step.action, step.info))
            last = len(frames) == self._steps
            following = _held(time_step) if last else self._env.step(action)
            frames.append(trajectories.from_transition(time_step, PolicyStep(action, (), info), following))
            if not last:
                self._time_step = time_step = following
                self._policy_state = step.state
        stacked = tree.map_structure(lambda *leaves: tf.constant(np.stack(leaves, axis=1)), *frames)
        return prune_extra_keys(self._policy.trajectory_spec, stacked), True

    def _flat_action(self, seed: tf.Tensor, policy_state: Nest, *leaves: tf.Tensor) -> tuple[PolicyStep, tf.Tensor]:
        """Takes flat arguments, which `tf.function` matches to their trace much faster than a nest."""
        time_step = tree.unflatten_as(self._spec, leaves)
        return self._policy.action(time_step, policy_state, seed), all_finite(time_step)


def _held(time_step: TimeStep) -> TimeStep:
    """What follows a rollout's last frame, for which the environment is not stepped."""
    step_type = np.where(time_step.step_type == StepType.LAST, StepType.FIRST, StepType.MID).astype(np.int32)
    return TimeStep(
        step_type, tree.map_structure(np.zeros_like, time_step.reward), np.ones_like(time_step.discount), ()
    )
