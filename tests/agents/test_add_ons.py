"""The shipped auxiliary losses, and a critic that shares the actors' image encoders."""

import dataclasses
import functools

import gin
import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.agents.algorithms import actions_of, actor_networks, build, changed, values
from tests.agents.awkward import Awkward, collect, task_set
from tests.reference import assert_close
from tf_marl import UsageError, compilation, rng
from tf_marl.agents import Actors, Autoencoder, DeepMdp, Distral, HipBmdp, QCritic, Sac, Sample
from tf_marl.distributions import ActionSpace, ActionValues, Deterministic, Squashed, Stochastic
from tf_marl.networks import Architecture, ImageEncoder, Mlp, VectorEncoder
from tf_marl.specs import BoundedTensorSpec

pytestmark = pytest.mark.usefixtures("eager")
LOG_3 = np.log(3)


def sample(**fields):
    """One move."""
    given = {name: tree.map_structure(lambda x: tf.constant(np.float32(x))[None], x) for name, x in fields.items()}
    return Sample(**dict.fromkeys(Sample._fields) | given | {"seed": rng.as_seed(0)})


def with_losses(*losses):
    return functools.partial(Actors, auxiliary=losses)


def test_the_autoencoder_adds_each_leafs_mean_error_and_the_penalty():
    move = sample(observed=(np.ones([2, 2, 1]), np.array([1, 2])), code=np.array([3, 4]), reward=0)
    loss = Autoencoder(weight=2, penalty=0.1)(move, lambda code: tf.constant([[1.0, 1, 1, 3, 1, 6]]))
    assert_close(loss, [2 * (4 / 4 + 16 / 2 + 0.1 * 25 / 2)])


MOVE = {"code": np.array([1, 2]), "action": np.array([5]), "next_code": np.array([2, 1]), "reward": 1 - np.e}


def dynamics(given):
    """The next code is the code plus (3, 4) in the second task, and its vector lies 7 from the first task's."""
    second = given[:, -1:]
    return tf.concat([given[:, :2] + second * [3.0, 4.0], tf.ones_like(second), 7 * second], axis=-1)


def test_deepmdp_adds_the_errors_of_the_next_code_and_of_the_squashed_reward():
    assert_close(DeepMdp(weight=0.5)(sample(**MOVE, task=np.array([1, 0])), dynamics), [0.5 * (2 / 2 + 2**2)])


def test_hipbmdp_also_matches_the_distance_between_tasks_to_that_between_their_predictions():
    loss = HipBmdp(weight=0.5)(sample(**MOVE, task=np.array([1, 0])), dynamics)
    assert_close(loss, [0.5 * (2 / 2 + 2**2 + (7 - 5) ** 2)])


@pytest.mark.parametrize(
    ("head", "own", "distilled", "divergence"),
    [
        (Stochastic(), [0, LOG_3], [0, 0], 0.25 * np.log(0.5) + 0.75 * np.log(1.5)),
        (ActionValues(duelling=False), [0, LOG_3], [0, 0], 0.25 * np.log(0.5) + 0.75 * np.log(1.5)),
        # Both deviations are exp(8 / 2 - 6).
        (Squashed(), [0.2, -0.85], [0, -0.85], (0.2 / np.exp(-2)) ** 2 / 2),
        (Deterministic(), [np.arctanh(0.5)], [0], 0.5**2 / 2),
    ],
)
def test_distral_takes_the_divergence_from_the_distilled_policy(head, own, distilled, divergence):
    is_choice = isinstance(head, Stochastic | ActionValues)
    space = ActionSpace(
        BoundedTensorSpec([], tf.int32, 0, 1) if is_choice else BoundedTensorSpec([], tf.float32, -1, 1)
    )
    own, distilled = (head(space, tf.constant(np.float32([x])), None) for x in (own, distilled))
    assert_close(Distral(weight=3)(sample()._replace(distribution=own), lambda _: distilled), [3 * divergence])


@pytest.mark.slow
def test_the_distilled_policy_acts_alone_as_it_was_trained_to():
    env = task_set()
    agent = build("happo", env, actors=with_losses(Distral(1.0, Mlp([5]))))
    frames = collect(env, agent)
    agent.train(frames)
    distilled = agent.actors.distilled_policy()
    untold = {key: value for key, value in frames.observation.items() if key != "task_id"}
    alone = distilled.evaluate("arms", distilled.networks.inputs(frames.step_type, untold)["arms"])
    trained = agent.actors._distilled.of("arms")(agent.actors.policy.inputs(frames)["arms"], 3, False)
    assert "task_id" not in distilled.time_step_spec.observation
    tree.map_structure(assert_close, alone.mode(), trained.mode())


