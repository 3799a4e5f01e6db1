"""`--seeds` makes ordinary runs."""

import pytest

from tests.training import tiny
from tf_marl.cli import main


@pytest.fixture
def train(monkeypatch):
    monkeypatch.chdir(tiny.ROOT)
    return lambda root, *words: main(["train", "pcgrad", "--gin_param", tiny.CONFIG, "--root_dir", str(root), *words])


@pytest.mark.long
def test_each_run_equals_the_single_run_of_its_seed_and_resumes(train, tmp_path, capsys):
    assert not train(tmp_path / "all", "--seeds", "2", "--seed", "4", "--steps", "40")
    assert not train(tmp_path / "all", "--seeds", "2", "--gin_param", "train.seed = 4")
    assert "seed 5: Resuming" in capsys.readouterr().out
    assert sorted(x.name for x in (tmp_path / "all").iterdir()) == ["seed_4", "seed_5"]
    assert not train(tmp_path / "one", "--seed", "5")
    assert tiny.saved(tmp_path / "one") == tiny.saved(tmp_path / "all/seed_5") != tiny.saved(tmp_path / "all/seed_4")
    assert train(tmp_path / "one", "--seeds", "2") == 2


@pytest.mark.slow
def test_a_failure_is_shown_and_gives_its_exit_code(train, tmp_path, capsys):
    assert train(tmp_path, "--seeds", "1", "--gin_param", "Averager.rat = 1") == 2
    assert "seed 0: tf-marl: error" in capsys.readouterr().out
