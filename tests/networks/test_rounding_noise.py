"""Rounding in a simulator is not taken for a signal, and a small signal is not taken for rounding."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.by_hand import crew, frames
from tests.reference import assert_close
from tf_marl import agents, environments
from tf_marl.networks import Architecture, TeamNetworks
from tf_marl.serving.team_json import parse_team, team_to_json
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

WIGGLE = np.array([1.0, -1.0, 1.0, -1.0])


def normalized(batches, query, bound=np.inf, view="local"):
    """What a network sees of the input `query`, after it has observed some batches of that input."""
    choice = BoundedTensorSpec([], tf.int32, 0, 1)
    team = Team({"crew": Group(("a",), BoundedTensorSpec([1], tf.float32, -bound, bound), choice)})
    networks = TeamNetworks(team, Architecture(), 1, view=view)
    for values in [*batches, np.full(4, query)]:
        observation = team.observation({"crew": tf.constant(values[:, None, None], tf.float32)})
        observation = tf.nest.map_structure(lambda leaf: leaf[None], observation)
        (seen,) = networks.inputs(tf.ones([1, 4], tf.int32), observation).values()
        networks.observe(observation, tf.ones([1, 4], tf.bool))
    return float(seen.vector[0, 0, 0, 0])


@pytest.mark.parametrize("view", ["local", "state"])
@pytest.mark.parametrize(
    ("centre", "noise", "bound"), [(0, 1e-17, 1), (0, 1e-17, np.inf), (0, 3e-8, 1), (1, 1e-7, np.inf)]
)
def test_rounding_in_an_observation_has_no_effect_and_nor_has_a_later_offset(centre, noise, bound, view):
    batches = [centre + noise * WIGGLE, centre + noise * (WIGGLE + 1)]
    assert [normalized(batches, centre + x, bound, view) for x in (noise, 1e-6)] == [0, 0]


@pytest.mark.parametrize(("size", "bound"), [(1e-4, 1), (1e-4, 1e6), (1e-9, 3e38), (1e-15, 1e-14)])
def test_a_small_signal_is_scaled_to_full_size(size, bound):
    assert normalized([size * WIGGLE], size, bound) == pytest.approx(1, 1e-3)


def test_an_input_that_begins_to_vary_late_is_seen():
    assert normalized([1e-17 * WIGGLE, np.full(4, 1e-4)], 1e-4, 1) == pytest.approx(1, 1e-3)


def moves_with(rewards):
    team = crew()
    agent = agents.Happo(team.time_step_spec(), team.action_spec())
    return agent, agent.teams.moves(frames(agent.collect_data_spec, [1, 5], reward__crew=[[*rewards, 0]]))


def test_rounding_in_place_of_zero_rewards_does_not_inflate_a_rare_one():
    agent, moves = moves_with([1e-17, -1e-17, 1e-17, 3])
    assert_close(agents.RewardMoments(agent.teams, crew()).scaled(moves).reward[0, :, 0], [0, 0, 0, 1])


@pytest.mark.parametrize(("rewards", "trust"), [(1e-17 * WIGGLE, 0.01), (1 + 1e-7 * WIGGLE, 0.01), (1e-4 * WIGGLE, 1)])
def test_rounding_in_rewards_is_no_signal(rewards, trust):
    agent, moves = moves_with(rewards)
    assert_close(agent.critic.return_moments.trust(moves), trust)


class Gauge(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, high):
        self.observation_space = gymnasium.spaces.Box(0, high, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        return np.float32([1]), {}

    def step(self, action):
        return np.float32([1]), 0.0, True, False, {}


def test_a_boxs_range_reaches_the_specs_for_all_tasks_and_is_no_difference_between_teams():
    with environments.load({"low": lambda: Gauge(2), "high": lambda: Gauge(11)}) as env:
        (group,) = parse_team(team_to_json(env.team).encode(), None).groups.values()
    assert (group.observation.minimum, group.observation.maximum) == (0, 11)
    assert group.observation == tf.TensorSpec([1]) == group.observation
