import csv
import warnings

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from tests.evaluation.stored_metrics import METRIC, write_run
from tf_marl import UsageError
from tf_marl.cli import main
from tf_marl.evaluation import compare, plot
from tf_marl.evaluation._plot import smoothed, stretches
from tf_marl.runs.curves import Curve
from tf_marl.runs.experiments import experiments, shown


def run(steps, values):
    return Curve(np.array(steps, float), np.array(values, float))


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
    curves = experiments([tmp_path, tmp_path / names[0]])
    assert {label: len(runs) for label, runs in curves.items()} == dict.fromkeys(labels, 2)


def test_the_curve_is_the_interquartile_mean():
    (stretch,) = stretches([run([0, 10], [value, value + 1]) for value in (-1000, 1, 3, 50)])
    assert stretch.centre.tolist() == [2, 3]
    assert np.all((stretch.band[0] < stretch.centre) & (stretch.centre < stretch.band[1]))


def test_runs_are_interpolated_but_never_extended():
    both, longer = stretches([run([0, 10], [0, 10]), run([0, 4, 20], [2, 6, 22])])
    assert (both.runs, both.steps.tolist(), both.centre.tolist()) == (2, [0, 4, 10], [1, 5, 11])
    assert (longer.runs, longer.steps.tolist(), longer.centre.tolist(), longer.band) == (1, [10, 20], [12, 22], None)


def test_seeds_that_start_and_end_a_few_steps_apart_make_one_line():
    (stretch,) = stretches([run([first, 1000 + first], [0, 1]) for first in (10, 20, 30)])
    assert (stretch.runs, stretch.steps[[0, -1]].tolist()) == (3, [30, 1010])


def test_a_torn_last_line_and_missing_values_are_skipped(tmp_path):
    directory = write_run(tmp_path / "run_a", values=(1, None, float("nan"), 4), tail='{"env_steps": 50, "ret')
    assert experiments([directory])["run_a"][0].curve(METRIC).values.tolist() == [1, 4]


@pytest.mark.filterwarnings("error")
def test_names_stay_text(tmp_path):
    write_run(tmp_path / "_hidden", "a.b = 1", values=[1])
    for seed in range(2):
        write_run(tmp_path / rf"$\nonsense$_{seed}")
    write_run(tmp_path / "$x^$y", "a.b = 2")
    plot(tmp_path, tmp_path / "new/curves.svg")
    picture = (tmp_path / "new/curves.svg").read_text()
    assert all(label in picture for label in (">_hidden (1 run)<", r">$\nonsense$ (2 runs)<", ">$x^$y (1 run)<"))


@pytest.mark.parametrize("comment", ["# Moved to the new machine.", '  // "Lower rate" from here', "# 再開"])
def test_a_comment_line_is_skipped(comment, tmp_path):
    directory = write_run(tmp_path / "run_a", tail=f'{comment}\n{{"env_steps": 30, "{METRIC}": 7}}\n')
    assert experiments([directory])["run_a"][0].curve(METRIC).values.tolist() == [1, 2, 7]


