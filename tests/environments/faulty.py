"""Environments that would spoil a result, and their benign neighbours. There is no TensorFlow here."""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers.utils import RunningMeanStd


class Boiler(gymnasium.Env):
    """Heat (1) if the water is below 60 degrees."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.base, self.time = self.np_random.choice([-1, 1]) * self.np_random.uniform(8, 20) + 60, 0
        return self.reading(), {}

    def step(self, action):
        self.time += 1
        return self.reading(), float((self.base < 60) == bool(action)), self.time == 10, False, {}

    def reading(self):
        return np.float32([self.base + self.np_random.normal()])


class Whitened(gymnasium.ObservationWrapper):
    def __init__(self):
        super().__init__(Boiler())
        self.running_mean, self.running_var = np.zeros(1), np.ones(1)

    def observation(self, seen):
        self.running_mean = 0.99 * self.running_mean + 0.01 * seen
        self.running_var = 0.99 * self.running_var + 0.01 * (seen - self.running_mean) ** 2
        return np.float32((seen - self.running_mean) / np.sqrt(self.running_var))


class SelfScaling(Boiler):
    def __init__(self):
        self.scaler = RunningMeanStd(shape=(1,))

    def reading(self):
        self.scaler.update((seen := super().reading())[None])
        return np.float32(seen - self.scaler.mean)


class Weather(Boiler):
    """Draws a mean and a spread of its own, from entropy that no seed controls."""

    def reading(self):
        self.wind_mean, self.wind_std = np.random.default_rng().random(2)
        return super().reading() + np.float32(self.wind_mean)


class Market(Boiler):
    """Draws a mean and a spread for each episode, from entropy that no seed controls. It counts episodes and steps."""

    episode_count = step_count = 0

    def reset(self, *, seed=None, options=None):
        self.episode_count += 1
        self.demand_mean, self.demand_std = np.random.default_rng().random(2)
        return super().reset(seed=seed)

    def reading(self):
        self.step_count += 1
        return super().reading() + np.float32(self.demand_mean)


class Randomized(gymnasium.ObservationWrapper):
    """Draws the mean and the spread of its noise for each episode."""

    def reset(self, *, seed=None, options=None):
        self.noise_mean, self.noise_std = np.random.default_rng().random(2)
        return super().reset(seed=seed)

    def observation(self, seen):
        return seen + np.float32(self.noise_mean)


class Shelves(Boiler):
    """Two to six shelves are in reach, from step `after` of its life."""

    action_space = spaces.Discrete(6)

    def __init__(self, after=0):
        self.after = after

    def reading(self):
        self.after -= 1
        if self.after < 0:
            self.action_space = spaces.Discrete(int(self.np_random.integers(2, 7)))
        return super().reading()


class Valve(Boiler):
    """Learns its true limit in `reset`, and writes it into its space."""

    def __init__(self):
        self.action_space = spaces.Box(0, 1, (1,), np.float32)

    def reading(self):
        self.action_space.high[:] = 50
        return super().reading()


class Clock(Boiler):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, start=1.7e9, span=60):
        self.start, self.span = start, span

    def reading(self):
        return np.array([self.start + self.span * self.np_random.random()])


class Shift(Clock):
    """Its reading is an integer, which changes only with an episode that outlasts the survey."""

    def reading(self):
        return np.array([int(self.start + self.base)])

    def step(self, action):
        return self.reading(), 1.0, False, False, {}


class Delivery(Boiler):
    """One episode in five arrives, and one in ten collides. `info` says so only when it happens."""

    def __init__(self, length=10):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arrives, self.collides = self.np_random.random() < 0.2, self.np_random.random() < 0.1
        return np.float32([self.arrives + 2 * self.collides]), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        reward = over * (self.arrives + 1000.0 * self.collides)
        return np.float32([0]), reward, over, False, self.events(over)

    def events(self, over):
        if over and self.arrives:
            return {"is_success": True, "minutes": 30}
        return {"collision": 1, "fine": 50} if self.time == 2 and self.collides else {}


class Undecided(Delivery):
    def events(self, over):
        return {"is_success": float(self.arrives) if over else float("nan")}


class Remote(Boiler):
    """Loses its simulator after 300 steps."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 300:
            self.fail()
        return super().step(action)

    def fail(self):
        raise BrokenPipeError(32, "Broken pipe")


class Quitter(Remote):
    def fail(self):
        sys.exit(0)


class Course(Boiler):
    """Shows its level."""

    level = 0

    def reading(self):
        return np.float32([self.level])

    def advance(self, by):
        self.level += by
        return self.level
