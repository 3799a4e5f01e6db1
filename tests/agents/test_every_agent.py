"""Faults that any algorithm could have, ruled out for each."""

import gc

import gin
import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
import tree

from tests.agents.algorithms import (
    ONE_OF_EACH_CLASS,
    actions_of,
    actor_networks,
    assert_same,
    build,
    changed,
    each_class,
    values,
)
from tests.agents.awkward import Awkward, collect
from tests.agents.by_hand import ECHO, box, choice, crew, frames, linear, time_step
from tests.marks import long, slow
from tests.reference import assert_close
from tests.xla import compilations
from tf_marl import agents, compilation, networks, specs
from tf_marl._errors import NonFiniteError, UsageError
from tf_marl.drivers import Driver
from tf_marl.networks import Memory
from tf_marl.ops.arrays import where
from tf_marl.replay import ReplayBuffer
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

pytestmark = pytest.mark.usefixtures("eager")


def pair(name):
    return crew(2, 2, box(2.0) if actions_of(name) == "continuous" or name == "hasac" else choice(2))


def noise(agent, seed=0, **fields):
    """Eight rows of a `pair`'s experience, with random observations, actions and rewards."""
    outer, spec = [8, agent.train_sequence_length or 3], agent.training_data_spec
    drawn = specs.sample(spec, seed, outer)
    given = {"observation": drawn.observation["groups"]["crew"]["observation"], "action__crew": drawn.action["crew"]}
    given |= {"reward__crew": drawn.reward["crew"]}
    given |= {"log_probability": -0.7} if agent.collect_policy.emit_log_probability else {}
    return frames(spec, outer, **given | fields)


def undelayed(name):
    return {"policy_delay": 1} if name == "hatd3" else {}


@pytest.mark.slow
def test_the_awkward_team_meets_every_kind_of_event():
    env = Awkward()
    rollout = collect(env, build("happo", env), steps=6)
    scouts, arms = (rollout.observation["groups"][name] for name in ("scouts", "arms"))
    real = ~rollout.is_boundary()[..., None]
    assert set(rollout.discount[rollout.is_last()].numpy()) == {0, 1}
    assert set(scouts["terminated"][real & ~scouts["alive"]].numpy()) == {False, True}
    assert np.any(~arms["alive"][:, 0] & arms["alive"][:, 1]) and not np.all(scouts["action_mask"][scouts["alive"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in [*ONE_OF_EACH_CLASS, "haa2c", "ippo", "iql"]),
        ("happo", {"memory": Memory("gru", 2, 3)}),
        ("vdn", {"memory": Memory("lstm", 2, 2, 1)}),
    ],
)
def test_dead_slots_do_not_leak(name, changes):
    env = Awkward(actions_of(name), state=True)
    clean, dirty = (build(name, env, **changes) for _ in range(2))
    experience = collect(env, clean, steps=5)
    junk = specs.sample(clean.training_data_spec, 1, experience.step_type.shape)
    junk = tree.map_structure(lambda leaf: 1e3 * leaf if leaf.dtype.is_floating else leaf, junk)
    spoilt, real = tree.map_structure(lambda leaf: leaf, experience), ~experience.is_boundary()[..., None]
    terminal = np.pad(experience.discount[:, :-1, None] == 0, [(0, 0), (1, 0), (0, 0)])
    for group, fields in spoilt.observation["groups"].items():
        for key in {"observation", "action_mask"} & set(fields):
            fields[key] = where(fields["alive"] & ~terminal, fields[key], junk.observation["groups"][group][key])
        for mine, other in zip(*((x.action, x.reward, x.policy_info) for x in (spoilt, junk)), strict=True):
            if not (mine is spoilt.policy_info and "memory" in changes):
                mine[group] = where(fields["alive"] & real, mine[group], other[group])
    assert clean.train(experience).loss == dirty.train(spoilt).loss
    assert_same(dirty.variables, values(clean.variables))


def with_statistics(spec):
    layers = keras.layers
    hidden = [layers.Dense(4), layers.BatchNormalization(momentum=0.5), layers.Dropout(0.3)]
    return keras.Sequential([keras.Input([spec.inputs]), *hidden, layers.Dense(spec.outputs)])


@pytest.mark.slow
@each_class
def test_an_agent_that_is_absent_for_a_whole_batch_does_not_change_despite_momentum_decay_and_batch_statistics(name):
    optimizer = keras.optimizers.Adam(0.01, weight_decay=0.1)
    agent = build(name, pair(name), model=with_statistics, optimizer=optimizer, **undelayed(name))
    agent.train(noise(agent))
    variables = actor_networks(agent)["crew"].variables
    before = values(variables)
    agent.train(noise(agent, 1, alive=[[[1, 0]]]))
    assert not np.array_equal(variables[0][0], before[0][0])
    np.testing.assert_equal([x[1] for x in values(variables)], [x[1] for x in before])


