"""Implicit Q-learning's targets and weights, on experience written out by hand."""

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.algorithms import build
from tests.agents.by_hand import LAST, MID, box, crew, frames, linear
from tests.reference import assert_close
from tf_marl import UsageError
from tf_marl.agents import ValueUnits

pytestmark = pytest.mark.usefixtures("eager")


def agent_with(team, critic, **changes):
    """Its greedy action is 0.5, and nothing is normalised until it trains."""
    return build("offline", team, model=linear(0.0, 0.5), critic_network={"model": critic}, **changes)


def batch_of(agent, rows=1, **fields):
    return agent._batch(agent.teams.moves(frames(agent.training_data_spec, [rows, 2], **fields)), learn=False)


def test_a_time_limit_is_bootstrapped_from_and_an_ending_is_not():
    agent = agent_with(crew(action=box()), linear(0.0, 20.0))
    batch = batch_of(agent, 2, step_type=[[MID, LAST]], next_step_type=LAST, discount=[1, 0], reward__crew=1)
    assert_close(batch.q["team"].extra[1][:, 0], [[19, 19], [1, 1]])


def test_the_clock_stands_still_at_a_time_limit():
    agent = agent_with(crew(action=box()), linear(np.eye))  # V is the step of the episode.
    batch = batch_of(agent, 2, step_type=[[MID, MID], [MID, LAST]], episode_step=4)
    assert_close(batch.q["team"].extra[1][:, 0, 0], [0.9 * 5, 0.9 * 4])


@pytest.mark.parametrize(
    ("teams", "alive", "advantages"),
    [("one", [1, 1], [0.2 + 5, 0.5 - 4]), ("own", [1, 1], [0.2, -4]), ("one", [1, 0], [0.2, 0])],
)
def test_an_action_is_valued_beside_the_greedy_actions_of_living_teammates_alone(teams, alive, advantages):
    """Q is a's action plus ten times b's, and V is 0."""
    critic = linear(lambda inputs, outputs: np.pad([[1.0], [10.0]], [(0, inputs - 2), (0, 0)]))
    agent = agent_with(crew(2, action=box()), critic, teams=teams)
    batch = batch_of(agent, action__crew=[[[0.2, -0.4]]], alive=[[alive]])
    assert_close(batch.actors["crew"].advantages[0, 0], advantages)


@pytest.mark.parametrize(("action", "share", "weight"), [(0.1, 0.8, np.e), (-0.1, 0.2, 1 / np.e), (1.0, 0.8, 100)])
def test_an_action_above_the_value_counts_for_more_in_both_losses(action, share, weight):
    """Q is the action, and V is 0."""
    agent = agent_with(
        crew(action=box()), linear(lambda inputs, outputs: np.eye(inputs, 1)), expectile=0.8, disagreement_penalty=0
    )
    stats = agent.loss(frames(agent.training_data_spec, [1, 2], action__crew=action)).extra
    assert_close([stats["value_loss"], stats["actor_weight"]], [share * action**2, weight], 1e-4)


@pytest.mark.parametrize(("disagreement", "beta"), [(0.01, 10), (1.0, 2), (2.0, 0.5)])
def test_advantages_count_only_as_far_as_the_twins_agree(disagreement, beta):
    agent = agent_with(crew(action=box()), linear(), disagreement_penalty=2.0)
    agent.advantage_moments.variance.assign([4.0])
    agent.disagreement_moments.variance.assign([disagreement**2])
    assert_close(agent.loss(frames(agent.training_data_spec, [1, 2])).extra["actor_inverse_temperature"], beta)


def in_units(rewards, discounts):
    rewards, discounts = (tf.constant(np.reshape(x, [1, -1, 1]), tf.float32) for x in (rewards, discounts))
    return ValueUnits(1).rewards(rewards, discounts, tf.ones(rewards.shape, tf.bool), None).numpy().ravel()


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e7, 0), (1, 1000)])
def test_the_units_of_rewards_do_not_matter(scale, offset):
    assert_close(in_units(scale * np.array([1, 3]) + offset, [0.9, 0.9]), [-1, 1], 1e-3)


def test_an_ending_keeps_its_price_where_every_step_pays_the_same():
    assert_close(in_units([1, 1], [0.9, 0]), [1, -1])
    assert_close(in_units([-5, -5], [0.9, 0]), [-1, 1])
    assert_close(in_units([0, 0], [0.9, 0]), [0, 0])


@pytest.mark.parametrize("changes", [{"expectile": 1.0}, {"expectile": 0.2}, {"inverse_temperature": -1}])
def test_bad_arguments_are_refused(changes):
    with pytest.raises(UsageError, match=next(iter(changes))):
        build("offline", crew(), **changes)
