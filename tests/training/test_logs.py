"""Logs are recorded, checked, cloned, and put into replay."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.awkward import Awkward
from tests.environments.scripted import Countdown
from tests.training import tiny
from tf_marl import UsageError, serving, training
from tf_marl.cli import main
from tf_marl.data.frames import frames_of
from tf_marl.data.log_file import LogFile
from tf_marl.data.spaces import implied_team
from tf_marl.data.steps import FOR_REPLAY, read_steps
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

pytestmark = pytest.mark.usefixtures("eager")

SMALL = "Mlp.hidden = (8,)\ntrain.num_envs = 4\ntrain.rollout_steps = 8\ntrain.mode = 'graph'"
NOISE = "tests.training.tiny:Noise"


def double(agent, observation):
    return 2 * observation


def written(folder, **changes):
    """Two episodes, of which the first terminates."""
    columns = {
        "episode": [7, 7, 7, 3, 3],
        "solo__observation": np.arange(5.0)[:, None],
        "solo__action": np.float16([[0], [1], [2], [1], [0]]),
        "solo__reward": [1, 2, 3, 4, 5],
        "terminated": [0, 0, 1, 0, 0],
    }
    np.savez(folder / "log.npz", **{name: x for name, x in (columns | changes).items() if x is not None})
    return folder / "log.npz"


def test_a_script_is_recorded_in_the_columns_of_an_export(tmp_path, capsys):
    command = ["record", "tests.training.test_logs:double", "--env", NOISE, "--episodes", "3", "--out"]
    assert not main([*command, str(tmp_path / "log.npz"), "--gin_param", "Noise.offset = 10.0"])
    assert "12 steps" in capsys.readouterr().out
    log = dict(np.load(tmp_path / "log.npz"))
    assert log["episode"].tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert log["truncated"].tolist() == [False, False, False, True] * 3 and not log["terminated"].any()
    np.testing.assert_allclose(log["solo__action"], 2 * log["solo__observation"])
    np.testing.assert_allclose(log["solo__reward"], 3 * log["solo__observation"][:, 0] + 10, rtol=1e-5)
    np.testing.assert_array_equal(log["solo__next_observation"][:3], log["solo__observation"][1:4])


def test_a_script_for_a_python_environment_is_asked_once_a_step_and_keeps_its_errors(tmp_path):
    asked = []
    steps = training.record(lambda agent, seen: asked.append(agent) or 1, Countdown, tmp_path / "log.npz", 2)
    assert asked == ["agent"] * steps
    with pytest.raises(ZeroDivisionError):
        training.record(lambda agent, seen: 1 / 0, Countdown, tmp_path / "log.npz", 2)
    with pytest.raises(UsageError, match="outside its space"):
        training.record(lambda agent, seen: [99], NOISE, tmp_path / "log.npz", 2)


def test_a_run_and_its_export_record_the_same_and_other_files_are_kept(finished, tmp_path):
    for name, source in ("a.npz", finished), ("b.npz", finished / "policy"):
        training.record(source, NOISE, tmp_path / name, 2)
    np.testing.assert_equal(dict(np.load(tmp_path / "a.npz")), dict(np.load(tmp_path / "b.npz")))
    (tmp_path / "notes.npz").write_text("Mine")
    with pytest.raises(UsageError, match="is not a log"):
        training.record("random", NOISE, tmp_path / "notes.npz", 1)


@pytest.mark.parametrize(
    ("changes", "bootstraps", "seen", "discount"),
    [
        ({}, False, [0, 1, 2, 2, 3, 4, 4], [1, 1, 0, 1, 1, 1, 1]),
        ({}, True, [0, 1, 2, 2, 3, 4], [1, 1, 0, 1, 1, 1]),
        ({"solo__next_observation": [1, 2, 12, 4, 14]}, True, [0, 1, 2, 12, 3, 4, 14], [1, 1, 0, 1, 1, 1, 1]),
    ],
)
def test_a_last_row_with_no_flag_is_not_terminal(changes, bootstraps, seen, discount, tmp_path):
    steps = read_steps(LogFile(written(tmp_path, **changes)), tiny.Noise().team, FOR_REPLAY * bootstraps)
    frames = frames_of(steps, bootstraps)
    assert frames.observation["groups"]["all"]["observation"].ravel().tolist() == seen
    assert frames.discount.tolist() == discount
    assert frames.step_type.tolist() == [0, 1, 1, 2, 0, *[1] * (len(seen) - 6), 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episode": None}, "`episode` .* is missing"),
        ({"solo__action": None}, "`solo__action` .* is missing"),
        ({"solo__reward": None}, "has no rewards, .* `solo__reward`"),
        ({"solo__reward": [1, 2]}, "`solo__reward` .* has 2 rows"),
        ({"solo__observation": [0, 1, np.nan, 3, 4]}, "`solo__observation` .* NaN .* row 2"),
        ({"solo__observation": np.zeros([5, 2])}, r"`solo__observation` .* shape \[1\]"),
        ({"solo__action": [0, 0, 0, 50, 0]}, "`solo__action` .* from -9 to 9, got 50, in row 3"),
        ({"solo__action": list("abcde")}, "`solo__action` .* must hold numbers"),
        ({"solo__action": np.array([[1], [1, 2], 3, 4, 5], object)}, "`solo__action` .* Python objects"),
        ({"terminated": [0, 1, 0, 0, 0]}, "`terminated` .* carries on, in row 1"),
        ({"terminated": [0, 0, 0.5, 0, 0]}, "`terminated` .* whole numbers, got 0.5, in row 2"),
    ],
)
def test_a_malformed_log_is_refused_by_column_and_row(changes, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read_steps(LogFile(written(tmp_path, **changes)), tiny.Noise().team, FOR_REPLAY)


def test_a_file_that_is_no_archive_and_a_column_that_nothing_uses_are_named(tmp_path, warnings):
    read_steps(LogFile(written(tmp_path, solo__rewards=np.ones(5))), tiny.Noise().team, ())
    assert "['solo__rewards']" in warnings()[0]
    (tmp_path / "log.txt").write_text("episode,a")
    with pytest.raises(UsageError, match=r"not a whole \.npz"):
        LogFile(tmp_path / "log.txt")


def test_a_log_from_elsewhere_implies_its_team(tmp_path):
    agents = {f"bot_{i}__{field}": [0, 1, i + 1, 0, 0] for i in range(2) for field in ("observation__cell", "action")}
    team = implied_team(LogFile(written(tmp_path, **agents)))
    assert {name: group.agents for name, group in team.groups.items()} == {"solo": ("solo",), "bot": ("bot_0", "bot_1")}
    assert (team.groups["bot"].action.dtype, team.groups["bot"].action.maximum) == (tf.int32, 2)
    assert (team.groups["solo"].action.dtype, list(team.groups["bot"].observation)) == (tf.float32, ["cell"])


def awkward():
    return Awkward("mixed", images=True, state=True)


@pytest.mark.long
def test_bc_takes_any_team_from_the_log_alone_counts_rows_and_resumes(tmp_path, capsys):
    training.record("random", awkward, log := tmp_path / "log.npz", 4)
    command = ["train", "bc", "recurrent", "--root_dir", str(tmp_path / "run"), "--gin_param", SMALL]
    command += ["--gin_param", "UpdateRule.decay_steps = None\nBc.minibatches = 1\ntrain.mode = 'eager'"]
    assert not main([*command, "--data", str(log), "--steps", "10"])
    assert not main([*command, "--steps", "60"])
    last = tiny.rows(tmp_path / "run")[-1]
    assert 60 <= last["env_steps"] < 92 and "return_team_sum" not in last
    assert serving.load(tmp_path / "run/policy").action_spec == awkward().action_spec()
    assert main(["evaluate", str(tmp_path / "run")]) == 2 and "does not name its environment" in capsys.readouterr().err


@pytest.mark.slow
def test_bc_clones_a_script(tmp_path):
    training.record(double, NOISE, log := tmp_path / "log.npz", 50)
    with training.configured("bc", bindings=[SMALL, "Adam.learning_rate = 0.01"]):
        training.train(tmp_path / "run", env=NOISE, data=log, steps=3000)
    act = tf.saved_model.load(tmp_path / "run/policy").signatures["serving_default"]
    assert act(solo__observation=np.float32([[0.2], [0.8]]))["solo__action"].numpy()[:, 0] == pytest.approx(
        [0.4, 1.6], abs=0.1
    )


@pytest.mark.slow
def test_an_off_policy_agent_learns_from_the_log_in_its_replay(tmp_path):
    """Play never pays as much as the log does."""
    log = written(tmp_path, solo__reward=[1000] * 5)
    settings = [SMALL, "QCritic.normalize_rewards = False\nReplayBuffer.capacity = 99\ntrain.initial_steps = 0"]
    with training.configured("td3", bindings=settings):
        training.train(tmp_path / "run", env=NOISE, data=log, steps=1, updates_per_step=0.05, mode="eager")
    assert tiny.rows(tmp_path / "run")[-1]["critic_target"] > 100
    assert json.dumps(str(log))[1:-1] in (tmp_path / "run/config.gin").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bc --env CartPole-v1", "learns from a log"),
        ("bc --data LOG --ray auto", "nothing to collect"),
        (f"ppo --env {NOISE} --data LOG", "no use for `--data`"),
    ],
)
def test_a_log_and_an_agent_that_do_not_fit_are_named(words, message, tmp_path, capsys):
    given = words.replace("LOG", str(written(tmp_path))).split()
    assert main(["train", *given, "--root_dir", str(tmp_path / "run")]) == 2
    assert re.search(message, capsys.readouterr().err)


def test_a_table_may_keep_its_own_names_and_spare_columns_and_may_leave_its_space_a_little(tmp_path, warnings):
    level, speed = (BoundedTensorSpec([1], tf.float32, 0, high) for high in (6, 1500))
    team = Team({"P": Group(("P-1",), level, speed)})
    columns = {"episode": [1, 1], "P-1__observation": [[6.5], [5]], "P-1__action": [0, 9], "note": ["8:00", "8:15"]}
    np.savez(tmp_path / "log.npz", **columns)
    assert read_steps(LogFile(tmp_path / "log.npz"), team, ()).action["P"].ravel().tolist() == [0, 9]
    (unused,) = warnings()
    assert "['note']" in unused
    np.savez(tmp_path / "log.npz", **columns, P_1__action=[0, 0])
    with pytest.raises(UsageError, match="means the same as `P-1__action`"):
        read_steps(LogFile(tmp_path / "log.npz"), team, ())
