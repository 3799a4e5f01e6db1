"""A stored run keeps its meaning under a later version, and its user keeps their names.

`namesakes/run` was recorded with version 0.1.0, in `namesakes/`, by
`tf-marl train experiments/mine.gin --root_dir run --steps 16`.
"""

import functools
import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import gin
import keras
import pytest

from tests.training import tiny
from tf_marl import UsageError, agents, environments, optim, training
from tf_marl._migrations import changes, configs, descriptions, format_1_state
from tf_marl._runtime import gin_state
from tf_marl.cli import main
from tf_marl.config import gin_files, gin_names, manifest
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
    text = (copied / "config.gin").read_text().replace(f", format {changes.FORMAT}.", ".")
    (copied / "config.gin").write_text(re.sub(r"(Averager.note =|Noise.offset =|# From your own).*\n", "", text))
    noted = json.loads((copied / "run.json").read_text())
    (copied / "run.json").write_text(json.dumps({"format": 1, "policy": noted["policy"]}))
    added = {f"{AVERAGER}.note": "old", "tests.training.tiny.Noise.offset": 0.5}
    monkeypatch.setitem(changes.CHANGES, 2, changes.Changes(changes.CHANGES[2].old_values | added))
    training.trust(copied)
    return copied


@pytest.mark.slow
def test_later_settings_keep_their_old_values_over_every_resume(run, old_run):
    assert [run(old_run, steps=steps).note for steps in (88, 96)] == ["old", "old"]
    assert json.loads((old_run / "run.json").read_text())["format"] == changes.FORMAT
    with training.configured(old_run / "config.gin"):
        assert training.train(old_run, steps=104).note == "old"
    with pytest.raises(UsageError, match=r"Averager.note: 'old' -> None"):
        run(old_run, "Averager.note = None")


def test_evaluation_builds_the_environment_as_it_was(old_run):
    with loading.configured_env(old_run, None) as make_env, environments.load(make_env) as env:
        assert env.offset == 0.5


@pytest.mark.slow
def test_a_repeat_has_the_old_values_for_good_and_a_new_run_has_not(run, old_run, tmp_path, warnings):
    with training.configured(old_run / "config.gin"):
        assert training.train(tmp_path / "repeat", steps=8).note == "old"
    with training.configured(tmp_path / "repeat/config.gin"):
        assert training.train(tmp_path / "repeat").note == "old"
    assert run(tmp_path / "new", steps=8).note is None
    assert not warnings()


def test_a_loop_can_be_built_under_the_old_defaults_and_configs(old_run, shipped, monkeypatch):
    (shipped / "happo.gin").write_text("train.num_envs = 5")
    with training.configured("mappo", bindings=["Noise.offset = 2.0"], format=1):
        assert gin.query_parameter("train.num_envs") == 32
        assert (gin.get_bindings(tiny.Averager), tiny.Noise().offset) == ({"note": "old"}, 2.0)


def test_every_old_value_and_old_config_belongs_to_the_settings_of_today():
    for format in range(1, changes.FORMAT):
        for name in configs.shipped_configs(format):
            with training.configured(name, format=format):
                assert gin_state.bound()


def test_settings_are_dropped_replaced_and_added_in_every_scope(monkeypatch):
    replaced = {"tf_marl.agents.Sac.c": None}
    replaced["tf_marl.agents.Happo.d"] = lambda x: {"tf_marl.agents.Happo.e": 2 * x}
    old_values = {"tf_marl.agents.Happo.f": 1, "tf_marl.agents.Happo.g": 2}
    monkeypatch.setitem(changes.CHANGES, 3, changes.Changes(old_values, replaced))
    lines = ["Sac.c = 1", "prey/Happo.d = 4  # Mine", "Happo.f = 0", "mine.Sac.c = @x/Own()"]
    text = configs.migrated("\n".join(["# Written by tf_marl 0.2.0, format 2. To repeat the run", *lines]))
    assert [line for line in text.splitlines()[1:] if line] == [
        *("prey/tf_marl.agents.Happo.e = 8", *lines[-2:]),
        *("# The defaults that were in force.", "tf_marl.agents.Happo.g = 2", "# From your own code: Own, mine.Sac"),
    ]
    assert configs.migrated(text) == text


def test_an_old_description_fits_the_same_value_and_no_other():
    optimizer = "<keras.src.optimizers.adam.Adam object>"
    fields = f"optimizer={optimizer}, max_grad_norm=10.0, combiner=None, decay_steps=None, version=2"
    stored = descriptions.marked(f"partial(Happo, epochs=3, update=UpdateRule({fields}))")

    def fits(norm=10.0, **options):
        rule = optim.UpdateRule(keras.optimizers.Adam(), norm)
        return descriptions.describes(stored, functools.partial(agents.Happo, update=rule, **options))

    assert [fits(epochs=3), fits(epochs=4), fits(5.0, epochs=3), fits(epochs=3, clip=0.1)] == [True] + [False] * 3


