"""A Python environment with levels."""

import gymnasium
import numpy as np


class Ladder(gymnasium.Env):
    """Episodes of four steps. Each step pays the level and the bonus."""

    observation_space = action_space = gymnasium.spaces.Box(-9, 9, [1])

    def __init__(self, level=0.0, bonus=0.0):
        self.level, self.bonus = level, bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self._time += 1
        seen = self.np_random.uniform(size=1).astype(np.float32)
        return seen, float(self.level + self.bonus), False, self._time == 4, {}

    def add_bonus(self, amount):
        self.bonus += amount


def tall():
    return Ladder(level=100.0)
