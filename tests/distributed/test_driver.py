import pytest

from tests.distributed.isolated import results_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of("on_ray", tmp_path_factory.mktemp("ray"))


def test_an_unreachable_address_is_refused_before_anything_is_written(results):
    assert (results["unreachable"]["code"], results["unreachable"]["rows"]) == (2, None)
    assert "No Ray cluster answers" in results["unreachable"]["stderr"]


def test_a_run_moves_to_ray_and_back_and_survives_a_lost_collector(results):
    assert [results[name]["code"] for name in ("local", "crash", "back")] == [0, 0, 0], results["crash"]["stderr"]
    assert "was lost" in results["crash"]["stderr"]
    assert [row["env_steps"] for row in results["back"]["rows"]] == [16, 32, 48, 64, 80]


def test_collectors_get_the_weights_the_bindings_and_whole_task_blocks(results):
    rows = results["crash"]["rows"]
    levels = [0, 0.5, 0.75, 0.875]
    assert [row["episode_length"] for row in rows] == [4] * 4
    assert [row["return_team_sum/low"] for row in rows] == [4 * level for level in levels]
    assert [row["return_team_sum/high"] for row in rows] == [4 * (100 + level) for level in levels]


def test_the_environments_own_numbers_come_back_from_the_collectors(results):
    last = results["crash"]["rows"][-1]
    assert [last[f"info/bonus{task}"] for task in ("/low", "/high", "")] == [0, 100, 50]


def test_collectors_close_their_copies_when_the_run_ends(results):
    assert results["closed"] == ["11", "12", "13", "14"]


def test_collectors_see_no_gpu(results):
    assert results["gpus"] == "-1"


def test_the_users_module_is_sent_to_the_cluster(results):
    assert "py_modules" in results["imported_from"]


def test_an_exception_in_a_collector_surfaces_once(results):
    assert results["raise"]["code"] == 1
    assert results["raise"]["stderr"].count("RuntimeError: The wheel came off.") == 1
    assert "corridors.py" in results["raise"]["stderr"]


def test_collectors_find_a_file_by_its_path_and_the_data_that_git_ignores(results):
    assert {row["episode_length"] for row in results["file"]} == {3}


def test_collectors_sum_the_costs_that_have_a_limit(results):
    assert {row["info/pulls"] for row in results["file"]} == {3} and results["file"][0]["check_info/pulls"] == 3


def test_collectors_follow_an_epsilon_that_falls_over_the_runs_updates(results):
    # The rollouts start at steps 0, 48, 96, 144 and so on, and ε reaches 0 at step 128.
    repeated = [row["info/repeated"] for row in results["file"]]
    assert repeated[0] < 0.3
    assert [share == 1 for share in repeated] == [False] * 3 + [True] * 3


def test_set_attr_and_call_reach_each_copy_in_the_order_of_the_batch_and_a_replaced_collector(results):
    assert results["levels"] == "(11, 12, 13, 14)"
    for row in *results["crash"]["rows"][1:], results["back"]["rows"][-1]:
        assert (row["info/level/low"], row["info/level/high"]) == (11.5, 13.5)


def test_a_script_plays_its_fixed_seat_in_the_collectors(results):
    assert results["script"][-1]["wins/player_1"] == 1
