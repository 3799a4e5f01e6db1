import functools
import importlib.machinery
import importlib.util
import json
import os
import shlex
import socket
import subprocess
import sys

import keras
import pytest

from benchmarks.ray_nodes import NAMESPACE
from tests.training import tiny
from tf_marl import UsageError, environments
from tf_marl.cli import _commands, main
from tf_marl.config.descriptions import describe
from tf_marl.config.gin_names import register_all
from tf_marl.config.redaction import HIDDEN, redacted_settings
from tf_marl.config.stored_text import FROM_PYTHON, PINS, UNREAD
from tf_marl.training._tracking import callback, sender
from tf_marl.training._tracking.names import MlflowNames, wandb_name

SECRET = "hunter2secret"


def sent(config):
    register_all()
    return redacted_settings(config)


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("Happo.epochs = 10", 10),
        ("prey/Happo.epochs = %N\nN = 3", 3),
        ("Mlp.activation = 'relu'", "relu"),
        ("train.agent = @Happo", "@Happo"),
        ("train.data = None", None),
        ("train.env = 'my_project.envs:make'", "my_project.envs:make"),
        ("train.env = 'ALE/Pong-v5'", "ALE/Pong-v5"),
        ("train.env = '/home/ann/env.py:make'", HIDDEN),
        ("train.env = 'env.py:make'", HIDDEN),
        ("train.env = 'C:\\\\envs\\\\env.py:make'", HIDDEN),
        ("train.env = 'open_spiel:efg_game(filename=/home/ann/game.efg)'", HIDDEN),
        ("train.data = 'demos'", HIDDEN),
        ("train.init_from = '/home/ann/run'", HIDDEN),
        ("train.fixed = {'a': 'random', 'b': '/home/ann/run'}", "{'a': 'random', 'b': '<hidden>'}"),
        ("Adapter.arguments = {'token': 'abc', 'pin': 1234}", HIDDEN),
        ("prey/environments.Adapter.arguments = %A\nA = {'token': 'abc'}", HIDDEN),
        ("RayDriver.actor_options = {'runtime_env': {'env_vars': {'TOKEN': 'abc'}}}", HIDDEN),
        ("PeriodicEvaluation.arguments = {'token': 'abc'}", HIDDEN),
        ("Averager.note = %A\nA = ['abc', b'abc', 2]", "['<hidden>', '<hidden>', 2]"),
        ("NotImported.keys = {'abc': 1, 'def': 2}", "[('<hidden>', 1), ('<hidden>', 2)]"),
        ("Mlp.activation = 'abc'\n# From your own code: Mlp", HIDDEN),
    ],
)
def test_a_setting_is_sent_without_paths_and_private_text(line, value):
    assert sent(line) == {line.partition(" = ")[0]: value}


def test_defaults_are_sent_but_not_what_nothing_read():
    config = f"Happo.epochs = 3\n{UNREAD}\nSac.tau = 0.1\n{PINS}\nHappo.epochs = 5\nHappo.clip = 0.2"
    assert sent(config) == {"Happo.clip": 0.2, "Happo.epochs": 3}


def test_a_value_from_python_is_sent_without_its_text_or_a_checksum_of_it():
    register_all()
    values = {
        "Happo.optimizer": keras.optimizers.Adam(0.5),
        "train.env": functools.partial(environments.load, "/home/ann/env.py:make", arguments={SECRET: SECRET}),
        "Adapter.arguments": {SECRET: object()},
        "Averager.note": functools.partial(print, SECRET),
    }
    settings = sent("\n".join(f"{FROM_PYTHON}{name} = {describe(x)}" for name, x in values.items()))
    assert settings.keys() == values.keys()
    assert "learning_rate=0.5" in settings["Happo.optimizer"]
    assert not [x for x in (SECRET, "/home", "#") if x in str(settings)]


def test_names_that_mlflow_rejects_are_mapped_apart_and_alike_after_a_resume():
    awkward = ["a", "a/b", "a.b", "A", "x/y", "x", "€", "£", "../up", "a//b", "/a", "b/.", "", "é" * 200, "\ud800"]
    names = MlflowNames([])
    mapped = [names(x) for x in awkward]
    assert mapped[:2] == ["a", "a.b"]
    assert [x for x, y in zip(awkward, mapped, strict=True) if x == y] == ["a", "x/y"]
    assert len({x.casefold() for x in mapped}) == len(awkward)
    assert max(len(x.encode()) for x in mapped) <= 250
    assert list(map(names, awkward)) == list(map(MlflowNames(mapped), awkward)) == mapped


