"""All runs of a search are scored alike and train on the same files, and `best.gin` repeats them."""

import gin
import pytest

import tf_marl
from tests.studies.test_tune import runner, table, tune  # noqa: F401
from tf_marl import UsageError
from tf_marl.studies import _scores

MAKE = "import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1')\n"


@gin.configurable
def called_late(level=0):
    return level


@pytest.mark.parametrize(("endless", "rate", "best"), [(0, -1.0, 1), (1, -1.0, 0), (0, 1.0, 0), (1, 1.0, 1)])
def test_a_policy_that_ends_no_episode_is_ranked_by_what_it_earns(runner, monkeypatch, endless, rate, best):  # noqa: F811
    def provenance(policy):
        is_endless = policy.parent.name == f"trial_{endless}"
        metric, score = ("reward_per_step", rate) if is_endless else ("return_team_sum", 20 * rate)
        return {"score": score, "scoring": {"metric": metric}}

    monkeypatch.setattr(_scores.serving, "provenance", provenance)
    result = tune(2)
    assert (result.trial, result.metric) == (best, "return_team_sum")
    assert [float(table()[x]["score"]) for x in (endless, 1 - endless)] == [30_000 * rate, 20 * rate]


def test_best_gin_keeps_a_binding_that_the_users_code_reads_after_the_first_iteration(runner):  # noqa: F811
    runner.unread = ["called_late.level", "Td3.target_noise"]
    result = tune(1, bindings=["called_late.level = 3", "Td3.target_noise = 0.5"])
    with tf_marl.training.configured(result.config):
        assert called_late() == 3 and not gin.get_bindings("Td3")


@pytest.mark.parametrize(("name", "option"), [("task.py", {"env": "task.py:make"}), ("log.csv", {"data": "log.csv"})])
def test_a_search_does_not_go_on_with_another_environment_or_log(runner, tmp_path, name, option):  # noqa: F811
    (file := tmp_path / name).write_text(MAKE)
    runner.on_step = lambda *_: file.write_text(MAKE.replace("v1", "v0"))
    with pytest.raises(UsageError, match=f"{name} was edited"):
        tune(2, **option)
    with pytest.raises(UsageError, match=f"the checksum of {name}"):
        tune(2, **option)
    assert len(runner.starts) == 1
    runner.on_step = lambda *_: None
    file.write_text(MAKE)
    tune(2, **option)
    assert [row["state"] for row in table()] == ["finished", "finished"]
