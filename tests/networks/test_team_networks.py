import random

import keras
import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.agents.algorithms import assert_same, changed, values
from tests.agents.by_hand import ECHO, choice, crew, frames, linear, raw
from tests.reference import assert_close
from tests.xla import compilations
from tf_marl import specs
from tf_marl._errors import UsageError
from tf_marl.environments import Spread
from tf_marl.networks import (
    Architecture,
    Care,
    Film,
    ImageEncoder,
    Memory,
    Mlp,
    ModelSpec,
    MultiHead,
    SoftModularization,
    TaskEmbedding,
    TeamNetworks,
)
from tf_marl.optim import GradNorm, Updater, UpdateRule
from tf_marl.teams import Group, Team

SMALL = Mlp([8], "tanh")
TASK_MODELS = [
    TaskEmbedding(SMALL, size=3),
    MultiHead(SMALL),
    Film(SMALL),
    SoftModularization(SMALL, depth=2, modules=2, width=8),
    Care(SMALL, encoders=2, width=4),
]
each_task_model = pytest.mark.parametrize("model", TASK_MODELS, ids=lambda model: type(model).__name__)


def outputs(networks, outer=(1, 1), **fields):
    step = frames(networks.team.time_step_spec(), outer, **fields)
    return networks(networks.inputs(step.step_type, step.observation))


def team_seeing(observation):
    return Team({"crew": Group(("a", "b"), observation, choice(2))})


@pytest.mark.parametrize(
    ("view", "state", "name", "expected"),
    [
        ("local", 2, "crew", [[1], [0]]),
        ("state", 2, "team", [[7, 8]]),
        ("agent", 2, "crew", [[7, 8, 1], [7, 8, 0]]),
        ("state", None, "team", [[1, 0, 0, 1]]),
    ],
)
def test_a_view_holds_the_state_or_else_the_living_agents_observations(view, state, name, expected):
    networks = TeamNetworks(crew(2, state=state), raw(ECHO), len(expected[0]), view=view)
    given = {"state": [[[7, 8]]]} if state else {}
    assert_close(outputs(networks, observation=[[[1, np.nan]]], alive=[[[1, 0]]], **given)[name][0, 0], expected)


def test_numbers_are_normalised_and_clipped_and_categories_are_one_hot():
    team = team_seeing({"mode": choice(3, start=-1), "size": tf.TensorSpec([1], tf.float64)})
    networks = TeamNetworks(team, Architecture(ECHO), 4)
    seen = frames(team.time_step_spec(), [3, 1], size=[8, 12, 1000], alive=[1, 1, 0])
    networks.observe(seen.observation, tf.ones([3, 1], tf.bool))
    got = outputs(networks, size=[[[14, 1e6]]], mode=[[[-1, 1]]])["crew"][0, 0]
    assert_close(got, [[2, 1, 0, 0], [10, 0, 0, 1]])


def test_an_image_is_scaled_to_one_and_goes_through_the_users_encoder():
    def flatten(shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Flatten()])

    networks = TeamNetworks(team_seeing(tf.TensorSpec([1, 2, 1], tf.uint8)), raw(ECHO, image_encoder=flatten), 2)
    assert_close(outputs(networks, observation=[[[[[51, 255]]]]])["crew"][0, 0], [[0.2, 1]] * 2)


@pytest.mark.parametrize("view", ["local", "state"])
@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_an_image_without_bounds_is_standardised_by_channel(view, scale):
    def flatten(shape):
        return keras.Sequential([keras.Input(shape), keras.layers.Flatten()])

    image = specs.ImageSpec([1, 1, 2], tf.float32, -np.inf, np.inf, "CHW")
    team = Team({"crew": Group(("a",), image, choice(2))})
    networks = TeamNetworks(team, raw(ECHO, image_encoder=flatten), 2 + (view == "state"), view=view)
    seen = frames(team.time_step_spec(), observation=scale * np.array([[[[[[8, 12]]]]]]), outer=[1, 1])
    networks.observe(seen.observation, tf.ones([1, 1], tf.bool))
    (got,) = outputs(networks, observation=scale * np.array([[[[[[14, 9]]]]]])).values()
    assert_close(got[0, 0, 0, :2], [2, -0.5])


