"""A search, on runs that are only pretended."""

import csv
import json
import re

import gin
import optuna
import pytest
from PIL import Image

import tf_marl
from tests.studies import pretend
from tests.studies.pretend import GAMMA, RATE, Crash
from tf_marl import UsageError
from tf_marl.cli import main
from tf_marl.studies import SearchResult, _supervisor, _tune
from tf_marl.studies._journal import Journal
from tf_marl.studies._space import parse_parameter

SPACE = [f"{RATE} = log(1e-5, 1e-1)", f"{GAMMA} = uniform(0.5, 1)"]
SAVE_PICTURE = _tune.save_picture


@pytest.fixture(autouse=True)
def runner(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_supervisor, "runner", runner := pretend.Runner())
    monkeypatch.setattr(_tune, "save_picture", lambda *_: None)
    return runner


def tune(trials, *configs, **changes):
    options = {"root_dir": "search", "search": SPACE, "env": "CartPole-v1", "steps": pretend.STEPS, "seeds": 1}
    return tf_marl.studies.tune(*configs or ["ppo"], trials=trials, **options | changes)


def table(root="search"):
    with open(f"{root}/trials.csv") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_search_finds_good_values_prunes_bad_ones_and_draws_what_mattered(runner, monkeypatch, tmp_path):
    monkeypatch.setattr(_tune, "save_picture", SAVE_PICTURE)
    runner.cores = 3
    result = tune(30, seeds=5)
    rows = table()
    assert runner.most_at_once == 3 and 1e-3 < float(rows[result.trial][RATE]) < 1e-2 and result.beats_defaults
    pruned = [row["trial"] for row in rows if row["state"] == "pruned"]
    assert pruned and not any((tmp_path / f"search/trial_{number}/policy").exists() for number in pruned)
    importances = Journal(tmp_path / "search/journal.jsonl", list(map(parse_parameter, SPACE)), 1, 0).importances()
    assert importances[RATE] > 2 * importances[GAMMA]
    assert Image.open("search/search.png").width > 1000


def test_a_trial_that_breaks_a_limit_cannot_win_and_a_seed_that_does_has_no_score(runner):
    runner.score = lambda values, seed: float(seed)
    runner.cost = lambda values, seed: 0.5 if seed == 1001 or (seed == 0 and RATE in values) else 2.0
    result = tune(3, limits={"heat": 1})
    assert (result.trial, [row["state"] for row in table()]) == (1, ["failed", "finished", "failed"])
    assert result.scores == {"tuned": [0], "defaults": [None]}
    assert all(values["tf_marl.training.train.limits"] == {"heat": 1} for _, _, values, _ in runner.starts)


def test_a_search_in_which_no_trial_meets_the_limits_exits_with_3(runner, capsys):
    runner.cost = lambda values, seed: 2.0
    assert main(["tune", "ppo", "--env=CartPole-v1", "--root_dir=search", "--trials=2", "--limit=heat=1"]) == 3
    assert "heat is 2.00, over the limit of 1.00" in capsys.readouterr().out


def test_the_score_reported_is_that_of_fresh_seeds_and_not_the_lucky_trials(runner):
    runner.score = lambda values, seed: (
        100.0 if seed == 1008 else seed + 10.0 * (RATE not in values) if seed < 99 else 0
    )
    result = tune(3, seed=7, seeds=2)
    assert [row["score"] for row in table()] == ["0.0", "100.0", "0.0"]
    assert (result.trial, result.seeds, result.scores) == (1, [7, 8], {"tuned": [7, 8], "defaults": [17, 18]})
    assert not result.beats_defaults and "did not beat the defaults" in str(result)
    assert "did not beat the defaults" in result.config.read_text()
    assert json.loads(result.config.with_name("result.json").read_text())["estimates"]["tuned"]["value"] == 7.5