@pytest.mark.slow
@each_class
def test_a_nan_reward_names_the_agent_and_the_field_and_leaves_all_state_finite(name):
    agent = build(name, pair(name))
    reward = np.zeros([8, 1, 2])
    reward[5, 0, 1] = np.nan
    with pytest.raises(NonFiniteError, match="reward of agent 'b'"):
        agent.train(noise(agent, reward__crew=reward))
    assert all(np.isfinite(value).all() for value in values(agent.variables))
    assert np.isfinite(agent.train(noise(agent)).loss)


@pytest.mark.slow
@each_class
def test_observations_of_a_million_and_a_saturated_actor_give_finite_losses_and_gradients(name):
    # QMIX multiplies by two outputs of its hypernetwork, and float32 cannot hold the square of the product.
    value_network = {"normalize_observations": name in ("qmix", "pqn")}
    agent = build(
        name, pair(name), model=linear(0.01, 20.0), normalize_observations=False, critic_network=value_network
    )
    stats = agent.train(noise(agent, observation=1e6)).extra
    assert all(np.isfinite(x).all() for x in tree.flatten([stats, values(agent.variables)]))
    assert any(key.endswith("grad_norm") for key in stats)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["happo", "hatrpo", "had3qn", "hasac", "hatd3"])
def test_a_later_agent_answers_the_new_policy_of_an_earlier_one_unless_updates_are_simultaneous(name):
    def trained(order):
        agent = build(name, pair(name), order=order, optimizer=keras.optimizers.Adam(0.3))
        agent.train(noise(agent))
        return actor_networks(agent).trainable_variables[0].numpy()

    sequential, simultaneous = trained("fixed"), trained("simultaneous")
    if name != "hatd3":  # MATD3's first agent meets replayed actions.
        np.testing.assert_array_equal(sequential[0], simultaneous[0])
    assert not np.allclose(sequential[1], simultaneous[1], atol=1e-7, rtol=0)


@pytest.mark.slow
@each_class
@pytest.mark.parametrize("share_weights", [False, True], ids=["separate", "shared"])
def test_networks_are_in_training_mode_only_in_updates(name, share_weights):
    agent = build(name, pair(name), model=with_statistics, share_weights=share_weights)
    experience, step = noise(agent), time_step(pair(name), 4, observation=1)

    def moving_means():
        # With separate weights, there is one for each agent.
        return [row for x in agent.variables if "moving_mean" in x.name for row in x.numpy().reshape(-1, 4)]

    assert agent.loss(experience).loss == agent.loss(experience).loss
    state = agent.collect_policy.get_initial_state(4)
    tree.map_structure(np.testing.assert_array_equal, *(agent.collect_policy.action(step, state, 0) for _ in range(2)))
    assert moving_means() and not np.any(moving_means())
    agent.train(experience)
    # HATRPO's actors never are, since its line search must measure the policy that acts.
    idle = (1 if share_weights else 2) if name == "hatrpo" else 0
    assert sum(not np.any(row) for row in moving_means()) == idle


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        long("happo", {"optimizer": keras.optimizers.Lamb(0.01, epsilon=1e-3)}),
        long("mappo", {}),
        slow("vdn", {}),
        long("hatd3", {}),
    ],
)
def test_a_model_with_batch_statistics_and_dropout_compiles(name, changes):
    agent = build(name, pair(name), model=with_statistics, **changes)
    variables, experience = actor_networks(agent)["crew"].variables, noise(agent)
    with compilation.mode("xla"):
        before = values(variables)
        agent.train(experience)
        assert compilations(lambda: [agent.train(experience) for _ in range(3)]) == 0
    assert all(changed(variables, before)[2:])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH_CLASS if name != "hatrpo"])
@pytest.mark.parametrize("decay", ["decay_steps", "schedule"])
def test_every_network_stops_when_its_learning_rate_has_fallen_to_zero(name, decay):
    schedule = keras.optimizers.schedules.PolynomialDecay(0.1, 1, 0.0)
    changes = {"decay_steps": 1} if decay == "decay_steps" else {"optimizer": keras.optimizers.Adam(schedule)}
    agent = build(name, pair(name), **changes, **undelayed(name))
    variables = [x for x in agent.trainable_variables if "kernel" in x.name]
    for expected in True, False:
        before = values(variables)
        agent.train(noise(agent))
        # In a pair, MAT's decoder has just one earlier action to attend to, so its two queries have no gradient.
        assert sum(changed(variables, before)) == expected * (len(variables) - 2 * (name == "mat"))