def test_only_names_that_wandb_keeps_for_itself_or_cannot_encode_are_mapped():
    assert wandb_name("info/cost (€)") == "info/cost (€)"
    assert wandb_name("_step").startswith("step_")
    assert wandb_name("a\ud800").isascii()


class Flaky:
    """A tracker that fails once it holds a row, and once more as it is opened. The run ends during that outage."""

    def __init__(self, metrics):
        self.metrics, self.steps, self.opened, self.news, self.ending = metrics, [], 0, [], None
        self.sender = sender.Sender(metrics, self.open, lambda **news: self.news.append(news))

    def open(self):
        self.opened += 1
        if self.opened == 2:
            self.metrics.write_text(self.metrics.read_text() + ': 30}\n{"env_steps": 40}\n')
            self.sender.end(status="finished")
            raise ConnectionError("Still down.")
        return self

    def send(self, rows):
        for row in (x for x in rows if x["env_steps"] not in self.steps):
            self.steps.append(row["env_steps"])
            if self.opened == 1:
                raise ConnectionError("Down.")
        return len(rows)

    def close(self, status):
        self.ending = status


def test_a_sender_offers_every_whole_row_again_after_an_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "_POLL_SECONDS", 0)
    (metrics := tmp_path / "metrics.jsonl").write_text('{"env_steps": 10}\nA note.\n{"env_steps": 20}\n{"env_steps"')
    tracker = Flaky(metrics)
    tracker.sender.run()
    assert (tracker.steps, tracker.ending) == ([10, 20, 30, 40], "finished")
    assert tracker.news[0] == {"error": "ConnectionError: Down."}
    assert tracker.news[-2:] == [{"confirmed": 4, "error": None}, {"done": True}]


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("import time; time.sleep(600)", "10 of 10 rows, the settings, the run's end (no answer in 0.5 s)"),
        ("""print('{"confirmed": 5}')""", "5 of 10 rows, the run's end (its process ended)"),
    ],
    ids=["hangs", "dies"],
)
def test_a_run_outlives_its_sender_and_says_what_was_not_sent(run, copied, monkeypatch, warnings, program, words):
    monkeypatch.setattr(callback, "installed_trackers", list)
    monkeypatch.setattr("tf_marl.training._settings.installed_trackers", list)
    monkeypatch.setattr(callback, "_SENDER", ("-c", program))
    monkeypatch.setattr(callback, "_SECONDS_AT_END", 0.5 if "sleep" in program else 60)
    config = (copied / "config.gin").read_text()
    run(copied, "Checkpointing.seconds = 0", "train.track = ['mlflow']")
    assert [words in x for x in warnings()] == [True]
    assert (copied / "config.gin").read_text() == config


@pytest.mark.parametrize("spec", [None, importlib.machinery.ModuleSpec("wandb", None)], ids=["absent", "a_folder"])
def test_a_missing_extra_is_refused_before_training(run, tmp_path, monkeypatch, spec):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: spec)
    with pytest.raises(UsageError, match=r'pip install "\.\[wandb\]"'):
        run(tmp_path / "run", track="wandb")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("track", "words"), [(["mlfow"], "mlflow"), (True, "must list trackers")])
def test_an_unknown_tracker_is_refused(run, tmp_path, track, words):
    with pytest.raises(UsageError, match=words):
        run(tmp_path / "run", track=track)


def test_a_sender_starts_without_tensorflow():
    program = f"import sys, {sender.__name__}; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=tiny.ROOT, check=True)


