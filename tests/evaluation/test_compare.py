import csv
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tests.evaluation.stored_metrics import METRIC, write_run
from tf_marl import UsageError
from tf_marl.config.stored_text import FROM_PYTHON, UNDESCRIBED
from tf_marl.evaluation import compare
from tf_marl.evaluation.statistics import probability_of_improvement, score_over_runs
from tf_marl.evaluation.tables import significant


def write_experiment(directory, finals, before=(0,), config=None):
    config = f"Run.name = {directory.name!r}" if config is None else config
    for seed, final in enumerate(finals):
        write_run(directory / f"seed_{seed}", f"train.seed = {seed}\n{config}", [*before, final])


def values(comparison, metric=METRIC):
    return {name: own[metric].value for name, own in comparison.scores.items()}


def test_the_score_is_the_interquartile_mean_and_a_tie_counts_half(tmp_path):
    write_experiment(tmp_path / "a", [-1000, 2, 4, 50])
    write_experiment(tmp_path / "b", [2, 3])
    result = json.loads(compare(tmp_path).table("json"))
    own = result["experiments"]["a"]
    assert (own["runs"], own["steps"], own["iqm"][METRIC]["value"]) == (4, 20, 3)
    value, low, high = result["experiments"]["b"]["iqm"][METRIC].values()
    assert low < 2 < value == 2.5 < 3 < high
    (odds,) = result["probability_of_improvement"]
    assert (odds["experiment"], odds["against"], odds["value"]) == ("a", "b", 4.5 / 8)
    assert odds["low"] < odds["value"] < odds["high"]


def test_eight_tasks_solved_of_ten_is_a_success_of_eight_tenths(tmp_path):
    for name, solved in ("eight", 8), ("two", 2):
        row = {"success": solved / 10} | {f"success/{task}": float(task < solved) for task in range(10)}
        write_experiment(tmp_path / name, [row] * 5, config=f"train.env = '{name}:make'")
    result = compare(tmp_path, "success")
    assert values(result, "success") == pytest.approx({"eight": 0.8, "two": 0.2})
    assert result.improvements["eight", "two", "success"].low > 0.5
    # Five runs that all solved a task do not show that every run would.
    assert result.scores["eight"]["success/0"] == pytest.approx((1, 2 * 0.025**0.2 - 0.5, 1))


def test_a_lead_on_one_task_counts_towards_the_runs_score(tmp_path):
    for name, tasks in {"specialist": [100, 0, 0, 0], "even": [1, 1, 1, 1]}.items():
        row = {METRIC: np.mean(tasks)} | {f"{METRIC}/{task}": x for task, x in enumerate(tasks)}
        write_experiment(tmp_path / name, [row] * 4)
    result = compare(tmp_path)
    assert values(result) == {"even": 1, "specialist": 25}
    assert result.improvements["even", "specialist", METRIC].value == 0
    assert str(result).split()[-1] == "lower"


@pytest.mark.parametrize(("runs", "verdict"), [(1, "unclear"), (2, "unclear"), (3, "unclear"), (4, "higher")])
def test_a_few_runs_that_all_win_are_not_yet_proof(runs, verdict, tmp_path):
    write_experiment(tmp_path / "a", 10.0 + np.arange(runs))
    write_experiment(tmp_path / "b", 1.0 * np.arange(runs))
    assert str(compare(tmp_path)).split()[-1] == verdict


def test_opposed_sides_are_compared_each_on_its_own(tmp_path):
    for name, red in ("a", 1), ("b", 2):
        write_experiment(tmp_path / name, [{METRIC: 0, "return_side/red": red, "return_side/blue": -red}])
    odds = {metric: x.value for (*_, metric), x in compare(tmp_path).improvements.items()}
    assert odds == {METRIC: 0.5, "return_side/red": 0, "return_side/blue": 1}


def test_a_run_is_scored_on_its_last_tenth_where_the_shortest_run_ends(tmp_path, caplog):
    write_run(tmp_path / "long", "a.b = 1", np.arange(1.0, 41))
    write_run(tmp_path / "short", "a.b = 2", np.arange(1.0, 21))
    assert compare(tmp_path / "long").scores["long"][METRIC] == (38.5, None, None)
    result = compare(tmp_path)
    assert (values(result), result.steps) == ({"long": 19.5, "short": 19.5}, {"long": 200, "short": 200})
    assert "short ends at 200 steps" in caplog.text
    assert values(compare(tmp_path, steps=100)) == {"long": 10, "short": 10}
    with pytest.raises(UsageError, match="short cannot be scored at 300 steps"):
        compare(tmp_path, steps=300)


