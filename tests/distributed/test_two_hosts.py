"""Collectors, seeds and a search on two hosts, of which the second cannot see the project or its runs."""

import pytest

from tests.distributed.isolated import results_of

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of("on_two_hosts", tmp_path_factory.mktemp("hosts"))


def test_each_host_collects_half_of_the_experience(results):
    result = results["collectors"]
    assert result["code"] == 0, result["output"]
    assert [(row["info/away"], row["episode_length"]) for row in result["rows"]] == [(0.5, 4)] * 10


def test_sigterm_saves_the_seed_on_each_host_and_brings_it_home(results):
    result = results["seeds"]["stopped"]
    assert (result["code"], result["scratch"]) == (143, []), result["output"]
    assert sorted(rows[0]["info/away"] for rows in result["rows"]) == [0, 1]
    for seed, steps in enumerate(result["saved"]):
        assert f"seed {seed}: Stopped and saved at {steps:,} steps" in result["output"]


def test_seeds_resume_on_the_cluster_and_end_when_their_command_is_killed(results):
    result = results["seeds"]["killed"]
    for seed, steps in enumerate(results["seeds"]["stopped"]["saved"]):
        assert f"seed {seed}: Resuming the run in seeds/seed_{seed} at {steps:,} steps" in result["output"]
    assert result["alive"] == [False, False]


def test_a_search_that_loses_a_host_completes_with_every_trial_at_home(results):
    result = results["search"]
    assert result["code"] == 0, result["output"]
    assert result["finished"] == ["defaults/seed_0", "trial_0", "trial_1", "trial_2", "tuned/seed_0"]


def test_the_lost_hosts_trial_goes_on_from_its_checkpoint_and_evaluates_at_home(results):
    result = results["search"]
    assert "its node was lost" in result["log"] and "Resuming the run" in result["log"]
    assert [row["env_steps"] for row in result["rows"]] == list(range(8, 81, 8))
    assert (result["rows"][0]["info/away"], result["rows"][-1]["info/away"]) == (1, 0)
    assert result["evaluation"]["code"] == 0, result["evaluation"]["output"]
