"""Uses the command line on two hosts that share no files. `test_two_hosts.py` runs it in a network namespace.

Its arguments are the file for the results, and optionally the names of the cases to run.
"""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.ray_nodes import ADDRESS_OF_HOSTS, two_hosts, wait_for

# `away` is 1 on the host that cannot see the project.
MODULE = """
import pathlib, time
import gin, gymnasium, numpy as np

@gin.configurable
class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Box(-9, 9, (1,))

    def __init__(self, pause=0.0, pause_away=0.0):
        self.length = int(pathlib.Path(__file__).with_name("length.txt").read_text())
        self.away = not pathlib.Path(PROJECT, "run.gin").exists()
        self.pause = pause + pause_away * self.away

    def reset(self, *, seed=None, options=None):
        self.time = self.last = 0
        return np.ones(1, "f"), {}

    def step(self, action):
        time.sleep(self.pause * (0 < action[0] == self.last < 1))  # Only for a policy that has learned something.
        self.time, self.last = self.time + 1, action[0]
        return np.ones(1, "f"), float(action[0]), False, self.time >= self.length, {"away": float(self.away)}
"""
CONFIG = """
import tests.training.tiny
train.agent = @Averager
train.env = 'corridors/hall.py:Corridor'
train.num_envs = 2
train.rollout_steps = 5
train.steps = 80
train.mode = 'eager'
Adapter.groups = {'all': ['agent']}
Checkpointing.seconds = 0
"""


@contextlib.contextmanager
def started(*words):
    """Gives the process of a command, and a dict that gets its exit code and its output."""
    result, log = {}, Path("output.txt")
    with log.open("w") as output:
        process = subprocess.Popen([sys.executable, "-m", "tf_marl", *words], stdout=output, stderr=output)
    try:
        yield process, result
        result |= {"code": process.wait(1800), "output": log.read_text()}
    finally:
        process.kill()


def run(*words):
    with started(*words) as (_, result):
        return result


def until(condition, process):
    wait_for(condition, process, Path("output.txt").read_text)


def rows(root):
    file = Path(root, "metrics.jsonl")
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def saved(root):
    """Returns the step of a run's latest checkpoint."""
    return max((int(x.name) for x in Path(root).glob("checkpoints/[0-9]*")), default=0)


def runs_on_nodes():
    """Returns the processes of `tf-marl train` that the nodes, which this program started, have started."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * ("tf_marl.studies.child" in process.cmdline())
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def collectors(_):
    result = run("train", "run.gin", "--root_dir=collected", f"--ray={ADDRESS_OF_HOSTS}", "--workers=2")
    return result | {"rows": rows("collected")}


def seeds(_):
    """Stops two seeds by SIGTERM, and resumes them under a command that is then killed."""
    words = ["train", "run.gin", "--root_dir=seeds", "--seeds=2", f"--ray={ADDRESS_OF_HOSTS}", "--steps=1e6"]
    words += ["--gin_param=Corridor.pause = 0.05"]
    roots = "seeds/seed_0", "seeds/seed_1"
    with started(*words, "--gin_param=Checkpointing.seconds = 1e6") as (process, stopped):
        until(lambda: all(map(rows, roots)), process)
        process.terminate()
    stopped |= {"saved": [*map(saved, roots)], "rows": [*map(rows, roots)]}
    stopped["scratch"] = [x.name for x in Path.home().glob("tf_marl_run_*")]
    with started(*words) as (process, killed):
        until(lambda: all(saved(root) > before for root, before in zip(roots, stopped["saved"], strict=True)), process)
        remote = runs_on_nodes()
        process.kill()
    deadline = time.monotonic() + 120
    while any(map(is_alive, remote)) and time.monotonic() < deadline:
        time.sleep(0.2)
    return {"stopped": stopped, "killed": killed | {"alive": [*map(is_alive, remote)]}}


def search(kill_second_host):
    """Kills the second host once a trial there, which is too slow to finish, has a checkpoint at home."""

    def trials_away():
        trials = sorted(Path("search").glob("trial_*"))
        return [x for x in trials if saved(x) and rows(x)[-1].get("info/away") and not (x / "policy").exists()]

    words = ["tune", "run.gin", "--root_dir=search", "--trials=3", "--seeds=1", f"--ray={ADDRESS_OF_HOSTS}"]
    words += ["--search=Averager.rate = uniform(0.1, 0.9)", "--gin_param=Corridor.pause_away = 3.0"]
    with started(*words) as (process, result):
        until(trials_away, process)
        moved = trials_away()[0]
        kill_second_host()
    finished = {str(x.parent.relative_to("search")) for x in Path("search").rglob("policy")}
    result |= {
        "finished": sorted(finished),
        "rows": rows(moved),
        "log": Path(f"search/logs/{moved.name}.log").read_text(),
    }
    return result | {"evaluation": run("evaluate", str(moved), "--episodes=2", "--no_baselines")}


if __name__ == "__main__":
    Path("corridors").mkdir()
    module = f"PROJECT = {str(Path.cwd())!r}\n{MODULE}"
    for name, text in {"__init__.py": "", ".gitignore": "*.txt", "length.txt": "4", "hall.py": module}.items():
        Path("corridors", name).write_text(text)
    Path("run.gin").write_text(CONFIG)
    results = {}
    with two_hosts(Path.cwd()) as kill:
        for case in collectors, seeds, search:
            if case.__name__ in sys.argv[2:] or not sys.argv[2:]:
                results[case.__name__] = case(kill)
                Path(sys.argv[1]).write_text(json.dumps(results))