def test_each_seed_is_tracked(monkeypatch):
    words = []
    monkeypatch.setattr(_commands, "train_seeds", lambda given, *_: words.extend(given))
    assert main(["train", "happo", "--root_dir=runs", "--seeds=2", "--track", "mlflow", "--track", "wandb"]) == 0
    assert "--gin_param=tf_marl.training.train.track = ['mlflow', 'wandb']" in words


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What the real clients stored, with no network but loopback, a home of their own, and their reporting off."""
    trial = subprocess.run(shlex.join([*NAMESPACE, "true"]), shell=True, capture_output=True, text=True)
    if trial.returncode or not all(map(importlib.util.find_spec, ("mlflow", "wandb"))):
        reason = f"This takes both extras, and root, `unshare` and `ip` for a network namespace. {trial.stderr}"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    folder = tmp_path_factory.mktemp("private_folder")
    env = {name: x for name, x in os.environ.items() if not name.upper().startswith(("MLFLOW", "WANDB", "XDG"))}
    env |= {"HOME": str(folder), "PYTHONPATH": str(tiny.ROOT), "USER": "private_user", "LOGNAME": "private_user"}
    env |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "no_proxy": "*"}
    command = [*NAMESPACE, sys.executable, "-m", "tests.training.with_trackers"]
    process = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads((folder / "results.json").read_text())


def check_a_resume_after_a_kill_sends_each_step_once(found):
    steps = list(range(8, 65, 8))
    assert (found["code"], found["stderr"]) == (0, "")
    assert [step for step, _ in found["before"]["mlflow"]["metrics"]["loss"]] == steps[:6]
    assert [row["env_steps"] for row in found["before"]["wandb"]["rows"]] == steps[:6]
    assert (found["before"]["mlflow"]["status"], found["mlflow"]["status"]) == ("KILLED", "FINISHED")
    assert (found["mlflow"]["runs"], [run[1:] for run in found["wandb"]["runs"]]) == (1, [["mine", "first"]])
    assert [row["_step"] for row in found["wandb"]["rows"]] == steps
    assert any("hïgh (€)" in name for name in found["rows"][-1])
    for name in {name for row in found["rows"] for name in row} - {"process"}:
        curve = [[row["env_steps"], row[name]] for row in found["rows"] if name in row]
        assert curve in found["mlflow"]["metrics"].values(), name
        key = wandb_name(name)
        assert curve == [[row["_step"], row[key]] for row in found["wandb"]["rows"] if key in row], name
    assert len(found["mlflow"]["metrics"]) > len(found["rows"][-1])


def check_the_settings_and_the_score_arrive(found):
    assert (found["mlflow"]["params"]["train.num_envs"], found["wandb"]["settings"]["train.num_envs"]) == ("2", 2)
    assert found["mlflow"]["metrics"]["final_score"] == [[64, found["score"]]]
    assert found["wandb"]["summary"]["final_score"] == found["score"]


def check_nothing_private_is_stored_or_sent(killed, unreachable):
    for text in killed["mlflow"]["text"], killed["wandb"]["text"], unreachable["text"]:
        assert "train.num_envs" in text
        private = SECRET, "private_", "--root_dir", "_tracking", str(tiny.ROOT), sys.prefix + os.sep, "numpy=="
        assert not [x for x in (*private, f'"{socket.gethostname()}"') if x in text]
    assert killed["mlflow"]["user"] == "unknown"
    assert not {"environment", "output", "output_raw", "stats", "artifact"} & set(killed["wandb"]["kinds"])


def check_what_an_unreachable_tracker_missed_is_named_and_sent_later(found):
    assert [found[name]["code"] for name in ("down", "back", "longer")] == [0, 0, 0]
    for name in "mlflow", "wandb":
        assert f"to {name}, or not confirmed: 4 of 4 rows, the settings, the final score" in found["down"]["stderr"]
    assert found["back"]["stderr"] == found["longer"]["stderr"] == ""
    assert [step for step, _ in found["back"]["mlflow"]["metrics"]["loss"]] == [8, 16, 24, 32]
    assert [row["_step"] for row in found["back"]["wandb"]] == [8, 16, 24, 32]
    assert [row["_step"] for row in found["longer"]["wandb"]] == [8, 16, 24, 32, 40, 48]


def check_mlflow_takes_any_name_and_a_changed_setting(found):
    assert found["runs"] == 1
    curves = [curve for name, curve in found["metrics"].items() if name != "env_steps"]
    assert sorted(curves) == [[[1, index], [2, index]] for index in range(12)]
    assert [(x, found["tags"][name]) for name, x in found["params"].items()] == [("1", "2")]


@pytest.mark.slow
def test_the_real_clients_get_each_row_once_and_nothing_private(results):
    """One test, since each process of a parallel run would repeat the training."""
    killed, unreachable = results["killed_and_resumed"], results["unreachable_and_back"]
    check_a_resume_after_a_kill_sends_each_step_once(killed)
    check_the_settings_and_the_score_arrive(killed)
    check_nothing_private_is_stored_or_sent(killed, unreachable)
    check_what_an_unreachable_tracker_missed_is_named_and_sent_later(unreachable)
    check_mlflow_takes_any_name_and_a_changed_setting(results["without_a_database"])
    pairs = [(row["env_steps"], row["_step"]) for row in results["offline_after_a_crash"]]
    assert pairs == [(10, 10), (20, 20), (30, 30), (19, 31), (29, 32), (39, 39), (49, 49)]
