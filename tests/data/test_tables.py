"""A table as people keep it gives the clean file's steps, or a message that names the cause."""

import subprocess
import sys

import gin
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tree

from tf_marl import UsageError
from tf_marl.cli import main
from tf_marl.data.log_file import LogFile
from tf_marl.data.spaces import implied_team
from tf_marl.data.steps import read_steps
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

pytestmark = pytest.mark.usefixtures("eager")

TEAM = Team({"pump": Group(("pump",), tf.TensorSpec([2]), BoundedTensorSpec([], tf.int32, 0, 1))})
TABLE = pd.DataFrame(
    {
        "episode": [9, 9, 9, 10, 10, 10],
        "step": [0, 1, 2, 0, 1, 2],
        "pump__observation__0": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
        "pump__observation__1": [1250.0, -2, 3, 4, 5, 6],
        "pump__action": [1, 0, 0, 1, 1, 0],
        "terminated": [False, False, True, False, False, False],
    }
)
CLEAN, SHUFFLED = TABLE.to_csv(index=False), [4, 1, 5, 2, 0, 3]
OWN_NAMES = {"episode": "day", "pump__observation": ["level", "demand"], "pump__action": "on"}
OWN = TABLE.set_axis(["day", "step", "level", "demand", "on", "terminated"], axis=1)


def opened(folder, table, columns=None):
    gin.bind_parameter("tf_marl.training.Log.columns", columns)
    text = table if isinstance(table, str) else table.to_csv(index=False)
    (folder / "log.csv").write_bytes(text.encode())
    return LogFile(folder / "log.csv")


def assert_clean(log):
    steps = read_steps(log, TEAM, (), has_memory=True)
    assert steps.observation["groups"]["pump"]["observation"][:, 0].tolist() == TABLE.iloc[:, 2:4].to_numpy().tolist()
    assert steps.action["pump"].ravel().tolist() == [1, 0, 0, 1, 1, 0]
    assert (np.flatnonzero(steps.ends).tolist(), np.flatnonzero(steps.terminated).tolist()) == ([2, 5], [2])


def dated(form, name="step", days=("2024-03-31", "2024-04-01", "2024-04-02")):
    return TABLE.drop(columns="step").assign(**{name: list(pd.to_datetime(days).strftime(form)) * 2})


def with_cell(column, cell, table=TABLE, row=1):
    table = table.astype(object)
    table.loc[row, column] = cell
    return table


SAME = {
    "clean": CLEAN,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "from Excel": "\ufeffsep=;\r\n" + TABLE.to_csv(index=False, sep=";", lineterminator=";\r\n") + ";;;;;\r\n",
    "a title": 'Pumps, by episode\n"Site\nnorth",episode\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n9,1", "\n\n  \n,,,,,\n9,1"),
    "spaces and capitals": CLEAN.upper().replace(",", " , ").replace("-", "−"),
    "whole numbers with a point": TABLE.astype(float),
    "an index": TABLE.to_csv(),
    "shuffled": TABLE.iloc[SHUFFLED],
    "newest first": TABLE.drop(columns="step")[::-1],
    "names": TABLE.assign(episode=["day 9"] * 3 + ["day 10"] * 3).iloc[SHUFFLED],
    "names like gaps": TABLE.assign(episode=["None"] * 3 + ["NA"] * 3),
    "ids that floats would merge": TABLE.assign(episode=TABLE["episode"] + 2**60).to_csv(index=False) + "\n",
    "ids that differ by a last zero": TABLE.assign(episode=["1.1"] * 3 + ["1.10"] * 3),
    "dates for episodes": TABLE.assign(episode=["31/03/2024"] * 3 + ["01/04/2024"] * 3),
    "ISO dates": dated("%Y-%m-%dT%H:%M+02:00").iloc[SHUFFLED],
    "day first": dated("%d.%m.%Y %H:%M").iloc[SHUFFLED],
    "month first": dated("%m/%d/%Y", "time").iloc[SHUFFLED],
    "dates in one order either way": dated("%d/%m/%Y", days=["2024-03-01", "2024-03-02", "2024-03-03"]).iloc[SHUFFLED],
    "times of day": TABLE.assign(step=["9:45", "10:00", "10:15"] * 2).iloc[SHUFFLED],
    "numbers for times": TABLE.rename(columns={"step": "timestamp"}).iloc[SHUFFLED],
    "an uneven clock": TABLE.assign(step=[0, 59, 120] * 2),
    "a spreadsheet's numbers for dates": TABLE.assign(step=[45352, 45365, 45400, 45361, 45384, 45420]),
}


@pytest.mark.parametrize("kind", SAME)
def test_a_csv_file_as_people_save_it_gives_the_clean_files_steps(kind, tmp_path):
    log = opened(tmp_path, SAME[kind])
    assert_clean(log)
    (group,) = implied_team(log).groups.values()
    assert (group.observation, group.action) == (TEAM.groups["pump"].observation, TEAM.groups["pump"].action)


