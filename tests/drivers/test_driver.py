import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.agents.awkward import Awkward
from tests.agents.by_hand import FIRST, LAST, MID, choice, crew
from tests.environments.scripted import Countdown, noisy
from tests.reference import assert_close
from tests.xla import compilations
from tf_marl import compilation, environments, specs
from tf_marl._errors import NonFiniteError, UsageError
from tf_marl.drivers import Driver
from tf_marl.environments import NativeEnvironment, Outcome
from tf_marl.evaluation import EpisodeTracker
from tf_marl.networks import Architecture, Memory, Mlp
from tf_marl.policies import ActorPolicy, Policy, RandomPolicy
from tf_marl.replay import ReplayBuffer
from tf_marl.trajectories import PolicyStep


class NativeCountdown(NativeEnvironment):
    """The twin of `Countdown`."""

    def __init__(self, team=None, terminates=False, scale=1.0):
        super().__init__(team or crew(action=choice(4)), 2)
        self.terminates, self.scale, [self.group] = terminates, scale, self.team.groups

    def reset(self, seed):
        return tf.zeros([self.batch_size, 1, 1])

    def step(self, state, action, seed):
        over, reward = state[:, 0, 0] == 2, {self.group: self.scale * tf.cast(action[self.group], tf.float32)}
        return Outcome(state + 1, reward, over & self.terminates, over & (not self.terminates))

    def observe(self, state):
        done = (state[..., 0] == 3) & self.terminates
        success = {"success": done[:, 0]} if self.team.reports_success else {}
        return self.team.observation({self.group: state}, alive={self.group: ~done}, **success)


class Counting(Policy):
    """Its action, and its info, is the number of its calls in this episode."""

    def __init__(self, env):
        count = tf.TensorSpec([], tf.int32)
        super().__init__(env.time_step_spec(), env.action_spec(), count, count)

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(dict.fromkeys(self.action_spec, policy_state[:, None]), policy_state + 1, policy_state)


def random_driver(env, steps=6, seed=0):
    return Driver(env, RandomPolicy(env.time_step_spec(), env.action_spec()), steps, seed)


def assert_equal(one, other):
    tree.map_structure(np.testing.assert_array_equal, one, other)


@pytest.mark.slow
@pytest.mark.parametrize("terminates", [False, True])
def test_a_rollout_holds_boundary_rows_and_ends_with_a_frame_that_is_not_stepped(terminates):
    env = NativeCountdown(terminates=terminates)
    driver = Driver(env, Counting(env), steps=6)
    rollout, following = (tree.map_structure(lambda leaf: leaf[0].numpy(), driver.run()) for _ in range(2))
    assert rollout.step_type.tolist() == [FIRST, MID, MID, LAST, FIRST, MID, MID]
    assert rollout.next_step_type.tolist() == [MID, MID, LAST, FIRST, MID, MID, MID]
    assert rollout.observation["groups"]["crew"]["observation"].ravel().tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert rollout.reward["crew"].ravel().tolist() == [0, 1, 2, 0, 0, 1, 0]
    assert rollout.discount.tolist() == [1, 1, not terminates, 1, 1, 1, 1]
    assert following.policy_info.tolist() == [2, 3, 0, 1, 2, 3, 0]
    assert following.observation["groups"]["crew"]["observation"].ravel().tolist() == [2, 3, 0, 1, 2, 3, 0]


@pytest.mark.slow
@pytest.mark.parametrize("terminates", [False, True])
def test_native_and_python_environments_give_the_same_trajectories(terminates):
    with environments.from_gymnasium(lambda: Countdown(terminates=terminates), batch_size=2) as python:
        drivers = [Driver(env, Counting(env), steps=3) for env in (python, NativeCountdown(python.team, terminates))]
        # The last frame falls on each step of an episode in turn.
        for _ in range(4):
            one, other = (driver.run() for driver in drivers)
            assert specs.validate(one, Counting(python).trajectory_spec) == [2, 4]
            assert_equal(one, other)


@pytest.mark.slow
@pytest.mark.parametrize("make", [Awkward, lambda: environments.from_pettingzoo(noisy, batch_size=4)])
def test_one_seed_gives_one_rollout_whose_copies_and_episodes_differ(make, eager):
    one, same, other = (random_driver(make(), 7, seed).run() for seed in (1, 1, 2))
    assert_equal(one, same)
    seen, others = (tree.flatten(next(iter(x.observation["groups"].values()))["observation"])[-1] for x in (one, other))
    starts = seen[one.is_first()]
    assert len(np.unique(starts, axis=0)) == len(starts) >= 8 and not np.array_equal(seen, others)


@pytest.mark.slow
def test_a_rollout_compiles_once_equals_eager_and_resumes_from_a_checkpoint(tmp_path):
    env = Awkward()
    network = Architecture(Mlp([4]), Memory("gru", 2))
    policy = ActorPolicy(env.time_step_spec(), env.action_spec(), network, emit_log_probability=True)
    driver, resumed, later = Driver(env, policy, 2, seed=0), Driver(env, policy, 2, seed=1), []
    driver.run()
    path = tf.train.Checkpoint(driver=driver).write(str(tmp_path / "driver"))
    assert compilations(lambda: later.extend(driver.run() for _ in range(10))) == 0
    tf.train.Checkpoint(driver=resumed).read(path).assert_consumed()
    with compilation.mode("eager"):
        for expected in later[:3]:
            tree.map_structure(assert_close, resumed.run(), expected)


