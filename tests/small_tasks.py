"""Small PettingZoo and Gymnasium tasks with known best returns. Each needs one thing of an algorithm."""

import functools

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ONE_NUMBER = spaces.Box(-1, 1, (1,))


class Task(ParallelEnv):
    """A subclass sets `spaces` and `best`, the team's best return, and writes `start`, `observe` and `play`."""

    metadata = {}  # noqa: RUF012
    length = 4
    ends_by_time_limit = False

    def __init__(self):
        self.possible_agents = list(self.spaces)
        self.random = np.random.default_rng()

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.time, self.leaving = list(self.possible_agents), 0, set()
        self.start()
        return {agent: self.observe(agent) for agent in self.agents}, {agent: {} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items()), actions
        rewards, acted = dict.fromkeys(self.agents, 0.0) | self.play(actions), self.agents
        self.time += 1
        over = self.time >= self.length
        terminated = {a: a in self.leaving or (over and not self.ends_by_time_limit) for a in acted}
        truncated = {agent: over and not terminated[agent] for agent in acted}
        self.agents = [agent for agent in acted if not terminated[agent] and not over]
        return {a: self.observe(a) for a in acted}, rewards, terminated, truncated, {agent: {} for agent in acted}

    def start(self):
        pass


def lands(action, target, space):
    """Whether a continuous action is within 5% of its range from the target."""
    return float(np.all(np.abs(action - target) <= 0.05 * (space.high - space.low)))


def switch(continuous):
    """A space with two meanings, and the function that reads one from an action."""
    return (ONE_NUMBER, lambda action: int(action[0] > 0)) if continuous else (spaces.Discrete(2), int)


class Recall(Task):
    """Each agent sees a cue on the first step only, and must repeat it on the last."""

    length, best = 5, 2

    def __init__(self, continuous=False):
        space, self.read = switch(continuous)
        self.spaces = {f"agent_{i}": (ONE_NUMBER, space) for i in range(2)}
        super().__init__()

    def start(self):
        self.cues = {agent: self.random.integers(2) for agent in self.agents}

    def observe(self, agent):
        return np.float32([2 * self.cues[agent] - 1 if self.time == 0 else 0])

    def play(self, actions):
        last = self.time == self.length - 1
        return {agent: float(last and self.read(actions[agent]) == self.cues[agent]) for agent in actions}


class Masked(Task):
    """Three of six actions are allowed, and the highest of them pays. A forbidden one is an error."""

    length, best = 2, 4
    seen = spaces.Dict(observation=spaces.Discrete(2), action_mask=spaces.MultiBinary(6))
    spaces = dict.fromkeys(["agent_0", "agent_1"], (seen, spaces.Discrete(6, start=-2)))

    def start(self):
        self.masks = {agent: self.random.permutation(np.int8([1, 1, 1, 0, 0, 0])) for agent in self.agents}

    def observe(self, agent):
        return {"observation": self.time % 2, "action_mask": self.masks[agent]}

    def play(self, actions):
        assert all(self.masks[agent][action + 2] for agent, action in actions.items())
        rewards = {a: float(action + 2 == np.flatnonzero(self.masks[a]).max()) for a, action in actions.items()}
        self.start()
        return rewards


class Sacrifice(Task):
    """The scout earns a little by staying. Once it has left, the worker earns more, if it follows the signal."""

    length, best = 6, 5

    def __init__(self, continuous=False):
        space, self.read = switch(continuous)
        self.spaces = {"scout": (spaces.Discrete(7), space), "worker": (spaces.Box(-1, 1, (2,)), space)}
        super().__init__()

    def start(self):
        self.signal = self.random.integers(2)

    def observe(self, agent):
        return self.time if agent == "scout" else np.float32([self.signal, self.time / 6])

    def play(self, actions):
        if "scout" not in actions:
            rewards = {"worker": float(self.read(actions["worker"]) == self.signal)}
        elif self.read(actions["scout"]):
            self.leaving, rewards = {"scout"}, {}
        else:
            rewards = {"scout": 0.1}
        self.start()
        return rewards