@pytest.mark.parametrize(("name", "times"), [("step", ["23:30", "23:45", "0:00", "0:15"]), ("time", [22, 23, 0, 1])])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_clock_may_pass_midnight(name, times, direction, tmp_path):
    table = TABLE[:4].drop(columns=["step", "terminated"]).assign(episode=1, **{name: times})
    steps = read_steps(opened(tmp_path, table[::direction]), TEAM, ())
    assert steps.observation["groups"]["pump"]["observation"][:, 0, 0].tolist() == [0.5, 1.5, 2.5, 3.5]


REFUSED = [
    (with_cell("pump__observation__1", None), "`pump__observation__1` .* is empty, in row 3"),
    ("Title\n\n" + CLEAN.replace("\n9,2,2.5", "\n\n9,2,"), "`pump__observation__0` .* is empty, in row 7"),
    (with_cell("pump__action", "#DIV/0!").iloc[SHUFFLED], "`pump__action` .* got '#DIV/0!', in row 3"),
    (with_cell("pump__action", 7), "`pump__action` .* from 0 to 1, got 7, in row 3"),
    (with_cell("pump__observation__0", "inf"), "`pump__observation__0` .* infinity, in row 3"),
    (with_cell("episode", None), "`episode` .* is empty, in row 3"),
    (with_cell("episode", "North.", TABLE.assign(episode="north")), "'north' is followed by 'North.', in row 3"),
    *((with_cell("episode", x), f"'9' is followed by '{x}', in row 3") for x in ("9.0", "9,00", "09")),
    (with_cell("episode", None, row=0), "`episode` .* is empty, in row 2"),
    *((CLEAN.replace("\n", f"\n\n{x},s,m,kW,,\n", 1), "Row 3 .* If it gives units") for x in ("", "-", "[-]")),
    *(
        (
            TABLE.assign(episode=[x] * 2 + [y] + ["b"] * 3).iloc[[0, 3, 1, 4, 2, 5]],
            f"'{x}' is followed by '{y}', in row 6",
        )
        for x, y in [("7", "7.0"), ("07", "7"), ("north", "North")]
    ),
    (with_cell("step", None), "`step` .* is empty, in row 3"),
    (with_cell("step", "soon", dated("%Y-%m-%d")), "`step` .* a date .* got 'soon', in row 3"),
    (with_cell("step", 0), "`step` .* must differ .* in row 3"),
    (with_cell("pump__observation__1", "1,250"), "'1,250', in row 3. Its comma may mark decimals or thousands"),
    (SAME["decimal commas"].replace("1250,0", "1.250"), "`pump__observation__1` .* decimal mark.* '1.250', in row 2"),
    (dated("%d/%m/%Y", days=["2024-01-02", "2024-02-01", "2024-03-01"]), "the day or the month first"),
    (CLEAN.replace("1.5", "1,5"), "Row 3 .* more cells than its header"),
    (CLEAN.replace("0.5,1250.0", "0,5,1250,0"), "Row 2 .* more cells than its header"),
    (CLEAN.replace("1.5,-2.0", "1,5,-2,0"), "in line 3"),
    (TABLE.drop(columns="step").iloc[SHUFFLED], "carries on, in row 5. If the rows are in no order, add"),
    (TABLE.drop(columns="pump__observation__0"), "`pump__observation__0` to `pump__observation__1`"),
    (TABLE.drop(columns="pump__observation__1"), r"shape \[2\], got \[1\]"),
    (CLEAN.replace("terminated", "Step"), "two columns for `step`"),
    ("Title\n" + OWN.to_csv(index=False, sep=";"), r"`episode` .* `Log.columns`. The file has \['day', 'step'"),
    (pd.concat([TABLE, TABLE.sum(numeric_only=True).to_frame().T.assign(episode="Total")]), "holds the totals"),
    (TABLE[:0], "has no rows"),
    ("", "is empty"),
]


