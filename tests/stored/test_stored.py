"""What earlier releases stored still opens whole. If a change breaks this, it needs a new format and a migration."""

import json
import shutil
from pathlib import Path

import pytest
import tree

from tests.reference import assert_close
from tests.stored.store import play
from tests.training.tiny import rows
from tf_marl import environments, evaluation, serving
from tf_marl.cli import main
from tf_marl.training._directory import FORMAT

HERE = Path(__file__).parent
RUNS = [
    pytest.param(run, id=f"{run.parent.name}-{run.name}", marks=[] if run.name == "happo" else pytest.mark.slow)
    for run in sorted(config.parent for config in HERE.glob("format_*/*/config.gin"))
]


def assert_plays_as_recorded(policy, run):
    recorded, played = json.loads((run.parent / "played.json").read_text())[run.name], play(policy)
    assert list(played) == list(recorded)
    assert_close(tree.flatten(played), tree.flatten(recorded), 1e-4)


def test_every_format_has_stored_runs():
    assert all(any(HERE.glob(f"format_{number}/*/config.gin")) for number in range(1, FORMAT + 1))


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_saved_model_plays_as_it_did(run):
    assert_plays_as_recorded(run / "policy", run)


def test_a_stored_saved_model_loads_as_a_policy():
    policy, env = serving.load(HERE / "format_1/happo/policy"), environments.Spread(4, agents=2, episode_length=5)
    assert evaluation.evaluate(policy, env, episodes=4).metrics()["episode_length"] == 5


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_checkpoint_gives_the_stored_policy_and_resumes(run, tmp_path):
    root = shutil.copytree(run, tmp_path / "run")
    shutil.rmtree(root / "policy")  # Or `export` could fall back on it.
    assert not main(["export", str(root), str(tmp_path / "again")])
    assert_plays_as_recorded(tmp_path / "again", run)

    assert not main(["train", str(root / "config.gin"), "--root_dir", str(root), "--steps", "100"])
    before, after = rows(run), rows(root)
    assert after[: len(before)] == before
    assert after[-1]["env_steps"] >= 100 and after[len(before)]["updates"] > before[-1]["updates"] > 0
