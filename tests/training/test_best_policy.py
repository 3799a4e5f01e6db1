"""`best_policy/` serves every command that a run does."""

import json

import pytest

from tests.training import tiny
from tf_marl.cli import main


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