def test_a_large_image_is_halved_down_to_a_small_one():
    assert ImageEncoder(2, 5)((84, 30, 3)).layers[-3].output.shape == (None, 6, 2, 4)


@pytest.mark.parametrize(("share", "agent_id", "distinct"), [(False, True, 3), (True, True, 3), (True, False, 1)])
def test_agents_differ_by_their_weights_or_their_ids(share, agent_id, distinct):
    networks = TeamNetworks(crew(3), Architecture(SMALL, share_weights=share, agent_id=agent_id), 1)
    assert len(np.unique(outputs(networks, observation=1)["crew"].numpy().round(5))) == distinct
    assert networks.trainable_variables[-1].shape == ([1] if share else [3, 1])


@pytest.mark.parametrize("size", [1, 2])
def test_a_target_is_a_copy_that_only_following_moves(size):
    networks = TeamNetworks(crew(size), raw(linear(1.0, 1.0)), 1)
    target = networks.target()
    assert len(networks.trainable_variables) == 2 and not target.trainable_variables
    for variable in networks.trainable_variables:
        variable.assign(5 * variable)
    assert_close(outputs(target, observation=1)["crew"], 2)
    target.follow(networks, 0.25)
    assert_close(outputs(target, observation=1)["crew"], 4)


def test_the_seed_fixes_the_weights_and_pythons_generator_is_left_alone():
    state = random.getstate()
    one, same, other = (TeamNetworks(crew(2), Architecture(SMALL), 2, seed=seed) for seed in (1, 1, 2))
    assert_same(one.variables, values(same.variables))
    assert any(changed(one.variables, values(other.variables))) and random.getstate() == state


def test_normalised_layers_equal_keras_layer_normalisation_then_dense():
    model, generator = Mlp([7], "tanh", layer_norm=True, input_norm=True)(ModelSpec(5, 3)), np.random.default_rng(0)
    model.set_weights([generator.normal(size=x.shape) for x in model.weights])
    plain = keras.Sequential([keras.Input([5])])
    for width, activation in (7, "tanh"), (3, None):
        plain.add(keras.layers.LayerNormalization(epsilon=1e-5))
        plain.add(keras.layers.Dense(width, activation))
    plain.set_weights(
        [x if x.shape == y.shape else x.T for x, y in zip(model.get_weights(), plain.weights, strict=True)]
    )
    inputs = 100 + specs.sample(tf.TensorSpec([4, 5]))
    assert_close(model(inputs), plain(inputs), 1e-3)


@pytest.mark.slow
@each_task_model
@pytest.mark.parametrize(
    ("tasks", "share_weights", "memory"),
    [((), False, None), (("x", "y", "z"), True, None), (("x", "y", "z"), False, Memory("gru", 3))],
    ids=["no_tasks", "shared", "separate_with_memory"],
)
def test_task_models_tell_tasks_apart_and_train_every_weight_when_compiled(model, tasks, share_weights, memory):
    networks = TeamNetworks(crew(2, 2, tasks=tasks), Architecture(model, memory, share_weights=share_weights), 2)
    seen = np.random.default_rng(0).normal(size=[1, 3, 2, 2])

    # Only a traced call runs the agents' own weights side by side.
    @tf.function(autograph=False)
    def run():
        with tf.GradientTape() as tape:
            got = outputs(networks, [3, 3], observation=seen, **({"task_id": [0, 1, 2]} if tasks else {}))["crew"]
            loss = tf.reduce_sum(tf.sin(got))
        return got, tape.gradient(loss, networks.trainable_variables)

    (got, gradients), (eager, _) = run(), run.python_function()
    assert_close(got, eager)
    assert len(np.unique(got.numpy().round(5), axis=0)) == (3 if tasks else 1)
    assert all(np.isfinite(gradient).all() and np.any(gradient) for gradient in gradients)


