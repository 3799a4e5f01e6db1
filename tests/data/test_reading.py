"""A log is read by what its columns say, in any order of rows."""

import os

import gin
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tree

from tests.seats.games import Nim, perfect
from tf_marl import UsageError, policies, training
from tf_marl.cli import main
from tf_marl.data.feeds import fill
from tf_marl.data.log_file import LogFile
from tf_marl.data.steps import FOR_REPLAY, read_steps
from tf_marl.replay import ReplayBuffer
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

pytestmark = pytest.mark.usefixtures("eager")

CHOICE = BoundedTensorSpec([], tf.int32, 0, 1)
TEAM = Team({"a": Group(("a",), tf.TensorSpec([1]), CHOICE)})
# Three episodes of four steps. The observation is 10 times the episode plus the step.
SEEN = np.float32([10 * episode + step for episode in range(3) for step in range(4)])
COLUMNS = {
    "episode": SEEN // 10,
    "a__observation": SEEN,
    "a__action": SEEN % 2,
    "a__reward": SEEN,
    "a__next_observation": SEEN + 1,
    "terminated": SEEN % 10 == 3,
    "step": np.int64(SEEN % 10),
    "time": np.datetime64("2020-01-01") + np.int64(SEEN),
}
INTERLEAVED, BACKWARDS = np.arange(12).reshape(3, 4).T.ravel(), np.arange(12)[::-1]


def log_of(folder, rows, *names, **changes):
    names = "episode", "a__observation", "a__action", "a__reward", *names
    np.savez(folder / "log.npz", **{name: COLUMNS[name][rows] for name in names} | changes)
    return LogFile(folder / "log.npz")


def episodes(steps):
    seen = steps.observation["groups"]["a"]["observation"].ravel()
    return sorted(part.tolist() for part in np.split(seen, np.flatnonzero(steps.ends)[:-1] + 1))


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (INTERLEAVED, []),
        (BACKWARDS, ["a__next_observation"]),
        (BACKWARDS, ["terminated"]),
        (INTERLEAVED[::-1], ["time"]),
        (np.random.default_rng(0).permutation(12), ["step", "terminated"]),
    ],
)
def test_rows_in_another_order_give_the_same_episodes(rows, names, tmp_path):
    steps = read_steps(log_of(tmp_path, rows, *names), TEAM, FOR_REPLAY, has_memory=True)
    assert episodes(steps) == SEEN.reshape(3, 4).tolist()
    assert steps.reward["a"].ravel().tolist() == steps.observation["groups"]["a"]["observation"].ravel().tolist()


