"""The two action modes of a trained policy: greedy, and sampling."""

import tensorflow as tf
import tree

from tf_marl.distributions.families import tfp
from tf_marl.nest_utils import Nest
from tf_marl.policies._policy import Policy
from tf_marl.policies._wrapper import Wrapper
from tf_marl.trajectories import PolicyStep, TimeStep


class GreedyPolicy(Wrapper, pure=True):
    """Takes the most likely action of `wrapped_policy`."""

    def __init__(self, wrapped_policy: Policy) -> None:
        super().__init__(wrapped_policy)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        return self._greedy(time_step, policy_state)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        step = self._greedy(time_step, policy_state)
        return step._replace(action=tree.map_structure(tfp().distributions.Deterministic, self._clipped(step.action)))


class SamplingPolicy(Wrapper, pure=True):
    """Draws each action from the distribution of `wrapped_policy`. An export of it samples by default.

    Args:
      wrapped_policy: If it is a `GreedyPolicy`, such as `agent.policy`, the policy inside that one is taken.
      seed: Seeds the calls that bring no seed.
    """

    def __init__(self, wrapped_policy: Policy, *, seed: int = 0) -> None:
        while isinstance(wrapped_policy, GreedyPolicy | SamplingPolicy) and wrapped_policy._pure:
            wrapped_policy = wrapped_policy.wrapped_policy
        super().__init__(wrapped_policy, seed=seed)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        return self.wrapped_policy.action(time_step, policy_state, seed)._replace(info=())

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        return self.wrapped_policy.distribution(time_step, policy_state)._replace(info=())
