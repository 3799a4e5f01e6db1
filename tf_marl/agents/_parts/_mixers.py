"""Mixers: from each agent's Q-values to the values that are trained."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tf_marl._errors import require_count
from tf_marl.agents._parts._teams import Teams
from tf_marl.distributions import Ranked


class QValues(NamedTuple):
    """What a mixer gets, for N agents.

    Attributes:
      every: Each group's `Ranked`, which holds the value of every action, and which of them are allowed.
      taken: `[..., N]`, the value of each agent's action. It is 0 for an absent agent.
      best: The same for its best allowed action.
      action: `[..., joint]`, all the agents' actions, one-hot.
      alive: bool `[..., N]`, which agents act.
      hyper: Gives the hypernetwork's `[..., outputs]` for the state. If the mixer `sees_actions`, then `hyper(action)`
        gives them for the state and a joint action, and `hyper()` for the state and zeros.
    """

    every: dict[str, Ranked]
    taken: tf.Tensor
    best: tf.Tensor
    action: tf.Tensor
    alive: tf.Tensor
    hyper: Callable[..., tf.Tensor]


class Mixer(abc.ABC):
    """Joins the agents' Q-values. The result must be largest where each agent takes its own best action.

    Attributes:
      by_agent: Whether the result has a column for each agent, and not for each team.
      sees_actions: Whether its hypernetwork takes a joint action beside the state.
    """

    by_agent: ClassVar[bool] = False
    sees_actions: ClassVar[bool] = False

    def outputs(self, teams: Teams) -> int:
        """Returns how many numbers the mixer needs from a hypernetwork. With 0, no hypernetwork is built."""
        return 0

    @abc.abstractmethod
    def __call__(self, q: QValues, teams: Teams) -> tf.Tensor:
        """Returns the `[..., columns]` values of the joint action."""


class IndependentMixer(Mixer):
    """IQL's mixer: each agent's value stands for its team's whole return."""

    by_agent = True

    def __call__(self, q: QValues, teams: Teams) -> tf.Tensor:
        return teams.fill_absent(q.taken, q.alive)


class SumMixer(Mixer):
    """VDN's mixer (Sunehag et al. 2018): a team's value is the sum of its agents' values."""

    def __call__(self, q: QValues, teams: Teams) -> tf.Tensor:
        return teams.team_sum(q.taken)


@dataclasses.dataclass(frozen=True)
class MonotonicMixer(Mixer):
    """QMIX's mixer (Rashid et al. 2018): two layers whose weights come from the state, and are never negative.

    Attributes:
      width: The width of the hidden layer.
    """

    width: int = 32

    def __post_init__(self) -> None:
        require_count(width=self.width)

    def outputs(self, teams: Teams) -> int:
        return (len(teams.team_of) + 2 * teams.count) * self.width + teams.count

    def __call__(self, q: QValues, teams: Teams) -> tf.Tensor:
        vectors, last_bias = tf.split(q.hyper(), [-1, teams.count], axis=-1)
        # With the width first, the agents and teams are on the last axis, where `Teams` has them.
        vectors = tf.reshape(vectors, [*q.taken.shape[:-1], self.width, -1])
        first, bias, second = tf.split(vectors, [len(teams.team_of), teams.count, teams.count], axis=-1)
        hidden = tf.nn.elu(teams.team_sum(q.taken[..., None, :] * tf.abs(first)) + bias)
        return tf.reduce_sum(hidden * tf.abs(second), axis=-2) + last_bias
