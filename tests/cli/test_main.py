import json
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf

from tests.training import tiny
from tf_marl import compilation
from tf_marl.cli import main

MODULE = """
import gin
from tf_marl.environments import Spread

print("A banner, as some simulators print.")

class Reporting(Spread):
    def info(self, state):
        return {"fill rate": [0.25] * self.batch_size}

@gin.configurable
def make(length=25):
    print("Made one.")
    return Reporting(agents=2, episode_length=length)

def longer():
    return Spread(agents=2, episode_length=9)
"""
SMALL = "Mlp.hidden = (4,)\nmake.length = 3\ntrain.num_envs = 2\ntrain.rollout_steps = 4\ntrain.mode = 'graph'"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The current directory, with a user's module and a finished run."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "users_envs.py").write_text(MODULE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        flags = ["--env", "users_envs:make", "--steps", "1.2e1", "--seed", "3", "--gin_param", SMALL]
        assert main(["train", "--root_dir", "run", *flags, "mappo"]) == 0
        yield folder


@pytest.fixture(autouse=True)
def without_xla():
    with compilation.mode("graph"):
        yield


@pytest.mark.slow
def test_flags_reach_the_config(project):
    lines = set((project / "run/config.gin").read_text().splitlines())
    assert {"train.steps = 12", "train.seed = 3", "train.env = 'users_envs:make'", "make.length = 3"} <= lines


