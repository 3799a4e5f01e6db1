import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.reference import assert_close
from tf_marl import UsageError
from tf_marl.optim import FAMO, Updater, UpdateRule


def trainer(famo, floors=(0, 0), scales=(1, 100), rate=0.1):
    """Task i has the loss floor + scale × xᵢ², and x starts at (1, 2)."""
    x = tf.Variable([1.0, 2.0])
    updater = Updater([x], UpdateRule(keras.optimizers.SGD(rate), None, famo), tasks=2)

    def loss_fn(task):
        return tf.gather(np.float32(floors) + np.float32(scales) * tf.square(x), task)

    @tf.function(jit_compile=True, autograph=False)
    def step(weights=(1.0, 1.0)):
        return updater.fit(loss_fn, tf.range(2), tf.constant(weights), tf.range(2))

    return x, step


@pytest.mark.slow
def test_two_steps_match_the_papers_algorithm():
    x, step = trainer(FAMO(every=1))
    weights = np.array([1, 1 / 400]) / (1 + 1 / 400)  # Each loss is divided by its size.
    assert_close(step()["task_weight"], weights)
    after = np.array([1, 2]) * (1 - 0.1 * weights * [2, 200])
    assert_close(x, after)
    # The first loss fell by the larger share, and Adam's first step is its learning rate.
    weights = np.exp([-0.025, 0.025]) / ([1, 100] * after**2)
    assert_close(step()["task_weight"], weights / weights.sum(), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("floors", [(0, 0), (-50, -50)], ids=["by the same share", "if signed, by the same amount"])
def test_the_losses_come_to_fall_alike(floors):
    _, step = trainer(FAMO(0.1, decay=0, every=1), floors, scales=(1, 3), rate=2e-4)
    losses = np.array([step()["task_loss"] for _ in range(400)])[[-50, -1]]
    falls = np.diff(losses if floors[0] else np.log(losses), axis=0)[0]
    assert falls[0] < 0 and falls[0] / falls[1] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_an_absent_task_gets_no_weight_and_the_other_keeps_its_gradient():
    x, step = trainer(FAMO(every=1))
    assert_close(step((1.0, 0.0))["task_weight"], [1, 0])
    assert_close(x, [0.8, 2])
    assert_close(step((0.0, 0.0))["task_weight"], [0, 0])
    assert_close(step()["task_weight"], np.array([400, 0.64]) / 400.64)


def test_a_bad_setting_is_named():
    with pytest.raises(UsageError, match="every"):
        FAMO(every=0)