@pytest.mark.parametrize(
    ("metric", "tuned", "verdict"),
    [
        ("success", [6, 7, 8, 9, 10], "The tuned settings beat"),
        ("-loss", [6, 7, 8, 9, 10], "did not beat"),
        ("-loss", [-5, -4, -3, -2, -1], "The tuned settings beat"),
        ("success", [2, 3, 4, 5, 6], "more --seeds"),
        ("success", [6, 7, 8, None, None], "more --seeds"),
        ("success", [None] * 5, "did not beat"),
    ],
)
def test_the_verdict_allows_for_chance_costs_and_failures(metric, tuned, verdict):
    result = SearchResult(metric, 0, [], None, list(range(5)), {"tuned": tuned, "defaults": [1, 2, 3, 4, 5]})
    assert verdict in str(result) and json.loads(result.to_json())["scores"]["tuned"] == tuned


def test_best_gin_stands_alone(runner, tmp_path):
    (tmp_path / "mine.gin").write_text("include 'ppo.gin'\nwidth = (7, 7)\nMlp.hidden = %width\n")
    result = tune(1, "mine.gin", bindings=["Happo.epochs = 3"], workers=2)
    (tmp_path / "mine.gin").unlink()
    with tf_marl.training.configured(result.config):
        assert gin.get_bindings("Mlp") == {"hidden": (7, 7)} and gin.query_parameter("Happo.epochs") == 3
        assert gin.query_parameter(RATE) == runner.starts[0][2][RATE]
        assert gin.get_bindings("tf_marl.training.train").keys() == {
            "agent",
            "env",
            "num_envs",
            "rollout_steps",
            "steps",
        }


@pytest.mark.slow
def test_a_killed_search_goes_on_as_if_unbroken_and_a_larger_one_adds_trials(runner, tmp_path):
    tune(13, root_dir="whole")
    runner.signal_at, runner.starts = 26, []
    with pytest.raises(SystemExit, match="143"):
        tune(13)
    with (tmp_path / "search/journal.jsonl").open("a") as journal:
        journal.write('{"op_code": 5, "wor')
    runner.signal_at = None
    tune(11)
    assert [(name, done) for name, _, _, done in runner.starts[2:4]] == [("trial_2", 0), ("trial_2", 4)]
    tune(13)
    assert table() == table("whole")
    runner.starts = []
    tune(13)
    assert not runner.starts
    tune(1, root_dir="other", seed=1)
    assert table("other")[0][RATE] != table()[0][RATE]


def test_a_new_winner_is_confirmed_anew_and_compare_shows_it_beside_the_defaults(runner, tmp_path):
    runner.score = lambda values, seed: float(seed)
    tune(1, seeds=2)
    runner.starts = []
    assert tune(2, seeds=2).trial == 1
    assert [name for name, *_ in runner.starts] == ["trial_1", "tuned/seed_0", "tuned/seed_1"]
    assert (tmp_path / "search/tuned_as_trial_0/seed_1/policy").exists()
    assert tf_marl.evaluation.compare("search").runs == {"defaults": 2, "tuned": 2}


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"search": [SPACE[0], f"{GAMMA} = uniform(0.6, 1)"]}, "uniform(0.5, 1.0) -> uniform(0.6, 1.0)"),
        ({"bindings": "Happo.epochs = 2"}, "Happo.epochs: 10 -> 2"),
        ({"steps": 2000}, "train.steps: 1000 -> 2000"),
        ({"metric": "-loss"}, "--metric: return_team_sum -> -loss"),
        ({"seed": 1}, "--seed: 0 -> 1"),
    ],
)
def test_another_search_in_the_same_directory_is_refused_with_the_difference(change, difference):
    tune(1)
    with pytest.raises(UsageError, match=re.escape(difference)):
        tune(2, **change)
    tune(1, workers=2, bindings="Checkpointing.keep = 1", search=SPACE[::-1])


def test_a_config_that_is_edited_meanwhile_stops_the_search(runner, tmp_path):
    (config := tmp_path / "mine.gin").write_text("include 'ppo.gin'")
    runner.on_step = lambda *_: config.write_text("include 'mappo.gin'")
    with pytest.raises(UsageError, match="edited"):
        tune(2, config)
    assert len(runner.starts) == 1


@pytest.mark.slow
def test_trials_that_diverge_count_as_bad_and_are_avoided(runner, capsys):
    def diverging(values, seed):
        if values.get(RATE, 0) > 1e-3:
            raise Crash(2, "tf-marl: error: The loss is NaN.")
        return -abs(values.get(RATE, 0) - 1e-4)

    runner.score = diverging
    tune(30)
    failed = [row["state"] == "failed" for row in table()]
    assert len(failed) == 30 and sum(failed[:10]) >= 3 and sum(failed[10:]) <= 4  # At random, half would.
    assert "The loss is NaN. See search/logs/trial_" in capsys.readouterr().out


