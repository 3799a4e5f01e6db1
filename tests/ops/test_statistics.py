import numpy as np
import tensorflow as tf

from tests.reference import assert_close
from tf_marl import ops

VALUES = tf.constant(np.random.default_rng(0).normal(size=[4, 5, 3]) * [1, 10, 100], tf.float32)
EVERYONE = tf.ones([4, 5, 3], tf.bool)


def standard(values, axis):
    return (values - np.mean(values, axis)) / np.std(values, axis)


def test_a_masked_mean_ignores_whatever_has_no_weight():
    values = tf.constant([1.0, np.nan, 3.0])
    assert ops.masked_mean(values, [2.0, 0.0, 2.0]) == 4
    assert ops.masked_mean(values, [False] * 3) == 0
    assert_close(ops.masked_moments(values, tf.constant([True, False, True]), [0]), [2, 1])


def test_a_mask_that_is_broadcast_counts_every_entry_that_it_covers():
    rows = np.array([True, False, True, False])
    assert_close(ops.masked_mean(VALUES, rows[:, None, None]), np.mean(VALUES[rows]), 1e-4)
    assert_close(ops.masked_mean(VALUES, [True, True, False], axis=-1), np.mean(VALUES[..., :2], -1), 1e-4)
    assert_close(ops.masked_moments(VALUES, rows[:, None, None], [0, 1])[1], np.var(VALUES[rows], (0, 1)), 1e-4)


def test_columns_are_standardised_alone_or_in_pools():
    got = ops.standardize(VALUES, EVERYONE, pools=np.float32([[1, 1, 0], [1, 1, 0], [0, 0, 1]]))
    assert_close(got[..., :2], standard(VALUES[..., :2], None), 1e-4)
    assert_close(got[..., 2], standard(VALUES[..., 2], None), 1e-4)
    assert_close(ops.standardize(VALUES, EVERYONE), standard(VALUES, (0, 1)), 1e-4)


def test_each_task_is_standardised_alone_and_one_may_be_absent():
    got = ops.standardize(VALUES, EVERYONE, tasks=tf.one_hot(np.repeat([[0], [2], [0], [2]], 5, axis=1), 3))
    for rows in np.s_[0::2], np.s_[1::2]:
        assert_close(got[rows], standard(VALUES[rows], (0, 1)), 1e-4)


def test_equal_or_absent_values_standardise_to_zero():
    assert not np.any(ops.standardize(tf.fill([4, 5, 3], 2.0), EVERYONE))
    assert not np.any(ops.standardize(VALUES * np.nan, ~EVERYONE))
