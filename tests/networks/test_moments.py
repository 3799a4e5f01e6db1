import numpy as np
import tensorflow as tf

from tests.reference import assert_close, cases
from tf_marl.networks import RunningMoments


def update(moments, values, task_id=None):
    values = tf.constant(values, tf.float32)
    moments.update(values, tf.ones_like(values, tf.bool), task_id)


@cases("value_norm", where=lambda case: case["name"] not in ("no_update", "debias_floor"))
def test_moments_match_harl_wherever_its_floor_on_the_divisor_is_idle(case):
    params, expected = case["params"], case["expected"]
    moments = RunningMoments(params["size"], decay=params["beta"], min_variance=0.01)
    for batch, after in zip(case["inputs"]["updates"], expected["after_each_update"], strict=True):
        if params["per_element_update"]:
            # HARL gives such a batch the weight 1 - decay, where every batch has the weight 1 here.
            decay = params["beta"] ** (np.size(batch) / params["size"])
            moments.decay = decay
            moments.batches.assign([(after["debiasing_term"] / (1 - decay) - 1) / decay])
        update(moments, batch)
        mean, std = moments.mean_and_std()
        assert_close(mean, after["mean"])
        assert_close(std**2, after["var"])
    query = tf.constant(case["inputs"]["query"])
    assert_close(moments.normalize(query), expected["normalize"])
    assert_close(moments.denormalize(query), expected["denormalize"])


def test_before_any_update_values_pass_unchanged_unlike_harl():
    assert RunningMoments(1).normalize(tf.constant([3.0])) == 3


def test_the_variance_survives_a_mean_of_ten_thousand_unlike_harl():
    moments = RunningMoments(1)
    for _ in range(5):
        update(moments, [[1e4 - 1], [1e4 + 1]])
    assert_close(moments.mean_and_std(), [[1e4], [1]])


def test_masked_entries_and_batches_that_are_not_finite_change_nothing():
    moments = RunningMoments(1)
    moments.update(tf.constant([[8.0], [np.nan], [12.0]]), tf.constant([[True], [False], [True]]))
    moments.update(tf.constant([[5.0]]), tf.constant([[False]]))
    update(moments, [[np.inf]])
    assert_close(moments.mean_and_std(), [[10], [2]])


def test_each_task_has_its_own_moments_and_an_absent_one_keeps_them():
    moments = RunningMoments(1, tasks=3)
    update(moments, [[1], [100], [3], [300]], tf.constant([0, 2, 0, 2]))
    assert_close(moments.mean_and_std(tf.range(3)), [[[2], [0], [200]], [[1], [1], [100]]])
