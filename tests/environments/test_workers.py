import dataclasses
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gin
import gymnasium
import numpy as np
import pytest

from tests.environments.playing import constant_action, field, play
from tests.environments.scripted import Countdown, Crew, noisy, spy
from tf_marl import UsageError
from tf_marl.environments import Spread, WorkerError, load

ROOT = Path(__file__).parents[2]


def running(pid):
    status = Path(f"/proc/{pid}/stat")
    try:
        return status.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def assert_ended(pids):
    for _ in range(600):
        if not any(map(running, pids)):
            return
        time.sleep(0.05)
    pytest.fail(f"{pids} are still running")


def recorded(folder, at_third_step=lambda: None):
    """Makes a `Crew`, and leaves a file named after the process."""

    def make():
        surveyed = any(folder.iterdir())  # The first copy is only played to find its layout.
        (folder / str(os.getpid())).touch()
        return Crew(edit=lambda env, *_: surveyed and env.time == 3 and at_third_step())

    return make


def pids(folder):
    found = [int(path.name) for path in folder.iterdir()]
    assert found
    return found


@pytest.mark.slow
def test_any_number_of_workers_gives_the_same_result():
    tasks = {"a": lambda: noisy(length=2), "b": lambda: noisy(length=3)}
    results = []
    for workers in 0, 1, 3:
        with load(tasks, 4 if workers < 3 else 3, workers) as env:
            results.append(play(env, 9, seed=5))
    np.testing.assert_equal(results[1:], [results[0]] * 2)


@pytest.mark.slow
def test_workers_get_gin_settings_but_not_tensorflow():
    gin.constant("tests.SEVEN", 7)
    gin.parse_config(
        "LENGTH = %tests.SEVEN\nCrew.length = %LENGTH\nSpread.agents = 2\nCrew.late = []\nOTHER = @Spread()"
    )
    with load(spy, 2, workers=2) as env:
        frames = play(env, 15)
    gin.clear_config(clear_constants=True)
    assert frames.step_type.tolist() == [([0] + [1] * 6 + [2]) * 2] * 2
    assert not field(frames).any() and field(load(spy).reset(0)).all()


def test_workers_know_what_their_parent_registered_and_draw(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", lambda **given: Countdown(**given), kwargs={"length": 1})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with load("gymnasium:make", workers=4, arguments={"id": spec.id}, render=True) as env:
        assert play(env, 1).step_type.tolist() == [[0, 2]] and env.render().shape == (4, 6, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, r"Traceback.*scripted.py.*ZeroDivisionError"),
        (lambda: os._exit(3), "died with exit code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "died with signal 9"),
        (lambda: time.sleep(600), r"timeout of 2 s.*scripted.py"),
    ],
)
def test_a_fault_in_a_worker_surfaces_and_leaves_no_process(tmp_path, fault, message):
    env = load(recorded(tmp_path, fault), 2, workers=2, success=False, timeout=2)
    with pytest.raises(WorkerError, match=f"(?s){message}"):
        play(env, 3)
    assert not any(map(running, pids(tmp_path)))
    with pytest.raises(UsageError, match="closed"):
        env.step(constant_action(env))


def test_a_users_mistake_stays_one_in_a_worker():
    with pytest.raises(UsageError, match=r"ZeroDivisionError.*\n.*test_workers.py"):
        load(lambda: 1 / 0, workers=1)


@pytest.mark.slow
def test_workers_outlast_signals_that_are_meant_for_the_parent(tmp_path):
    with load(recorded(tmp_path), workers=1) as env:
        for number in signal.SIGINT, signal.SIGTERM:
            os.kill(pids(tmp_path)[0], number)
        assert play(env, 2).step_type.tolist() == [[0, 1, 1]]
    assert not any(map(running, pids(tmp_path)))


def test_a_worker_has_time_to_close_its_copies_and_tells_if_that_fails(tmp_path, monkeypatch, caplog):
    class Recorder(Crew):
        path = None

        def close(self):
            if self.path:
                time.sleep(0.1)
                self.path.write_text("whole")
                raise ConnectionError("The simulator is gone.")

    monkeypatch.setattr("tf_marl.environments.batching.workers._SECONDS_TO_EXIT", 0)
    with load(Recorder, 2, workers=1) as env:
        env.set_attr("path", [tmp_path / "a", tmp_path / "b"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"] * 2
    assert "ConnectionError: The simulator is gone." in caplog.text


def test_an_environment_in_a_worker_can_terminate_a_process_that_it_forked():
    class Forking(Crew):
        def simulate(self):
            context = multiprocessing.get_context("fork")
            started = context.Event()
            simulator = context.Process(target=lambda: (started.set(), time.sleep(60)))
            simulator.start()
            started.wait()
            simulator.terminate()
            simulator.join(5)
            return simulator.exitcode

    with load(Forking, workers=1) as env:
        assert env.call("simulate") == (-signal.SIGTERM,)


def test_a_call_in_a_worker_returns_the_scripts_own_classes_and_survives_what_cannot_be_sent():
    @dataclasses.dataclass
    class Level:
        number: int

    class Levelled(Crew):
        level, lock = Level(3), staticmethod(lambda: threading.Lock())

    with load(Levelled, 2, workers=1) as env:
        with pytest.raises(UsageError, match="The result of 'lock' cannot be sent"):
            env.call("lock")
        assert env.call("level") == (Level(3),) * 2


def test_a_killed_parent_takes_a_hung_worker_and_its_children_along():
    program = """
import ctypes, os, subprocess, sys
from tf_marl.environments._options import Adapter
from tf_marl.environments.batching.workers import Workers

def hang():
    print(os.getpid(), subprocess.Popen(["sleep", "60"]).pid, flush=True)
    ctypes.PyDLL(None).sleep(60)  # Holds the interpreter's lock.

Workers(hang, Adapter(), 1, 1).survey()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=ROOT) as parent:
        started = list(map(int, parent.stdout.readline().split()))
        assert len(started) == 2 and all(map(running, started))
        parent.kill()
        assert_ended(started)


@pytest.mark.long
def test_a_script_needs_no_main_guard_and_may_define_its_own_configurables(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys, gin, tensorflow, tf_marl
from tests.environments.playing import field, play
from tests.environments.scripted import Crew

@gin.configurable
def double(value):
    return 2 * value

@gin.configurable
class Mine(Crew):
    def __init__(self, length=1):
        super().__init__(length=length, observe=lambda env, agent: env.rng.random(1) + ("tensorflow" in sys.modules))

gin.parse_config(["Mine.length = @half/double()", "half/double.value = 2"])
frames = play(tf_marl.environments.load(Mine, 2, workers=2), 4)
assert frames.step_type.tolist() == [[0, 1, 1, 1, 2]] * 2 and field(frames).max() < 1
print(field(frames).tolist())
""")
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "123"}
    result = subprocess.run([sys.executable, script], env=variables, capture_output=True, text=True, check=False)
    assert result.stdout.strip() == str(field(play(load(lambda: noisy(length=4), 2), 4)).tolist()), result.stderr


@pytest.mark.long
def test_a_native_environment_needs_no_workers():
    assert isinstance(load(lambda: Spread(), 2, workers=1), Spread)
