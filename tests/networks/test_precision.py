import keras
import numpy as np
import pytest

from tf_marl import UsageError, agents, environments, networks
from tf_marl.drivers import Driver


@pytest.fixture
def dtype_policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


def trained(network):
    env = environments.Spread(batch_size=2)
    agent = agents.Happo(env.time_step_spec(), env.action_spec(), network=network, epochs=1, minibatches=1)
    return agent, agent.train(Driver(env, agent.collect_policy, 3).run())


@pytest.mark.slow
def test_keras_mixed_precision_trains_with_float32_weights(dtype_policy, eager):
    dtype_policy("mixed_bfloat16")
    model = networks.Film(networks.Mlp((4,), layer_norm=True))
    agent, result = trained(networks.Architecture(model, networks.Memory(size=3)))
    assert result.extra["actor_grad_norm"] > 0
    assert {x.dtype.name for x in agent.trainable_variables} == {"float32"}


def test_bfloat16_products_are_close_to_float32_ones_and_not_equal():
    spec, rows = networks.ModelSpec(5, 2), np.random.default_rng(0).normal(size=(9, 5)).astype("f")
    exact, rough = networks.Mlp((8, 8))(spec), networks.Mlp((8, 8), bfloat16=True)(spec)
    rough.set_weights(exact.get_weights())
    assert 1e-5 < np.abs(exact(rows) - rough(rows)).max() < 0.05


def test_weights_in_low_precision_are_refused(dtype_policy):
    dtype_policy("bfloat16")
    with pytest.raises(UsageError, match="mixed_bfloat16"):
        trained(networks.Architecture(networks.Mlp((4,))))
