"""The two kinds of batched environment that a driver takes."""

import abc
import copy
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError, require_count
from tf_marl.environments.apis import layers
from tf_marl.environments.game_tree import GameTree
from tf_marl.nest_utils import Nest
from tf_marl.teams import Team, with_costs
from tf_marl.trajectories import TimeStep


class Environment:
    """`batch_size` copies of one environment, in the team layout.

    Attributes:
      team: Its agents, their spaces, and its tasks.
      batch_size: The number of copies.
    """

    _strict = True  # `load` sets it from `Adapter.strict`.
    _cost_keys: tuple[str, ...] = ()  # `load` sets it from `Adapter.costs`.

    def __init__(self, team: Team, batch_size: int) -> None:
        require_count(batch_size=batch_size)
        self.team = team
        self.batch_size = batch_size

    def time_step_spec(self) -> TimeStep:
        """Returns the specs of one copy's time step."""
        return with_costs(self.team.time_step_spec(), self._cost_keys)

    def action_spec(self) -> dict[str, Nest]:
        """Returns the specs of each group's `[n, ...]` action."""
        return self.team.action_spec()

    def set_attr(self, name: str, value: Any) -> None:
        """Sets an attribute of every copy, through any wrappers, as a Gymnasium vector environment does.

        A list or a tuple holds one value for each copy. One object that simulates many copies gets those as an array.

        Raises:
          UsageError: The environment has no such attribute.
        """
        layers.set_attr(self, name, layers.for_each_copy(name, value, self.batch_size))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of every copy, or reads an attribute, and returns a result for each copy.

        One object that simulates many copies is called once, and its result is repeated.
        """
        return layers.call(self, name, self.batch_size, *args, **kwargs)

    def close(self) -> None:
        """Releases what the environment holds, such as worker processes."""

    def _game_tree(self) -> GameTree | None:
        """Returns the game's whole tree, or `None` if it is unknown or too large."""
        return None

    def __enter__(self) -> Self:
        """Returns the environment, which is closed when the `with` block ends."""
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
        """Returns the state in which `self.batch_size` new episodes start."""

    @abc.abstractmethod
    def step(self, state: Nest, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        """Applies each group's `[batch, n, ...]` action."""

    @abc.abstractmethod
    def observe(self, state: Nest) -> dict[str, Nest]:
        """Returns what the team sees in `state`, in the team layout, which `self.team.observation` builds."""

    def info(self, state: Nest) -> dict[str, tf.Tensor]:
        """Returns the environment's own numbers in `state`, each `[batch]` or `[batch, agents]`, for the metrics."""
        return {}

    def render(self, state: Nest) -> np.ndarray | None:
        """Draws the first copy as a uint8 `[height, width, 3]` picture. Returns `None` if it cannot draw."""
        return None

    def set_attr(self, name: str, value: Any) -> None:
        """Assigns `value` to the `tf.Variable` of that name, which compiled code reads at its next step.

        Raises:
          UsageError: There is no such attribute, or it is no variable, or `value` does not fit it.
        """
        if parts := self._parts():
            for part in parts:
                part.set_attr(name, value)
            return
        variable = getattr(layers.owner(self, name), name)
        if not isinstance(variable, tf.Variable):
            raise _not_a_variable(name)
        try:
            variable.assign(
                tf.broadcast_to(tf.convert_to_tensor(np.asarray(value).tolist(), variable.dtype), variable.shape)
            )
        except (TypeError, ValueError, tf.errors.InvalidArgumentError):
            wanted = f"{variable.dtype.name} {variable.shape.as_list()}"
            raise UsageError(f"The environment's variable {name!r} is {wanted}, and cannot hold {value!r}.") from None

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method, which may assign to variables, or reads an attribute. Each copy gets the result."""
        if parts := self._parts():
            return tuple(result for part in parts for result in part.call(name, *args, **kwargs))
        before = dict(vars(self))
        results = super().call(name, *args, **kwargs)
        for changed in [key for key, value in before.items() if vars(self).get(key) is not value]:
            raise _not_a_variable(changed)
        return (results[0].numpy(),) * len(results) if isinstance(results[0], tf.Variable) else results

    def _lacks(self, state: Nest, key: str) -> tf.Tensor | bool:
        """Returns in which copies `info(state)[key]` only stands in for a key that their task does not have."""
        return False

    def _parts(self) -> list["NativeEnvironment"]:
        """Returns the environments that this one only wraps or joins."""
        return []

    def with_batch_size(self, batch_size: int) -> Self:
        """Returns a shallow copy of this environment with another `batch_size`."""
        require_count(batch_size=batch_size)
        resized = copy.copy(self)
        resized.batch_size = batch_size
        return resized


def _not_a_variable(name: str) -> UsageError:
    return UsageError(
        f"Compiled code would not see a new value of the native environment's {name!r}, which is a plain attribute. "
        f"Make it a variable in the constructor, `self.{name} = tf.Variable(..., trainable=False)`, and `assign` to it."
    )


class PythonEnvironment(Environment, abc.ABC):
    """An environment that holds its own state, and exchanges NumPy arrays. It may reuse them, as drivers copy them."""

    @abc.abstractmethod
    def reset(self, seed: int) -> TimeStep:
        """Starts a new episode in every copy, each with a seed of its own that derives from `seed`."""

    @abc.abstractmethod
    def step(self, action: dict[str, Nest]) -> TimeStep:
        """Steps every copy. A copy that last returned LAST ignores its action, and returns FIRST with no reward."""

    def info(self) -> dict[str, np.ndarray]:
        """Returns the environment's own numbers for the episodes that the latest `step` ended, for the metrics.

        Each is float `[batch]`. Only the copies that returned LAST count, and NaN means that a copy gave none.
        A cost, which has a limit, must be finite in those copies.
        """
        return {}

    def render(self) -> np.ndarray | None:
        """Draws the first copy as a uint8 `[height, width, 3]` picture. Returns `None` if it cannot draw."""
        return None
