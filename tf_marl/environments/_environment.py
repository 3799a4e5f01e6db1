"""The two kinds of batched environment that a driver takes."""

import abc
import copy
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tf_marl._errors import require_count
from tf_marl.environments._game_tree import GameTree
from tf_marl.nest_utils import Nest
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep


class Environment:
    """`batch_size` copies of one environment, in the team layout.

    Attributes:
      team: Its agents, their spaces, and its tasks.
      batch_size: The number of copies.
    """

    def __init__(self, team: Team, batch_size: int) -> None:
        require_count(batch_size=batch_size)
        self.team = team
        self.batch_size = batch_size

    def time_step_spec(self) -> TimeStep:
        """The specs of what one copy returns."""
        return self.team.time_step_spec()

    def action_spec(self) -> dict[str, Nest]:
        """The specs of each group's `[n, ...]` action."""
        return self.team.action_spec()

    def close(self) -> None:
        """Releases what the environment holds, such as worker processes."""

    def _game_tree(self) -> GameTree | None:
        """Every way in which the game can go, if that is known and small."""
        return None

    def __enter__(self) -> Self:
        """A `with` block closes the environment at its end."""
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Outcome(NamedTuple):
    """The result of a native environment's step.

    Attributes:
      state: The new state.
      reward: float32 `[batch, n]` for each group.
      terminated: bool `[batch]`, or one for all: the episode is over, and nothing more can be earned.
      truncated: The same for a time limit, after which values are bootstrapped.
    """

    state: Nest
    reward: dict[str, tf.Tensor]
    terminated: tf.Tensor | bool = False
    truncated: tf.Tensor | bool = False


class NativeEnvironment(Environment, abc.ABC):
    """An environment of pure TensorFlow functions, which compile into the driver together with the policy.

    Its state is any nest of tensors with `batch_size` as their first axis. The driver holds it, and resets the
    copies whose episodes have ended.
    """

    @abc.abstractmethod
    def reset(self, seed: tf.Tensor) -> Nest:
        """The state in which `self.batch_size` new episodes start."""

    @abc.abstractmethod
    def step(self, state: Nest, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        """Applies each group's `[batch, n, ...]` action."""

    @abc.abstractmethod
    def observe(self, state: Nest) -> dict[str, Nest]:
        """What the team sees in `state`. `self.team.observation` puts it into the layout."""

    def info(self, state: Nest) -> dict[str, tf.Tensor]:
        """The environment's own numbers in `state`, each `[batch]` or `[batch, agents]`, for the metrics."""
        return {}

    def render(self, state: Nest) -> np.ndarray | None:
        """The first copy as a uint8 `[height, width, 3]` picture, or `None` if the environment cannot draw."""
        return None

    def with_batch_size(self, batch_size: int) -> Self:
        """The same environment with another number of copies."""
        require_count(batch_size=batch_size)
        resized = copy.copy(self)
        resized.batch_size = batch_size
        return resized


class PythonEnvironment(Environment, abc.ABC):
    """An environment that holds its own state, and exchanges NumPy arrays that the caller may keep."""

    @abc.abstractmethod
    def reset(self, seed: int) -> TimeStep:
        """Starts a new episode in every copy, each with a seed of its own that derives from `seed`."""

    @abc.abstractmethod
    def step(self, action: dict[str, Nest]) -> TimeStep:
        """Steps every copy. One that last returned LAST ignores its action, and returns FIRST with no reward."""

    def info(self) -> dict[str, np.ndarray]:
        """The environment's own numbers for the episodes that the latest `step` ended, for the metrics.

        Each is float `[batch]`. Only the copies that returned LAST count, and NaN means that a copy gave none.
        """
        return {}

    def render(self) -> np.ndarray | None:
        """The first copy as a uint8 `[height, width, 3]` picture, or `None` if the environment cannot draw."""
        return None
