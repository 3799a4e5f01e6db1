"""Keras's optimizers behave as Keras documents them, for each agent, or are refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.algorithms import build, values
from tests.agents.by_hand import crew, frames, linear, raw
from tests.reference import assert_close
from tf_marl import UsageError
from tf_marl.networks import TeamNetworks
from tf_marl.optim import Updater, UpdateRule

pytestmark = pytest.mark.usefixtures("eager")


@pytest.mark.slow
def test_a_schedule_counts_calls_of_train_whatever_the_epochs_and_minibatches():
    schedule = keras.optimizers.schedules.PolynomialDecay(0.1, 3, 0.0)
    agent, moved = build("mappo", crew(), optimizer=keras.optimizers.SGD(schedule), epochs=3, minibatches=2), []
    experience = frames(agent.training_data_spec, [2, 3], reward__crew=[0, 1], crew__observation=[0, 1])
    for _ in range(4):
        before = agent.actors.trainable_variables[-1].numpy()
        agent.train(experience)
        moved.append(bool(np.any(agent.actors.trainable_variables[-1] != before)))
    assert moved == [True, True, True, False]


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.optimizers.SGD(0.1, clipnorm=0.5),
        lambda: keras.optimizers.Lamb(0.1),
        lambda: keras.optimizers.SGD(0.1, loss_scale_factor=1024),
        lambda: keras.optimizers.Adam(0.1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=2),
    ],
    ids=["clipnorm", "lamb", "loss_scale_factor", "use_ema"],
)
def test_stacked_weights_step_as_each_agents_would_under_keras_itself(make):
    stacked = TeamNetworks(crew(2, inputs=3), raw(linear(2.0, 1.0)), 1)["crew"].trainable_variables
    slopes = [tf.reshape(tf.constant([0.1, 30.0]), [2] + [1] * (x.shape.rank - 1)) + 0 * x for x in stacked]
    alone = [[keras.Variable(x[agent]) for x in values(stacked)] for agent in range(2)]
    updater = Updater(stacked, UpdateRule(make(), max_grad_norm=None))

    def loss_fn(_):
        return tf.add_n([tf.reduce_sum(slope * x) for slope, x in zip(slopes, stacked, strict=True)])[None]

    for _ in range(3):
        updater.fit(loss_fn, tf.zeros([1]), tf.ones([1]))
    for agent, own in enumerate(alone):
        optimizer = make()
        for _ in range(3):
            optimizer.apply([optimizer.scale_loss(slope[agent]) for slope in slopes], own)
        for ours, theirs in zip(stacked, own, strict=True):
            assert_close(ours[agent], theirs.numpy(), 1e-5)


def test_what_a_layer_adds_with_add_loss_counts():
    class Pull(keras.layers.Dense):
        def call(self, inputs):
            self.add_loss(keras.ops.sum(self.bias))
            return super().call(inputs)

    options = {"optimizer": keras.optimizers.SGD(0.1), "max_grad_norm": None, "entropy_coefficient": 0.0}
    agent = build(
        "happo", crew(2), model=lambda x: keras.Sequential([keras.Input([x.inputs]), Pull(x.outputs)]), **options
    )
    agent.train(frames(agent.training_data_spec, [2, 2]))
    assert_close(agent.actors.networks["crew"].variables[-1], -0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"beta_1": 2}, "Adam.beta_1"), ({"amsgrad": "False"}, "True or False"), ({"use_ema": True}, "ema_overwrite")],
)
def test_a_setting_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        UpdateRule(keras.optimizers.Adam(**options))