def test_an_id_that_comes_again_after_an_ending_is_a_new_episode(tmp_path):
    log = log_of(tmp_path, np.arange(12), "terminated", episode=SEEN // 10 % 2)
    assert episodes(read_steps(log, TEAM, FOR_REPLAY)) == SEEN.reshape(3, 4).tolist()


@pytest.mark.parametrize("name", ["a__next_observation", "step"])
def test_a_missing_step_cuts_its_episode_and_a_memory_refuses_it(name, tmp_path):
    log = log_of(tmp_path, [0, 1, 3], name)
    assert episodes(read_steps(log, TEAM, FOR_REPLAY)) == [[0, 1], [3]]
    with pytest.raises(UsageError, match=r"missing step.* in row 1"):
        read_steps(log, TEAM, FOR_REPLAY, has_memory=True)


def test_an_id_and_its_steps_may_start_again_after_an_ending(tmp_path):
    for rows in np.arange(12), BACKWARDS:
        log = log_of(tmp_path, rows, "terminated", "step", episode=0 * SEEN)
        assert episodes(read_steps(log, TEAM, (), has_memory=True)) == SEEN.reshape(3, 4).tolist()


@pytest.mark.parametrize("names", [[], ["time"]])
def test_an_id_that_returns_without_an_ending_is_refused(names, tmp_path):
    with pytest.raises(UsageError, match=r"`episode` .* returns to an id .* in row 8"):
        read_steps(log_of(tmp_path, np.arange(12), *names, episode=SEEN // 10 % 2), TEAM, ())


@pytest.mark.parametrize("name", ["time", "step", "a__next_observation"])
def test_an_episode_may_carry_on_in_a_later_block_if_a_column_shows_that(name, tmp_path):
    log = log_of(tmp_path, [0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11], name)
    assert episodes(read_steps(log, TEAM, ())) == SEEN.reshape(3, 4).tolist()


def test_a_run_of_the_last_release_keeps_its_rows_and_episodes(tmp_path):
    gin.bind_parameter("tf_marl.training.Log.strict", False)
    team = Team({"a": Group(("a",), BoundedTensorSpec([1], tf.float32, 0, 1), CHOICE)})
    more = {"episode": SEEN // 10 % 2, "step": 0 * SEEN, "reward": ["none"] * 12}
    steps = read_steps(log_of(tmp_path, BACKWARDS, "time", "a__next_observation", **more), team, (), has_memory=True)
    assert steps.observation["groups"]["a"]["observation"].ravel().tolist() == SEEN[::-1].tolist()
    assert np.flatnonzero(steps.ends).tolist() == [3, 7, 11]


def timed(folder, form, times):
    """Returns the order in which the rows of one episode with these times are read."""
    rows = np.arange(len(times))
    table = pd.DataFrame({"episode": 1, "time": times, "a__observation": rows, "a__action": 0})
    path = folder / f"log.{form}"
    np.savez(path, **table) if form == "npz" else getattr(table, f"to_{form}")(path, index=False)
    return episodes(read_steps(LogFile(path), TEAM, ()))[0]


@pytest.mark.parametrize("form", ["csv", "parquet", "npz"])
@pytest.mark.parametrize(
    ("times", "order"),
    [
        (["2024-03-02", "2024-03-03", "2024-03-01"], [2, 0, 1]),
        (["1:00 PM", "12:30 AM", "9:00 AM"], [1, 2, 0]),
        (["3/14/24 12:00 AM", "3/14/24 1:00 PM", "3/13/24 9:00 AM"], [2, 0, 1]),
        (["8:01", None, "8:00", "8:00"], [3, 2, 1, 0]),
        (["6:00", "12:01", "18:02", "23:58", "6:03", "12:04", "18:05"], [0, 1, 2, 3, 4, 5, 6]),
        (["1:00", "2:00", "6:00", "3:00", "4:00", "5:00"], [0, 1, 3, 4, 5, 2]),
        (["noon", "dawn"], [0, 1]),
    ],
)
def test_times_give_the_same_order_in_every_form(times, order, form, tmp_path):
    assert timed(tmp_path, form, times) == order


@pytest.mark.parametrize("form", ["csv", "parquet", "npz"])
@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 3, 2, 2, 5, 4], "cannot order the rows"),
        ([1, 3, None, 2, 5, 4], "cannot order the rows"),
        (["2024-03-15", "14/03/2024", "13/03/2024"], "one format .* got '14/03/2024'"),
        (["8h30", "8h15"], "one format .* got '8h30'"),
        ([f"2024-10-27 {x}" for x in ("01:45", "02:01", "02:16", "02:31", "02:46", "02:00", "02:15")], "summer time"),
    ],
)
def test_times_that_leave_the_order_in_doubt_are_refused_in_every_form(times, message, form, tmp_path):
    with pytest.raises(UsageError, match=f"`time` .*{message}"):
        timed(tmp_path, form, times)


def replayed(log, copies, capacity):
    policy = policies.RandomPolicy(TEAM.time_step_spec(), TEAM.action_spec())
    buffer = ReplayBuffer(policy.trajectory_spec, copies, capacity)
    fill(buffer, log, TEAM, policy)
    return set(map(tuple, buffer.sample(999).observation["groups"]["a"]["observation"].numpy()[..., 0, 0].tolist()))


