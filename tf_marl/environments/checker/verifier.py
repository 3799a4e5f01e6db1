"""Checks at every step that a user's own `PythonEnvironment` keeps to its interface."""

import logging
from typing import Any

import numpy as np
import tree

from tf_marl._errors import UsageError
from tf_marl.environments._environment import PythonEnvironment
from tf_marl.environments.batching.inspector import Inspector
from tf_marl.environments.spaces.leaves import at_path
from tf_marl.environments.spaces.precision import PrecisionWatch
from tf_marl.nest_utils import Nest, path_name
from tf_marl.trajectories import StepType, TimeStep

_LOG = logging.getLogger("tf_marl")
_STEPS_FOR_A_RANGE = 10


class Verified(PythonEnvironment):
    """Steps `env`, and returns copies of its time steps in the dtypes of its specs. So `env` may reuse its arrays.

    Attributes:
      inspector: Finds the faults in those time steps.
    """

    def __init__(self, env: PythonEnvironment) -> None:
        super().__init__(env.team, env.batch_size)
        self._env, self._spec = env, env.time_step_spec()
        self._leaves = [
            (path, path_name(path[0], path[1:]), spec.dtype.as_numpy_dtype, (env.batch_size, *spec.shape))
            for path, spec in tree.flatten_with_path(self._spec)
        ]
        self.inspector, self._precision = Inspector(env.team, env.batch_size), PrecisionWatch()
        self._ended, self._steps, self._has_warned = np.ones(env.batch_size, bool), 0, False

    def reset(self, seed: int) -> TimeStep:
        time_step = self._copied(self._env.reset(seed), "reset")
        if np.any(time_step.step_type != StepType.FIRST):
            self._refuse("The environment's `reset` must return FIRST for every copy.")
        self._ended = np.zeros(self.batch_size, bool)
        return time_step

    def step(self, action: dict[str, Nest]) -> TimeStep:
        time_step = self._copied(self._env.step(tree.map_structure(np.array, action)), "step")
        if np.any((time_step.step_type == StepType.FIRST) != self._ended):
            self._refuse(
                "In the environment's `step`, FIRST must follow LAST, and nothing else. A copy that returned LAST, "
                "with its final observation, ignores its next action and returns the new episode's first observation."
            )
        if self._ended.any() and any(reward[self._ended].any() for reward in time_step.reward.values()):
            self._refuse("The environment's `step` gave a reward with FIRST, where no action has earned it. Give 0.")
        self._ended = time_step.step_type == StepType.LAST
        return time_step

    def info(self) -> dict[str, np.ndarray]:
        return self._env.info()

    def close(self) -> None:
        self._env.close()

    def _copied(self, time_step: Any, method: str) -> TimeStep:
        if not isinstance(time_step, TimeStep):
            raise UsageError(f"The environment's `{method}` must return a TimeStep, got a {type(time_step).__name__}.")
        fields, leaves = time_step._asdict(), []
        for path, name, dtype, shape in self._leaves:
            try:
                value = np.asarray(at_path(fields, path))
            except (LookupError, TypeError):
                raise UsageError(f"The environment's `{method}` gave no {name}.") from None
            if value.shape != shape:
                raise UsageError(f"The environment's {name} must have shape {list(shape)}, got {list(value.shape)}.")
            leaves.append(value.astype(dtype))
            if value.dtype != dtype and leaves[-1].dtype.kind != "f" and np.any(leaves[-1] != value):
                raise UsageError(f"The environment's {name} holds values that its dtype, {dtype.__name__}, cannot.")
            if value.dtype != dtype and dtype is np.float32 and path[0] == "observation":
                self._precision.add(f"The environment's {name}", value)
        self._steps += 1
        if self._steps >= _STEPS_FOR_A_RANGE and (fault := self._precision.fault()):
            self._refuse(fault)
        copied = tree.unflatten_as(self._spec, leaves)
        for spoiling in self.inspector.spoiling(copied):
            self._refuse(spoiling.text)
        return copied

    def _refuse(self, text: str) -> None:
        if self._env._strict:
            raise UsageError(text)
        if not self._has_warned:
            _LOG.warning("Warning: %s", text)
        self._has_warned = True