@pytest.mark.slow
def test_a_python_rollout_compiles_once_and_follows_the_mode():
    env, eager_calls = environments.from_gymnasium(Countdown), []

    class Watched(Counting):
        def _action(self, time_step, policy_state, seed):
            eager_calls.append(tf.executing_eagerly())
            return super()._action(time_step, policy_state, seed)

    driver = Driver(env, Watched(env), 6)
    driver.run()
    assert compilations(lambda: [driver.run() for _ in range(3)]) == 0
    assert eager_calls == [False]
    with compilation.mode("eager"):
        driver.run()
    assert eager_calls == [False] + [True] * 7


def test_a_restored_python_driver_starts_episodes_that_it_has_not_seen(tmp_path, eager):
    driver, resumed = (random_driver(environments.from_pettingzoo(noisy), 2) for _ in range(2))
    first = driver.run()
    tf.train.Checkpoint(driver=resumed).read(tf.train.Checkpoint(driver=driver).write(str(tmp_path / "driver")))
    second = resumed.run()
    assert second.step_type[0, 0] == FIRST
    assert not all(map(np.array_equal, tree.flatten(first.observation), tree.flatten(second.observation)))


@pytest.mark.slow
def test_a_nan_reward_from_a_native_environment_names_the_agent_and_the_field():
    with pytest.raises(NonFiniteError, match="reward of agent 'a'"):
        random_driver(NativeCountdown(scale=np.nan)).run()


@pytest.mark.parametrize("time", [1, 2], ids=["inside", "on_the_last_move"])
def test_a_nan_reward_from_a_python_environment_names_the_agent_and_the_field(time):
    def spoil(env, observations, rewards, *rest):
        rewards["scout_1"] = np.nan if env.time == time else 0.0

    with pytest.raises(NonFiniteError, match="reward of agent 'scout_1'"):
        random_driver(environments.from_pettingzoo(lambda: noisy(edit=spoil)), 2).run()


def test_a_shape_that_changes_within_a_python_rollout_names_the_leaf():
    env = environments.from_gymnasium(Countdown)
    step = env.step
    env.step = lambda action: step(action)._replace(discount=np.ones([1, 2], np.float32))
    with pytest.raises(ValueError, match="discount"):
        random_driver(env).run()


def test_observers_get_each_rollout_and_stay_out_of_the_checkpoint(eager):
    env, seen = NativeCountdown(), []
    tracker = EpisodeTracker(env.team, env.batch_size)
    driver = Driver(env, Counting(env), 4, observers=[seen.append, tracker.update])
    assert_equal([driver.run(), driver.run()], seen)
    assert tracker.flush()["episode_length"] == 3
    assert len(driver.variables) == len(Driver(env, Counting(env)).variables)


@pytest.mark.parametrize("native", [False, True])
def test_exactly_the_episodes_that_were_asked_for_are_collected_from_their_start(native, eager):
    python = environments.from_gymnasium(Countdown, batch_size=2)
    env = NativeCountdown(python.team) if native else python
    policy, tracker = Counting(env), EpisodeTracker(env.team, 2)
    buffer = ReplayBuffer(policy.trajectory_spec, 2, capacity=100, window=2, sample_size=64)
    driver = Driver(env, policy, 5, observers=[tracker.update, buffer.add])
    for calls in 1, 2:
        frames = driver.run_episodes(3)
        assert frames.step_type.numpy().tolist() == [
            [FIRST, MID, MID, LAST, FIRST, MID, MID, *[LAST] * 4],
            [FIRST, MID, MID, *[LAST] * 8],
        ]
        assert np.sum(tree.flatten(frames.reward)) == 3 * (0 + 1 + 2)
        assert (int(tracker.env_steps), tracker.flush()["return_team_sum"]) == (9 * calls, 3)
    windows = buffer.sample()
    assert np.all(np.diff(windows.policy_info) == 1)
    with pytest.raises(UsageError, match="had not ended after 2 steps"):
        driver.run_episodes(1, max_steps=2)


def test_mistakes_are_refused():
    env = NativeCountdown()
    with pytest.raises(UsageError, match="steps"):
        random_driver(env, steps=0)
    with pytest.raises(UsageError, match="as `observers="):
        Driver(env, Counting(env), [print])
    with pytest.raises(UsageError, match="list of functions"):
        Driver(env, Counting(env), observers=print)
    with pytest.raises(UsageError, match="needs a tf_marl environment, got Countdown"):
        Driver(Countdown(), Counting(env))
    with pytest.raises(ValueError, match="the policy's action"):
        Driver(Awkward(), Counting(env))
    with pytest.raises(UsageError, match="inside a compiled function"):
        tf.function(random_driver(environments.from_gymnasium(Countdown)).run, autograph=False)()
