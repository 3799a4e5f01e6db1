import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.reference import assert_close
from tf_marl import UsageError, environments, rng, specs
from tf_marl.environments import MatrixGame, Outcome, Spread, TaskSet

SEED = rng.as_seed(0)


def built(tasks, batch_size):
    return TaskSet({name: make() for name, make in tasks.items()}, batch_size)


def play(env, policy, steps=10):
    """Each task's mean team sum, and its share of episodes with a success."""
    state, total, success = env.reset(SEED), 0, False
    for t in range(steps):
        seen = env.observe(state)["groups"]["agent"]["observation"].numpy()
        state, reward, _, truncated = env.step(state, {"agent": policy(seen)}, SEED)
        total, success = total + reward["agent"].numpy().sum(-1), success | env.observe(state)["success"].numpy()
        assert np.all(truncated.numpy() == (t == steps - 1))
    return [values.reshape([len(env.team.tasks), -1]).mean(1) for values in (total, success)]


class Counting(MatrixGame):
    """The climbing game's spaces, with another kind of state and of ending."""

    def reset(self, seed):
        return {"steps": tf.zeros([self.batch_size], tf.int32), "noise": [rng.uniform([self.batch_size, 2], seed)]}

    def step(self, state, action, seed):
        steps = state["steps"] + 1
        return Outcome({**state, "steps": steps}, {"agent": state["noise"][0]}, truncated=steps >= 2)


def test_tasks_with_unlike_states_each_step_their_own_block():
    env = TaskSet({"count": Counting(), "climb": MatrixGame(), "count again": Counting()}, batch_size=5)
    assert (env.batch_size, env.team.tasks) == (6, ("count", "climb", "count again"))
    action = {"agent": tf.constant([[2, 2], [2, 2], [0, 0], [1, 1], [2, 2], [2, 2]])}
    first = env.step(env.reset(SEED), action, SEED)
    second = env.step(first.state, action, SEED)
    assert {leaf.shape[0] for leaf in tree.flatten(second.state)} == {6}
    assert env.observe(second.state)["task_id"].numpy().tolist() == [0, 0, 1, 1, 2, 2]
    assert_close(second.reward["agent"][2:4, 0], [11, 7])
    assert len(np.unique(second.reward["agent"].numpy()[[0, 1, 4, 5]])) == 8
    assert not np.any(first.truncated)
    assert second.terminated.numpy().tolist() == (~second.truncated).numpy().tolist() == [0, 0, 1, 1, 0, 0]


def test_tasks_with_like_states_share_their_storage():
    assert len(built(environments.conflicting_tasks(12), 12).reset(SEED)) == 2


def test_resizing_leaves_the_original_alone():
    env = TaskSet({"short": Spread(episode_length=1), "long": Spread()}, 2)
    larger = env.with_batch_size(5)
    assert larger.observe(larger.reset(SEED))["task_id"].numpy().tolist() == [0, 0, 0, 1, 1, 1]
    assert specs.validate(env.observe(env.reset(SEED)), env.time_step_spec().observation) == [2]
    assert env.render(env.reset(SEED)).ndim == 3


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (environments.SpeakerListener, "'a' and 'b' differ in the agents"),
        (lambda: Spread(continuous=True), "'a' and 'b' differ in action.agent"),
        (lambda: TaskSet({"c": Spread()}), "'b' is a task set"),
        (lambda: Spread, "'b' must be an instance"),
    ],
)
def test_a_task_that_does_not_fit_is_named(other, message):
    with pytest.raises(UsageError, match=message):
        TaskSet({"a": Spread(), "b": other()})


def test_a_smaller_task_lacks_the_last_agents_and_entities():
    env, alone = TaskSet({"two": Spread(agents=2), "three": Spread()}), Spread(agents=2)
    seed, action = rng.split(SEED)[0], np.int32([[1, 2, 3], [0, 0, 0]])
    got, want = (
        env.step(env.reset(SEED), {"agent": action}, SEED),
        alone.step(alone.reset(seed), {"agent": action[:1, :2]}, SEED),
    )
    fields = env.observe(got.state)["groups"]["agent"]
    seen = alone.observe(want.state)["groups"]["agent"]["observation"][0]
    assert env.team.groups == Spread().team.groups and fields["alive"].numpy().tolist() == [[1, 1, 0], [1, 1, 1]]
    assert_close(fields["observation"][0], np.pad(np.insert(seen, [8, 8, 10, 10, 12, 12], 0, axis=1), [(0, 1), (0, 0)]))
    assert_close(got.reward["agent"][0], [*want.reward["agent"][0], 0])


def test_no_unit_may_attack_an_enemy_that_its_scenario_lacks():
    env = TaskSet({name: environments.Battle(scenario=name) for name in ("3m", "5m_vs_6m")})
    assert env.team.groups == environments.Battle(scenario="5m_vs_6m").team.groups
    mask = env.observe(env.reset(SEED))["groups"]["ally"]["action_mask"].numpy()
    assert mask[0, :3, :5].all() and not mask[0, :, 8:].any()


