import gin
import numpy as np
import pytest
import tensorflow as tf
import tree
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.reference import assert_close
from tf_marl import UsageError, compilation, specs, trajectories
from tf_marl.data_converter import AsNStepTransition, DataContext
from tf_marl.environments import Spread
from tf_marl.replay import ReplayBuffer
from tf_marl.trajectories import StepType, Trajectory

NUMBER = tf.TensorSpec([], tf.int32)
OBSERVATION = {"time": NUMBER, "env": NUMBER, "task_id": specs.BoundedTensorSpec([], tf.int32, 0, 1)}
CONTEXT = DataContext(trajectories.time_step_spec(OBSERVATION), NUMBER, ())
SPEC = CONTEXT.trajectory_spec


@pytest.fixture(autouse=True, scope="module")
def eager():
    with compilation.mode("eager"):
        yield


def rollout(start, steps, episodes=(3, 3), offset=0):
    """Frames `start` to `start + steps` of environments with episodes of the given lengths, which terminate."""
    time, env = np.meshgrid(np.arange(start, start + steps + 1), np.arange(len(episodes)))
    length = np.array(episodes)[:, None]
    now, then = (np.select([t % (length + 1) == 0, t % (length + 1) == length], [0, 2], 1) for t in (time, time + 1))
    observation = {"time": time + offset, "env": env, "task_id": 2 * env // len(episodes)}
    frames = Trajectory(now, observation, -time, (), then, 1.0 * (now != 2), 1.0 * (then != 2))
    for field in frames.action, frames.next_step_type, frames.reward, frames.discount:
        field[:, -1] = 77  # The last frame holds only an observation.
    return tree.map_structure(lambda leaf: leaf.astype(f"{leaf.dtype.kind}4"), frames)


def starts(sample):
    return set(zip(sample.observation["env"][:, 0].numpy(), sample.observation["time"][:, 0].numpy(), strict=True))


@pytest.mark.slow
@given(
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=5),
    window=st.integers(1, 4),
    episodes=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    first=st.integers(0, 3),
)
def test_windows_are_consecutive_and_start_on_exactly_the_real_steps_held(lengths, window, episodes, first):
    buffer, now = ReplayBuffer(SPEC, 2, 17, window=window, sample_size=400), first
    for steps in lengths:
        buffer.add(rollout(now, steps, episodes))
        now += steps
    assert buffer.size == 2 * min(now - first + 1, 8)
    times = range(max(first, now - 7), now - max(window, 2) + 2)
    real = {(env, time) for env, length in enumerate(episodes) for time in times if time % (length + 1) != length}
    assert bool(buffer.ready) == ({env for env, _ in real} == {0, 1})
    if buffer.ready:
        sample = buffer.sample()
        assert starts(sample) == real
        env, time = sample.observation["env"].numpy(), sample.observation["time"].numpy()
        assert np.all(np.diff(time) == 1) and np.all(np.diff(env) == 0)
        for got, whole in zip(tree.flatten(sample), tree.flatten(rollout(0, now, episodes)), strict=True):
            assert np.all((got.numpy() == whole[env, time])[time < now])


def test_starts_are_uniform_with_no_bias_to_the_ends_of_an_episode():
    buffer = ReplayBuffer(SPEC, 2, 26, sample_size=40_000, balance_tasks=False)
    buffer.add(rollout(0, 12, episodes=(2, 5)))
    seen = buffer.sample().observation
    _, counts = np.unique((100 * seen["env"] + seen["time"])[:, 0], return_counts=True)
    assert len(counts) == 8 + 10
    assert stats.chisquare(counts).pvalue > 0.001


def test_a_balanced_sample_has_equal_blocks_in_the_order_of_the_tasks():
    gin.parse_config("ReplayBuffer.sample_size = 99")
    buffer = ReplayBuffer(SPEC, 4, 100)
    buffer.add(rollout(0, 9, episodes=(1, 1, 9, 9)))
    seen = buffer.sample().observation
    assert seen["task_id"][:, 0].numpy().tolist() == [0] * 50 + [1] * 50
    assert set(seen["env"].numpy().ravel()) == {0, 1, 2, 3}