@pytest.mark.slow
def test_json_is_all_that_evaluate_prints(project, capfd):
    capfd.readouterr()
    assert main(["evaluate", "run", "--episodes", "3", "--json", "--video", "play.gif"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["episodes"], result["actions"], list(result["baselines"])) == (3, "greedy", ["sampled", "random"])
    assert result["info/fill rate"]["mean"] == 0.25
    assert (project / "play.gif").read_bytes().startswith(b"GIF")


@pytest.mark.slow
def test_evaluate_takes_an_action_mode_a_seed_and_bindings(project, capfd):
    results = []
    for seed in 1, 2:
        flags = ["--sample", "--seed", str(seed), "--gin_param", "make.length = 2", "--no_baselines", "--json"]
        capfd.readouterr()
        assert main(["evaluate", "run", "--episodes", "2", *flags]) == 0
        results.append(json.loads(capfd.readouterr().out))
    assert [(x["actions"], x["episode_length"]["mean"], "baselines" in x) for x in results] == [
        ("sampled", 2, False)
    ] * 2
    assert results[0]["return_team_sum"] != results[1]["return_team_sum"]


@pytest.mark.slow
def test_an_unfinished_run_is_evaluated_from_its_checkpoint_on_any_environment(project, capfd):
    shutil.copytree("run", "unfinished", ignore=shutil.ignore_patterns("policy"))
    outputs = []
    for root in "run", "unfinished":
        assert main(["evaluate", root, "--episodes", "2", "--env", "users_envs:longer", "--no_baselines"]) == 0
        outputs.append(capfd.readouterr())
    assert outputs[0].out == outputs[1].out != ""
    assert "latest checkpoint" in outputs[1].err


@pytest.mark.slow
def test_one_agent_is_exported_without_the_environments_module(project, capfd):
    moved = shutil.copytree(project / "run", project / "moved")
    for file in moved / "config.gin", moved / "run.json":
        file.write_text(file.read_text().replace("users_envs", "gone").replace("make.", "gone_too."))
    assert main(["export", "moved", "robot", "--agent", "agent_1"]) == 0
    inputs = tf.saved_model.load("robot").signatures["serving_default"].structured_input_signature[1]
    assert list(inputs) == ["agent_1__observation"]
    assert "Warning" not in capfd.readouterr().err
    assert main(["evaluate", "moved"]) == 2
    assert "give `--trust` once" in capfd.readouterr().err
    assert main(["evaluate", "moved", "--trust"]) == 2
    assert "Unknown module 'gone'" in capfd.readouterr().err


@pytest.mark.slow
def test_the_suffix_asks_for_a_litert_file(project):
    assert main(["export", "run", "robot.tflite", "--agent", "agent_0"]) == 0
    assert (project / "robot.tflite").read_bytes()[4:8] == b"TFL3"


def test_the_environments_own_numbers_reach_a_plot_and_a_table(project, capfd):
    options = ["--metric", "info/fill rate", "--label", "Ours"]
    assert main(["plot", "run", "--out", "curves.svg", *options, "--smooth", "0.1"]) == 0
    assert all(text in (project / "curves.svg").read_text() for text in (">info/fill rate<", ">Ours (1 run)<"))
    capfd.readouterr()
    assert main(["compare", "run", *options, "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["experiments"]["Ours"]["iqm"]["info/fill rate"]["value"] == 0.25
    assert main(["compare", "run"]) == 0
    assert capfd.readouterr().out.startswith("Interquartile mean")


@pytest.mark.slow
def test_plot_and_check_env_run(project, capfd):
    assert main(["plot", "run", "--out", "curves.pdf"]) == 0
    assert (project / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert main(["check-env", "tests.training.tiny:Noise"]) == 0
    assert "No faults found" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "COMMAND"),
        ("trian", "Did you mean 'train'"),
        ("train happo", "--root_dir"),
        ("train happo --root-dir new", "Did you mean '--root_dir'"),
        ("train hapo --root_dir new", "Did you mean 'happo'"),
        ("train happo --root_dir new", "--env"),
        ("train happo --root_dir new --steps 1.5", "whole number"),
        ("train happo --root_dir new --steps nan", "whole number"),
        ("train happo --root_dir new --env users_envs", "MODULE:CALLABLE"),
        ("train happo --root_dir new --env user_envs:make", "Did you mean 'users_envs'"),
        ("train happo_spread --root_dir new --gin_param Happo.epochs=0", "(in Happo): `epochs`"),
        ("train hatd3 --root_dir new --env users_envs:longer", "needs continuous actions"),
        ("train happo_spread --root_dir run", "another config"),
        ("evaluate new", "not a run directory"),
        ("export run new --agent agent0", "Did you mean 'agent_0'"),
        ("export run new --format coreml", "tflite"),
        ("export run gs://bucket/new", "only local paths"),
        ("plot run --out s3://bucket/new.png", "only local paths"),
        ("compare gs://bucket/new", "only local paths"),
        ("compare run --metric retrun_team_sum", "Did you mean 'return_team_sum'"),
        ("evaluate run --gin_param make.lenght=2", "Did you mean 'length'"),
        ("check-env users_envs:make --gin_param make.length=0", "`episode_length`"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(project, capfd, command, message):
    assert main(command.split()) == 2
    error = capfd.readouterr().err
    assert message in error
    assert "configurable '" not in error
    assert not (project / "new").exists()


@pytest.mark.slow
def test_sigterm_exits_with_143_after_saving(tmp_path, monkeypatch, capfd):
    (tmp_path / "tiny.gin").write_text(tiny.CONFIG)
    tiny.interrupt(monkeypatch, 2)
    assert main(["train", str(tmp_path / "tiny.gin"), "--root_dir", str(tmp_path / "run")]) == 143
    assert "saved at 16 steps" in capfd.readouterr().out


def test_help_configs_and_bad_arguments_need_no_tensorflow():
    program = """import sys; from tf_marl.cli import main
assert [main(x.split()) for x in ("--help", "train --help", "configs", "train --steps x")] == [0, 0, 0, 2]
assert "tensorflow" not in sys.modules"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tiny.ROOT)
    assert result.returncode == 0, result.stderr
    assert "check-env" in result.stdout
    assert "HAPPO on MPE spread" in result.stdout


@pytest.mark.slow
def test_off_policy_training_compiles_once_and_prints_no_noise(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path / 'xla'}")
    command = [sys.executable, "-m", "tf_marl", "train", "qmix_spread", "--root_dir", tmp_path / "run"]
    command += ["--steps", "2000", "--gin_param", "Mlp.hidden = (4,)\ntrain.initial_steps = 1000"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tiny.ROOT)
    assert (result.returncode, result.stderr) == (0, "")
    waiting, line = result.stdout.splitlines()
    assert waiting.startswith("Compiling")
    assert "steps/s" in line
    assert "return" in line
    first, *_, last = tiny.rows(tmp_path / "run")
    assert first["updates"] == 0 < last["updates"]
    # The iteration, and the small copy by which a checkpoint reads the replay buffer.
    assert len(list((tmp_path / "xla").glob("*.before_optimizations.txt"))) == 2


def test_a_shipped_config_is_printed_with_what_it_includes(capsys):
    assert not main(["configs", "haa2c"])
    text = capsys.readouterr().out
    assert text.index("train.agent = @Happo") < text.index("Happo.clip = None") and "include" not in text
    assert main(["configs", "haa2"]) == 2
