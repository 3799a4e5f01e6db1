"""Small games with turns and opponents, written against PettingZoo's APIs."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from pettingzoo import AECEnv

from tests.small_tasks import ONE_NUMBER, Task
from tf_marl import rng, specs
from tf_marl.environments import NativeEnvironment, Outcome
from tf_marl.policies import GreedyPolicy
from tf_marl.policies.introspection import team_of, unwrapped_policy
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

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


class Race(AECEnv):
    """Players add 1 to 3 to a counter in turn. Whoever reaches 12 gets 1, and the other 0."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Discrete(15)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.count = int(np.random.default_rng(seed).integers(8))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.count

    def step(self, action):
        mover, self.count = self.agent_selection, self.count + 1 + int(action)
        (self.agent_selection,) = set(self.agents) - {mover}
        if self.count >= 12:
            self.rewards = {agent: float(agent == mover) for agent in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)


class Cards(NativeEnvironment):
    """Each player sees one of four cards, and scores against the others by naming it. Every second one counts down."""

    def __init__(self, batch_size=1, groups=None):
        own_spaces = tf.TensorSpec([4]), BoundedTensorSpec([], tf.int32, 0, 3)
        groups = groups or {"player": ("player_0", "player_1")}
        super().__init__(Team({name: Group(tuple(own), *own_spaces) for name, own in groups.items()}), batch_size)
        self.count = len(self.team.agents)

    def reset(self, seed):
        return {"time": tf.zeros([self.batch_size]), "cards": rng.integers([self.batch_size, self.count], seed, 4)}

    def step(self, state, action, seed):
        right = tf.where(np.arange(self.count) % 2 == 0, state["cards"], 3 - state["cards"])
        points = tf.cast(self.team.join(action) == right, tf.float32)
        reward = self.count * points - tf.reduce_sum(points, axis=1, keepdims=True)
        following = self.reset(seed) | {"time": state["time"] + 1}
        return Outcome(following, self.team.split(reward), terminated=following["time"] >= 3)

    def observe(self, state):
        return self.team.observation(self.team.split(tf.one_hot(state["cards"], 4), axis=1))


def three_players():
    return Cards(groups={"player": ("player_0", "player_1", "player_2")})


def answers(policy, agent):
    """Returns the greedy answer of an agent in `Cards` to each card."""
    step = specs.sample(policy.time_step_spec, 0, [4])._replace(step_type=tf.zeros([4], tf.int32))
    for fields in step.observation["groups"].values():
        fields["observation"] = tf.broadcast_to(tf.eye(4)[:, None], fields["observation"].shape)
        fields["alive"] = tf.ones_like(fields["alive"])
    group, index = team_of(policy).locate(agent)
    action = GreedyPolicy(unwrapped_policy(policy)).action(step, policy.get_initial_state(4)).action
    return action[group][:, index].numpy().tolist()