def test_an_empty_set_is_refused():
    with pytest.raises(UsageError, match="at least one task"):
        TaskSet({})


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: Spread(2),
        lambda: environments.SpeakerListener(2, continuous=True),
        lambda: environments.Reference(2),
        lambda: MatrixGame(2),
        lambda: built(environments.conflicting_tasks(2), 2),
        lambda: built(environments.team_tasks(), 3),
        lambda: built(environments.steering_tasks(2, agents=2), 2),
        lambda: TaskSet({name: environments.Battle(scenario=name) for name in ("3m", "3s_vs_5z")}),
    ],
)
def test_a_native_environment_meets_its_specs_and_is_the_same_under_xla(make):
    env = make()

    def step(seed, action):
        outcome = env.step(env.reset(seed), action, seed)
        return env.observe(outcome.state), outcome.reward

    action, spec = specs.sample(env.action_spec(), 1, [env.batch_size]), env.time_step_spec()
    compiled = tf.function(step, autograph=False, jit_compile=True)(SEED, action)
    assert specs.validate(compiled, (spec.observation, spec.reward)) == [env.batch_size]
    tree.map_structure(assert_close, compiled, step(SEED, action))


def test_conflicting_tasks_have_the_stated_random_and_best_returns():
    env, scales = built(environments.conflicting_tasks(), 8000), np.geomspace(1, 10, 4)
    goals = np.float32([[0.8, 0], [0, 0.8], [-0.8, 0], [0, -0.8]]).repeat(2000, axis=0)[:, None]
    returns, success = play(env, lambda seen: np.clip((goals - seen) / 0.2, -1, 1))
    np.testing.assert_allclose([*returns / scales, returns.mean()], [-1.23] * 4 + [-5.5], rtol=0.03)
    assert success.min() == 1
    random = np.random.default_rng(0)
    returns, success = play(env, lambda seen: np.float32(random.uniform(-1, 1, seen.shape)))
    np.testing.assert_allclose([*returns / scales, returns.mean()], [-8.5] * 4 + [-38.0], rtol=0.02)
    assert success.max() < 0.05


def test_conflicting_tasks_pull_a_shared_action_in_opposite_directions():
    env, action = built(environments.conflicting_tasks(2), 400), tf.zeros([400, 1, 2])
    with tf.GradientTape() as tape:
        tape.watch(action)
        reward = env.step(env.reset(SEED), {"agent": action}, SEED).reward["agent"]
    first, last = tape.gradient(reward, action).numpy().reshape([2, 200, 2]).mean(1)
    assert_close(last / 10, -first, 0.01)
    assert first[0] > 0.19


def test_team_tasks_have_the_stated_random_and_best_returns():
    env = built(environments.team_tasks(), 9000)
    wants_blue = np.array([[0, 0], [0, 1], [1, 0]], bool).repeat(3000, axis=0)[..., None]

    def shortest_path(seen):
        x, y = np.where(wants_blue, seen[..., 2:4], seen[..., :2]).transpose([2, 0, 1])
        return np.int32(np.select([x < 0, x > 0, y < 0, y > 0], [1, 2, 3, 4]))

    returns, success = play(env, shortest_path)
    np.testing.assert_allclose(returns, 12.8, rtol=0.03)
    assert success.min() == 1
    random = np.random.default_rng(0)
    returns, success = play(env, lambda seen: random.integers(5, size=seen.shape[:2], dtype=np.int32))
    np.testing.assert_allclose(returns, -6.4, rtol=0.03)
    assert success.max() < 0.05


@pytest.mark.long
@pytest.mark.parametrize("agents", [1, 3])
def test_a_script_that_knows_each_steering_task_succeeds_and_one_that_knows_the_first_does_not(agents):
    env, task = built(environments.steering_tasks(agents=agents), 1200), np.arange(1200)[:, None] // 100

    def script(known):
        def act(seen):
            velocity, first, second = (seen[..., 0::2] + 1j * seen[..., 1::2]).transpose([2, 0, 1])
            inertia = np.choose(known % 3, [0, 0.5, 0.8])
            push = (1.5 * np.where(known % 2, second, first) - 3 * inertia * velocity) / (1 - inertia)
            push *= np.exp(-2j * np.pi * known / 12) / np.maximum(np.abs(push), 1)
            return np.float32(np.stack([push.real, push.imag], axis=-1))

        return act

    returns, success = play(env, script(task), steps=20)
    assert success.min() > 0.95
    np.testing.assert_allclose(returns / agents / np.repeat([0.1, 1, 10, 100], 3), 15.5, rtol=0.15)
    assert play(env, script(0 * task), steps=20)[1][3:10].max() < 0.05
