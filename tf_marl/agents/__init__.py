"""Learning algorithms."""

from tf_marl.agents._actor_critic import QCritic
from tf_marl.agents._agent import Agent, LossInfo
from tf_marl.agents._coma import Coma, ComaCritic
from tf_marl.agents._had3qn import Had3qn
from tf_marl.agents._happo import Happo
from tf_marl.agents._hatrpo import Hatrpo
from tf_marl.agents._objective import Objective
from tf_marl.agents._q_learner import Hypernetwork, QLearner
from tf_marl.agents._sac import Sac, Temperature
from tf_marl.agents._target_update import TargetUpdate
from tf_marl.agents._td3 import Td3
from tf_marl.agents._v_critic import VCritic

__all__ = [
    "Agent",
    "Coma",
    "ComaCritic",
    "Had3qn",
    "Happo",
    "Hatrpo",
    "Hypernetwork",
    "LossInfo",
    "Objective",
    "QCritic",
    "QLearner",
    "Sac",
    "TargetUpdate",
    "Td3",
    "Temperature",
    "VCritic",
]