@pytest.mark.parametrize("rows", [np.arange(0, 12, 2), np.random.default_rng(0).permutation(12)])
def test_replay_gets_each_rows_own_successor(rows, tmp_path):
    log = log_of(tmp_path, rows, "a__next_observation", "terminated")
    assert replayed(log, 2, 100) == {(x, x + 1) for x in SEEN[rows]}


def test_a_log_fits_if_its_steps_do_and_else_the_capacity_is_named(tmp_path):
    seen = np.arange(40.0)
    one_episode = {"episode": 0 * seen, "a__observation": seen, "a__next_observation": seen + 1}
    log = log_of(tmp_path, np.zeros(40, int), **one_episode)
    with pytest.raises(UsageError, match=r"`ReplayBuffer\.capacity` to at least 52"):
        replayed(log, 4, 48)
    assert replayed(log, 4, 52) == {(x, x + 1) for x in seen}


@pytest.mark.parametrize("dates", [str, pd.Timestamp, lambda day: pd.Timestamp(day).date()])
def test_a_table_with_text_or_dates_and_with_flags_beside_numbers_is_taken(dates, tmp_path):
    days = [dates(f"2024-03-0{day}") for day in (1, 1, 2)]
    table = pd.DataFrame({"day": days, "level": [0.5, 1.5, 2.5], "open": [True, False, True]})
    columns = {"episode": table["day"], "a__observation": table[["level", "open"]], "a__action": table["open"]}
    np.savez(tmp_path / "log.npz", **columns)
    steps = read_steps(LogFile(tmp_path / "log.npz"), Team({"a": Group(("a",), tf.TensorSpec([2]), CHOICE)}), ())
    assert steps.observation["groups"]["a"]["observation"][:, 0].tolist() == [[0.5, 1], [1.5, 0], [2.5, 1]]
    assert (steps.ends.tolist(), steps.action["a"].ravel().tolist()) == ([False, True, True], [1, 0, 1])


def test_an_object_that_would_run_code_is_refused_and_runs_none(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UsageError, match=r"`episode` .* Python objects"):
        log_of(tmp_path, [0], episode=np.array([MakesAFolder()]))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("wrong", [11_000, -9999])
def test_an_observation_in_the_wrong_units_is_refused_by_column_and_row(wrong, tmp_path, capsys):
    log = log_of(tmp_path, [0, 1], a__observation=np.float32([[0, 0, 0, 0], [wrong, 0, 0, 0]]))
    np.savez(log.path, **{name.replace("a__", "agent__"): x for name, x in log.columns.items()})
    command = ["train", "bc", "--data", str(log.path), "--env", "CartPole-v1", "--root_dir", str(tmp_path / "run")]
    assert main(command) == 2
    message = capsys.readouterr().err
    assert "`agent__observation`" in message and f"holds {wrong}, in row 1" in message


def takes_one(agent, observation):
    return 0


@pytest.mark.slow
@pytest.mark.parametrize("rival", ["random", f"{__name__}:takes_one"])
def test_a_run_with_a_fixed_seat_is_recorded_with_that_seats_moves(rival, tmp_path):
    with training.configured("ippo", bindings=["Mlp.hidden = ()\nHappo.epochs = 1\nVCritic.epochs = 1"]):
        training.train(
            tmp_path / "run", env=Nim, steps=1, num_envs=1, rollout_steps=2, fixed={"player_1": rival}, mode="eager"
        )
    training.record(tmp_path / "run", Nim, tmp_path / "log.npz", 8)
    log = np.load(tmp_path / "log.npz")
    moves = log["player_1__action"][log["player_1__acting"]]
    assert len(moves) > 4 and moves.any() == (rival == "random")


def test_a_long_recording_keeps_every_step_in_order(tmp_path, monkeypatch):
    training.record(perfect, Nim, tmp_path / "whole.npz", 4)
    monkeypatch.setattr("tf_marl.data.recorder._BLOCK", 2)
    training.record(perfect, Nim, tmp_path / "blocks.npz", 4)
    tree.map_structure(
        np.testing.assert_array_equal, *(dict(np.load(tmp_path / x)) for x in ("whole.npz", "blocks.npz"))
    )
