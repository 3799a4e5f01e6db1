import numpy as np
import pytest
import tensorflow as tf

from tests.reference import assert_close, cases
from tf_marl import ops
from tf_marl.networks import RunningMoments


@cases("value_loss")
def test_the_value_loss_and_its_gradient_match_harl_after_one_update_of_the_normaliser(case):
    given, params = case["inputs"], case["params"]
    values, old, targets = (tf.constant(given[name])[..., None] for name in ("values", "old_values", "returns"))
    if params["use_value_norm"]:
        moments = RunningMoments(1, decay=0.99999, min_variance=0.01)
        for batch in *given["value_norm_prior_updates"], given["returns"]:
            moments.update(tf.constant(batch)[..., None], tf.ones([*np.shape(batch), 1], tf.bool))
        targets = moments.normalize(targets)
    clip = params["clip_param"] if params["use_clipped_value_loss"] else None
    with tf.GradientTape() as tape:
        tape.watch(values)
        losses = ops.value_loss(values, targets, old, clip, params["huber_delta"] if params["use_huber_loss"] else None)
        loss = tf.reduce_mean(losses)
    assert_close(loss, case["expected"]["loss"])
    assert_close(tape.gradient(loss, values)[..., 0], case["expected"]["grad_values"])


@cases("happo", "surrogate")
def test_the_surrogate_and_its_gradient_match_harl(case):
    given, params = {name: tf.constant(x, tf.float32) for name, x in case["inputs"].items()}, case["params"]
    new, aggregation = given["new_log_probs"], {"prod": "product", "mean": "mean"}[params["action_aggregation"]]
    weights = given["active_masks"] if params["use_policy_active_masks"] else tf.ones_like(given["factor"])
    with tf.GradientTape() as tape:
        tape.watch(new)
        ratio = ops.importance_ratio(new - given["old_log_probs"], aggregation)
        gain = ops.clipped_surrogate(ratio, given["factor"] * given["advantages"], params["clip_param"])
        loss = -ops.masked_mean(gain, weights)
    assert_close(ratio, case["expected"]["ratio"])
    assert_close(loss, case["expected"]["loss"])
    assert_close(tape.gradient(loss, new), case["expected"]["grad_new_log_probs"])


@pytest.mark.parametrize(("aggregation", "expected"), [("product", 1.32), ("mean", 1.15)])
def test_ratios_join_over_dimensions(aggregation, expected):
    assert_close(ops.importance_ratio(tf.math.log([1.1, 1.2]), aggregation), expected)


def test_a_huge_log_ratio_does_not_overflow():
    assert np.isfinite(ops.importance_ratio(tf.constant([500.0, 500.0])))


@cases("coma", "joint_action")
def test_each_agent_sees_the_joint_action_without_its_own(case):
    [others] = ops.others_actions([tf.one_hot(case["inputs"]["actions"], case["params"]["n_actions"])])
    np.testing.assert_array_equal(others, case["expected"]["joint_actions"])


def test_the_joint_action_takes_unequal_groups():
    pair, single = ops.others_actions([tf.constant([[1.0, 2], [3, 4]]), tf.constant([[5.0, 6, 7]])])
    np.testing.assert_array_equal(pair, [[0, 0, 3, 4, 5, 6, 7], [1, 2, 0, 0, 5, 6, 7]])
    np.testing.assert_array_equal(single, [[1, 2, 3, 4, 0, 0, 0]])


@cases("coma", "policy")
def test_counterfactual_advantages_match_epymarl(case):
    q_values, actions = (tf.constant(case["inputs"][name]) for name in ("q_values", "actions"))
    got = ops.counterfactual_advantage(q_values, tf.constant(case["expected"]["policy"]), actions)
    assert_close(got, case["expected"]["advantages"])
