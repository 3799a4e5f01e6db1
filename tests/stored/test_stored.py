"""What earlier releases stored still opens whole. If a change breaks this, it needs a new format and a migration."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tree

from tests.reference import assert_close
from tests.stored import subjects
from tests.stored.store import continued, copied, next_file, play, resumed
from tests.training.tiny import rows
from tf_marl import environments, evaluation, serving, training
from tf_marl.agents._parts import _step_moments
from tf_marl.cli import main
from tf_marl.runs.directory import FORMAT

HERE = Path(__file__).parent


# CI takes a few subjects of each format.
IN_CI = {"plain_sac"}
IN_CI_BY_FORMAT = {
    1: {"happo", "sac", "manual", "checkpoints_qmix", "plain_happo"},
    2: {"qmix", "sac", "psro", "seats", "plain_happo"},
    3: {"happo", "qmix"},
}


def label(folder):
    return f"{folder.parent.name}-{folder.name}"


def format_of(folder):
    return int(folder.parent.name.removeprefix("format_"))


def case(folder):
    in_ci = folder.name in IN_CI or folder.name in IN_CI_BY_FORMAT.get(format_of(folder), ())
    marks = pytest.mark.slow if in_ci else pytest.mark.long
    return pytest.param(folder, id=label(folder), marks=marks)


RUNS = [case(config.parent) for config in sorted(HERE.glob("format_*/*/config.gin"))]
LOOPS = [case(folder) for name in subjects.LOOPS for folder in sorted(HERE.glob(f"format_*/{name}"))]


def assert_has_the_recorded_next_update(agent, folder):
    """Every recorded array, the optimizers' included, is one of the agent's. Their order is no promise."""
    left = subjects.float_values(agent)
    with np.load(next_file(folder)) as recorded:
        for name, array in recorded.items():
            errors = [np.abs(x - array).max(initial=0) if x.shape == array.shape else np.inf for x in left]
            assert min(errors) <= 2e-3 * np.abs(array).max(initial=0) + 1e-6, (name, array.shape, min(errors))
            left.pop(np.argmin(errors))


def assert_same_play(played, expected):
    assert list(played) == list(expected)
    assert_close(tree.flatten(played), tree.flatten(expected), 1e-4)


def test_every_format_has_stored_runs():
    assert all(any(HERE.glob(f"format_{number}/*/config.gin")) for number in range(1, FORMAT + 1))


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_saved_model_plays_as_it_did(run):
    recorded = json.loads((run.parent / "played.json").read_text())[run.name]
    # Formats 1 and 2 were recorded with modes from 0.
    assert_same_play(play(run / "policy", first_mode=int(format_of(run) > 2)), recorded)


def test_a_stored_saved_model_loads_as_a_policy(eager):
    policy, env = serving.load(HERE / "format_1/happo/policy"), environments.Spread(4, agents=2, episode_length=5)
    assert evaluation.evaluate(policy, env, episodes=4).metrics()["episode_length"] == 5


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_checkpoint_gives_the_stored_policy_and_resumes(run, tmp_path, monkeypatch):
    if format_of(run) < 3:  # Their recorded updates let the critic's clock run on past a time limit.
        monkeypatch.setattr(_step_moments, "where", lambda is_last, earlier, steps: steps)
    root = copied(run, tmp_path / "run")
    shutil.rmtree(root / "policy")  # Or `export` could fall back on it.
    assert not main(["export", str(root), str(tmp_path / "again")])
    assert_same_play(play(tmp_path / "again"), play(run / "policy"))

    assert_has_the_recorded_next_update(resumed(root), run)
    before, after = rows(run), rows(root)
    assert after[: len(before)] == before
    assert after[-1]["env_steps"] >= subjects.NEXT_STEPS and after[len(before)]["updates"] > before[-1]["updates"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("run", sorted(best.parent for best in HERE.glob("format_*/*/best_policy")), ids=label)
def test_a_stored_best_policy_exports_again_from_its_own_checkpoint(run, tmp_path):
    best = copied(run, tmp_path / "run") / "best_policy"
    stored = play(best)
    serving.export(training.load_policy(best), tmp_path / "again")
    assert_same_play(play(tmp_path / "again"), stored)


@pytest.mark.parametrize("folder", LOOPS)
def test_what_a_users_loop_stored_restores_whole_and_goes_on(folder):
    with training.configured(format=format_of(folder)):
        assert_has_the_recorded_next_update(continued(folder), folder)
