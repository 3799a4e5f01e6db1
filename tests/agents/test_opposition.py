"""Opponents are told from partners by their rewards."""

import numpy as np
import pytest
import tensorflow as tf

from tf_marl import UsageError, agents, environments, networks
from tf_marl.agents.opposition import EVENTS_IN_RANDOM_PLAY, EVENTS_IN_TRAINING, RewardHistory
from tf_marl.drivers import Driver
from tf_marl.teams import Group, Team

EPISODES, LENGTH = 150, 12


def history(rewards, groups=None, turns=False, into=None):
    """Takes in `[episodes, time, agents]` rewards."""
    groups = groups or ["abcdefgh"[: rewards.shape[-1]]]
    team = Team({x: Group(tuple(x), tf.TensorSpec([1]), tf.TensorSpec([1])) for x in groups}, takes_turns=turns)
    time = np.broadcast_to(np.arange(rewards.shape[1]), rewards.shape[:2])
    into = into or RewardHistory(team)
    into.add(rewards, np.minimum(time, 1), time == time.max(), time == time.max())
    return into


def at_the_end(returns):
    return np.pad(np.asarray(returns, float)[:, None], [(0, 0), (LENGTH - 1, 0), (0, 0)])


def outcome(g, table, odds=None):
    return at_the_end(np.array(table)[g.choice(len(table), EPISODES, p=odds)])


def events(g, chance, agents=1):
    return (g.random([EPISODES, LENGTH, agents]) < chance).astype(float)


def drift(g, agents=1):
    return g.normal(size=[EPISODES, LENGTH, agents]).cumsum(axis=1)


def late_loss(g):
    rewards = outcome(g, [[1, -1], [-1, 1]])
    return np.maximum(rewards, 0)[:, ::-1] + np.minimum(rewards, 0)


def tag(g, prey=1):
    caught = 10 * events(g, 0.01, prey)
    astray = np.clip(drift(g, prey) - 2, 0, 10)
    return np.concatenate([caught.sum(axis=-1, keepdims=True)] * 3 + [-caught - astray], axis=-1)


def duels(g):
    """Each hit of one of a and b on one of c and d, or back, pays the one and costs the other."""
    hits = events(g, 0.03, 16).reshape(EPISODES, LENGTH, 4, 4) * np.kron(1 - np.eye(2), np.ones([2, 2]))
    return hits.sum(axis=-1) - hits.sum(axis=-2)


def push(g):
    own, other = -np.abs(drift(g)), -np.abs(drift(g))
    return np.concatenate([own - other, other], axis=-1)


def coins(g, collected, agents=2):
    return g.multinomial(1, [collected / agents] * agents + [1 - collected], [EPISODES, LENGTH])[..., :-1].astype(float)


def trade(g):
    sales = events(g, 0.2)
    return np.concatenate([sales, 3 * np.roll(sales, 1, axis=1) - sales], axis=-1)


def by_turns(g):
    return g.normal(5, 1, [EPISODES, LENGTH, 1]) * (np.arange(LENGTH)[:, None] % 2 == [0, 1])


OPPOSED = {
    "plus and minus one": (lambda g: outcome(g, [[1, -1], [-1, 1]]), {}, ["a", "b"]),
    "one and zero": (lambda g: outcome(g, [[1, 0], [0, 1]], [0.85, 0.15]), {}, ["a", "b"]),
    "draws pay nothing": (
        lambda g: outcome(g, [[1, 0], [0, 1], [0, 0]], [0.58, 0.29, 0.13]),
        {"turns": True},
        ["a", "b"],
    ),
    "mostly no result": (lambda g: outcome(g, [[1, -1], [-1, 1], [0, 0]], [0.04, 0.04, 0.92]) - 0.001, {}, ["a", "b"]),
    "other units": (lambda g: outcome(g, [[100, -1], [-100, 1]]) * 1e-9, {}, ["a", "b"]),
    "a late loss": (late_loss, {}, ["a", "b"]),
    "partners across groups": (
        lambda g: outcome(g, [[1, 0, 1, 0], [0, 1, 0, 1]]),
        {"groups": ["ab", "cd"]},
        ["ac", "bd"],
    ),
    "all against all": (lambda g: outcome(g, np.eye(4)), {}, list("abcd")),
    "ranks": (lambda g: outcome(g, [[3, 2, 1], [1, 3, 2], [2, 1, 3]]), {}, list("abc")),
    "tag": (tag, {"groups": ["abc", "d"]}, ["abc", "d"]),
    "tag in one group": (tag, {}, ["abc", "d"]),
    "tag with two prey": (lambda g: tag(g, 2), {"groups": ["abc", "de"]}, ["abc", "de"]),
    "teams with own rewards": (duels, {"groups": ["ab", "cd"]}, ["ab", "cd"]),
    "one's reward holds minus the other's": (push, {"groups": ["a", "b"]}, ["a", "b"]),
}
PARTNERS = {
    "shared": lambda g: drift(g) * np.ones(3),
    "independent": lambda g: drift(g, 8),
    "independent and sparse": lambda g: events(g, 0.003, 8) - events(g, 0.003, 8),
    "opposite offsets": lambda g: drift(g, 2) + np.array([50, -50]),
    "one pays for time": lambda g: np.concatenate([events(g, 0.05), -np.ones([EPISODES, LENGTH, 1])], axis=-1),
    "a scarce resource": lambda g: coins(g, 0.7),
    "a scarce resource among four": lambda g: coins(g, 0.85, 4),
    "one prize that is often missed": lambda g: outcome(g, [[1, 0], [0, 1], [0, 0]], [0.4, 0.4, 0.2]),
    "a dilemma": lambda g: outcome(g, [[3, 3], [0, 5], [5, 0], [1, 1]]),
    "trade": trade,
    "paid in turn": by_turns,
    "nothing": lambda g: 0 * drift(g, 2),
}


