"""Environments with unusual habits of seeding, ending and paying. There is no TensorFlow here, for workers' sake."""

import random
import types

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

DAYS, HOURS = 20, 8
SPREAD = np.random.default_rng(5).uniform(0.1, 0.9, (DAYS, HOURS)) * np.where(np.arange(DAYS) % 2, -1, 1)[:, None]


class Market(gymnasium.Env):
    """Sell (1) if the spread is positive, and else buy (0). The reading is a little noisy."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)
    day = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.hour = 0 if seed is not None else (self.day + 1) % DAYS, 0
        return self._reading(), {}

    def step(self, action):
        reward = float((SPREAD[self.day, self.hour] > 0) == bool(action))
        self.hour += 1
        return self._reading(), reward, self.hour == HOURS, False, {"day": self.day}

    def _reading(self):
        return np.float32([SPREAD[self.day, self.hour % HOURS] + self.np_random.uniform(-0.02, 0.02)])


class Orders(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(5, 15, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seed=42):
        self.generator = np.random.default_rng(seed)

    def reset(self, *, seed=None, options=None):
        self.time, self.demand = 0, self.generator.uniform(5, 15)
        return np.float32([self.demand]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.demand]), self.demand, self.time == 5, False, {}


CLOCK, SWITCH = gymnasium.spaces.Box(0, 99, (1,), np.float32), gymnasium.spaces.Discrete(2)


class Batch(gymnasium.vector.VectorEnv):
    """Restarts a copy within the step that ends it, and gives `final_obs`, but declares no mode. Starting costs 10."""

    num_envs, single_observation_space, single_action_space = 4, CLOCK, SWITCH
    observation_space, action_space = batch_space(CLOCK, 4), batch_space(SWITCH, 4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = np.zeros(4, int), self.np_random.integers(3, 6, 4)
        return np.float32(self.time[:, None]), {}

    def step(self, actions):
        self.time += 1
        over = self.time == self.length
        reward, info = over - 10.0 * (self.time == 1), {"final_obs": np.float32(self.time[:, None]), "_final_obs": over}
        self.time[over], self.length[over] = 0, self.np_random.integers(3, 6, over.sum())
        return np.float32(self.time[:, None]), reward, over, np.zeros(4, bool), info


class Spaces:
    metadata = {"name": "example"}  # noqa: RUF012

    def observation_space(self, agent):
        return CLOCK

    def action_space(self, agent):
        return SWITCH


class Junction(Spaces, pettingzoo.ParallelEnv):
    """Cars come one by one, with gaps. RLlib's `__all__` stays false until the last has left."""

    STAYS = {"car_0": (0, 4), "car_1": (7, 11), "car_2": (14, 20)}  # noqa: RUF012
    possible_agents = list(STAYS)  # noqa: RUF012

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["car_0"]
        return {"car_0": np.float32([0])}, {}

    def step(self, actions):
        self.time += 1
        leaves = {car: self.time == end for car, (start, end) in self.STAYS.items() if start <= self.time <= end}
        self.agents = [car for car in leaves if not leaves[car]]
        seen, paid = {car: np.float32([self.time]) for car in leaves}, dict.fromkeys(actions, 1.0)
        return seen, paid, leaves | {"__all__": self.time == 20}, {"__all__": False}, {}


class Drones(Spaces, pettingzoo.ParallelEnv):
    """A drone that crashes is flagged, stays in `agents`, and flies again at once. Each action earns 1."""

    possible_agents = ["drone_0", "drone_1"]  # noqa: RUF012

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return {drone: np.float32([0]) for drone in self.agents}, {}

    def step(self, actions):
        self.time += 1
        seen, cut = {x: np.float32([self.time]) for x in self.agents}, dict.fromkeys(self.agents, self.time == 30)
        self.agents = self.agents * (self.time < 30)
        return (
            seen,
            dict.fromkeys(actions, 1.0),
            {"drone_0": self.time % 4 == 0, "drone_1": self.time % 5 == 0},
            cut,
            {},
        )


