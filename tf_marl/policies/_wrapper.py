"""What the policies that choose how another one explores have in common."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_marl.nest_utils import Nest
from tf_marl.policies._policy import Policy
from tf_marl.policies.flat_state import FlatState
from tf_marl.trajectories import PolicyStep, TimeStep


class Wrapper(Policy):
    """Has another policy's specs, state and most likely action.

    Attributes:
      wrapped_policy: The policy inside.
    """

    def __init__(self, wrapped_policy: Policy, info_spec: Nest = (), seed: int = 0) -> None:
        super().__init__(
            wrapped_policy.time_step_spec,
            wrapped_policy.action_spec,
            wrapped_policy.policy_state_spec,
            info_spec,
            clip=wrapped_policy._clip,
            automatic_state_reset=wrapped_policy._automatic_state_reset,
            validate_args=wrapped_policy.validate_args,
            seed=seed,
        )
        self.wrapped_policy = wrapped_policy

    def _held(self) -> Sequence[Policy]:
        return [self.wrapped_policy]

    def _unwrapped(self) -> Policy:
        return self.wrapped_policy._unwrapped() if self._pure else self

    def _get_initial_state(self, batch_size: int | tf.Tensor | None) -> Nest:
        return self.wrapped_policy.get_initial_state(batch_size)

    def _flat_state(self) -> FlatState:
        return self.wrapped_policy._flat_state()

    def _observation_moments(self) -> Mapping[str, Sequence[np.ndarray | None]]:
        return self.wrapped_policy._observation_moments()

    def _greedy(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        return self.wrapped_policy._greedy(time_step, policy_state)
