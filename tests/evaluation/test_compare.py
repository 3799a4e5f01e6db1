import csv
import json

import numpy as np
import pytest

from tests.evaluation.stored_metrics import METRIC, write_run
from tf_marl import UsageError
from tf_marl.evaluation import compare
from tf_marl.evaluation._tables import significant


def write_experiment(directory, finals, before=(0,)):
    for seed, final in enumerate(finals):
        write_run(directory / f"seed_{seed}", f"train.seed = {seed}\nRun.name = {directory.name!r}", [*before, final])


def test_the_score_is_the_interquartile_mean_and_a_tie_counts_half(tmp_path):
    write_experiment(tmp_path / "a", [-1000, 2, 4, 50])
    write_experiment(tmp_path / "b", [2, 3])
    result = json.loads(compare(tmp_path).table("json"))
    own = result["experiments"]["a"]
    assert (own["runs"], own["steps"], own["iqm"][METRIC]["value"]) == (4, 20, 3)
    assert result["experiments"]["b"]["iqm"][METRIC] == {"value": 2.5, "low": 2, "high": 3}
    (odds,) = result["probability_of_improvement"]
    assert (odds["experiment"], odds["against"], odds["value"]) == ("a", "b", 4.5 / 8)
    assert odds["low"] < odds["value"] < odds["high"]


def test_resampling_and_improvement_stay_within_each_task(tmp_path):
    for name, (easy, hard) in {"a": (100, 1), "b": (99, 0)}.items():
        write_experiment(tmp_path / name, [{METRIC: -7, f"{METRIC}/easy": easy, f"{METRIC}/hard": hard}] * 4, before=())
    result = compare(tmp_path)
    assert result.scores["a"] == {METRIC: (50.5,) * 3, f"{METRIC}/easy": (100,) * 3, f"{METRIC}/hard": (1,) * 3}
    assert result.improvements == {("a", "b", METRIC): (1, 1, 1)}


def test_opposed_sides_are_compared_each_on_its_own(tmp_path):
    for name, red in ("a", 1), ("b", 2):
        write_experiment(tmp_path / name, [{METRIC: 0, "return_side/red": red, "return_side/blue": -red}])
    odds = {metric: x.value for (*_, metric), x in compare(tmp_path).improvements.items()}
    assert odds == {METRIC: 0.5, "return_side/red": 0, "return_side/blue": 1}


def test_a_run_is_scored_on_its_last_tenth_and_unequal_lengths_are_pointed_out(tmp_path, caplog):
    write_run(tmp_path / "long", "a.b = 1", np.arange(1.0, 41))
    write_run(tmp_path / "short", "a.b = 2", np.arange(1.0, 21))
    assert compare(tmp_path).scores["long"][METRIC] == (38.5, None, None)
    assert "--steps 200" in caplog.text
    assert {own[METRIC].value for own in compare(tmp_path, steps=200).scores.values()} == {19.5}
    with pytest.raises(UsageError, match="short cannot be scored at 300 steps"):
        compare(tmp_path, steps=300)


def test_names_stay_text_in_every_format(tmp_path):
    labels = [r"[x]|<b>*_a_ & \input{$y}%", "=1+1,\n\x1b[0m"]
    write_experiment(tmp_path / "a", [0.00101, 0.00103])
    write_experiment(tmp_path / "b", [-1, -2])
    result = compare(tmp_path, labels=labels)
    assert "0.001020 (0.001010 to 0.001030)" in str(result) and "\x1b" not in str(result)
    assert r"| \[x\]\|&lt;b&gt;\*\_a\_ &amp; \\input{\$y}% | 2 |" in result.table("markdown")
    escaped = r"{[}x]\textbar{}\textless{}b\textgreater{}{*}\_a\_ \& \textbackslash{}input\{\$y\}\% & 2 &"
    assert escaped in result.table("latex")
    _, first, second, _ = csv.reader(result.table("csv").splitlines())
    assert first[1] == labels[0] and second[1][0] in "'\"" and float(second[6]) == -1.5
    assert list(json.loads(result.table("json"))["experiments"]) == labels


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
    write_run(tmp_path / "curious", "a.b = 2", [{METRIC: 5, "bonus": 7}])
    scores = compare(tmp_path, [METRIC, "bonus"], labels=["plain=MAPPO (x=1)"]).scores
    assert {name: {key: x.value for key, x in own.items()} for name, own in scores.items()} == {
        "curious": {METRIC: 5, "bonus": 7},
        "MAPPO (x=1)": {METRIC: 2},
    }
    assert "no 'bonus' in 'MAPPO (x=1)'" in caplog.text
    compare(tmp_path, labels=["MAPPO", "Ours"])
    assert "'curious' as 'MAPPO'" in caplog.text