@pytest.mark.slow
@each_class
def test_training_sets_the_observation_normaliser_and_acting_does_not(name):
    team = pair(name)
    agent = build(name, team, model=ECHO)
    agent.train(noise(agent, observation=[8, 12] * 4))
    networks, step = actor_networks(agent), time_step(team, observation=14)
    for policy in agent.policy, agent.collect_policy:
        policy.action(step, policy.get_initial_state(1))
    frame = frames(team.time_step_spec(), [1, 1], observation=14)
    assert_close(networks.inputs(frame.step_type, frame.observation)["crew"].vector, 2)


MANY = BoundedTensorSpec([13], tf.int32, 0, 1)
ON_POLICY = "happo, haa2c, hatrpo, mat, mappo and ippo"


@pytest.mark.parametrize(
    ("name", "actions", "problem", "able"),
    [
        (
            "coma",
            [box()],
            "COMA needs discrete actions, but 'a0' has continuous",
            "hatd3, haddpg, matd3, maddpg, sac, hasac, ",
        ),
        ("qmix", [choice(2), box()], "needs discrete actions, but 'a1'", "sac, hasac, "),
        ("had3qn", [(choice(2), box())], "needs discrete actions", "sac, hasac, "),
        ("hatd3", [choice(2)], "needs continuous actions", "qmix, vdn, iql, pqn, had3qn, coma, sac, hasac, "),
        ("hatd3", [choice(2), tf.TensorSpec([1])], "needs continuous actions", ""),
        ("hatd3", [MANY], "needs continuous actions", ""),
        ("hasac", [tf.TensorSpec([1])], "needs finite bounds", ""),
        ("qmix", [MANY], "at most 4,096 combinations .* has 8,192", ""),
    ],
)
def test_a_refused_action_space_names_the_algorithms_that_can_take_the_whole_team(name, actions, problem, able):
    team = Team({f"g{i}": Group((f"a{i}",), tf.TensorSpec([1]), action) for i, action in enumerate(actions)})
    with pytest.raises(UsageError, match=f"{problem}.*: {able}{ON_POLICY}"):
        build(name, team)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("happo", {"order": "randon"}, "Did you mean 'random'"),
        ("happo", {"clip": 0}, "clip"),
        ("happo", {"epochs": 0}, "epochs"),
        ("happo", {"network": "mlp"}, "Expected a"),
        ("happo", {"critic": None}, "must build the critic"),
        ("hatrpo", {"aggregation": "prod"}, "aggregation"),
        ("coma", {"td_lambda": 2}, "td_lambda"),
        ("coma", {"gamma": 1.1}, "gamma"),
        ("qmix", {"mixer": "qmix"}, "mixer"),
        ("qmix", {"epsilon": 2}, "epsilon"),
        ("hasac", {"n_steps": 0}, "n_steps"),
        ("hasac", {"temperature": 0.2}, "Expected a"),
        ("hatd3", {"policy_delay": 0}, "policy_delay"),
    ],
)
def test_bad_arguments_are_refused(name, changes, message):
    with pytest.raises(UsageError, match=message):
        build(name, pair(name), **changes)


def test_qmix_normalises_its_hypernetwork_unless_it_is_given_one():
    def normalised(**settings):
        agent = agents.QLearner(crew().time_step_spec(), crew().action_spec(), **settings)
        return any("scale" in variable.name for variable in agent.trainable_variables)

    assert normalised()
    assert not normalised(hypernetwork=agents.Hypernetwork(networks.Architecture()))


def test_gin_configures_actor_and_critic_apart():
    gin.parse_config(["actor/Mlp.hidden = (3,)", "critic/Mlp.hidden = (5,)"])
    agent = agents.Sac(crew().time_step_spec(), crew().action_spec())
    assert [x.trainable_variables[0].shape[-1] for x in (actor_networks(agent), agent.critic)] == [3, 5]


@pytest.mark.long
def test_a_loop_with_episodes_of_varying_length_and_a_falling_epsilon_neither_compiles_again_nor_grows():
    env = Awkward("discrete")
    agent = build("vdn", env, share_weights=True)
    driver = Driver(env, agent.collect_policy, 4)
    replay = ReplayBuffer(agent.collect_data_spec, 4, 200, window=agent.train_sequence_length, sample_size=8)

    def run(iterations):
        for _ in range(iterations):
            replay.add(driver.run())
            agent.train(replay.sample())
        gc.collect()
        return np.array([len(gc.get_objects()), psutil.Process().memory_info().rss])

    with compilation.mode("xla"):
        run(1)
        assert compilations(lambda: run(15)) == 0
        before = run(5)
        assert np.all(run(150) - before < [150, 10e6])
