"""A policy must not grow sure of itself without a signal, and scale must not matter."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.algorithms import build
from tests.agents.by_hand import LAST, MID, choice, crew, frames
from tests.reference import assert_close
from tests.training.tiny import rows
from tf_marl import environments, rng, teams, training
from tf_marl.networks import Architecture, TeamNetworks


class Wander(environments.NativeEnvironment):
    """Actions move the agents about, and nothing else. Every reward is the same."""

    def __init__(self, batch_size=1, reward=1.0, end="truncated", size=1):
        super().__init__(teams.Team({"a": teams.Group(tuple("ab"[:size]), tf.TensorSpec([2]), choice(4))}), batch_size)
        self.reward, self.end, self.size = reward, end, size

    def reset(self, seed):
        return {"place": rng.normal([self.batch_size, self.size, 2], seed), "time": tf.zeros([self.batch_size])}

    def step(self, state, action, seed):
        move = tf.gather(tf.constant([[1.0, 0], [-1, 0], [0, 1], [0, -1]]), action["a"])
        state = {"place": 0.95 * state["place"] + 0.2 * move, "time": state["time"] + 1}
        reward = {"a": tf.fill([self.batch_size, self.size], self.reward)}
        return environments.Outcome(state, reward, **{self.end: state["time"] >= 200})

    def observe(self, state):
        return self.team.observation({"a": state["place"]})


@pytest.mark.long
@pytest.mark.parametrize(("reward", "end"), [(1.0, "terminated"), (-1.0, "truncated")])
@pytest.mark.parametrize(("config", "size"), [("ppo", 1), ("mappo", 2), ("happo", 2), ("hatrpo", 2)])
def test_under_a_constant_reward_entropy_stays_high(config, size, reward, end, tmp_path):
    with training.configured(config):
        training.train(tmp_path, env=functools.partial(Wander, reward=reward, end=end, size=size), steps=100_000)
    assert min(row["actor_entropy_share"] for row in rows(tmp_path)) > 0.7


@pytest.mark.long
def test_under_costs_that_vary_a_team_does_not_first_run_away(tmp_path):
    with training.configured("hatrpo"):
        training.train(tmp_path, env=environments.Spread, steps=80_000, seed=1)
    assert np.mean([row["return_team_sum"] for row in rows(tmp_path)[-5:]]) > -75  # A random team earns -78.


def moves_of(agent, batch=2, **fields):
    return agent.teams.moves(frames(agent.training_data_spec, [batch, 3], **fields))


ALL_END, ONE_ENDS = (
    {"next_step_type": np.where(x, MID, LAST), "discount": x} for x in ([[1, 0, 1]], [[1, 0, 1], [1, 1, 1]])
)


@pytest.mark.parametrize(
    ("fields", "trust"),
    [
        ({"reward__crew": -1}, 0.01),
        ({"reward__crew": -1, **ALL_END}, 0.01),
        ({"reward__crew": 0, **ONE_ENDS}, 0.01),
        ({"reward__crew": -1, **ONE_ENDS}, 1),
        ({"reward__crew": -1, **ALL_END, "batch": 1}, 1),
        ({"reward__crew": [[0, 1e-6, 0]]}, 1),
    ],
)
def test_advantages_are_faint_until_rewards_or_ends_differ_and_never_again(fields, trust):
    agent = build("mappo", crew())
    moments = agent.critic.return_moments
    assert_close(moments.trust(moves_of(agent, **fields)), trust)
    moments.note_signal(moves_of(agent, **fields))
    assert_close(moments.trust(moves_of(agent)), trust)


@pytest.mark.long
@pytest.mark.parametrize(("reward", "least", "most"), [(1, 0, 1e-6), ([[1, 0, 0]], 1e-3, 1e-2)])
def test_hatrpo_takes_a_hundredth_of_a_step_without_a_signal(reward, least, most, eager):
    agent = build("hatrpo", crew())
    fields = {"log_probability": np.log(0.5), "action__crew": [[0, 1, 0]], "crew__observation": [[1, -1, 2]]}
    stats = agent.train(frames(agent.training_data_spec, [1, 3], reward__crew=reward, **fields)).extra
    assert least <= stats["actor_kl"] <= most


def test_each_task_waits_for_its_own_signal():
    agent = build("mappo", crew(tasks=("flat", "lively")))
    moves = moves_of(agent, task_id=[0, 1], reward__crew=[[1, 1, 1], [0, 1, 0]])
    assert_close(agent.critic.return_moments.trust(moves)[:, 0, 0], [0.01, 1])


@pytest.mark.parametrize(("reward", "start"), [(-1, -20), ([[-0.5, -1.5, -1]], -10), (1, 0)])
def test_values_start_at_a_negative_goal_and_below_it_without_a_signal(reward, start):
    agent = build("mappo", crew(), gamma=0.9)
    assert_close(agent.critic.estimate(moves_of(agent, reward__crew=reward)).values, start, 1e-3)


def test_ppo_reports_its_divergence_its_clipped_share_and_the_explained_variance(eager):
    agent = build("mappo", crew(), gamma=0.0, normalize_returns=False)
    ratios = np.array([[1.0, 2.0, 1.0]])
    fields = {"log_probability": np.log(0.5 / ratios), "reward__crew": [[0, 1, 0]]}
    stats = agent.train(frames(agent.training_data_spec, [1, 3], **fields)).extra
    assert_close([stats[f"actor_{x}"] for x in ("kl", "clipped", "entropy_share")], [(1 - np.log(2)) / 2, 0.5, 1])
    assert_close(stats["critic_explained_variance"], 0)


@pytest.mark.parametrize("scale", [1e-9, 1e-4, 1e6])
def test_an_observations_scale_does_not_matter(scale):
    def seen(scale):
        networks = TeamNetworks(team := crew(inputs=2), Architecture(), 1)
        values = scale * np.array([[[[1, 5]], [[2, 5]], [[6, 5]]]])
        step = frames(team.time_step_spec(), [1, 3], crew__observation=values)
        networks.observe(step.observation, tf.ones([1, 3], tf.bool))
        return networks.inputs(step.step_type, step.observation)["crew"].vector

    assert_close(seen(scale), seen(1.0), 1e-4)
    assert np.std(seen(scale)[..., 0]) == pytest.approx(1, 1e-4) and not np.any(seen(scale)[..., 1])
