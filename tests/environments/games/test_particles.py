import gin
import numpy as np
import pytest
import tensorflow as tf
import tree
from mpe2 import simple_spread_v4
from scipy import stats

from tests.reference import assert_close, cases
from tf_marl import UsageError, rng, specs
from tf_marl.environments import Reference, SpeakerListener, Spread

SEED = rng.as_seed(0)
SCENARIOS = {"simple_spread": Spread, "simple_reference": Reference, "simple_speaker_listener": SpeakerListener}


def by_agent(env, by_group):
    return {agent: by_group[group][0, index] for agent in env.team.agents for group, index in [env.team.locate(agent)]}


def seen(env, state):
    return by_agent(env, {name: fields["observation"] for name, fields in env.observe(state)["groups"].items()})


def placed(env, agents, landmarks):
    state = env.reset(SEED)
    movers = np.float32([agents])[:, -state.position.shape[1] :]
    return state._replace(position=tf.constant(movers), landmarks=tf.constant(np.float32([landmarks])))


def play(env, state, actions):
    action = {
        name: tf.cast(np.array([[actions[agent] for agent in group.agents]]), group.action.dtype)
        for name, group in env.team.groups.items()
    }
    return env.step(state, action, SEED)


@cases("mpe_spread")
def test_an_episode_matches_mpe2_and_its_state_is_the_joined_observations(case):
    params, inputs, expected = case["params"], case["inputs"], case["expected"]
    env = SCENARIOS[params["scenario"]](continuous=params["continuous_actions"])
    assert list(env.team.agents) == params["agents"]
    assert env.team.state is None
    state = placed(env, inputs["agent_positions"], inputs["landmark_positions"])
    if "goal_landmark" in inputs:
        state = state._replace(goal=tf.constant([[goal for goal in inputs["goal_landmark"][::-1] if goal is not None]]))
    for t in range(26):
        observations = seen(env, state)
        for agent, observation in observations.items():
            assert_close(observation, expected["observations"][agent][t], 1e-4)
        assert_close(np.concatenate(list(observations.values())), expected["state"][t], 1e-4)
        if t < 25:
            state, reward, terminated, truncated = play(env, state, {k: v[t] for k, v in inputs["actions"].items()})
            for agent, earned in by_agent(env, reward).items():
                assert_close(earned, expected["rewards"][agent][t], 1e-4)
            assert (terminated, bool(truncated)) == (expected["terminated"][t], expected["truncated"][t])


@pytest.mark.parametrize("agents", [1, 7])
def test_spread_matches_mpe2_for_other_teams_and_settings(agents):
    theirs = simple_spread_v4.parallel_env(N=agents, local_ratio=0.2, max_cycles=6)
    theirs.reset(seed=1)
    world = theirs.unwrapped.world
    env = Spread(agents=agents, local_ratio=0.2, episode_length=6)
    state = placed(env, *([thing.state.p_pos for thing in things] for things in (world.agents, world.landmarks)))
    for moves in np.random.default_rng(0).integers(5, size=[6, agents]):
        actions = dict(zip(env.team.agents, moves, strict=True))
        observations, rewards, _, truncations, _ = theirs.step(actions)
        state, reward, _, truncated = play(env, state, actions)
        assert_close(tree.flatten(seen(env, state)), tree.flatten(observations), 1e-4)
        assert_close(tree.flatten(by_agent(env, reward)), tree.flatten(rewards), 1e-4)
        assert bool(truncated) == truncations["agent_0"]


def test_episodes_start_with_independent_uniform_places_and_goals():
    state = Reference(batch_size=4000).reset(SEED)
    places = np.concatenate([state.position, state.landmarks], axis=1).reshape([4000, -1])
    assert stats.kstest(places.ravel(), stats.uniform(-1, 2).cdf).pvalue > 0.001
    assert stats.chisquare(np.bincount(state.goal.numpy() @ [1, 3], minlength=9)).pvalue > 0.001
    assert np.abs(np.corrcoef(np.hstack([places, state.goal]).T) - np.eye(12)).max() < 0.06


def test_agents_in_the_same_place_collide_and_stay_finite():
    env = Spread(agents=2, local_ratio=1.0)
    outcome = play(env, placed(env, np.zeros([2, 2]), np.ones([2, 2])), {"agent_0": 0, "agent_1": 0})
    assert_close(outcome.state.velocity, 0)
    assert_close(outcome.reward["agent"], [[-1, -1]])


def test_the_graph_does_not_grow_with_the_agents():
    def operations(env):
        def step(seed):
            return env.observe(env.step(env.reset(seed), specs.zeros(env.action_spec(), [1]), seed).state)

        graph = tf.function(step, autograph=False).get_concrete_function(SEED).graph
        return sum(operation.type not in ("Const", "Fill") for operation in graph.get_operations())

    assert operations(Spread(agents=48)) == operations(Spread(agents=3))


@pytest.mark.parametrize("make", SCENARIOS.values())
def test_a_picture_shows_the_agents_where_they_are(make):
    env = make()
    state = env.reset(SEED)
    top_right = state._replace(position=0 * state.position + 0.8, landmarks=0 * state.landmarks - 0.8)
    picture = env.render(top_right)
    assert (picture.dtype, picture.shape) == (np.uint8, (256, 256, 3))
    drawn = (picture < 255).any(axis=-1).reshape([2, 128, 2, 128]).any(axis=(1, 3))
    assert drawn.tolist() == [[False, True], [True, False]]
    assert len(np.unique(picture[:128].reshape([-1, 3]), axis=0)) > 2, "The edges are not smoothed."
    strayed = env.render(top_right._replace(position=top_right.position + 5))
    np.testing.assert_array_equal(strayed[128:], picture[128:])


def test_gin_configures_an_environment():
    gin.parse_config("Spread.agents = 5")
    assert Spread().team.agents[-1] == "agent_4"


@pytest.mark.parametrize(
    "arguments", [{"batch_size": 0}, {"agents": 2.5}, {"continuous": "no"}, {"episode_length": 0}, {"local_ratio": 2}]
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        Spread(**arguments)
