"""One agent's environment, written as for TF-Agents."""

import abc
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from tf_marl import trajectories
from tf_marl.nest_utils import Nest
from tf_marl.trajectories import StepType, TimeStep


class PyEnvironment(abc.ABC):
    """One copy of an environment for one agent. `load`, `check` and `train` take its class.

    A subclass declares its specs, and returns time steps that `trajectories.restart`, `transition`, `termination`
    and `truncation` make.

    Args:
      handle_auto_reset: Whether `step` starts a new episode after the last step of one.
    """

    # TF-Agents' subclasses often leave out the call of this constructor.
    _handle_auto_reset = False
    _current_time_step: TimeStep | None = None
    _generator: np.random.Generator | None = None

    def __init__(self, handle_auto_reset: bool = False) -> None:
        self._handle_auto_reset = handle_auto_reset

    @abc.abstractmethod
    def observation_spec(self) -> Nest:
        """Returns the specs of an observation."""

    @abc.abstractmethod
    def action_spec(self) -> Nest:
        """Returns the specs of an action."""

    @abc.abstractmethod
    def _reset(self) -> TimeStep:
        """Starts an episode."""

    @abc.abstractmethod
    def _step(self, action: Nest) -> TimeStep:
        """Applies an action."""

    def time_step_spec(self) -> TimeStep:
        """Returns the specs of the time steps that `reset` and `step` return."""
        return trajectories.time_step_spec(self.observation_spec())

    def current_time_step(self) -> TimeStep | None:
        """Returns the latest time step from `reset` or `step`, or `None` before the first."""
        return self._current_time_step

    def reset(self) -> TimeStep:
        """Starts an episode."""
        self._current_time_step = self._reset()
        return self._current_time_step

    def step(self, action: Nest) -> TimeStep:
        """Applies an action, or starts the first episode if none has begun."""
        current = self._current_time_step
        if current is None or (self._handle_auto_reset and current.step_type == StepType.LAST):
            return self.reset()
        self._current_time_step = self._step(action)
        return self._current_time_step

    @property
    def np_random(self) -> np.random.Generator:
        """The generator that `seed` sets. An environment that draws only from it repeats under a run's seed."""
        self._generator = self._generator or np.random.default_rng()
        return self._generator

    def seed(self, seed: int) -> None:
        """Seeds the episodes that follow."""
        self._generator = np.random.default_rng(seed)

    def get_info(self) -> Mapping[str, Any]:
        """Returns the latest time step's `info`, as in Gymnasium: numbers for the metrics, a mask or success."""
        return {}

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        """Draws a uint8 `[height, width, 3]` picture. Returns `None` if the environment cannot draw."""
        return None

    def close(self) -> None:  # noqa: B027
        """Releases what the environment holds."""

    def __enter__(self) -> Self:
        """Returns the environment, which is closed when the `with` block ends."""
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
