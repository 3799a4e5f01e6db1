import pytest

from benchmarks import kills


@pytest.mark.long
@pytest.mark.parametrize("config", kills.CASES)
def test_killed_runs_end_as_undisturbed_ones(config):
    # Plain graphs start several seconds sooner.
    rows = list(kills.measure(config, kills=1, steps=200, gin_param=["train.mode = 'graph'"]))
    assert {row["value"] for row in rows} == {"identical"}
