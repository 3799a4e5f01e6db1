"""`record` writes every form of a log, and Minari's own datasets are read."""

import json
import sys
import types
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
import tree

from tests.agents.awkward import Awkward
from tests.seats.games import Nim
from tf_marl import UsageError, environments, training
from tf_marl.data import npz_file
from tf_marl.data.log_file import LogFile
from tf_marl.data.spaces import implied_team
from tf_marl.data.steps import FOR_REPLAY, read_steps
from tf_marl.data.writing import require_writable, write

pytestmark = pytest.mark.usefixtures("eager")

FORMS = "log.csv", "log.tsv", "log.parquet", "log-v0"


def awkward():
    return Awkward("mixed", images=True, state=True, sets=True)


@pytest.mark.parametrize("env", [pytest.param(awkward, marks=pytest.mark.slow), Nim, "Blackjack-v1"])
def test_every_form_reads_back_to_the_same_steps(env, tmp_path, warnings):
    training.record("random", env, tmp_path / "log.npz", 4)
    team = implied_team(log := LogFile(tmp_path / "log.npz"))
    expected = read_steps(log, team, FOR_REPLAY)
    for name in FORMS:
        write(tmp_path / name, dict(np.load(log.path)), team)
        require_writable(tmp_path / name)
        other = LogFile(tmp_path / name)
        tree.map_structure(np.testing.assert_array_equal, read_steps(other, team, FOR_REPLAY), expected)
        assert other.team == (None if name.endswith("sv") else log.team)
    assert not warnings()


def test_a_recorded_dataset_is_one_that_minari_loads_and_is_replaced_by_the_next(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for episodes in 1, 2:
        steps = training.record("random", "CartPole-v1", tmp_path / "poles-v0", episodes)
    dataset = minari.load_dataset("poles-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (2, steps)
    assert dataset.action_space == gymnasium.spaces.Discrete(2)
    assert dataset[0].observations.shape == (dataset[0].rewards.sum() + 1, 4) and dataset[0].terminations[-1]


@pytest.mark.parametrize("name", ["history.csv", "history.parquet", "history/notes.txt"])
def test_the_users_own_table_or_folder_is_not_replaced(name, tmp_path):
    (tmp_path / "history").mkdir()
    (tmp_path / name).write_text(text := "episode,a__observation,a__action\n1,2,3\n")
    with pytest.raises(UsageError, match="is not a log"):
        training.record("random", "CartPole-v1", tmp_path / name.partition("/")[0], 1)
    assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize(
    ("name", "save_again"),
    [
        ("log.npz", lambda path: np.savez_compressed(path, **dict(np.load(path)))),
        ("log.csv", lambda path: pd.read_csv(path).to_csv(path, index=False)),
        ("log.parquet", lambda path: pd.read_parquet(path).to_parquet(path)),
    ],
)
def test_the_users_log_is_not_replaced_though_it_has_a_recordings_columns(name, save_again, tmp_path):
    training.record("random", "Blackjack-v1", path := tmp_path / name, 1)
    require_writable(path)
    save_again(path)
    with pytest.raises(UsageError, match="is not a log that `record` wrote"):
        require_writable(path)


def test_a_recording_of_version_0_2_or_of_a_team_too_large_to_store_may_be_replaced(tmp_path):
    require_writable(Path(__file__).parents[1] / "stored/format_2/log.npz")
    npz_file.write(tmp_path / "log.npz", {"episode": np.zeros(1)}, team=" " * 2**16)
    require_writable(tmp_path / "log.npz")
    assert LogFile(tmp_path / "log.npz").team is None


@pytest.fixture
def collect(tmp_path, monkeypatch):
    """Records two episodes with Minari's `DataCollector`, and gives their folder and their steps."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    # The collector needs JAX for this one function.
    maps = types.SimpleNamespace(tree_map=lambda f, first, *rest: tree.map_structure_up_to(first, f, first, *rest))
    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(tree_util=maps))
    monkeypatch.setitem(sys.modules, "jax.tree_util", maps)

    def collected(name, data_format="hdf5"):
        env = minari.DataCollector(gymnasium.make(name, max_episode_steps=3), data_format=data_format)
        env.action_space.seed(0)
        steps = []
        for seed in range(2):
            (seen, _), over = env.reset(seed=seed), False
            while not over:
                following, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
                steps.append([*np.ravel(seen), *np.ravel(action), reward, terminated, over := terminated or truncated])
                seen = following
        with pytest.warns(UserWarning):  # It has no author.
            env.create_dataset("own-v0")
        env.close()
        return tmp_path / "own-v0", steps, following

    return collected


@pytest.mark.parametrize(("name", "data_format"), [("Pendulum-v1", "hdf5"), ("Blackjack-v1", "arrow")])
def test_a_dataset_of_minaris_collector_is_read(name, data_format, collect):
    folder, expected, last = collect(name, data_format)
    with environments.load(name, 1) as env:
        steps = read_steps(log := LogFile(folder), env.team, FOR_REPLAY)
    (group,) = steps.observation["groups"].values()
    leaves = tree.flatten([group["observation"], steps.action, steps.reward, steps.terminated, steps.ends])
    np.testing.assert_allclose(np.hstack([x.reshape(log.rows, -1) for x in leaves]), expected, rtol=1e-6)
    np.testing.assert_array_equal(np.ravel([x[-1] for x in tree.flatten(steps.next_observation)]), last)
    (implied,), (true,) = implied_team(log).groups.values(), env.team.groups.values()
    assert implied.action == true.action


def test_a_dataset_cannot_have_its_environment_imported(collect, monkeypatch):
    file = collect("Pendulum-v1")[0] / "data/metadata.json"
    file.write_text(json.dumps({k: x for k, x in json.loads(file.read_text()).items() if k != "action_space"}))
    monkeypatch.setattr(gymnasium, "make", pytest.fail)
    with pytest.raises(UsageError, match="does not state the spaces"):
        LogFile(file.parents[1])
