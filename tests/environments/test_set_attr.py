"""`set_attr` and `call` reach every copy of every kind of environment."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector import SyncVectorEnv
from pettingzoo.utils import BaseParallelWrapper

from tests.environments.faulty import Course
from tests.environments.habits import Ledger
from tests.environments.playing import field, play
from tests.environments.scripted import Crew
from tests.environments.test_batched_simulator import Plain
from tests.environments.test_check import Counter
from tests.environments.test_faults import driver
from tf_marl import UsageError, compilation
from tf_marl.environments import load


class Adjustable(Counter):
    traces = 0

    def __init__(self):
        super().__init__()
        self.level = tf.Variable(0.0, trainable=False)

    def observe(self, state):
        Adjustable.traces += 1
        return super().observe(0 * state + self.level)

    def advance(self):
        self.level.assign_add(1)

    def reshape(self):
        self.shape = [1]


@pytest.mark.parametrize(
    ("make_env", "workers"),
    [
        (lambda: gymnasium.wrappers.TimeLimit(Course(), 9), 0),
        (lambda: SyncVectorEnv([Course] * 2), 0),
        ({"a": Course, "b": Course}, 0),
        pytest.param(Course, 2, marks=pytest.mark.slow),
    ],
)
def test_every_copy_of_an_adapted_environment_is_reached(make_env, workers):
    with load(make_env, 4, workers) as env:
        with pytest.raises(UsageError, match="Did you mean 'level'" if make_env is Course else "'levle'"):
            env.set_attr("levle", 1)
        with pytest.raises(UsageError, match="each of the 4 copies"):
            env.set_attr("level", [1, 2])
        env.set_attr("level", 7)
        assert env.call("level") == (7, 7, 7, 7)
        env.set_attr("level", [1, 2, 3, 4])
        assert env.call("advance", by=10) == (11, 12, 13, 14)
        assert field(env.reset(0), group="agent").ravel().tolist() == [11, 12, 13, 14]


def test_a_wrapper_that_only_passes_reads_on_does_not_take_the_value():
    env = load(lambda: BaseParallelWrapper(Crew()))
    env.set_attr("length", 2)
    assert play(env, 2).step_type.tolist() == [[0, 1, 2]]


def test_an_environment_that_is_made_anew_keeps_what_was_set():
    env = load(lambda: type("Levelled", (Ledger,), {"level": 0})(rewinds=False))
    env.set_attr("level", 3)
    env.reset(0)
    before = env.call("unwrapped")
    env.start_episodes(0, 1, 10)
    assert env.call("unwrapped") != before and env.call("level") == (3,)


def test_a_batched_simulator_gets_one_value_or_an_array():
    env = load({"a": Plain, "b": Plain}, 4)
    env.set_attr("level", 5)
    assert env.call("level") == (5,) * 4
    env.set_attr("level", [1, 2, 3, 4])
    assert np.array(env.call("level")).tolist() == [[1, 2], [1, 2], [3, 4], [3, 4]]
    with pytest.raises(UsageError, match="Did you mean 'level'"):
        env.set_attr("levle", 1)


def test_a_native_environments_variables_change_without_a_new_trace():
    env = load({"a": Adjustable, "b": Adjustable}, 2)
    with compilation.mode("graph"):
        collect = driver(env, 2)
        collect.run()
        traces = Adjustable.traces
        env.set_attr("level", 2)
        env.call("advance")
        assert np.all(field(collect.run(), group="a") == 3) and Adjustable.traces == traces
    assert env.call("level") == (3, 3)


def test_a_native_environment_refuses_what_compiled_code_would_ignore():
    env = Adjustable()
    for change in lambda: env.set_attr("shape", 1), lambda: env.call("reshape"):
        with pytest.raises(UsageError, match=r"self.shape = tf.Variable"):
            change()
    with pytest.raises(UsageError, match="cannot hold"):
        env.set_attr("level", [1, 2])
    with pytest.raises(UsageError, match="Did you mean 'level'"):
        env.set_attr("levle", 1)
