import numpy as np
import pytest
import tensorflow as tf

from tests.reference import assert_close, cases
from tf_marl import ops


def arrays(case):
    return {name: np.float32(value) for name, value in case["inputs"].items() if value is not None}


def following(values, final):
    return np.concatenate([values[:, 1:], final[:, None]], axis=1)


def returns(*arguments):
    return ops.lambda_returns(*(tf.constant(x, tf.float32) for x in arguments)).numpy()


@cases("gae", "harl", lambda case: not case["expected"]["quirks"])
def test_returns_match_harl_where_it_has_no_quirk(case):
    given, params = arrays(case), case["params"]
    mean, std = given.get("value_norm_mean", 0), np.sqrt(given.get("value_norm_var", 1))
    values, final = (mean + std * given[name] for name in ("values", "final_value"))
    discounts = params["gamma"] * (1 - given["terminated"])
    got = returns(
        given["rewards"], discounts, following(values, final), params["gae_lambda"] if params["use_gae"] else 1
    )
    assert_close(got, case["expected"]["returns"])
    assert_close(got - values, case["expected"]["advantages"])


@cases("gae", "tf_agents_gae")
def test_advantages_match_tf_agents(case):
    given = arrays(case)
    next_values = following(given["values"], given["final_value"])
    got = returns(given["rewards"], given["discounts"], next_values, case["params"]["td_lambda"])
    assert_close(got - given["values"], case["expected"]["advantages"])


@cases("gae", "tf_agents_return")
def test_a_lambda_of_one_gives_discounted_returns(case):
    given = arrays(case)
    next_values = following(np.full_like(given["rewards"], 99), given.get("final_value", np.zeros(3)))
    assert_close(returns(given["rewards"], given["discounts"], next_values, 1), case["expected"]["returns"])


@cases("gae", "tf_agents_per_episode")
def test_a_time_limit_bootstraps_and_stops_the_trace_unlike_harl(case):
    given, params = arrays(case), case["params"]
    moves = given["rewards"], params["gamma"] * (1 - given["terminated"]), given["next_values"]
    goes_on = 1 - given["truncated"]
    assert_close(returns(*moves, params["td_lambda"] * goes_on) - given["values"], case["expected"]["advantages"])
    assert_close(returns(*moves, goes_on), case["expected"]["discounted_returns"])


@cases("coma", "td_lambda")
def test_td_lambda_targets_match_epymarl(case):
    given, params = arrays(case), case["params"]
    next_values = given["target_q_taken"][:, 1:]
    rewards, discounts = (
        np.broadcast_to(x[..., None], next_values.shape)
        for x in (given["rewards"], params["gamma"] * (1 - given["terminated"]))
    )
    got = returns(rewards, discounts, next_values, params["td_lambda"])
    assert_close(got * given["mask"][..., None], case["expected"]["targets"])


@pytest.mark.parametrize(("last_discount", "expected"), [(0.5, [2.25, 3]), (0, [1.75, 1])])
def test_td_lambda_bootstraps_fully_at_the_end_unless_it_terminates(last_discount, expected):
    assert_close(returns([[1, 1]], [[0.5, last_discount]], [[2, 4]], 0.5), [expected])


def test_the_value_after_a_termination_may_be_anything():
    assert_close(returns([[1, 1]], [[0.5, 0]], [[2, np.nan]], 0.5), [[1.75, 1]])