@pytest.mark.parametrize("combiner", [None, GradNorm()], ids=["plain", "gradnorm"])
def test_no_head_gets_another_tasks_gradient_and_an_absent_task_gives_no_nan(combiner):
    def heads_after(targets):
        network = TeamNetworks(crew(tasks=("x", "y", "z")), Architecture(MultiHead(SMALL)), 1)["crew"]
        model, task_ids = network.stages[-1].model, tf.constant([0, 2, 0, 2])
        inputs, kernel = (
            tf.concat([tf.ones([4, 1]), tf.one_hot(task_ids, 3)], 1),
            model.get_layer("per_task_heads").kernel,
        )
        before, rule = kernel.numpy(), UpdateRule(keras.optimizers.SGD(0.1), None, combiner)
        stats = Updater(model.trainable_variables, rule, tasks=3).fit(
            lambda rows: tf.square(model(rows[0])[:, 0] - rows[1]), (inputs, tf.constant(targets)), tf.ones(4), task_ids
        )
        assert all(np.isfinite(x).all() for x in tree.flatten([stats, values(model.variables)]))
        return kernel.numpy() - before

    one, other = heads_after([1.0, 1, 1, 1]), heads_after([1.0, 50, 1, 50])
    assert np.any(one[:, 0]) and not np.any(one[:, 1]) and not np.allclose(one[:, 2], other[:, 2])
    assert_close(one[:, 0], other[:, 0])


def test_care_takes_a_description_of_each_task():
    model = Care(SMALL, 2, 4, descriptions=[[1, 0], [1, 0], [0, 1]])
    got = model(ModelSpec(4, 1, tasks=3))(np.float32(np.c_[np.ones(3), np.eye(3)])).numpy()
    assert got[0] == pytest.approx(got[1]) and got[0] != pytest.approx(got[2])
    with pytest.raises(UsageError, match="3 descriptions for 2 tasks"):
        model(ModelSpec(4, 1, tasks=2))


@pytest.mark.parametrize("share_weights", [False, True])
def test_an_image_encoder_is_a_component_with_its_own_combiner_state(share_weights):
    architecture = Architecture(SMALL, image_encoder=ImageEncoder(2, 3), share_weights=share_weights)
    network = TeamNetworks(team_seeing(tf.TensorSpec([3, 3, 1])), architecture, 1)["crew"]
    for variables in network.working().trainable_variables, network.trainable_variables:
        sizes = [
            len(Updater(trained, UpdateRule(keras.optimizers.SGD(), combiner=combiner), tasks=2).variables)
            for trained, combiner in [(variables, None), (variables[-2:], GradNorm()), (variables, GradNorm())]
        ]
        assert sizes[2] - sizes[0] == 2 * (sizes[1] - sizes[0]) > 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Architecture(Mlp), "must be a factory"),
        (lambda: Architecture(keras.layers.Dense(2)), "must be a factory"),
        (lambda: Architecture(memory="gru"), r"Memory\(\)"),
        (lambda: Memory("rnn"), "Unknown cell"),
        (lambda: Memory(chunk_length=0), "chunk_length"),
        (lambda: Mlp(64), "list the layers' widths"),
        (lambda: Mlp(activation="rellu"), "Did you mean 'relu'"),
        (lambda: TeamNetworks(crew(), Architecture(lambda spec: None), 2), "must return a Keras model"),
        (lambda: TeamNetworks(crew(), Architecture(lambda spec: keras.layers.Dense(3)), 2), r"\(None, 2\)"),
        (lambda: TeamNetworks(crew(), Architecture(), 2, view="global"), "Unknown view"),
        (lambda: TeamNetworks(team_seeing(choice(10**9)), Architecture(), 2), "categories"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@pytest.mark.slow
def test_differentiating_separate_weights_through_a_reduction_compiles_once():
    team = Spread().team
    networks = TeamNetworks(team, Architecture(Mlp([4], layer_norm=True)), 1)
    inputs = networks.inputs(tf.ones([2, 1], tf.int32), specs.sample(team.time_step_spec().observation, 0, [2, 1]))

    def gradients():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(networks(inputs)["agent"]))
        return tape.gradient(loss, networks.trainable_variables)

    compiled = tf.function(gradients, jit_compile=True, autograph=False)
    compiled()
    for variable in networks.trainable_variables:
        variable.assign_add(0.1 * tf.ones_like(variable))
    assert compilations(compiled) == 0
    for got, want in zip(compiled(), gradients(), strict=True):
        assert_close(got, want, 1e-4)
