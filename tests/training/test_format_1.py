"""A run of format 1 keeps its meaning, and its user keeps their names.

`namesakes/run` was recorded with version 0.1.0, in `namesakes/`, by
`tf-marl train experiments/mine.gin --root_dir run --steps 16`.
"""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gin
import pytest

from tests.training import tiny
from tf_marl import UsageError, environments, training
from tf_marl._migrations import history
from tf_marl._runtime import gin_state
from tf_marl.cli import main
from tf_marl.config import gin_files, gin_names, gin_text
from tf_marl.config.stored_config import Record
from tf_marl.runs import loading

NAMESAKES = Path(__file__).with_name("namesakes")
AVERAGER = "tests.training.tiny.Averager"


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """Today's shipped configs, in a folder where a test may change them."""
    monkeypatch.setattr(gin_files, "SHIPPED", shutil.copytree(gin_files.SHIPPED, tmp_path / "shipped"))
    return gin_files.SHIPPED


@pytest.fixture
def project(tmp_path, monkeypatch, shipped):
    """The user's folder, after the library has gained a `Warehouse` and a `ppo.gin`."""
    monkeypatch.chdir(shutil.copytree(NAMESAKES, tmp_path / "project"))
    monkeypatch.syspath_prepend(tmp_path / "project")
    gin_names.register_all()
    before = set(gin_state.selectors())
    if not gin_state.namesakes("Warehouse"):
        gin.external_configurable(lambda batch_size=1, bonus=0: None, "Warehouse", "tf_marl.environments")
    (shipped / "ppo.gin").write_text("train.agent = @Coma")
    yield
    sys.modules.pop("depot", None)
    for selector in set(gin_state.selectors()) - before:
        gin.config._REGISTRY.pop(selector)


@pytest.fixture
def old_run(copied, monkeypatch):
    """The tiny run as format 1 would have left it, had `Averager.note` and `Noise.offset` come later."""
    text = (copied / "config.gin").read_text().replace(f", format {history.FORMAT}.", ".")
    (copied / "config.gin").write_text(re.sub(r"(Averager.note|Noise.offset) = .*\n", "", text))
    manifest = json.loads((copied / "run.json").read_text())
    (copied / "run.json").write_text(json.dumps({"format": 1, "policy": manifest["policy"]}))
    monkeypatch.setattr(history, "FORMAT_1", dict(history.FORMAT_1))
    history.in_format_1(AVERAGER, note="old")(tiny.Averager)
    history.in_format_1("tests.training.tiny.Noise", offset=0.5)(tiny.Noise)
    return copied


def test_later_settings_keep_their_old_values_over_every_resume(run, old_run):
    assert [run(old_run, steps=steps).note for steps in (88, 96)] == ["old", "old"]
    assert json.loads((old_run / "run.json").read_text())["format"] == history.FORMAT
    with training.configured(old_run / "config.gin"):
        assert training.train(old_run, steps=104).note == "old"
    with pytest.raises(UsageError, match=r"Averager.note: 'old' -> None"):
        run(old_run, "Averager.note = None")


def test_evaluation_builds_the_environment_as_it_was(old_run):
    with loading.configured_env(old_run, None) as make_env, environments.load(make_env) as env:
        assert env.offset == 0.5


def test_a_repeat_has_the_old_values_for_good_and_a_new_run_has_not(run, old_run, tmp_path, warnings):
    with training.configured(old_run / "config.gin"):
        assert training.train(tmp_path / "repeat", steps=8).note == "old"
    with training.configured(tmp_path / "repeat/config.gin"):
        assert training.train(tmp_path / "repeat").note == "old"
    assert run(tmp_path / "new", steps=8).note is None
    assert not warnings()