def test_a_run_with_few_rows_is_read_between_them_and_one_that_ends_just_later_at_its_end(tmp_path):
    for name, rows in {"a": {100: 1, 2000: 20}, "b": {1000: 7}, "c": {500: 0, 1010: 9}}.items():
        tail = "".join(json.dumps({"env_steps": steps, METRIC: x}) + "\n" for steps, x in rows.items())
        write_run(tmp_path / name, f"a.b = {name!r}", (), tail)
    assert values(compare(tmp_path)) == pytest.approx({"a": 10, "b": 7, "c": 9})


@pytest.mark.parametrize("layout", ["{method}/{game}", "{game}/{method}", "{method}_{game}"])
def test_each_environment_has_a_column_and_the_normalised_scores_have_a_mean(layout, tmp_path):
    finals = {"Cheetah": {"ppo": [1000, 2000], "sac": [4000, 5000]}, "Car": {"ppo": [-100, -120], "sac": [-200, -180]}}
    for game, methods in finals.items():
        for method, own in methods.items():
            config = f"train.env = '{game}-v0'\ntrain.agent = @{method}\n" + "Gauss.std = 1" * (game == "Cheetah")
            write_experiment(tmp_path / layout.format(method=method, game=game), own, [0] * len(game), config)
    result = compare(tmp_path, labels=["sac=SAC"])
    assert [[result.environments[x] for x in pair[:2]] for pair in result.improvements] == [
        ["Car-v0"] * 2,
        ["Cheetah-v0"] * 2,
    ]
    assert set(result.steps.values()) == {40, 80}
    means = {method: own[METRIC].value for method, own in result.aggregates.items()}
    assert means == pytest.approx({"ppo": (0.125 + 0.9) / 2, "SAC": (0.875 + 0.1) / 2})
    head, first = str(result).splitlines()[2:4]
    assert head.split() == ["method", "Car-v0", "Cheetah-v0", "normalised", "mean"]
    assert first.split()[:2] == ["ppo", "-110"]
    assert json.loads(result.table("json"))["aggregates"]["SAC"][METRIC]["value"] == means["SAC"]
    *_, last = csv.DictReader(result.table("csv").splitlines())
    assert (last["statistic"], last["method"], float(last["value"])) == ("aggregate", "SAC", means["SAC"])


@pytest.mark.parametrize(
    ("env", "setting", "name"),
    [
        ("'tf_marl.environments:Spread'", "Spread.agents", "Spread (agents=3)"),
        ("'plant:make'", "plant.make.pumps", "plant:make (pumps=3)"),
        ("'Taxi-v3'", "Adapter.time_limit", "Taxi-v3 (time_limit=3)"),
    ],
)
def test_an_environment_with_other_arguments_is_another_environment(env, setting, name, tmp_path):
    for size in 3, 6:
        write_experiment(tmp_path / f"size{size}", [size, size + 1], config=f"train.env = {env}\n{setting} = {size}")
    result = compare(tmp_path)
    assert (result.environments["size3"], result.improvements, result.aggregates) == (name, {}, {})