class Unequal(Task):
    """One agent names a category, one copies an image's lit corner and a flag, and one aims at a number."""

    length, best = 3, 9
    seen = spaces.Dict(image=spaces.Box(0, 255, (4, 4, 1), np.uint8), flag=spaces.Discrete(2))
    spaces = {  # noqa: RUF012
        "namer": (spaces.Discrete(3), spaces.Discrete(3)),
        "copier": (seen, spaces.Dict(corner=spaces.MultiDiscrete([2, 2]), flag=spaces.MultiBinary(1))),
        "aimer": (spaces.Box(0, 100, (1,), np.float64), spaces.Box(2, 6, (1,))),
    }

    def start(self):
        self.category, self.bits = self.random.integers(3), self.random.integers(2, size=3)
        self.number = self.random.uniform(10, 90, 1)

    def observe(self, agent):
        image = np.zeros((4, 4, 1), np.uint8)
        image[3 * self.bits[0], 3 * self.bits[1]] = 255
        return {"namer": self.category, "copier": {"image": image, "flag": self.bits[2]}, "aimer": self.number}[agent]

    def play(self, actions):
        rewards = {
            "namer": float(actions["namer"] == (self.category + 1) % 3),
            "copier": float([*actions["copier"]["corner"], *actions["copier"]["flag"]] == list(self.bits)),
            "aimer": lands(actions["aimer"], 2 + self.number / 25, self.action_space("aimer")),
        }
        self.start()
        return rewards


class Patience(Task):
    """Staying pays 1 a step, and leaving 5. Episodes are cut after 3 steps, so only a bootstrap shows that staying
    is better. It is judged on episodes of 20 steps."""

    best, ends_by_time_limit = 20, True

    def __init__(self, continuous=False, length=3):
        space, self.read = switch(continuous)
        self.spaces, self.length = {"agent": (ONE_NUMBER, space)}, length
        super().__init__()

    def observe(self, agent):
        return np.float32([0.5])

    def play(self, actions):
        self.leaving = {"agent"} if self.read(actions["agent"]) else set()
        return {"agent": 5.0 if self.leaving else 1.0}


class SharedReward(Task):
    """Four agents each have a right action, but all are paid the same share of the total."""

    length, best = 10, 40
    spaces = {f"agent_{i}": (spaces.Box(0, 2, (1,)), spaces.Discrete(3)) for i in range(4)}  # noqa: RUF012

    def start(self):
        self.signals = dict(zip(self.agents, self.random.integers(3, size=4), strict=True))

    def observe(self, agent):
        return np.float32([self.signals[agent]])

    def play(self, actions):
        total = sum(action == (self.signals[agent] + int(agent[-1])) % 3 for agent, action in actions.items())
        self.start()
        return dict.fromkeys(actions, total / 4)


class Aim(Task):
    """Two unequal agents are paid only for landing within 5% of their range from a target that one number gives."""

    length, best = 2, 4
    spaces = {  # noqa: RUF012
        "near": (ONE_NUMBER, spaces.Box(-0.2, 0.2, (1,))),
        "far": (spaces.Box(-10, 10, (3,)), spaces.Box(0, 10, (1,))),
    }

    def start(self):
        self.near, self.far = self.random.uniform(-0.7, 0.7, 2)

    def observe(self, agent):
        return np.float32([self.near] if agent == "near" else [10 * self.far, 1, self.time])

    def play(self, actions):
        targets = {"near": -0.2 * self.near, "far": 5 + 5 * self.far}
        self.start()
        return {agent: lands(action, targets[agent], self.action_space(agent)) for agent, action in actions.items()}


class Follow(gymnasium.Env):
    """One of a set of tasks that want different actions for the same observation, at different scales of reward."""

    observation_space = ONE_NUMBER
    length = 3

    def __init__(self, slope, scale, continuous):
        self.slope, self.scale, self.continuous = slope, scale, continuous
        self.action_space = spaces.Box(-2, 2, (1,)) if continuous else spaces.Discrete(3)
        self.best = scale * self.length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def draw(self):
        self.seen = self.np_random.uniform(-1, 1, 1) if self.continuous else self.np_random.choice([-1, 1], 1)
        return np.float32(self.seen)

    def step(self, action):
        target = self.slope * self.seen
        if self.continuous:
            reward = lands(action, 1.5 * target, self.action_space) or -0.1 * float(np.abs(action - 1.5 * target)[0])
        else:
            reward = float(action == 1 + target[0])
        self.time += 1
        return self.draw(), self.scale * reward, self.time == self.length, False, {"success": reward == 1}