def test_a_loop_can_be_built_under_the_old_defaults_and_configs(old_run, shipped, monkeypatch):
    (shipped / "happo.gin").write_text("train.num_envs = 5")
    monkeypatch.setattr(history, "format_1_defaults", lambda: f"{AVERAGER}.rate = 0.7\n{AVERAGER}.lazy = False")
    with training.configured("mappo", bindings=["Noise.offset = 2.0"], format=1):
        assert gin.query_parameter("train.num_envs") == 32
        assert (gin.get_bindings(tiny.Averager), tiny.Noise().offset) == ({"rate": 0.7, "note": "old"}, 2.0)


def test_every_old_default_and_old_value_belongs_to_a_setting_of_today():
    gin_names.register_all()
    defaults = [(x.selector, x.arg_name) for x in gin_text.parse(history.format_1_defaults(), "")]
    later = [(name.rpartition("/")[2], key) for name, values in history.FORMAT_1.items() for key in values]
    assert not [pair for pair in defaults + later if not gin_names.parameter(gin_state.Key("", *pair))]
    assert set(history.format_1_configs()) <= set(training.shipped_configs())
    with training.configured(format=1):
        assert not Record.of(gin_state.bound(), {}).opaque


@pytest.mark.slow
def test_no_old_value_is_declared_in_a_module_that_a_resume_would_not_load():
    script = (
        "import sys; from tf_marl.training import gin_names; gin_names.register_all()\n"
        "for module in list(sys.modules.values()): print(vars(module).get('__file__'))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tiny.ROOT).splitlines()
    files = Path(history.__file__).parent.rglob("*.py")
    assert {str(file) for file in files if "in_format_1(" in file.read_text("utf-8")} <= set(loaded)


def test_the_original_command_resumes_with_the_users_names_after_the_shipped_configs_changed(project, shipped):
    (shipped / "mappo.gin").write_text("include 'happo.gin'\nHappo.epochs = 1\ntrain.seed = 9")
    command = ["train", "experiments/mine.gin", "--root_dir", "run", "--steps", "24"]
    assert main([*command, "recurrent"]) == main([*command, "--gin_param", "Happo.epochs = 1"]) == 2
    with training.configured("experiments/mine.gin"):
        agent = training.train("run", steps=24)
    assert int(agent.train_step_counter) == 3
    assert tiny.rows("run")[:2] == tiny.rows(NAMESAKES / "run")
    assert tiny.rows("run")[2]["return_team_sum"] >= 200
    assert "\ntrain.seed = 0\n" in Path("run/config.gin").read_text()


def test_a_stored_config_means_the_users_class(project, capsys, eager):
    assert not main(["evaluate", "run", "--episodes", "2", "--json"])
    assert re.search(r"\b20[0-2]\b", capsys.readouterr().out)


def test_a_stored_name_does_not_pass_to_the_library_when_the_users_module_is_gone(project, capsys):
    Path("depot.py").unlink()
    assert main(["evaluate", "run"]) == 2
    assert "names no `train.env` that can be found" in capsys.readouterr().err


def test_gins_own_functions_find_the_users_class(project):
    depot = importlib.import_module("depot")
    gin.parse_config("Warehouse.bonus = 3\ntrain.env = @Warehouse")
    assert gin.get_bindings(depot.Warehouse) == {"bonus": 3}
    assert gin.query_parameter("train.env").configurable.wrapper is depot.Warehouse


def test_a_shipped_config_and_a_new_runs_config_mean_the_librarys_class(project, shipped):
    (shipped / "depot_task.gin").write_text("Warehouse.batch_size = 3")
    with training.configured("depot_task"):
        Path("written.gin").write_text(Record.of(gin_state.bound(), {}).text())
    importlib.import_module("depot")
    for config in "depot_task", "written.gin":
        with training.configured(config):
            assert [key.selector for key in gin_state.bound()] == ["tf_marl.environments.Warehouse"]


def test_a_name_of_format_1_stays_unambiguous(project):
    gin.external_configurable(lambda size=1: None, "Memory", "tf_marl.replay")
    with training.configured("recurrent", bindings=["Memory.size = 3"]):
        assert gin.query_parameter("tf_marl.networks.Memory.size") == 3
        assert gin.query_parameter("Architecture.memory").configurable.selector == "tf_marl.networks.Memory"
