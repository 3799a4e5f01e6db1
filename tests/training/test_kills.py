import subprocess
import sys

import pytest

from tests.training import tiny


@pytest.mark.long
def test_killed_runs_end_as_undisturbed_ones(tmp_path):
    # Plain graphs start several seconds sooner.
    configs = [tmp_path / f"{name}.gin" for name in ("happo_spread", "qmix_spread")]
    for config in configs:
        config.write_text(f"include '{config.name}'\ntrain.mode = 'graph'")
    command = [sys.executable, "benchmarks/kills.py", "--kills", "2", "--steps", "200", "--configs", *configs]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tiny.ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("identical") >= 2