def test_one_label_joins_a_method_that_was_tuned_for_each_environment(tmp_path):
    for rate, (method, game) in enumerate([("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]):
        write_experiment(tmp_path / method / game, [rate], config=f"train.env = {game!r}\nAdam.rate = {rate}")
    assert not compare(tmp_path).aggregates
    joined = compare(tmp_path, labels=["a/x=A", "a/y=A", "b/x=B", "b/y=B"])
    assert joined.aggregates == {"A": {METRIC: (0, None, None)}, "B": {METRIC: (1, None, None)}}
    with pytest.raises(UsageError, match="different labels"):
        compare(tmp_path, labels=["a/x=A", "b/x=A"])


def test_copies_of_a_run_count_once_and_the_longest_is_kept(tmp_path, caplog):
    write_experiment(tmp_path / "a", [1])
    for copy in range(3):
        shutil.copytree(tmp_path / "a/seed_0", tmp_path / f"a/copy_{copy}")
    assert list(compare(tmp_path).scores.values()) == [{METRIC: (1, None, None)}]
    write_run(tmp_path / "a/extended", (tmp_path / "a/seed_0/config.gin").read_text(), [0, 1, 5])
    assert list(values(compare(tmp_path)).values()) == [5]
    assert "extended counts once" in caplog.text


def test_a_run_with_a_value_that_cannot_be_described_stands_alone(tmp_path, caplog):
    write_experiment(tmp_path / "a", [1, 2], config=f"{FROM_PYTHON}train.agent = Agent{UNDESCRIBED}a lock>")
    assert list(compare(tmp_path).runs.values()) == [1, 1]
    assert "each stands alone" in caplog.text


def test_runs_from_python_are_pooled_where_their_descriptions_are_equal(tmp_path):
    for name, rate in ("fast", 3e-3), ("slow", 1e-6):
        write_experiment(tmp_path / name, [1, 2], config=f"{FROM_PYTHON}train.agent = Happo(Adam({rate}))")
    assert compare(tmp_path).runs == {"fast": 2, "slow": 2}


@pytest.mark.parametrize("format", [1, 2])
def test_a_stored_run_and_its_copy_count_once_and_another_task_set_is_not_compared(format, tmp_path):
    stored = Path(__file__).parents[1] / f"stored/format_{format}/happo_tasks"
    for name in "run", "copy", "other":
        shutil.copytree(stored, tmp_path / name, ignore=shutil.ignore_patterns("policy", "checkpoints"))
    for file in tmp_path / "other/config.gin", tmp_path / "other/run.json":
        file.write_text(file.read_text().replace("subjects:tasks", "subjects:harder_tasks"))
    result = compare(tmp_path)
    assert (list(result.runs.values()), result.improvements) == ([1, 1], {})


def test_two_games_that_cannot_be_described_are_not_compared(tmp_path):
    write_experiment(tmp_path / "a", [1, 2], config=f"{FROM_PYTHON}train.env = make{UNDESCRIBED}a socket>")
    assert not compare(tmp_path).improvements


def test_runs_without_a_return_are_scored_by_their_reward_for_each_step(tmp_path):
    for method, gain in ("a", 0), ("b", 1):
        rows = {"endless": {"reward_per_step": 0.5 + gain}, "ends": {"reward_per_step": 9, METRIC: 3 + gain}}
        for game, row in rows.items():
            write_run(tmp_path / method / game, f"train.env = {game!r}\nRun.name = {method!r}", [row])
    result = compare(tmp_path)
    assert result.scores["a/endless"] == {"reward_per_step": (0.5, None, None)}
    assert result.scores["a/ends"] == {METRIC: (3, None, None)}
    assert result.aggregates["b"][METRIC].value == 1


def test_the_memory_for_many_runs_is_linear():
    ours, theirs = np.random.default_rng(0).normal(size=[2, 3000])
    probability_of_improvement(ours[:2], theirs[:2])  # Imports SciPy.
    tracemalloc.start()
    probability_of_improvement(ours, theirs), score_over_runs(ours)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * ours.nbytes


def test_names_stay_text_in_every_format(tmp_path):
    labels = [r"[x]|<b>*_a_ & \input{$y}%", "=1+1,\n\x1b[0m"]
    write_experiment(tmp_path / "a", [0.00101, 0.00103])
    write_experiment(tmp_path / "b", [-1, -2])
    result = compare(tmp_path, labels=labels)
    assert "0.00102 (0.00060 to 0.00144)" in str(result) and "\x1b" not in str(result)
    assert r"| \[x\]\|&lt;b&gt;\*\_a\_ &amp; \\input{\$y}% | 2 |" in " ".join(result.table("markdown").split())
    escaped = r"{[}x]\textbar{}\textless{}b\textgreater{}{*}\_a\_ \& \textbackslash{}input\{\$y\}\% & 2 &"
    assert escaped in " ".join(result.table("latex").split())
    _, first, second, _ = csv.reader(result.table("csv").splitlines())
    assert first[1] == labels[0] and second[1][0] in "'\"" and float(second[6]) == -1.5
    assert list(json.loads(result.table("json"))["experiments"]) == labels
    assert all("1e3" in compare(tmp_path, labels=["1e3", "007"]).table(x) for x in ("text", "markdown", "latex"))


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ((0.001234, 0.001201), ["0.001234", "0.001201"]),
        ((-0.0, 0.0), ["0.000", "0.000"]),
        ((30.0, 30.0 + 1e-9), ["30.000", "30.000"]),
        ((1.234e-9,), ["1.23e-09"]),
    ],
)
def test_numbers_keep_their_significant_digits(values, texts):
    assert significant(*values) == texts


def test_labels_go_by_name_and_a_metric_that_one_experiment_lacks_is_left_out(tmp_path, caplog):
    write_run(tmp_path / "plain", "a.b = 1", [1, 2])
    write_run(tmp_path / "curious", "a.b = 2", [{METRIC: 5, "bonus": 7}] * 2)
    scores = compare(tmp_path, [METRIC, "bonus"], labels=["plain=MAPPO (x=1)"]).scores
    assert {name: {key: x.value for key, x in own.items()} for name, own in scores.items()} == {
        "curious": {METRIC: 5, "bonus": 7},
        "MAPPO (x=1)": {METRIC: 2},
    }
    assert "no 'bonus' in 'MAPPO (x=1)'" in caplog.text
    compare(tmp_path, labels=["MAPPO", "Ours"])
    assert "'curious' as 'MAPPO'" in caplog.text