def follow_set(continuous=False):
    settings = {"with": (1, 1.0), "against": (-1, 10.0), "still": (0, 0.1)}
    return {name: functools.partial(Follow, *each, continuous) for name, each in settings.items()}


class Spot(Follow):
    """The action must land on the column of a bar in a picture, whose background is noise."""

    observation_space = spaces.Box(0, 255, (12, 12, 1), np.uint8)

    def __init__(self):
        super().__init__(1, 1.0, True)

    def draw(self):
        picture, column = self.np_random.integers(60, size=[12, 12, 1], dtype=np.uint8), self.np_random.integers(4)
        picture[:, 3 * column : 3 * column + 3], self.seen = 255, np.array([column / 1.5 - 1])
        return picture


class TwoStep(Task):
    """The game of the QMIX paper. The first agent picks a branch: one always pays 7, the other [[0, 1], [1, 8]]."""

    length, best = 2, 8
    spaces = dict.fromkeys(["agent_0", "agent_1"], (spaces.Discrete(3), spaces.Discrete(2)))

    def start(self):
        self.stage = 0

    def observe(self, agent):
        return self.stage

    def play(self, actions):
        first, second = actions.values()
        reward = [0, 7, [[0, 1], [1, 8]][first][second]][self.stage]
        self.stage = self.stage or 1 + first
        return dict.fromkeys(actions, reward / 2)


class Whisper(Task):
    """Only the speaker sees the cue, which changes at every step, and only the listener's action counts."""

    length, best = 3, 3
    spaces = {"speaker": (ONE_NUMBER, spaces.Discrete(2)), "listener": (spaces.Discrete(3), spaces.Discrete(2))}  # noqa: RUF012

    def start(self):
        self.cue = self.random.integers(2)

    def observe(self, agent):
        return np.float32([2 * self.cue - 1]) if agent == "speaker" else self.time % 3

    def play(self, actions):
        reward = float(actions["listener"] == self.cue)
        self.start()
        return {"listener": reward}


class Weakest(Task):
    """Two to five things show their strength, in any rows. Choice 1 + k attacks row k, and the weakest pays."""

    length, best = 2, 4
    seen = spaces.Box(0, 1, (10,))
    seen.entities = (("things", 0, 5, 2, 1),)
    spaces = dict.fromkeys(["agent_0", "agent_1"], (seen, spaces.Discrete(6)))

    def start(self):
        present = self.random.permutation(5) < self.random.integers(2, 6)
        self.things = np.float32(present[:, None] * np.c_[np.ones(5), self.random.permutation(5) / 4])

    def observe(self, agent):
        return self.things.ravel()

    def play(self, actions):
        weakest = 1 + np.argmin(self.things[:, 1] - 2 * self.things[:, 0])
        self.start()
        return {agent: float(action == weakest) for agent, action in actions.items()}


class Errand(Task):
    """The runner chooses, and is then busy for two steps. It is paid during the second, if it followed its cue."""

    length, best = 6, 2
    spaces = dict.fromkeys(["runner", "clock"], (ONE_NUMBER, spaces.Discrete(2)))

    def start(self):
        self.cue = self.random.integers(2)

    def observe(self, agent):
        return np.float32([self.cue if agent == "runner" else 0])

    def step(self, actions):
        assert ("runner" in actions) == (self.time % 3 == 0)
        if "runner" in actions:
            self.earned = float(actions["runner"] == self.cue)
            self.start()
        rewards, self.time = {"runner": self.earned * (self.time % 3 == 1), "clock": 0.0}, self.time + 1
        seen = {agent: self.observe(agent) for agent in self.agents if agent == "clock" or self.time % 3 == 0}
        ended, self.agents = dict.fromkeys(self.agents, self.time == 6), self.agents * (self.time < 6)
        return seen, rewards, ended, dict.fromkeys(ended, False), {}
