"""Mixers: from each agent's Q-value to the values that are trained."""

from typing import Literal, TypeAlias

import numpy as np
import tensorflow as tf

from tf_marl.agents._objective import Credit

MixerName: TypeAlias = Literal["independent", "sum", "monotonic"]


class Mixer:
    """IQL's: each agent's value stands for its team's whole return.

    Attributes:
      by_agent: Whether the result has a column for each agent, and not for each team.
      parameters: How many numbers it needs from a hypernetwork that sees the state.
    """

    by_agent = True
    parameters = 0

    def __init__(self, credit: Credit) -> None:
        self._credit = credit

    @property
    def team_of(self) -> np.ndarray:
        """The team of each column."""
        return self._credit.team_of if self.by_agent else np.arange(self._credit.teams, dtype=np.int32)

    def __call__(self, values: tf.Tensor, alive: tf.Tensor, parameters: tf.Tensor | None) -> tf.Tensor:
        """From `[..., N]` values to `[..., columns]`. An absent agent's value is ignored."""
        return self._credit.fill_absent(values, alive)


class SumMixer(Mixer):
    """VDN's (Sunehag et al. 2018)."""

    by_agent = False

    def __call__(self, values: tf.Tensor, alive: tf.Tensor, parameters: tf.Tensor | None) -> tf.Tensor:
        return self._credit.team_sum(tf.where(alive, values, 0.0))


class MonotonicMixer(Mixer):
    """QMIX's (Rashid et al. 2018): two layers whose weights come from the state, and are never negative."""

    by_agent = False

    def __init__(self, credit: Credit, width: int) -> None:
        super().__init__(credit)
        self._agents = len(credit.team_of)
        self._width = width
        self.parameters = (self._agents + 2 * credit.teams) * width + credit.teams

    def __call__(self, values: tf.Tensor, alive: tf.Tensor, parameters: tf.Tensor | None) -> tf.Tensor:
        teams, width = self._credit.teams, self._width
        vectors, last_bias = tf.split(parameters, [self.parameters - teams, teams], axis=-1)
        # With the width first, the agents and teams are on the last axis, where `Credit` has them.
        vectors = tf.reshape(vectors, [*values.shape[:-1], width, self._agents + 2 * teams])
        first, bias, second = tf.split(vectors, [self._agents, teams, teams], axis=-1)
        hidden = tf.nn.elu(self._credit.team_sum(tf.where(alive, values, 0.0)[..., None, :] * tf.abs(first)) + bias)
        return tf.reduce_sum(hidden * tf.abs(second), axis=-2) + last_bias
