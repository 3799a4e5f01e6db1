import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from tests.evaluation.countdown import Countdown, random_policy
from tests.serving.cases import simple_team
from tf_marl import UsageError, compilation
from tf_marl.drivers import Driver
from tf_marl.evaluation import EpisodeTracker
from tf_marl.trajectories import Trajectory

TEAM = simple_team("a", reports_success=True)
TASKS = simple_team("a", reports_success=True, tasks=("near", "far"))
TWO_STEPS = {"return_team_sum": 2, "return_agent_mean": 2, "episode_length": 2, "reward_per_step": 1}


def rollout(*rows, alive=True):
    """Each row spells its frames: F first, M middle, L last, and lower case for success. Each step pays 1."""
    step_type = np.array([["FML".index(frame.upper()) for frame in row] for row in rows], np.int32)
    observation = {
        "groups": {"crew": {"alive": np.full([*step_type.shape, 1], alive)}},
        "success": np.array([[frame.islower() for frame in row] for row in rows]),
        "task_id": np.indices(step_type.shape, np.int32)[0],
    }
    reward = {"crew": np.ones([*step_type.shape, 1], np.float32)}
    frames = Trajectory(step_type, observation, (), (), np.roll(step_type, -1, axis=1), reward, ())
    return tf.nest.map_structure(tf.constant, frames)


def tracked(*rollouts, team=TEAM):
    tracker = EpisodeTracker(team, rollouts[0].step_type.shape[0])
    for each in rollouts:
        tracker.update(each)
    return tracker


@pytest.mark.slow
def test_units_are_stated_under_xla():
    env = Countdown(10, lengths=(25,), rewards=(-1.0,) * 3, success_at=4, groups={"x": ("a", "b"), "y": ("c",)})
    tracker, frames = EpisodeTracker(env.team, 10), Driver(env, random_policy(env), steps=26).run()
    with compilation.mode("xla"):
        compilation.Compiled(tracker.update)(frames)
    assert tracker.flush() == {
        "return_team_sum": -75,
        "return_agent_mean": -25,
        "return_group_sum/x": -50,
        "return_group_sum/y": -25,
        "episode_length": 25,
        "success": 1,
        "reward_per_step": -3,
    }
    assert (int(tracker.env_steps), tracker.env_steps.dtype) == (250, tf.int64)
    assert tracker.flush() == {}


def test_an_episode_succeeds_once_however_many_frames_flag_it():
    assert tracked(rollout("FmmLFMML")).flush()["success"] == 0.5


@pytest.mark.slow
@hypothesis.given(
    st.lists(st.from_regex("[Ff][Mm]{0,4}[Ll]", fullmatch=True), min_size=1, max_size=4), st.integers(1, 9)
)
def test_the_result_does_not_depend_on_where_rollouts_are_cut(episodes, steps):
    frames = "".join(episodes) + "F" + "M" * steps
    starts = range(0, len(frames) - steps, steps)
    metrics = tracked(*(rollout(frames[start : start + steps + 1]) for start in starts)).flush()
    assert metrics["return_team_sum"] == metrics["episode_length"]
    assert metrics["episode_length"] == pytest.approx(np.mean([len(episode) - 1 for episode in episodes]))
    assert metrics["success"] == pytest.approx(np.mean([not episode.isupper() for episode in episodes]))


def test_an_episode_that_a_restart_cut_is_dropped():
    tracker = tracked(rollout("FmMM"), rollout("FMLF"))
    assert tracker.flush() == TWO_STEPS | {"success": 0}
    assert int(tracker.env_steps) == 5


def test_an_episode_whose_start_was_not_seen_is_dropped():
    assert tracked(rollout("mMM"), rollout("MLFMMLF")).flush()["return_team_sum"] == 3


def test_an_absent_agent_earns_nothing():
    assert tracked(rollout("FMLF", alive=False)).flush()["return_team_sum"] == 0


def test_tasks_weigh_equally_whatever_their_episode_counts():
    metrics = tracked(rollout("FlFlFl", "FMMMML"), team=TASKS).flush()
    assert (metrics["success"], metrics["success/near"], metrics["success/far"]) == (0.5, 1, 0)
    assert (metrics["return_team_sum"], metrics["return_team_sum/near"], metrics["return_team_sum/far"]) == (3, 1, 5)


def test_a_task_without_a_new_episode_keeps_its_latest_mean():
    tracker = tracked(rollout("FLF", "FMM"), team=TASKS)
    assert "return_team_sum/far" not in tracker.flush()
    tracker.update(rollout("FMM", "MLF"))
    metrics = tracker.flush()
    assert (metrics["return_team_sum"], metrics["return_team_sum/near"]) == (2, 1)


def test_a_checkpoint_holds_running_episodes(tmp_path):
    path = tf.train.Checkpoint(tracked(rollout("FLFmM"))).write(str(tmp_path / "tracker"))
    restored = EpisodeTracker(TEAM, 1)
    tf.train.Checkpoint(restored).read(path).assert_consumed()
    restored.update(rollout("ML"))
    assert restored.flush() == TWO_STEPS | {"success": 0.5}


def test_an_episode_that_never_ends_reports_the_reward_for_each_step_since_the_last_flush():
    tracker = tracked(rollout("FMMM"))
    assert tracker.flush() == {"reward_per_step": 1}
    tracker.update(rollout("MMMM")._replace(reward={"crew": tf.constant([[[2.0], [3.0], [7.0], [99.0]]])}))
    assert tracker.flush() == {"reward_per_step": 4}


def test_tasks_weigh_equally_in_the_reward_for_each_step_and_resets_are_no_steps():
    frames = rollout("FLFLF", "FMMMM")._replace(reward={"crew": tf.constant([[[1.0]] * 5, [[5.0]] * 5])})
    assert tracked(frames, team=TASKS).flush()["reward_per_step"] == 3


def test_another_batch_size_is_refused():
    with pytest.raises(UsageError, match=r"shape \[2, steps \+ 1\]"):
        EpisodeTracker(TEAM, 2).update(rollout("FL"))
