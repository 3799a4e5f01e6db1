"""What the manual calls `my_project.envs`."""

import numpy as np
from gymnasium import spaces

from tests.small_tasks import ONE_NUMBER, Task


class Scouts(Task):
    spaces = dict.fromkeys(["scout_0", "scout_1"], (ONE_NUMBER, spaces.Discrete(2)))

    def observe(self, agent):
        return np.float32(self.random.uniform(-1, 1, 1))

    def play(self, actions):
        return {agent: float(action) for agent, action in actions.items()}


def make():
    return Scouts()