def write_font(path, characters):
    """A font that draws each of the characters as a triangle."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0)), pen.lineTo((400, 700)), pen.lineTo((800, 0)), pen.closePath()
    builder.setupGlyphOrder([".notdef", "mark"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "mark"))
    builder.setupGlyf(dict.fromkeys([".notdef", "mark"], pen.glyph()))
    builder.setupHorizontalMetrics(dict.fromkeys([".notdef", "mark"], (900, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def test_a_name_is_drawn_in_whichever_installed_fonts_have_its_characters(tmp_path, monkeypatch):
    fonts = [write_font(tmp_path / "Chinese.ttf", "基线"), write_font(tmp_path / "Korean.ttf", "보상")]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: fonts)
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each character that it cannot draw.
        plot(write_run(tmp_path / "基线"), tmp_path / "a.png", ylabel="보상")


def write_study(root):
    for game, method, seed in np.ndindex(2, 2, 3):
        config = f"train.env = 'Game{game}'\nRun.method = {method}\ntrain.seed = {seed}"
        write_run(
            root / ("plain", "new")[method] / f"game{game}" / str(seed), config, [seed, 10 * game + method + seed]
        )


def test_each_environment_gets_a_panel_and_each_method_one_entry(tmp_path):
    write_study(tmp_path)
    assert not main(["plot", str(tmp_path), "--out", str(tmp_path / "a.svg"), "--ylabel", "Profit in $"])
    picture = (tmp_path / "a.svg").read_text()
    texts = "Game0", "Game1", "Profit in $", "plain (3 runs)", "new (3 runs)", METRIC
    assert [picture.count(f">{text}<") for text in texts] == [1, 1, 1, 1, 1, 0]


def test_the_curves_are_written_as_csv_and_end_at_the_tables_scores(tmp_path):
    write_study(tmp_path)
    plot(tmp_path, tmp_path / "curves.csv")
    head, *rows = csv.reader((tmp_path / "curves.csv").read_text().splitlines())
    assert head == ["environment", "method", "metric", "env_steps", "runs", "value", "low", "high"] and len(rows) == 8
    (row,) = [row for row in rows if row[:5] == ["Game1", "new", METRIC, "20", "3"]]
    assert tuple(map(float, row[5:])) == pytest.approx(compare(tmp_path).scores["new/game1"][METRIC])
    assert float(row[5]) == 12
    with pytest.raises(UsageError, match="no place for a title"):
        plot(tmp_path, tmp_path / "curves.csv", ylabel="Profit")


def test_a_run_without_a_return_shows_its_reward_for_each_step(tmp_path):
    plot(write_run(tmp_path / "a", values=[{"reward_per_step": 0.5}]), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "environment,a,reward_per_step,10,1,0.5,,"


def test_smoothing_averages_noise_away_and_leaves_a_steady_rise_alone():
    steps = np.arange(101.0)
    np.testing.assert_allclose(smoothed(run(steps, steps), 0.2).values, steps)
    assert np.abs(smoothed(run(steps, (-1) ** steps), 0.2).values[10:-10]).max() == pytest.approx(1 / 21)


@pytest.mark.parametrize(
    ("options", "panels"),
    [
        ({}, [METRIC, "return_side/red", "return_side/blue"]),
        ({"metric": ["info/fill", "return_side"]}, ["info/fill", "return_side/red", "return_side/blue"]),
        ({"metric": "info/fill", "per_task": True}, ["info/fill", "info/fill/$a$"]),
    ],
)
def test_each_metric_task_and_side_gets_a_panel(options, panels, tmp_path):
    row = {METRIC: 0, "return_side/red": 1, "return_side/blue": -1, "info/fill": 2, "info/fill/$a$": 2}
    plot(write_run(tmp_path / "a", values=[row, row]), tmp_path / "a.svg", labels=["Ours"], title="<T>", **options)
    picture = (tmp_path / "a.svg").read_text()
    assert [key for key in row if f">{key}<" in picture] == sorted(panels, key=list(row).index)
    assert ">Ours (1 run)<" in picture and ">&lt;T&gt;<" in picture


@pytest.mark.parametrize(("prey", "opposed"), [(-10, True), (10, False)])
def test_groups_get_panels_only_if_one_gains_while_another_loses(prey, opposed, tmp_path):
    row = {METRIC: 30 + prey, "return_group_sum/hunters": 30, "return_group_sum/prey": prey}
    assert shown(experiments(write_run(tmp_path / "a", values=[row])), METRIC) == (list(row) if opposed else [METRIC])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["x", "y"]}, r"in this order: \['good'\]"),
        ({"per_task": True}, "task set"),
        ({"smooth": 5}, "0 to 1"),
    ],
)
def test_bad_options_are_named(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        plot(write_run(tmp_path / "good"), tmp_path / "a.pdf", **options)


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
