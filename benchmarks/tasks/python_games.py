"""Two environments of the kind that users bring: one with a camera, and one whose agents are all unlike."""

import gymnasium as gym
import numpy as np

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class Dot(gym.Env):
    """Move the red square onto the green one, from 32 × 32 pixels."""

    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)

    def __init__(self, continuous=False):
        self.action_space = gym.spaces.Box(-1, 1, (2,)) if continuous else gym.spaces.Discrete(5)

    def look(self):
        image = np.zeros((32, 32, 3), np.uint8)
        for channel, place in enumerate((self.red, self.green)):
            x, y = np.round(place * 4).astype(int)
            image[x : x + 4, y : y + 4, channel] = 255
        return image

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        (self.red, self.green), self.time = self.np_random.integers(0, 8, (2, 2)).astype(float), 0
        return self.look(), {}

    def step(self, action):
        self.red, self.time = np.clip(self.red + (action if np.ndim(action) else MOVES[action]), 0, 7), self.time + 1
        distance = np.abs(self.red - self.green).sum()
        return self.look(), -distance / 7, False, self.time >= 20, {"success": distance < 0.75}


class Unlike:
    """Agent i sees 3 + i numbers and has 2 + i choices. It is paid for choosing 1 when its first number is positive."""

    def __init__(self, count=30):
        self.possible_agents = [f"agent_{index}" for index in range(count)]

    def observation_space(self, agent):
        return gym.spaces.Box(-1, 1, (3 + self.possible_agents.index(agent),))

    def action_space(self, agent):
        return gym.spaces.Discrete(2 + self.possible_agents.index(agent))

    def look(self):
        self.seen = {x: self.rng.uniform(-1, 1, 3 + i).astype("f") for i, x in enumerate(self.possible_agents)}
        return self.seen

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.time = np.random.default_rng(seed), list(self.possible_agents), 0
        return self.look(), {}

    def step(self, actions):
        rewards, self.time = {x: float(actions[x] == (self.seen[x][0] > 0)) for x in actions}, self.time + 1
        self.agents = self.agents if self.time < 10 else []
        return self.look(), rewards, dict.fromkeys(actions, False), dict.fromkeys(actions, not self.agents), {}

    def close(self):
        pass
