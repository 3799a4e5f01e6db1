import json

import matplotlib
import numpy as np
import pytest

from tf_marl import UsageError
from tf_marl.evaluation import plot
from tf_marl.evaluation._plot import stretches
from tf_marl.evaluation._runs import Run, experiments

METRIC = "return_team_sum"


def write_run(directory, config="", values=(1, 2), tail=""):
    directory.mkdir(parents=True)
    (directory / "config.gin").write_text(config)
    rows = [{"env_steps": 5}, *({"env_steps": 10 * at, METRIC: value} for at, value in enumerate(values, 1))]
    (directory / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + tail)
    return directory


def run(steps, values):
    return Run(np.array(steps, float), np.array(values, float))


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["happo_seed1", "happo_seed12", "coma-0", "coma-1"], ["happo", "coma"]),
        (["happo/0", "happo/1", "coma/seed_0", "coma/seed_1"], ["happo", "coma"]),
        (["fast/tasks_s1", "fast/tasks_s2", "slow/tasks1", "slow/tasks2"], ["fast/tasks", "slow/tasks"]),
        (["mt10_1", "mt10_2", "mt50_1", "mt50_2"], ["mt10", "mt50"]),
        (["a_0", "a_1", "a_2", "a_3"], ["a [a_0, a_1]", "a [a_2, a_3]"]),
    ],
)
def test_runs_that_differ_only_in_seed_form_a_curve_with_their_shared_name(names, labels, tmp_path):
    for index, name in enumerate(names):
        config = f"# Run {index}\ntrain.seed = {index}\ntrain.steps = {index}\nMlp.hidden = [{index // 2}]\n"
        write_run(tmp_path / name, config + "train.workers = 2\ntotal_updates = 9\n" * (index % 2))
    curves = experiments([tmp_path, tmp_path / names[0]], METRIC)
    assert {label: len(runs) for label, runs in curves.items()} == dict.fromkeys(labels, 2)


def test_the_curve_is_the_interquartile_mean():
    (stretch,) = stretches([run([0, 10], [value, value + 1]) for value in (-1000, 1, 3, 50)])
    assert stretch.centre.tolist() == [2, 3]
    assert np.all((stretch.band[0] < stretch.centre) & (stretch.centre < stretch.band[1]))


def test_runs_are_interpolated_but_never_extended():
    both, longer = stretches([run([0, 10], [0, 10]), run([0, 4, 20], [2, 6, 22])])
    assert (both.runs, both.steps.tolist(), both.centre.tolist()) == (2, [0, 4, 10], [1, 5, 11])
    assert (longer.runs, longer.steps.tolist(), longer.centre.tolist(), longer.band) == (1, [10, 20], [12, 22], None)


def test_a_torn_last_line_and_missing_values_are_skipped(tmp_path):
    directory = write_run(tmp_path / "run_a", values=(1, None, float("nan"), 4), tail='{"env_steps": 50, "ret')
    assert experiments([directory], METRIC)["run_a"][0].values.tolist() == [1, 4]


@pytest.mark.filterwarnings("error")
def test_names_stay_text(tmp_path):
    write_run(tmp_path / "_hidden", "a.b = 1", values=[1])
    for seed in range(2):
        write_run(tmp_path / rf"$\nonsense$_{seed}")
    write_run(tmp_path / "$x^$y", "a.b = 2")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot(tmp_path, tmp_path / "new/curves.svg")
    picture = (tmp_path / "new/curves.svg").read_text()
    assert all(label in picture for label in (">_hidden (1 run)<", r">$\nonsense$ (2 runs)<", ">$x^$y (1 run)<"))


@pytest.mark.parametrize(
    ("folder", "out", "metric", "message"),
    [
        ("nowhere", "a.png", METRIC, "no metrics.jsonl"),
        ("good", "a.txt", METRIC, "picture format"),
        ("good", "a.png", "return_team", "Did you mean 'return_team_sum'"),
        ("damaged", "a.png", METRIC, "Line 4 of"),
    ],
)
def test_mistakes_are_named(folder, out, metric, message, tmp_path):
    write_run(tmp_path / "good")
    write_run(tmp_path / "damaged", tail="oops\n{}\n")
    with pytest.raises(UsageError, match=message):
        plot([tmp_path / folder], tmp_path / out, metric)
