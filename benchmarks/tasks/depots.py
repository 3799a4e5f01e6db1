"""Four depots order stock for a year, in raw units. An order is a quantity from 0 to 1,000.

`base_stock` is the textbook rule for it.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

DEMAND = np.array([200.0, 300.0, 400.0, 500.0])
ORDERS = {
    "integer": spaces.Box(0, 1000, (1,), np.int64),
    "float": spaces.Box(0, 1000, (1,), np.float32),
    "choice": spaces.Discrete(1001),
}


class Depots(ParallelEnv):
    metadata = {"name": "depots"}  # noqa: RUF012
    possible_agents = tuple(f"depot_{i}" for i in range(4))
    seen = spaces.Dict(
        on_hand=spaces.Box(0, np.inf, (1,)),
        pipeline=spaces.Box(0, 1000, (2,)),
        forecast=spaces.Box(0, np.inf, (1,)),
        weekday=spaces.Discrete(7),
    )

    def __init__(self, order="integer"):
        self.order = ORDERS[order]

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.order

    def forecast(self):
        return DEMAND * (1 + 0.3 * np.sin(2 * np.pi * self.day / 365))

    def look(self):
        fields = {"on_hand": self.stock[:, None], "pipeline": self.pipeline, "forecast": self.forecast()[:, None]}
        return {
            agent: {key: value[i].astype(np.float32) for key, value in fields.items()} | {"weekday": self.day % 7}
            for i, agent in enumerate(self.possible_agents)
        }

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.day = np.random.default_rng(seed), list(self.possible_agents), 0
        self.stock, self.pipeline = DEMAND * 3, np.zeros((4, 2))
        return self.look(), {agent: {} for agent in self.agents}

    def step(self, actions):
        names = self.possible_agents
        ordered = np.round([float(np.ravel(actions[agent])[0]) for agent in names])
        self.stock = np.minimum(self.stock + self.pipeline[:, 0], 8000)
        self.pipeline = np.stack([self.pipeline[:, 1], ordered], axis=1)
        demand = np.maximum(0, np.round(self.rng.normal(self.forecast(), 0.3 * self.forecast())))
        sold = np.minimum(demand, self.stock)
        self.stock, self.day = self.stock - sold, self.day + 1
        profit = 10 * sold - 4 * ordered - 0.5 * self.stock - 2 * (demand - sold)
        self.agents = list(names) if self.day < 365 else []
        infos = {agent: {"fill_rate": rate} for agent, rate in zip(names, sold / np.maximum(demand, 1), strict=True)}
        return (
            self.look(),
            dict(zip(names, profit, strict=True)),
            dict.fromkeys(names, False),
            dict.fromkeys(names, not self.agents),
            infos,
        )


def base_stock(agent, observation):
    short = 3.5 * observation["forecast"] - observation["on_hand"] - observation["pipeline"].sum()
    return np.clip(np.round(short), 0, 1000).astype(np.int64)


def base_stock_return(episodes=100):
    env, total = Depots(), 0.0
    for seed in range(episodes):
        seen, _ = env.reset(seed)
        while env.agents:
            seen, rewards, *_ = env.step({agent: base_stock(agent, seen[agent]) for agent in env.agents})
            total += sum(rewards.values())
    return total / episodes