@pytest.mark.parametrize("name", OPPOSED)
def test_opponents_and_their_sides_are_found(name):
    make, options, sides = OPPOSED[name]
    for seed in range(10):
        found = history(make(np.random.default_rng(seed)), **options).opposition(EVENTS_IN_RANDOM_PLAY)
        assert list(map("".join, found.sides)) == sides


@pytest.mark.parametrize("name", PARTNERS)
def test_partners_are_not_taken_for_opponents(name):
    for seed in range(10):
        rewards = PARTNERS[name](np.random.default_rng(seed))
        for groups in None, list("abcdefgh"[: rewards.shape[-1]]):
            assert not history(rewards, groups).opposition(EVENTS_IN_RANDOM_PLAY).pairs.any()


def race(g, table, odds, turns=False):
    """Takes in episodes that end early with a row of `table`, or with its last row run out. Each step has a cost."""
    kinds = g.choice(len(table), 4 * EPISODES, p=odds)
    lengths = np.where(kinds == len(table) - 1, LENGTH, g.integers(2, LENGTH, len(kinds)))
    time = np.concatenate([np.arange(length) for length in lengths])
    ends, rewards = np.append(time[1:] == 0, True), np.full([len(time), len(table[0])], -0.01)
    rewards[ends] += np.array(table)[kinds]
    seen = history(np.zeros([1, 1, len(table[0])]), turns=turns)
    seen.add(rewards[None], np.minimum(time, 1)[None], ends[None], ends[None])
    return seen


@pytest.mark.parametrize(
    ("table", "odds", "turns", "sides"),
    [
        ([[1, 0], [0, 1], [0, 0]], [0.05, 0.05, 0.9], False, ["a", "b"]),
        ([[1, 0], [0, 1], [0, 0]], [0.35, 0.15, 0.5], True, ["a", "b"]),
        ([[1, 0, 1, 0], [0, 1, 0, 1], [0] * 4], [0.1, 0.1, 0.8], False, ["ac", "bd"]),
        ([*np.eye(3), [0] * 3], [0.1, 0.1, 0.1, 0.7], False, ["a", "b", "c"]),
        ([[-1, 0], [0, -1], [0, 0]], [0.2, 0.2, 0.6], False, []),  # A crash ends it.
        ([[1, 0], [0, 1], [1, 1], [0, 0]], [0.1, 0.1, 0.1, 0.7], False, []),  # Both may succeed.
    ],
)
def test_a_win_that_pays_only_the_winner_shows_sides_among_undecided_episodes(table, odds, turns, sides):
    for seed in range(10):
        found = race(np.random.default_rng(seed), table, odds, turns).opposition(EVENTS_IN_TRAINING)
        assert list(map("".join, found.sides)) == sides and found.pairs.any() == bool(sides)


def test_two_separate_duels_make_no_clear_sides():
    g = np.random.default_rng(0)
    found = history(np.concatenate([outcome(g, [[1, -1], [-1, 1]]) for _ in range(2)], axis=-1)).opposition(3)
    assert np.argwhere(np.triu(found.pairs)).tolist() == [[0, 1], [2, 3]] and not found.sides


def test_partners_that_learn_to_gather_everything_stay_partners():
    g = np.random.default_rng(0)
    seen = history(coins(g, 0.3))
    for _ in range(40):
        assert not history(coins(g, 1.0), into=seen).opposition(EVENTS_IN_TRAINING).pairs.any()


@pytest.mark.parametrize("table", [[[1, -1], [-1, 1]], [[1, 0], [0, 1]]])
def test_opposition_is_found_after_episodes_without_a_result(table):
    g = np.random.default_rng(0)
    seen = history(outcome(g, [[0, 0]]) - 0.01)
    assert not seen.opposition(EVENTS_IN_TRAINING).pairs.any()
    assert history(outcome(g, table) - 0.01, into=seen).opposition(EVENTS_IN_TRAINING).sides == [["a"], ["b"]]


@pytest.mark.slow
def test_a_users_loop_must_say_whether_opponents_are_one_team(eager):
    env = environments.MatrixGame(64, [[1, -1], [-1, 1]], zero_sum=True)
    network = networks.Architecture(networks.Mlp(()))

    def trained(kind, **options):
        agent = kind(env.time_step_spec(), env.action_spec(), network=network, minibatches=1, **options)
        agent.train(Driver(env, agent.collect_policy, 1).run())
        return agent

    with pytest.raises(UsageError, match=r"Objective.teams = \[\['agent_0'\], \['agent_1'\]\]"):
        trained(agents.Pqn)
    assert trained(agents.Pqn, objective=agents.Objective(teams="one"), epochs=1).train_step_counter == 1
    assert trained(agents.Bc).train_step_counter == 1
