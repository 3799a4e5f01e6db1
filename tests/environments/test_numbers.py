import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.environments.playing import constant_action, crew
from tests.environments.scripted import RATES, Countdown, Pair, stock
from tests.environments.test_check import Counter
from tf_marl import UsageError
from tf_marl.environments import load
from tf_marl.environments.native.stepped import Stepped

REDUCED = [("last", 2), ("sum", 9), ("mean", 3), ("min", 1), ("max", 6)]


class Rated(Counter):
    def info(self, state):
        rate = tf.gather(np.float32(RATES), tf.cast(state, tf.int32) % 4)
        return {"rate": rate + np.float32([1, -1]), "other": state[:, 0]}


def reported(env, episodes=2):
    """The numbers of the first copy's last episode."""
    with env:
        env.reset(0)
        for _ in range(4 * episodes - 1):
            time_step = env.step(constant_action(env))
        assert time_step.step_type[0] == 2
        return {key: values[0] for key, values in env.info().items()}


@pytest.mark.parametrize("workers", [0, 2])
def test_each_number_is_reported_as_last_given_and_averaged_over_those_who_give_it(workers):
    assert reported(load(stock, 2, workers)) == {"rate": 2, "nested/flag": 1, "early": 7}


@pytest.mark.parametrize(("how", "expected"), REDUCED)
def test_a_setting_picks_the_keys_and_their_reduction(how, expected, eager):
    assert reported(load(stock, info={"rate": how})) == {"rate": expected}
    assert reported(Stepped(load(Rated, 2, info={"rate": how}))) == {"rate": expected}


def test_other_keys_can_be_kept_or_all_left_out(eager):
    assert reported(load(stock, info={"rate": "max", "*": "sum"})) == {"rate": 6, "nested/flag": 3, "early": 7}
    assert reported(load(stock, info=["early"])) == {"early": 7} and reported(load(stock, info=False)) == {}
    assert reported(Stepped(load(Rated))) == {"rate": 2, "other": 3}


def test_a_wrong_key_or_reduction_is_named(caplog):
    load(stock, info=["rat"])
    assert "`Adapter.info` names ['rat']" in caplog.text
    with pytest.raises(UsageError, match="Did you mean 'rate'"):
        load(Rated, info=["rat"])
    with pytest.raises(UsageError, match="Did you mean 'max'"):
        load(stock, info={"rate": "maxi"})


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environments_copies_report_their_own_numbers(mode):
    copies = [lambda: gymnasium.wrappers.RecordEpisodeStatistics(Countdown(3)), lambda: Countdown(2)]
    numbers = reported(load(lambda: SyncVectorEnv(copies, autoreset_mode=mode)))
    assert (numbers["episode/l"], numbers["is_success"]) == (3, 0) and not any("_l" in key for key in numbers)


def test_a_list_with_a_number_for_each_agent_is_averaged():
    def step(env, action):
        return *Pair.step(env, action)[:4], {"food": [1, 2], "level": 5}

    assert reported(load(type("Fed", (Pair,), {"step": step}))) == {"food": 1.5, "level": 5}


def test_keys_without_end_are_capped(caplog):
    env, _ = crew(length=3, info=lambda env, _: {f"id_{index}": 1 for index in range(300)})
    assert len(reported(env)) == 256 and "first 256 numbers" in caplog.text