def test_a_finished_old_run_is_left_as_it_is_and_keeps_its_id_when_it_goes_on(run, old_run):
    (old_run / ".lock").touch()
    before, noted = tiny.contents(old_run), manifest.read_manifest(old_run)
    run(old_run, "Checkpointing.seconds = 0")
    assert tiny.contents(old_run) == before
    run(old_run, steps=88)
    assert manifest.stored_manifest(old_run)["id"] == noted["id"]


def test_the_same_command_resumes_with_the_values_of_the_shipped_config_that_it_read(tmp_path, shipped):
    def train(text, *bindings, steps=None):
        (shipped / "tiny.gin").write_text(tiny.CONFIG + text)
        with training.configured("tiny", bindings=bindings):
            return training.train(tmp_path / "run", steps=steps, mode="eager")

    train("Averager.rate = 0.3\nAverager.note = 'first'", steps=8)
    later = "Averager.rate = 0.6\ntrain.seed = 4\nNoise.offset = 1.0"
    agent = train(later, steps=16)
    assert (agent.rate, agent.note, int(agent.train_step_counter)) == (0.3, "first", 2)
    with pytest.raises(UsageError, match=r"Averager.rate: 0.3 -> 0.6"):
        train(later, "Averager.rate = 0.6", steps=24)


@pytest.mark.slow
def test_the_original_command_resumes_with_the_users_names_after_the_shipped_configs_changed(project, shipped, capsys):
    (shipped / "mappo.gin").write_text("include 'happo.gin'\nHappo.epochs = 1\ntrain.seed = 9")
    command = ["train", "experiments/mine.gin", "--root_dir", "run", "--steps", "24"]
    assert main([*command, "recurrent"]) == main([*command, "--gin_param", "Happo.epochs = 1"]) == 2
    assert capsys.readouterr().err.count("holds a run with another config") == 2
    with training.configured("experiments/mine.gin"):
        agent = training.train("run", steps=24)
    assert int(agent.train_step_counter) == 3
    assert tiny.rows("run")[:2] == tiny.rows(NAMESAKES / "run")
    assert tiny.rows("run")[2]["return_team_sum"] >= 200
    assert "\ntrain.seed = 0\n" in Path("run/config.gin").read_text()


@pytest.mark.slow
def test_a_stored_config_means_the_users_class(project, capsys, eager):
    assert not main(["evaluate", "run", "--trust", "--episodes", "2", "--json"])
    assert re.search(r"\b20[0-2]\b", capsys.readouterr().out)


def test_a_stored_name_does_not_pass_to_the_library_when_the_users_module_is_gone(project, capsys):
    Path("depot.py").unlink()
    assert main(["evaluate", "run", "--trust"]) == 2
    assert "names no `train.env` that can be found" in capsys.readouterr().err


def test_a_users_config_means_the_users_class(project):
    depot = importlib.import_module("depot")
    with training.configured(bindings=["Warehouse.bonus = 3", "train.env = @Warehouse"]):
        assert gin.get_bindings(depot.Warehouse) == {"bonus": 3}
        assert gin.query_parameter("tf_marl.training.train.env").configurable.wrapper is depot.Warehouse


def test_a_shipped_config_and_a_new_runs_config_mean_the_librarys_class(project, shipped):
    (shipped / "depot_task.gin").write_text("Warehouse.batch_size = 3")
    with training.configured("depot_task"):
        Path("written.gin").write_text(Record.of(gin_state.bound(), {}).text())
    importlib.import_module("depot")
    for config in "depot_task", "written.gin":
        with training.configured(config):
            assert [key.selector for key in gin_state.bound()] == ["tf_marl.environments.Warehouse"]


def test_a_stored_name_stays_the_users_when_the_library_gains_it(project):
    gin.external_configurable(lambda size=1: None, "Newcomer", "mine")
    with training.configured(bindings=["Newcomer.size = 3"]):
        Path("written.gin").write_text(Record.of(gin_state.bound(), {}).text())
    gin.external_configurable(lambda size=1: None, "Newcomer", "tf_marl.networks")
    with training.configured("written.gin"):
        assert [key.selector for key in gin_state.bound()] == ["mine.Newcomer"]


def test_each_class_with_former_names_is_found():
    for name in format_1_state._BY_CLASS:
        importlib.import_module(f"tf_marl.{name.rpartition('.')[0]}")
        assert isinstance(format_1_state._imported_class(name), type), name
