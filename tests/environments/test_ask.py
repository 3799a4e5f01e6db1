import numpy as np
import pytest
from gymnasium import spaces

from tests.environments.playing import crew
from tests.environments.scripted import NUMBER
from tf_marl import UsageError

ORDER = spaces.Dict(size=spaces.Discrete(3, start=1), price=NUMBER, bins=spaces.MultiDiscrete([2, 2]))
LEGAL = {"size": 2, "price": 0.5, "bins": [1, 0]}


def shop():
    return crew(agents=(0, 1), late=[1], action_space=ORDER, info=lambda *_: {"action_mask": [1, 1, 0, 1, 1, 1, 0]})


def test_a_function_acts_in_the_environments_own_terms():
    (env, inner), asked = shop(), []
    env.reset(0)
    env.step(env.ask(lambda agent, observation: asked.append((agent, observation.tolist())) or LEGAL))
    assert asked == [(0, [0])]
    np.testing.assert_equal(inner.received, [{0: LEGAL | {"price": [0.5]}}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 3}, "size for agent '0' is forbidden"),
        ({"bins": [1, 1]}, "bins for agent '0' is forbidden"),
        ({"size": 1.5}, "outside its space"),
        ({"price": 101}, "outside its space"),
        ({"price": np.nan}, "outside its space"),
        ({"bins": 1}, r"shape \[2\]"),
    ],
)
@pytest.mark.slow
def test_an_illegal_answer_is_refused(change, message):
    env, _ = shop()
    env.reset(0)
    with pytest.raises(UsageError, match=message):
        env.ask(lambda *_: LEGAL | change)
