"""The base class of policies that divide a team among other policies."""

import abc
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_marl.nest_utils import Nest
from tf_marl.policies._policy import Policy
from tf_marl.trajectories import PolicyStep, TimeStep


class CompositePolicy(Policy, abc.ABC):
    """A policy in which each agent's action comes from one of several policies, its parts.

    Whatever can be computed for a plain policy, such as its probabilities, can be computed for each of `calls` and
    put together by `joined`.
    """

    @abc.abstractmethod
    def calls(self, time_step: TimeStep, state: Nest, seed: tf.Tensor | None) -> dict[str, tuple[Any, ...]]:
        """Returns, by name, each part with the time step, the state and the seed to call it with."""

    @abc.abstractmethod
    def joined(self, steps: Mapping[str, PolicyStep], axis: int) -> PolicyStep:
        """Returns the parts' steps as one. An action may be any nest by group, with the agents on `axis`."""
