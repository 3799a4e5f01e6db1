"""Plays a Python environment in lockstep, with one compiled call of the policy for each step."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, trajectories
from tf_marl._errors import UsageError
from tf_marl._runtime.tf_internals import as_tensor
from tf_marl.compilation import Compiled
from tf_marl.drivers._async_rollouts import AsyncRollouts
from tf_marl.drivers._frames import held
from tf_marl.drivers.acting import Acting, Seed, are_finite, reset_seed
from tf_marl.drivers.events import Events
from tf_marl.environments import PythonEnvironment
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.environments.checker.verifier import Verified
from tf_marl.environments.making.user_errors import exits_as_errors
from tf_marl.nest_utils import Nest, prune_extra_keys
from tf_marl.policies import Policy
from tf_marl.teams import with_costs
from tf_marl.trajectories import StepType, TimeStep, Trajectory


class Stepper:
    """Steps a Python environment with a policy, and holds the policy's state.

    Args:
      screen: Turns a time step and the policy's action into the action that the environment gets.

    Attributes:
      time_step: Where the copies stand, or `None` before `reset`.
    """

    def __init__(
        self, env: PythonEnvironment, policy: Policy, screen: Callable[[TimeStep, Nest], Nest] | None = None
    ) -> None:
        self._env, self._screen = env if isinstance(env, Adapted) else Verified(env), screen
        self.acting = Acting(policy, env.time_step_spec())
        self.time_step: Any = None

    def reset(self, seed: Seed) -> None:
        self.start(self._env.reset(reset_seed(seed)))

    def start(self, time_step: TimeStep) -> None:
        """Starts from the environment's first time step, with an empty memory."""
        self.time_step = time_step
        self._policy_state = self.acting.initial_state(self._env.batch_size)

    def frames(self, seed: Seed, moves: int | None = None) -> Iterator[Trajectory]:
        """Yields a frame for each move, in NumPy. After `moves` of them comes one whose action is not taken."""
        for move in itertools.count():
            time_step = self.time_step
            leaves = [np.asarray(x) for x in tree.flatten(time_step)]
            acted = self.acting(seed, move, leaves, self._policy_state)
            if not are_finite(leaves):
                self._env.team.require_finite(time_step)
            taken = tree.unflatten_as(self.acting.layout, acted.action + acted.info)
            if move == moves:
                yield trajectories.from_transition(time_step, taken, held(time_step))
                return
            action = self._screen(time_step, taken.action) if self._screen else taken.action
            self.time_step, self._policy_state = self._env.step(action), acted.state
            yield trajectories.from_transition(time_step, taken, self.time_step)

    def rollout(self, seed: Seed, moves: int) -> tuple[Trajectory, dict[str, np.ndarray]]:
        """Returns `[batch, moves + 1]` frames, and the `[batch, moves]` numbers of the episodes that end in them."""
        frames, info = list[Trajectory](), dict[str, np.ndarray]()
        for frame in self.frames(seed, moves):
            if (ends := frame.next_step_type == StepType.LAST).any():
                for key, values in self._env.info().items():
                    table = info.setdefault(key, np.full([len(ends), moves], np.nan))
                    table[ends, len(frames)] = np.asarray(values)[ends]
            frames.append(frame)
        return tree.map_structure(lambda *leaves: np.stack(leaves, axis=1), *frames), info


class PythonRollouts:
    """Collects the rollouts of an environment in Python."""

    def __init__(self, env: PythonEnvironment, policy: Policy, steps: int, seeds: rng.Stream) -> None:
        # `AsyncRollouts` bypasses `step`, which the user may have wrapped.
        self._player = (
            AsyncRollouts(env, policy) if isinstance(env, Adapted) and "step" not in vars(env) else Stepper(env, policy)
        )
        self._spec, self._steps = with_costs(policy.trajectory_spec, env._cost_keys), steps
        self._started, self._info = False, dict[str, np.ndarray]()
        self._events = Events(len(env.team.tasks) or 1)
        self._next_seed = Compiled(lambda: [seeds.next()])
        self.overlap_with = self._player.acting.overlap_with

    def info(self) -> dict[str, np.ndarray]:
        return self._info

    def restart(self) -> None:
        self._started = False

    def next(self) -> tuple[Trajectory, bool]:
        if not tf.executing_eagerly():
            raise UsageError("A Python environment cannot run inside a compiled function.")
        (seed,) = self._next_seed._on_arrays([])([])
        with exits_as_errors():
            if not self._started:  # Not before now, so that the episodes after a restored checkpoint are new.
                self._player.reset(seed)
                self._started = True
            frames, info = self._player.rollout(seed, self._steps)
        self._info = self._events.filled(info, frames.next_step_type[:, :-1] == StepType.LAST)
        return tree.map_structure(as_tensor, prune_extra_keys(self._spec, frames)), True
