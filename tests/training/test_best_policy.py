"""`best_policy/` serves every command that a run does."""

import json
from unittest import mock

import pytest

from tests.evaluation.test_result import played
from tests.training import tiny
from tf_marl import serving
from tf_marl.cli import main
from tf_marl.runs.directory import RunDirectory
from tf_marl.training import Run, _periodic_evaluation
from tf_marl.training._criterion import Criterion, Results


@pytest.mark.slow
def test_the_least_of_a_metric_is_kept_and_can_be_evaluated_and_exported(run, tmp_path, capsys):
    """This agent's return only rises, so its first policy has the least."""
    run(tmp_path, "PeriodicEvaluation.every_steps = 1\nPeriodicEvaluation.metric = '-return_team_sum'", steps=24)
    first, *_, last = (row["eval_return_team_sum"] for row in tiny.rows(tmp_path))
    best = tmp_path / "best_policy"
    assert json.loads((best / "assets.extra/evaluation.json").read_text())["return_team_sum"] == first < last
    assert not main(["export", str(best), str(tmp_path / "again")])
    capsys.readouterr()
    means = []
    for source in [best], [tmp_path / "again", "--env", "tests.training.tiny:Noise"]:
        assert not main(["evaluate", *map(str, source), "--episodes", "32", "--json", "--no_baselines"])
        means.append(json.loads(capsys.readouterr().out)["return_team_sum"]["mean"])
    assert means[0] == pytest.approx(means[1]) == pytest.approx(first, abs=0.4)


@pytest.mark.slow
def test_every_export_of_a_run_records_its_settings_but_no_secret_and_no_path(run, tmp_path):
    root, secrets = tmp_path / "run", "Adapter.arguments = {'agents': ['hunter2']}\nAverager.note = '/home/ann/notes'"
    run(root, "PeriodicEvaluation.every_steps = 10\nAverager.rate = 0.25", secrets, steps=10)
    assert not main(["export", str(root), str(tmp_path / "last.onnx"), "--last"])
    for path in root / "policy", root / "best_policy", tmp_path / "last.onnx":
        origin = serving.provenance(path)
        assert (origin["settings"]["Averager.rate"], origin["settings"]["train.num_envs"]) == (0.25, 2)
        assert not any(text in json.dumps(origin) for text in ("hunter2", "/home/ann", str(tmp_path)))
    assert serving.provenance(root / "best_policy")["score"] == tiny.rows(root)[-1]["eval_return_team_sum"]


@pytest.mark.long
def test_a_users_file_beside_the_distilled_policy_outlasts_more_steps(tmp_path):
    command = ["train", "ppo", "distral", "--env", "tests.training.tiny:two_tasks", "--root_dir", str(tmp_path)]
    command += ["--gin_param", "train.mode = 'graph'\ntrain.num_envs = 2\ntrain.rollout_steps = 4"]
    assert not main([*command, "--steps", "8"])
    (notes := tmp_path / "distilled_policy" / "NOTES.md").write_text("Mine")
    assert not main([*command, "--steps", "16"])
    assert notes.read_text() == "Mine" and serving.provenance(notes.parent)["env_steps"] >= 16


@pytest.mark.parametrize(
    ("first", "second", "best_step"),
    [
        pytest.param((2, False), (4, True), 2, id="stops falling"),
        pytest.param((4, True), (2, False), 1, id="falls again"),
        pytest.param((-2, False), (-4, True), 1, id="loses the goal"),
        pytest.param((-4, True), (-2, False), 2, id="finds the goal"),
        pytest.param((4, True), (2, True), 1, id="never ends"),
    ],
)
def test_an_evaluation_in_which_no_episode_ends_wins_only_by_earning_more(
    first, second, best_step, tmp_path, monkeypatch
):
    monkeypatch.setattr(serving, "export", lambda _, path, provenance: (path / "assets.extra").mkdir(parents=True))
    monkeypatch.setattr(_periodic_evaluation, "Checkpoints", mock.Mock())
    monkeypatch.setattr(_periodic_evaluation, "origin_of", lambda *_: {})
    results = [Results(played([earned] * 2, endless=endless), []) for earned, endless in (first, second)]
    criterion = Criterion("return_team_sum", None, results[0].together.team, {}, {})
    directory = RunDirectory(tmp_path)
    evaluator = _periodic_evaluation.PeriodicEvaluator(1, None, iter(results).__next__, criterion, directory, "")
    for step in 1, 2:
        evaluator.on_iteration_end(Run(tmp_path, None, None, 10, env_steps=step))
    assert json.loads((directory.best_policy / "assets.extra/evaluation.json").read_text())["env_steps"] == best_step
