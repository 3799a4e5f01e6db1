"""A recording takes memory in proportion to its numbers."""

import tracemalloc

import pytest

from tests.environments.faulty import Boiler
from tf_marl import training


@pytest.mark.slow
def test_each_step_that_a_script_plays_takes_little_memory(tmp_path):
    held = []

    def rule(agent, observation):
        if len(held) in (300, 1324):  # Whole blocks apart.
            held.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.start()
        else:
            held.append(None)
        return int(observation[0] < 60)

    try:
        assert training.record(rule, Boiler, tmp_path / "log.npz", 140) == 1400
    finally:
        tracemalloc.stop()
    assert 0 < held[1324] / 1024 < 2000
