"""Nothing that the user put in a run's directory is lost, and nothing that is still intact."""

import os
import re
import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training import tiny
from tf_marl import UsageError, serving, training
from tf_marl._runtime import replace
from tf_marl.cli import main
from tf_marl.training import _progress


def board_steps(root):
    return [event.step for event in EventAccumulator(str(root / "tensorboard")).Reload().Scalars("loss")]


@pytest.mark.slow
def test_a_users_files_and_comments_outlast_more_steps(run, tmp_path, warnings):
    best = "PeriodicEvaluation.every_steps = 99", "PeriodicEvaluation.episodes = 2"
    run(tmp_path, *best, steps=8)
    names = "NOTES.md", "policy/NOTES.md", "policy/assets.extra/a/b", "best_policy/x", "tensorboard/x", "checkpoints/x"
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    config = tmp_path / "config.gin"
    config.write_text(config.read_text().replace("train.steps = 8", "# For the paper\ntrain.steps = 8  # Too few"))
    run(tmp_path, *best)
    assert [(tmp_path / name).read_text() for name in names] == list(names)
    assert '"env_steps": 80' in (tmp_path / "best_policy/assets.extra/evaluation.json").read_text()
    assert re.findall(r"# For the paper|# Too few|train.steps = \d+", config.read_text()) == [
        *("# For the paper", "# Too few", "train.steps = 80")
    ]
    (tmp_path / "policy/NOTES.md").write_text("More")
    before = tiny.contents(tmp_path)
    run(tmp_path, *best)
    assert tiny.contents(tmp_path) == before and not warnings()


@pytest.mark.slow
def test_a_policy_that_the_user_has_altered_is_set_aside(run, copied, warnings):
    (copied / "policy/saved_model.pb").write_text("mine")
    run(copied, steps=88)
    assert (copied / "policy.kept_1/saved_model.pb").read_text() == "mine"
    assert "policy.kept_1" in warnings()[0]
    serving.load(copied / "policy")


def test_a_directory_goes_back_if_its_successor_never_came(tmp_path):
    (old := tmp_path / f".policy.partial-{os.getpid()}/old").mkdir(parents=True)
    (old / "NOTES.md").write_text("mine")
    with replace.replacing(tmp_path / "policy", keep_others=True) as new:
        new.mkdir()
    assert tiny.contents(tmp_path) == {tmp_path / "policy/NOTES.md": b"mine"}


@pytest.mark.slow
def test_an_unfinished_run_without_its_checkpoints_is_refused(run, tmp_path, monkeypatch):
    tiny.interrupt(monkeypatch, 3)
    with pytest.raises(SystemExit):
        run(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    before = tiny.contents(tmp_path)
    with pytest.raises(UsageError, match="lost its checkpoints"):
        run(tmp_path)
    assert tiny.contents(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "kept", "warning"),
    [
        (lambda lines: [lines[0], "", " ", *lines[1:], ""], range(8, 89, 8), None),
        (lambda lines: ["\ufeff" + "\r\n".join(lines)], range(8, 89, 8), None),
        (lambda lines: [*lines[:2], "# A note", *lines[2:]], range(8, 89, 8), "line 3"),
        (lambda lines: lines[:2], [8, 16, 88], "lost rows"),
        (lambda lines: None, [88], "lost rows"),
    ],
)
def test_damaged_metrics_resume_with_all_that_is_intact(run, copied, warnings, harm, kept, warning):
    path = copied / "metrics.jsonl"
    lines = harm(path.read_text().splitlines())
    path.write_bytes("\n".join(lines).encode()) if lines else path.unlink()
    run(copied, steps=88)
    assert list(map(int, re.findall(r'"env_steps": (\d+)', path.read_text("utf-8")))) == list(kept)
    assert ("# A note" in path.read_text("utf-8")) == (warning == "line 3")
    assert board_steps(copied) == list(range(8, 89, 8))
    assert [warning in x for x in warnings()] == [True] * bool(warning)


@pytest.mark.slow
def test_tensorboard_gets_back_what_it_lost(run, copied):
    (events,) = (copied / "tensorboard").iterdir()
    events.write_bytes(events.read_bytes()[:500])
    run(copied, steps=88)
    assert board_steps(copied) == list(range(8, 89, 8))


def test_a_config_that_has_lost_a_line_is_refused_with_the_difference(copied, tmp_path, capsys):
    config = copied / "config.gin"
    config.write_text(config.read_text().replace("train.num_envs = 2\n", ""))
    assert main(["export", str(copied), str(tmp_path / "out")]) == 2
    assert main(["train", str(config), "--root_dir", str(copied)]) == 2
    assert capsys.readouterr().err.count("train.num_envs: 2 -> (not set)") == 2
    config.unlink()
    assert main(["train", "happo", "--root_dir", str(copied)]) == 2
    assert "config.gin is missing" in capsys.readouterr().err


@pytest.mark.slow
def test_what_does_not_affect_learning_may_change_and_is_recorded(run, finished, tmp_path):
    run(tmp_path, "Checkpointing.seconds = 0", "Adapter.timeout = 5", steps=40)
    changes = "Adapter.timeout = 9", "Evaluator.max_steps = 7", "Checkpointing.keep = 1"
    run(tmp_path, *changes, evaluation=training.PeriodicEvaluation(every_steps=80, episodes=1))
    assert tiny.saved(tmp_path) == tiny.saved(finished)
    assert training.Checkpoints(tmp_path / "checkpoints").steps == [80]
    text = (tmp_path / "config.gin").read_text()
    assert set(changes) == set(re.findall(r"^(?:Adapter.timeout|Evaluator.max_steps|Checkpointing.\w+) .*", text, re.M))
    assert "train.evaluation = PeriodicEvaluation(episodes=1, every_steps=80)" in text


@pytest.mark.parametrize("root", ["gs://bucket/run", Path("s3://bucket/run")])
def test_a_remote_address_is_refused_by_name(run, tmp_path, monkeypatch, root):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"(gs|s3):// address"):
        run(root)
    assert not list(tmp_path.iterdir())


def test_a_log_gets_a_line_now_and_then_and_may_lie_in_the_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_FIRST_LINE", 0)
    (tmp_path / "mine.gin").write_text(tiny.CONFIG)
    (root := tmp_path / "run").mkdir()
    saved = os.dup(1)
    with (root / "log").open("w") as log:
        os.dup2(log.fileno(), 1)
    try:
        assert not main(["train", str(tmp_path / "mine.gin"), "--root_dir", str(root)])
    finally:
        os.dup2(saved, 1)
        os.close(saved)
    assert re.search(r"^\d+ of 80 steps \(.* steps/s, .* left\): return \d", capsys.readouterr().out, re.M)


def test_results_have_significant_digits():
    assert _progress.results({"return_team_sum": 0.00123456, "success": 0.5}) == "return 0.001235, success 0.5"
    assert _progress.results({"return_team_sum": -12345.6}) == "return -12,346"


def test_an_export_never_replaces_a_runs_team_policy(copied, finished, capsys):
    before = tiny.contents(copied)
    assert main(["export", str(copied), str(copied / "policy"), "--agent", "solo"]) == 2
    assert main(["export", str(finished), str(copied / "policy")]) == 2
    assert capsys.readouterr().err.count("holds the team policy") == 2 and tiny.contents(copied) == before