@pytest.mark.parametrize(("table", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_fault_is_named_by_column_and_by_row_as_a_spreadsheet_shows_it(table, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read_steps(opened(tmp_path, table), TEAM, ())


@pytest.mark.parametrize(
    ("name", "message"), [("a.csv", "not UTF-8"), ("a.parquet", "not a whole Parquet"), ("a", "no Minari dataset")]
)
def test_a_file_of_another_kind_is_named(name, message, tmp_path):
    (tmp_path / name).write_bytes(CLEAN.encode("utf-16")) if "." in name else (tmp_path / name).mkdir()
    with pytest.raises(UsageError, match=message):
        LogFile(tmp_path / name)


def test_the_cells_of_an_absent_agent_may_hold_anything(tmp_path):
    table = with_cell("pump__action", "off", with_cell("pump__observation__0", None))
    log = opened(tmp_path, table.assign(pump__alive=table.index != 1))
    assert read_steps(log, implied_team(log), ()).action["pump"].ravel().tolist() == [1, 0, 0, 1, 1, 0]
    assert implied_team(log).groups["pump"].action.dtype == tf.int32


@pytest.mark.parametrize("form", ["csv", "parquet", "npz"])
def test_columns_may_have_the_users_own_names(form, tmp_path, warnings):
    table = OWN.assign(day=1, site=list("aaabbb"), state="Ohio", note="ok").iloc[SHUFFLED]
    log = opened(tmp_path, table, OWN_NAMES | {"episode": ["day", "site"], "state": [], "pump__rewrd": "level"})
    if form != "csv":
        path = tmp_path / f"log.{form}"
        np.savez(path, **table) if form == "npz" else table.to_parquet(path)
        log = LogFile(path)
    assert_clean(log)
    assert implied_team(log).groups["pump"].observation.shape == [2]
    (unused,) = warnings()
    assert all(name in unused for name in ("'state'", "'note'", "level (as pump__rewrd)")) and "site" not in unused


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, r"`demand \(as pump__observation__1\)` .* is empty, in row 3"),
        ({"episode": "dya"}, "Unknown column 'dya'. Did you mean 'day'"),
        ({"day": "episode"}, "keys of `Log.columns` are a log's names"),
        ({"step": ["day", "step"]}, "one column"),
        ({"step": 1}, "a column's name"),
    ],
)
def test_messages_use_the_users_own_names(columns, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        read_steps(opened(tmp_path, with_cell("demand", None, OWN), OWN_NAMES | columns), TEAM, ())


def test_parquet_may_hold_lists_an_index_and_pandas_own_types(tmp_path):
    table = TABLE.drop(columns=TABLE.columns[2:4]).convert_dtypes()
    table["pump__observation"] = TABLE.iloc[:, 2:4].to_numpy().tolist()
    table["episode"] = pd.Categorical(list("aaabbb"))
    table["step"] = pd.date_range("2024-10-27 01:30", periods=6, freq="30min", tz="Europe/Berlin")
    table.iloc[SHUFFLED].set_index("step").to_parquet(tmp_path / "log.parquet")
    assert_clean(LogFile(tmp_path / "log.parquet"))
    table.loc[4, "pump__action"] = pd.NA
    table.to_parquet(tmp_path / "log.parquet")
    with pytest.raises(UsageError, match=r"`pump__action` .* is empty, in row 4"):
        read_steps(LogFile(tmp_path / "log.parquet"), TEAM, ())


def test_numbered_columns_fill_a_tuple_or_a_matrix_if_the_team_has_one(tmp_path):
    for spec in (tf.TensorSpec([]), tf.TensorSpec([])), tf.TensorSpec([2, 1]):
        team = Team({"pump": Group(("pump",), spec, TEAM.groups["pump"].action)})
        seen = read_steps(opened(tmp_path, TABLE), team, ()).observation["groups"]["pump"]["observation"]
        assert np.ravel([leaf[0] for leaf in tree.flatten(seen)]).tolist() == [0.5, 1250]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.delitem(sys.modules, "tf_marl.data.csv_file", raising=False)
    with pytest.raises(UsageError, match=r'pip install "\.\[tables\]"'):
        opened(tmp_path, CLEAN)


@pytest.mark.slow
def test_reading_a_table_imports_no_tensorflow(tmp_path):
    code = "import sys, tf_marl.data.order as x; x.LogFile(sys.argv[1]); sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, opened(tmp_path, CLEAN).path], check=True)


@pytest.mark.slow
def test_a_run_learns_from_a_table_and_resumes_only_on_the_same_one(tmp_path, capsys):
    path, settings = tmp_path / "history.csv", f"Log.columns = {OWN_NAMES}\nMlp.hidden = ()\nBc.minibatches = 1"
    settings += "\ntrain.num_envs = 2\ntrain.rollout_steps = 2\ntrain.mode = 'eager'\nUpdateRule.decay_steps = None"
    command = ["train", "bc", "--data", str(path), "--root_dir", str(tmp_path / "run"), "--gin_param", settings]
    OWN.to_csv(path, index=False)
    assert not main([*command, "--steps", "2"])
    OWN.assign(on=1).to_csv(path, index=False)
    assert main([*command, "--steps", "9"]) == 2
    errors = capsys.readouterr().err
    assert "history.csv has changed" in errors and "Warning" not in errors
    OWN.to_csv(path, index=False)
    assert not main(["train", str(tmp_path / "run/config.gin"), "--root_dir", str(tmp_path / "run"), "--steps", "9"])


def test_the_ids_of_parquet_may_differ_by_capitals_alone(tmp_path):
    TABLE.assign(episode=list("AAAaaa")).iloc[SHUFFLED].to_parquet(tmp_path / "log.parquet")
    assert_clean(LogFile(tmp_path / "log.parquet"))