@pytest.mark.parametrize("mode", ["eager", "xla"])
def test_a_fresh_start_ends_the_stored_episode_as_a_time_limit_and_loses_no_step(mode):
    episodes = 9, 4, 3, 9  # At the cut they are in the middle, at the end, at the start, and in the middle.
    buffer = ReplayBuffer(SPEC, 4, 32, window=3, sample_size=1000)
    fresh, carried_on = rollout(0, 4, episodes, offset=100), rollout(4, 4, episodes)
    with compilation.mode(mode):
        buffer.add(rollout(0, 4, episodes))
        buffer.add(tree.map_structure(lambda one, other: np.concatenate([one[:3], other[3:]]), fresh, carried_on))
        sample = buffer.sample()
    assert starts(sample) == {
        *((env, time) for env in (0, 1) for time in (2, 3, 100, 101, 102)),
        *((2, time) for time in (1, 2, 100, 101, 102)),
        *((3, time) for time in range(1, 7)),
    }
    assert np.all(sample.next_step_type[:, :-1] == sample.step_type[:, 1:])
    assert not np.any(sample.reward[sample.is_boundary()])
    now, _, then = tree.map_structure(np.array, AsNStepTransition(CONTEXT, 0.5)(sample))
    for env, want in {0: (StepType.LAST, 1, 1, 4), 1: (StepType.LAST, 1, 0, 4), 3: (StepType.MID, 1.5, 0.5, 5)}.items():
        row = np.argmax((now.observation["env"] == env) & (now.observation["time"] == 3))
        assert (then.step_type[row], then.reward[row], then.discount[row], then.observation["time"][row]) == want


@pytest.mark.slow
def test_a_fused_call_compiles_once_and_agrees_with_eager_on_a_team():
    env = Spread(2)
    spec = DataContext(env.time_step_spec(), env.action_spec(), ()).trajectory_spec
    fused, plain = (ReplayBuffer(spec, 2, 10, sample_size=8) for _ in range(2))

    @compilation.Compiled
    def add_and_sample(frames):
        fused.add(frames)
        return fused.sample()

    for start in range(0, 8, 2):
        frames = specs.sample(spec, start, [2, 3])._replace(step_type=tf.constant(rollout(start, 2).step_type))
        with compilation.mode("xla"):
            got = add_and_sample(frames)
        plain.add(frames)
        tree.map_structure(np.testing.assert_array_equal, got, plain.sample())
    assert specs.validate(got, spec) == [8, 2]
    assert add_and_sample.traces == 1


def test_a_restored_buffer_carries_on_identically(tmp_path):
    saved, restored = (ReplayBuffer(SPEC, 2, 16) for _ in range(2))
    saved.add(rollout(0, 5))
    saved.sample()
    tf.train.Checkpoint(replay=restored).read(tf.train.Checkpoint(replay=saved).write(tmp_path / "a")).assert_consumed()
    for buffer in saved, restored:
        buffer.add(rollout(0, 4, offset=100))
    tree.map_structure(assert_close, restored.sample(), saved.sample())


def test_samples_follow_the_seed_and_differ_from_call_to_call():
    def times(seed):
        buffer = ReplayBuffer(SPEC, 2, 16, seed=seed)
        buffer.add(rollout(0, 7))
        return [buffer.sample().observation["time"].numpy().tobytes() for _ in range(2)]

    assert times(0) == times(0)
    assert len({*times(0), *times(1)}) == 4


def test_sampling_too_early_is_an_error():
    buffer = ReplayBuffer(SPEC, 2, 16, window=3)
    buffer.add(rollout(0, 1))
    with pytest.raises(UsageError, match="until it is `ready`"):
        buffer.sample()


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (rollout(0, 8), "`capacity` at least 18"),
        (rollout(0, 0), "at least one step"),
        (rollout(0, 2, episodes=(3,)), r"\[2, steps \+ 1\] .* got \[1, 3\]"),
        (rollout(0, 2)._replace(action=np.zeros([2, 3, 1], np.int32)), r"experience\.action"),
    ],
)
def test_a_rollout_that_does_not_fit_is_refused(frames, message):
    with pytest.raises(ValueError, match=message):
        ReplayBuffer(SPEC, 2, 16).add(frames)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"capacity": 10**13}, r"needs 320,000\.0 GB"),
        ({"capacity": 5}, "at least 6"),
        ({"batch_size": 3}, "equal blocks for 2 tasks"),
        ({"window": 0}, "`window`"),
        ({"data_spec": OBSERVATION}, "`Trajectory` of specs"),
    ],
)
def test_a_buffer_that_cannot_work_is_refused_at_once(arguments, message):
    with pytest.raises(UsageError, match=message):
        ReplayBuffer(**{"data_spec": SPEC, "batch_size": 2, **arguments})
