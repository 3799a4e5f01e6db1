"""Poker, connect four and tag, against their originals."""

import numpy as np
import pytest
import tensorflow as tf
from mpe2 import simple_tag_v4
from pettingzoo.classic.connect_four import connect_four
from scipy import stats

from tests.environments.games.test_particles import placed, play, seen
from tests.reference import assert_close
from tf_marl import environments, rng

SEED = rng.as_seed(0)


@pytest.mark.parametrize(
    ("game", "name"), [(environments.KuhnPoker, "kuhn_poker"), (environments.LeducPoker, "leduc_poker")]
)
def test_every_node_of_a_poker_game_is_open_spiels(game, name):
    pytest.importorskip("pyspiel")
    with environments.load(f"open_spiel:{name}") as original:
        assert original.team.groups == game().team.groups
        for ours, theirs in zip(game()._game_tree(), original._game_tree(), strict=True):
            np.testing.assert_allclose(ours, theirs)


def test_poker_deals_evenly_and_pays_by_its_tree():
    env = environments.LeducPoker(6000)
    tree, node = env._game_tree(), env.reset(SEED)
    for turn in range(4):  # Both players call twice.
        acting = env.observe(node)["groups"]["player"]["acting"].numpy()
        assert (acting == [turn % 2 == 0, turn % 2 == 1]).all()
        node, reward, ended, _ = env.step(node, {"player": tf.where(acting, 1, 0)}, rng.fold_in(SEED, turn))
    counts = np.unique(node, return_counts=True)[1]
    assert len(counts) == 120 and stats.chisquare(counts).pvalue > 0.001
    assert ended.numpy().all() and (reward["player"] == tree.returns[node]).numpy().all()
    assert env.render(node).shape[-1] == 3


@pytest.mark.slow
def test_connect_four_follows_pettingzoo():
    env, originals, random = (
        environments.ConnectFour(40),
        [connect_four.raw_env() for _ in range(40)],
        np.random.default_rng(0),
    )
    state, going = env.reset(SEED), np.ones(40, bool)
    for original in originals:
        original.reset()
    for turn in range(42):
        fields, moves = env.observe(state)["groups"]["player"], np.zeros([40, 2], np.int32)
        for copy in np.flatnonzero(going):
            theirs = originals[copy].last()[0]
            for field in "observation", "action_mask":
                np.testing.assert_array_equal(fields[field][copy, turn % 2], theirs[field])
            moves[copy, turn % 2] = move = random.choice(np.flatnonzero(theirs["action_mask"]))
            originals[copy].step(move)
        state, reward, ended, _ = env.step(state, {"player": tf.constant(moves)}, SEED)
        for copy in np.flatnonzero(going):
            assert reward["player"][copy].numpy().tolist() == list(originals[copy].rewards.values())
            assert bool(ended[copy]) == originals[copy].terminations["player_0"]
        going &= ~ended.numpy()
    assert not going.any()
    assert env.render(state).shape[-1] == 3


@pytest.mark.parametrize(("hunters", "prey", "continuous"), [(3, 1, False), (2, 2, True)])
def test_tag_follows_mpe2(hunters, prey, continuous):
    env = environments.Tag(1, hunters, prey, continuous=continuous)
    original = simple_tag_v4.parallel_env(num_good=prey, num_adversaries=hunters, continuous_actions=continuous)
    world, earned, random = original.unwrapped.world, set(), np.random.default_rng(0)
    original.reset(seed=1)
    for agent in world.agents:  # Close together, and near the edge.
        agent.state.p_pos = 0.8 + 0.15 * agent.state.p_pos
    world.landmarks[0].state.p_pos = np.array([0.55, 0.6])
    for _ in range(25):
        state = placed(env, [x.state.p_pos for x in world.agents], [x.state.p_pos for x in world.landmarks])
        state = state._replace(velocity=tf.constant(np.float32([[x.state.p_vel for x in world.agents]])))
        actions = {x: random.random(5, np.float32) if continuous else random.integers(5) for x in original.agents}
        (observations, rewards, *_), outcome = original.step(actions), play(env, state, actions)
        for agent, observation in seen(env, outcome.state).items():
            np.testing.assert_allclose(observation, observations[agent], atol=2e-4)
        assert_close(env.team.join(outcome.reward)[0], [rewards[agent] for agent in env.team.agents])
        earned |= set(np.sign(list(rewards.values())))
    assert earned >= {-1, 1}
    assert env.render(outcome.state).shape[-1] == 3
