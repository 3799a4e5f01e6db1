"""The one driver, for native and Python environments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, specs
from tf_marl._errors import UsageError, require_count
from tf_marl._runtime.module import Module
from tf_marl.drivers.native import NativeRollouts
from tf_marl.drivers.python_rollouts import PythonRollouts
from tf_marl.drivers.quotas import MAX_STEPS, EndlessEpisode, quotas, task_of_copy
from tf_marl.environments import Environment, NativeEnvironment, PythonEnvironment
from tf_marl.ops import time_slice
from tf_marl.policies import Policy
from tf_marl.teams import require_finite_costs
from tf_marl.trajectories import Trajectory, as_boundaries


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
      observers: Functions that are called with each rollout, such as `buffer.add` and `tracker.update`.
    """

    def __init__(
        self,
        env: Environment,
        policy: Policy,
        steps: int = 128,
        seed: int = 0,
        *,
        observers: Sequence[Callable[[Trajectory], object]] = (),
    ) -> None:
        super().__init__()
        if isinstance(steps, list | tuple):
            raise UsageError("A Driver's third argument is `steps`. Give the observers as `observers=[...]`.")
        require_count(steps=steps)
        if not isinstance(observers, Sequence) or not all(map(callable, observers)):
            raise UsageError(f"`observers` must be a list of functions, such as [buffer.add], got {observers!r}.")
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
        with self._unnamed():
            self._seeds, self._world = seeds, getattr(self._rollouts, "world", ())

        # A closure, so that an observer which is a module does not become part of the driver's checkpoint.
        def notify(rollout: Trajectory) -> None:
            for observer in observers:
                observer(rollout)

        self._notify = notify

    def _named_state(self) -> Mapping[str, Any]:
        return {"seeds": self._seeds, "world": tree.map_structure(lambda cell: cell.stored, self._world)}

    def run(self) -> Trajectory:
        """Collects the next `[batch, steps + 1]` frames, passes them to the observers, and returns them.

        The last frame holds only the observation to bootstrap from: its action is never taken, and the next rollout
        starts from it.

        Raises:
          NonFiniteError: The environment gave a NaN or an infinity. Inside a compiled function this cannot be
            raised, so pass the result to `env.team.require_finite` afterwards.
        """
        rollout = self._next()
        self._notify(rollout)
        return rollout

    def run_episodes(self, episodes: int, max_steps: int = MAX_STEPS) -> Trajectory:
        """Starts afresh, and plays exactly `episodes` whole episodes, of each task on a task set.

        Each copy plays its share, one after the other, and then fills its row with boundary rows. The observers get
        rollouts of the usual shape. The result is those rollouts joined: `[batch, k × steps + 1]` frames.

        Raises:
          UsageError: An episode lasts longer than `max_steps`.
        """
        require_count(episodes=episodes, max_steps=max_steps)
        if not tf.executing_eagerly():
            raise UsageError("`run_episodes` cannot run inside a compiled function, since its length varies.")
        self._rollouts.restart()
        rollout, rollouts = self._next(), []
        owed = quotas(task_of_copy(tree.map_structure(lambda leaf: leaf[:, 0], rollout.observation)), episodes)
        length = np.zeros_like(owed)
        while True:
            ends = rollout.is_last().numpy()
            unused = np.cumsum(ends, axis=1) - ends >= owed[:, None]
            rollouts.append(as_boundaries(rollout, tf.constant(unused)))
            self._notify(rollouts[-1])
            for moved in ~rollouts[-1].is_boundary().numpy().T[:-1]:
                if np.any((length := moved * (length + 1)) > max_steps):
                    raise EndlessEpisode.after(max_steps)
            if not (owed := np.maximum(owed - ends.sum(axis=1), 0)).any():
                break
            rollout = self._next()
        parts = [*(time_slice(each, None, -1) for each in rollouts[:-1]), rollouts[-1]]
        return tree.map_structure(lambda *leaves: tf.concat(leaves, axis=1), *parts)

    def info(self) -> dict[str, np.ndarray]:
        """Returns the environment's own `[batch, steps]` numbers for the latest rollout, NaN where no episode ended."""
        return self._rollouts.info()

    def _next(self) -> Trajectory:
        trajectory, finite = self._rollouts.next()
        if tf.executing_eagerly() and not finite:
            require_finite_costs(trajectory, self.env._cost_keys)
            self.env.team.require_finite(trajectory)
        return trajectory
