"""Small games with turns and opponents, written against PettingZoo's APIs."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from tests.small_tasks import ONE_NUMBER, Task

MATRIX = [[0, -1, 2], [1, 0, -1], [-2, 1, 0]]


class Nim(AECEnv):
    """Players take one or two of 3 to 8 stones. Whoever takes the last wins, so the best leaves a multiple of three."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(9), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def __init__(self, stones=None):
        self.start = stones

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.stones = self.start or int(np.random.default_rng(seed).integers(3, 9))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"observation": self.stones, "action_mask": np.int8([1, self.stones > 1])}

    def step(self, action):
        mover, self.stones = self.agent_selection, self.stones - 1 - int(action)
        assert self.stones >= 0
        (self.agent_selection,) = set(self.agents) - {mover}
        if not self.stones:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)


def perfect(agent, seen):
    return int(seen["observation"] % 3 == 2)


class Skewed(Task):
    """Rock, paper, scissors, whose equilibrium is (1/4, 1/2, 1/4)."""

    length = 1
    spaces = dict.fromkeys(["player_0", "player_1"], (ONE_NUMBER, spaces.Discrete(3)))

    def observe(self, agent):
        return np.float32([0])

    def play(self, actions):
        payoff = MATRIX[actions["player_0"]][actions["player_1"]]
        return {"player_0": payoff, "player_1": -payoff}
