"""However `--seeds` ends, no seed goes on. A stand-in for `tf-marl train` spares these tests TensorFlow."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It sends signals.")

CHILD = """
import os, pathlib, runpy, signal, sys, time
from tf_marl.studies import child

def train(*_, **__):
    name, signals = sys.argv[2].removeprefix("--seed="), []
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: signals.append(1))
    print(os.getpid(), os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
    for _ in range(1200):
        time.sleep(0.05)
        if signals:
            time.sleep(0.8)
            print("Saving.")
            pathlib.Path(f"saved_{name}").write_text(str(len(signals)))
            sys.exit(143)

runpy.run_module = train
child.main()
"""
PARENT = f"""
import sys, psutil
from tf_marl.studies import processes, seeds

psutil.Process.cpu_affinity = lambda *_: [0, 1]
processes._CHILD = sys.executable, "-c", {CHILD!r}
seeds.train_seeds([], "runs", range(3))
"""


@pytest.fixture
def study(tmp_path):
    """The parent process, and the processes of its first two seeds."""
    settings = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    settings.pop("TF_FORCE_GPU_ALLOW_GROWTH", None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=tmp_path, env=settings, **pipes) as parent:
        lines = sorted(parent.stdout.readline().split() for _ in range(2))
        assert [(words[1], words[3]) for words in lines] == [("0:", "true"), ("1:", "true")]
        children = [psutil.Process(int(words[2])) for words in lines]
        yield parent, children
        parent.kill()


def saved(folder):
    return {path.name: path.read_text() for path in folder.glob("saved_*")}


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("number", "reaches_all", "code"),
    [(signal.SIGINT, False, 130), (signal.SIGINT, True, 130), (signal.SIGTERM, False, 143), (9, False, -9)],
)
@pytest.mark.slow
def test_a_signal_makes_every_seed_save_and_end_and_starts_no_other(study, tmp_path, number, reaches_all, code):
    parent, children = study
    for process in [*children, parent] if reaches_all else [parent]:
        process.send_signal(number)
    assert parent.wait(50) == code
    deadline = time.monotonic() + 50
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert saved(tmp_path) == {"saved_0": "1", "saved_1": "1"}


def test_a_seed_that_is_killed_is_named_and_the_others_save(study, tmp_path):
    parent, children = study
    children[1].kill()
    assert parent.wait(50) == 137
    assert "seed 1 was killed by SIGKILL" in parent.stderr.read()
    assert saved(tmp_path) == {"saved_0": "1"}
