"""A user's whole way, by the command line. `.ci/run` takes it without POSIX, and on the lowest versions."""

import json
import sys

import pytest

from tests.training import tiny
from tf_marl import serving
from tf_marl.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.long]  # As a long test, it has POSIX and the newest versions.

SMALL = "# 小\nMlp.hidden = (4,)\ntrain.num_envs = 2\ntrain.rollout_steps = 8\n"
JOURNEYS = {
    "mappo": "train.env = 'gymnasium.envs.classic_control:CartPoleEnv'\ntrain.mode = 'graph'\n",
    "qmix": "train.env = @MatrixGame\nReplayBuffer.capacity = 99\ntrain.initial_steps = 0\ntrain.mode = 'xla'\n",
}


@pytest.mark.parametrize("algorithm", JOURNEYS)
def test_a_run_trains_resumes_plays_and_exports(algorithm, tmp_path, capsys):
    config, root = tmp_path / "设置.gin", tmp_path / "运行 [1]"
    config.write_text(SMALL + JOURNEYS[algorithm], "utf-8")
    train = ["train", algorithm, str(config), "--root_dir", str(root), "--steps"]
    assert not main([*train, "16"])
    before = tiny.rows(root)
    (root / "policy/NOTES.md").write_text("Mine")
    assert not main([*train, "48"])
    assert tiny.rows(root)[: len(before)] == before
    assert tiny.rows(root)[-1]["updates"] > before[-1]["updates"] > 0
    assert (root / "policy/NOTES.md").read_text() == "Mine"

    capsys.readouterr()
    assert not main(["evaluate", str(root), "--episodes", "2", "--json"])
    assert "return_team_sum" in json.dumps(json.loads(capsys.readouterr().out))
    assert not main(["export", str(root), str(tmp_path / "out")])
    assert serving.load(tmp_path / "out").action_spec == serving.load(root / "policy").action_spec


@pytest.mark.skipif("tests.portability.without_posix" not in sys.modules, reason="This system has POSIX")
def test_workers_are_refused_by_name_without_posix(tmp_path, capsys):
    command = ["train", "mappo", "--gin_param", JOURNEYS["mappo"], "--root_dir", str(tmp_path), "--workers", "1"]
    assert main(command) == 2
    assert "POSIX" in capsys.readouterr().err
