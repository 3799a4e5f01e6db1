import json
import logging

import pytest

from tests.training import levels, tiny
from tf_marl import UsageError, serving

PLAYED = "PeriodicEvaluation.share = 1\nAdapter.arguments = {'level': 1.0, 'bonus': 0.5}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("binding", "score"),
    [("arguments = {'level': 7.0}", 4 * 7.5), ("env = 'tests.training.ladder:tall'", 4 * 100.0)],
)
def test_the_final_score_is_taken_on_held_out_scenarios_and_says_so(run, tmp_path, caplog, binding, score):
    with caplog.at_level(logging.INFO, "tf_marl"):
        run(tmp_path, levels.PYTHON, PLAYED, f"PeriodicEvaluation.{binding}", steps=24)
    provenance = serving.provenance(tmp_path / "policy")
    assert (provenance["score"], provenance["scoring"]["held_out"]) == (score, True)
    assert "fresh held-out episode" in caplog.messages[-1]
    assert {row["return_team_sum"] for row in tiny.rows(tmp_path)} == {4 * 1.5}


@pytest.mark.slow
def test_the_best_policy_is_chosen_anew_when_a_resume_holds_out_other_scenarios(run, tmp_path):
    for steps, level in (8, 9.0), (16, 2.0):
        evaluation = f"PeriodicEvaluation.every_steps = 8\nPeriodicEvaluation.arguments = {{'level': {level}}}"
        run(tmp_path, levels.PYTHON, evaluation, "PeriodicEvaluation.episodes = 2", steps=steps)
    assert [row["eval_return_team_sum"] for row in tiny.rows(tmp_path)] == [36, 8]
    assert json.loads((tmp_path / "best_policy/assets.extra/evaluation.json").read_text())["env_steps"] == 16


def test_a_held_out_environment_with_other_agents_is_refused_before_training(run, tmp_path):
    with pytest.raises(UsageError, match="other agents, spaces or tasks than in training"):
        run(tmp_path, "PeriodicEvaluation.share = 1\nPeriodicEvaluation.arguments = {'agents': ['a', 'b']}")
    assert not list(tmp_path.iterdir())
