"""`tune` with real runs."""

import csv
import subprocess
import sys
import time

import pytest

from tests.training import tiny
from tf_marl.cli import main


@pytest.mark.long
def test_a_search_that_is_killed_resumes_its_trial_from_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tiny.ROOT)
    (config := tmp_path / "tiny.gin").write_text(tiny.CONFIG)
    root = tmp_path / "search"
    words = ["tune", str(config), "--root_dir", str(root), "--trials", "1", "--seeds", "1", "--steps", "5000"]
    words += ["--search", "Averager.rate = log(0.01, 0.5)"]
    with subprocess.Popen([sys.executable, "-m", "tf_marl", *words]) as search:
        while not (root / "trial_0/metrics.jsonl").exists():
            assert search.poll() is None
            time.sleep(0.02)
        search.kill()
    assert main(words) == 0
    assert "Resuming the run" in (root / "logs/trial_0.log").read_text()
    assert [row["state"] for row in csv.DictReader((root / "trials.csv").read_text().splitlines())] == ["finished"]
    assert main(["train", str(root / "best.gin"), "--root_dir", str(tmp_path / "again")]) == 0
    assert tiny.saved(tmp_path / "again") == tiny.saved(root / "tuned/seed_0") != tiny.saved(root / "defaults/seed_0")
