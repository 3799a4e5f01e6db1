import functools

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tests.environments.habits import DAYS, Day, Demanding, Ledger, Market, Nested, Orders, Walk
from tests.environments.playing import field, play
from tf_marl import UsageError, compilation
from tf_marl.environments import load
from tf_marl.evaluation import Evaluator, evaluate


@pytest.fixture(autouse=True)
def graph_mode():
    with compilation.mode("graph"):
        yield


def days_in_training(env, steps):
    action, days = {"agent": np.zeros([env.batch_size, 1], np.int32)}, []
    env.reset(0)
    for _ in range(steps):
        env.step(action)
        days += [day for day in env.info().get("day", ()) if np.isfinite(day)]
    return days


def test_each_copy_gets_one_seed():
    class Recording(Walk):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    seeds = []
    env = load(Recording, 2)
    seeds.clear()
    play(env, 10)
    assert seeds[0] != seeds[1] and None not in seeds[:2] and seeds[2:] == [None] * 4


def test_training_walks_through_data_that_a_seed_rewinds():
    assert days_in_training(load(Market), 9 * DAYS) == list(range(DAYS))
    assert days_in_training(load(Ledger), 7 * 5) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.slow
def test_a_vector_environment_skips_none_of_its_days(mode):
    env = load(lambda: SyncVectorEnv([Market, Market], autoreset_mode=mode))
    assert days_in_training(env, 9 * DAYS)[::2] == list(range(DAYS))
    assert sorted(evaluate("random", env, DAYS).info["day"][0]) == list(range(DAYS))


class Pages(Ledger):
    """Turns to its next row at each `reset`, whatever the seed."""

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}


@pytest.mark.parametrize("make", [Orders, Nested, Pages])
def test_copies_that_ignore_their_seed_do_not_train_in_step(make):
    assert len(np.unique(field(load(make, 4).reset(0), group="agent"))) == 4


@pytest.mark.parametrize("make", [Day, Demanding, Orders, Nested])
def test_a_seed_repeats_all_the_episodes_of_training(make):
    first, again, other = (play(load(make, 2), 14, seed).observation for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(first, other)


def test_an_evaluation_meets_every_day_and_has_the_true_mean():
    assert sorted(evaluate("random", load(Market, 8), 2 * DAYS).info["day"][0]) == sorted([*range(DAYS)] * 2)
    returns = evaluate("random", load(Orders, 32), 100).returns
    assert len(np.unique(returns)) == 100 and returns.mean() == pytest.approx(50, abs=4)


def walks(mode):
    return SyncVectorEnv([Walk] * 3, autoreset_mode=mode)


@pytest.mark.parametrize(
    "make",
    [Walk, Nested, Day, Market, Ledger, functools.partial(Ledger, rewinds=False), functools.partial(walks, "SameStep")],
)
@pytest.mark.slow
def test_an_evaluations_episodes_depend_on_its_seed_alone(make):
    def days(result):
        return result.info["demand" if make is Day else "day"].tolist()

    env = load(make, 5)
    evaluator = Evaluator("random", env, 7, seed=3)
    expected = days(evaluator())
    assert len(set(expected[0])) == 7
    assert days(evaluate(lambda agent, observation: 1, load(make), 7, seed=3)) == expected
    assert days(evaluator()) == expected
    if getattr(make, "func", make) is not Ledger:  # Which has no other episodes than those in its one order.
        assert days(evaluate("random", env, 7, seed=4)) != expected


@pytest.mark.slow
@pytest.mark.parametrize("make", [Walk, Market])
def test_workers_play_the_same_evaluation(make):
    with load(make, 3, workers=2) as env:
        np.testing.assert_equal(evaluate("random", env, 7).info, evaluate("random", load(make), 7).info)


def test_few_episodes_take_few_steps():
    class Counted(Walk):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    steps = []
    env = load(Counted, 16)
    steps.clear()
    assert evaluate("random", env, 3).lengths.sum() == len(steps)


@pytest.mark.slow
def test_an_asynchronous_vector_that_restarts_within_the_step_meets_odd_and_even_days():
    class Short(Market):
        def step(self, action):
            return self._reading(), 0.0, True, False, {}

    copies = [Market, Short]
    with load(lambda: AsyncVectorEnv(copies, autoreset_mode="SameStep")) as env:
        assert {day % 2 for day in days_in_training(env, 90)} == {0, 1}


@pytest.mark.parametrize("game", ["negotiation", "negotiation(rng_seed=5)"])
def test_a_game_with_its_own_dice_follows_the_seed(game):
    pytest.importorskip("pyspiel")
    env = load(f"open_spiel:{game}", 8)
    first, again, other = (field(env.reset(seed), group="player") for seed in (1, 1, 2))
    assert np.array_equal(first, again) and len(np.unique(np.concatenate([first, other]), axis=0)) >= 15


def test_a_game_without_numbered_actions_is_refused():
    pytest.importorskip("pyspiel")
    with pytest.raises(UsageError, match="crossword has no fixed set of numbered actions"):
        load("open_spiel:crossword")