def test_a_trial_that_is_killed_gets_one_more_try(runner):
    kills = {"trial_1": 1, "trial_2": 9}

    def kill(name, done):
        if done == 3 and kills.get(name):
            kills[name] -= 1
            raise Crash(-9, "")

    runner.on_step = kill
    tune(3)
    assert [row["state"] for row in table()] == ["finished", "finished", "failed"] and kills["trial_2"] == 7


def test_a_config_that_cannot_train_is_one_error_and_leaves_nothing(runner):
    def refuse(*_):
        raise Crash(2, "tf-marl: error: It needs discrete actions.")

    runner.cores, runner.on_step = 4, refuse
    with pytest.raises(UsageError, match="It needs discrete actions"):
        tune(30, "dqn")
    assert [name for name, *_ in runner.starts] == ["trial_0", "defaults/seed_0"]
    runner.on_step = lambda *_: None
    assert tune(1, "ppo").trial == 0


def test_a_first_trial_that_fails_by_its_values_does_not_stop_the_search(runner):
    def refuse(name, done):
        if name == "trial_0":
            raise Crash(2, "tf-marl: error: Too many minibatches.")

    runner.on_step = refuse
    assert tune(2).trial == 1


def test_a_parameter_that_nothing_reads_is_refused_after_one_iteration(runner):
    runner.cores, runner.unread = 4, ["Td3.target_noise"]
    with pytest.raises(UsageError, match=r"no use in searching `Td3.target_noise`"):
        tune(30, search=[SPACE[0], "Td3.target_noise = uniform(0, 1)"])
    assert len(runner.starts) == 1


@pytest.mark.parametrize(("metric", "best"), [("-loss", max), ("loss", min), ("-info/cost", min)])
def test_another_metric_or_a_cost_chooses_the_winner(runner, metric, best):
    runner.score = lambda values, seed: values.get(GAMMA, 0.0)
    result = tune(3, metric=metric)
    assert float(table()[result.trial][GAMMA]) == best(float(row[GAMMA]) for row in table())


def test_a_misspelt_metric_stops_at_the_first_trial_which_is_kept(runner):
    with pytest.raises(UsageError, match="Did you mean 'loss'"):
        tune(5, metric="-los")
    tune(1, metric="-loss")
    assert [name for name, *_ in runner.starts].count("trial_0") == 1


def test_a_run_or_a_folder_of_other_files_is_not_searched_in(tmp_path):
    tune(1)
    with pytest.raises(UsageError, match="is one run"):
        tune(1, root_dir="search/trial_0")
    with pytest.raises(UsageError, match="not empty"):
        tune(1, root_dir=tmp_path)


def test_a_search_that_has_lost_its_journal_is_left_as_it_is(tmp_path):
    tune(1)
    (tmp_path / "search/journal.jsonl").unlink()
    with pytest.raises(UsageError, match="Put it back"):
        tune(2)


def test_what_cannot_reach_another_process_is_refused():
    with pytest.raises(UsageError, match=r"file.py:make"):
        tune(1, env=lambda: None)
    with tf_marl.training.configured("recurrent"), pytest.raises(UsageError, match="outside `configured`"):
        tune(1)


def test_the_command_passes_on_the_options_of_train(runner, capsys):
    words = "tune ppo --env CartPole-v1 --steps 1e3 --trials 2 --seeds 1 --seed 3 --metric -loss --root_dir search"
    assert main([*words.split(), "--search", SPACE[0], "--gin_param", "Happo.epochs = 2"]) == 0
    name, seed, values, _ = runner.starts[0]
    assert (name, seed, values["tf_marl.training.train.env"], values["Happo.epochs"]) == (
        "trial_0",
        1003,
        "CartPole-v1",
        2,
    )
    assert "loss, of which less is better" in capsys.readouterr().out
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("search/journal.jsonl"))
    assert len(optuna.load_study(study_name="tune", storage=storage).trials) == 2
