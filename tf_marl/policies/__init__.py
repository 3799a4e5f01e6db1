"""Policies: from time steps to actions."""

from tf_marl.policies._actor import ActorPolicy
from tf_marl.policies._exploration import EpsilonGreedyPolicy, RandomPolicy
from tf_marl.policies._greedy import GreedyPolicy, SamplingPolicy
from tf_marl.policies._policy import LOG_PROBABILITY as LOG_PROBABILITY
from tf_marl.policies._policy import Policy
from tf_marl.policies._sequential import SequentialPolicy

__all__ = [
    "ActorPolicy",
    "EpsilonGreedyPolicy",
    "GreedyPolicy",
    "Policy",
    "RandomPolicy",
    "SamplingPolicy",
    "SequentialPolicy",
]
