"""The policy that always takes another's most likely action."""

import tensorflow as tf
import tree

from tf_marl.distributions._families import tfp
from tf_marl.nest_utils import Nest
from tf_marl.policies._policy import Policy
from tf_marl.policies._wrapper import Wrapper
from tf_marl.trajectories import PolicyStep, TimeStep


class GreedyPolicy(Wrapper):
    """Takes the most likely action of `wrapped_policy`."""

    def __init__(self, wrapped_policy: Policy) -> None:
        super().__init__(wrapped_policy)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        return self._greedy(time_step, policy_state)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        step = self._greedy(time_step, policy_state)
        return step._replace(action=tree.map_structure(tfp().distributions.Deterministic, self._clipped(step.action)))