class Rounds(Spaces, pettingzoo.AECEnv):
    """Pays 1 each after each of four rounds, and leaves `rewards` as it is between them."""

    possible_agents = ["player_0", "player_1", "player_2"]  # noqa: RUF012

    def observe(self, agent):
        return np.float32([self.moves])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "player_0", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection], self.moves = 0, self.moves + 1
        if self.moves % 3 == 0:
            self.rewards, self.terminations = (
                dict.fromkeys(self.agents, 1),
                dict.fromkeys(self.agents, self.moves == 12),
            )
            self._accumulate_rewards()
        self.agent_selection = self.agents[self.moves % 3]


class Dial(pettingzoo.AECEnv):
    """One of four moves is legal at a time. An illegal one costs 1."""

    metadata, possible_agents = {"name": "dial"}, ["player_0", "player_1"]
    seen, moves = spaces.Box(0, 20, (1,)), spaces.Discrete(4)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = list(self.possible_agents), "player_0", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        self.infos[agent] = {"action_mask": np.int8(np.arange(4) == self.time % 4)}
        return np.float32([self.time])

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self._cumulative_rewards[mover] = 0
        self.rewards = {agent: -int(agent == mover and action != self.time % 4) for agent in self.agents}
        self._accumulate_rewards()
        self.time += 1
        self.agent_selection, self.terminations = (
            self.agents[self.time % 2],
            dict.fromkeys(self.agents, self.time == 12),
        )


class Farm(pettingzoo.AECEnv):
    metadata = {}  # noqa: RUF012
    possible_agents = ["a", "b"]  # noqa: RUF012

    def __init__(self, limit=None):
        self.limit = limit

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["a", "b"], "a", 0
        generator = np.random.default_rng(seed)
        self.sown = {agent: int(generator.integers(2)) for agent in self.agents}
        self.rewards, self.infos = dict.fromkeys(self.agents, 0.0), {agent: {} for agent in self.agents}
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)

    def observe(self, agent):
        return self.sown[agent]

    def step(self, action):
        mover, self.moves = self.agent_selection, self.moves + 1
        self.rewards = {agent: (self.sown[mover] - 0.6 * action) * (agent == mover) for agent in self.agents}
        self.sown[mover], self.agent_selection = int(action), "b" if mover == "a" else "a"
        self.truncations = dict.fromkeys(self.agents, self.moves == self.limit)


class Day(pettingzoo.ParallelEnv):
    metadata, possible_agents = {}, ["charger"]

    def observation_space(self, agent):
        return spaces.Box(0, 100, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.demand, self.agents = np.random.default_rng(seed).uniform(0, 100), ["charger"]
        return {"charger": np.float32([self.demand])}, {"charger": {}}

    def step(self, actions):
        self.agents = []
        parts = np.float32([0]), -self.demand, True, False, {"demand": self.demand}
        return tuple({"charger": x} for x in parts)


class Ledger(gymnasium.Env):
    """Reads on through a table, one row a step, so an episode starts where the last one stopped."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,)), SWITCH

    def __init__(self, rewinds=True):
        self.rewinds, self.row = rewinds, 0

    def reset(self, *, seed=None, options=None):
        self.row = 0 if seed is not None and self.rewinds else self.row
        return np.float32([self.row]), {}

    def step(self, action):
        self.row += 1
        return np.float32([self.row]), 0.0, self.row % 6 == 0, False, {"day": self.row // 6}


class Walk(gymnasium.Env):
    """Draws at each step, and action 1 ends the episode early, so that a player changes how much is drawn."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), SWITCH

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.day = 0, self.draw()
        return np.float32([self.day]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.draw()]), 0.0, bool(action) or self.time == 4, False, {"day": self.day}

    def draw(self):
        return self.np_random.random()


class Nested(Walk):
    """Ignores its seed, and makes its generator inside another object when it first needs one."""

    def __init__(self):
        self.model = types.SimpleNamespace(generator=None)

    def draw(self):
        self.model.generator = self.model.generator or random.Random(3)
        return self.model.generator.random()


class Demanding(Walk):
    """Fails without a seed."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed + 1)