@pytest.mark.parametrize("shape", [(3, 3, 1), (9, 20, 2), (84, 84, 3)])
def test_a_decoder_gives_an_image_of_any_size(shape):
    move = sample(observed=(np.zeros(shape),), code=np.zeros(4), reward=0)
    assert Autoencoder().build(move)(move.code).shape == [1, np.prod(shape)]


@pytest.mark.parametrize(
    ("loss", "changes", "message"),
    [
        (Autoencoder(), {}, "vector_encoder"),
        (HipBmdp(), {"vector_encoder": VectorEncoder()}, "use `deepmdp`"),
        (Distral(), {}, "needs a task set"),
    ],
)
def test_a_loss_with_nothing_to_work_on_is_refused(loss, changes, message):
    with pytest.raises(UsageError, match=message):
        build("happo", Awkward(actions_of("happo")), actors=with_losses(loss), **changes)


def test_a_loss_that_predicts_the_next_frame_is_warned_of_where_agents_wait(caplog):
    env = Awkward(actions_of("happo"), turns=True)
    build("happo", env, actors=with_losses(DeepMdp()), vector_encoder=VectorEncoder(5, 3))
    assert "`deepmdp` predicts" in caplog.text


def sharing(env, **changes):
    network = Architecture(Mlp([4]), image_encoder=ImageEncoder(2, 8))
    critic = QCritic(network, share_encoder=True)
    return Sac(env.time_step_spec(), env.action_spec(), network=dataclasses.replace(network, **changes), critic=critic)


@pytest.mark.slow
@pytest.mark.parametrize("share_weights", [False, True])
def test_a_shared_encoder_learns_from_the_critic_and_not_from_the_policy(share_weights):
    env = Awkward(images=True, state=True)
    agent = sharing(env, share_weights=share_weights)
    batch, (encoder,) = collect(env, agent), actor_networks(agent)["scouts"].encoder.stages
    assert [id(x) for x in agent.critic["team"].encoder.stages[0].variables] == [id(x) for x in encoder.variables]
    with tf.GradientTape(persistent=True) as tape:
        stats = agent.loss(batch).extra
    for name, reaches in ("actor_loss", False), ("critic_loss", True):
        gradients = tape.gradient(stats[name], encoder.variables, unconnected_gradients="zero")
        assert [np.any(x) for x in gradients] == [reaches] * len(gradients)
    target = agent.q.target["team"].encoder.stages[0].variables
    before = values(target)
    agent.train(batch)
    assert all(changed(target, before)) and all(changed(encoder.variables, values(target)))


def test_there_must_be_an_image_to_share():
    with pytest.raises(UsageError, match="no agent sees an image"):
        sharing(Awkward())


@pytest.mark.slow
def test_a_shift_moves_each_image_by_whole_pixels_in_training_only():
    gin.parse_config("ImageEncoder.shift = 1")
    shift, image = ImageEncoder()((4, 5, 1)).layers[1], np.arange(20, dtype=np.float32).reshape([4, 5])
    images, padded = tf.constant(np.tile(image[None, ..., None], [300, 1, 1, 1])), np.pad(image, 1, "edge")
    wanted = {padded[y : y + 4, x : x + 5].tobytes() for y in range(3) for x in range(3)}
    for shifted in shift, tf.function(shift, jit_compile=True):
        assert {x.tobytes() for x in shifted(images, training=True).numpy()} == wanted
    np.testing.assert_array_equal(shift(images), images)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["graph", "xla"])
def test_shifts_reach_a_compiled_update(mode):
    env = Awkward(images=True)
    plain, shifted = (sharing(env, image_encoder=ImageEncoder(2, 8, shift=shift)) for shift in (0, 1))
    weights = ([x for x in agent.variables if x.dtype == tf.float32] for agent in (shifted, plain))
    for variable, value in zip(*weights, strict=True):
        variable.assign(value)
    batch = collect(env, plain)
    blank = tree.map_structure(lambda x: tf.ones_like(x) * 100 if x.dtype == tf.uint8 else x, batch)
    for frames, alike in (blank, True), (batch, False):
        with compilation.mode(mode):
            losses = [agent.train(frames).extra["critic_loss"] for agent in (plain, shifted)]
        assert np.isclose(*losses) == alike
