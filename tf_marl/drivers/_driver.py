"""The one driver, for native and Python environments."""

import gin
import tensorflow as tf

from tf_marl import rng, specs
from tf_marl._errors import UsageError, require_count
from tf_marl._module import Module
from tf_marl.drivers._native import NativeRollouts
from tf_marl.drivers._python import PythonRollouts
from tf_marl.environments import Environment, NativeEnvironment, PythonEnvironment
from tf_marl.policies import Policy
from tf_marl.trajectories import Trajectory


@gin.configurable(module="tf_marl.drivers")
class Driver(Module):
    """Collects rollouts that continue one another.

    A native environment compiles together with the policy, and a checkpoint of the driver resumes it exactly.
    A Python environment starts new episodes after a checkpoint is restored in a new process.

    Args:
      env: A batched environment.
      policy: Acts in it.
      steps: The number of moves in each copy of the environment in a rollout. The reset after an episode's end takes
        one of them, as a boundary row.
      seed: Seeds the environment and the policy's draws.
    """

    def __init__(self, env: Environment, policy: Policy, steps: int = 128, seed: int = 0) -> None:
        super().__init__()
        require_count(steps=steps)
        if not isinstance(env, NativeEnvironment | PythonEnvironment):
            raise UsageError(
                f"A Driver needs a tf_marl environment, got {type(env).__name__}. "
                "`tf_marl.environments.load` makes one from a PettingZoo or Gymnasium constructor."
            )
        specs.validate(specs.zeros(policy.action_spec), env.action_spec(), "the policy's action", 0)
        self.env, self.steps = env, steps
        seeds = rng.Stream(seed, "driver")
        if isinstance(env, NativeEnvironment):
            self._rollouts: NativeRollouts | PythonRollouts = NativeRollouts(env, policy, steps, seeds)
        else:
            self._rollouts = PythonRollouts(env, policy, steps, seeds)
        self._state = self._rollouts.variables

    def run(self) -> Trajectory:
        """The next `[batch, steps + 1]` frames.

        The last frame holds only the observation to bootstrap from: its action is never taken, and the next rollout
        starts from it.

        Raises:
          NonFiniteError: The environment gave a NaN or an infinity. Inside a compiled function this cannot be
            raised, so pass the result to `env.team.require_finite` afterwards.
        """
        trajectory, finite = self._rollouts.next()
        if tf.executing_eagerly() and not finite:
            self.env.team.require_finite(trajectory)
        return trajectory
