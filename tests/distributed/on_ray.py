"""Uses the command line against a real Ray node. `test_driver.py` runs it in a network namespace of its own."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

from benchmarks.ray_nodes import ADDRESS, HEAD, node
from tests.training import tiny
from tf_marl.cli import main

MODULE = """
import functools, os, pathlib
import gin, gymnasium, numpy as np

@gin.configurable
class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Box(-9, 9, (1,))
    level = 0

    def __init__(self, bonus, length=2, folder=None, learner=None):
        self.bonus, self.length, self.folder, self.remote = bonus, length, pathlib.Path(folder), os.getpid() != learner

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.ones(1, "f"), {}

    def close(self):
        if self.remote and self.level:
            with (self.folder / "closed").open("a") as file:
                file.write(f"{self.level} ")

    def climb(self, by):
        self.level += by

    def step(self, action):
        if self.remote:
            (self.folder / "imported_from").write_text(__file__)
            (self.folder / "gpus").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
            if (self.folder / "crash").exists():
                (self.folder / "crash").unlink()
                os._exit(1)
            if (self.folder / "raise").exists():
                raise RuntimeError("The wheel came off.")
        self.time += 1
        info = {"bonus": self.bonus, "level": self.level}
        return np.ones(1, "f"), self.bonus + float(action[0]), False, self.time >= self.length, info

def tasks():
    return {"low": functools.partial(Corridor, 0), "high": functools.partial(Corridor, 100)}
"""
STEERING = """
import pathlib
import gin
from tf_marl.training import Callback

@gin.configurable
class Steering(Callback):
    def on_train_begin(self, run):
        run.env.set_attr("level", [1, 2, 3, 4])
        run.env.call("climb", by=10)

    def on_iteration_end(self, run):
        pathlib.Path("levels").write_text(repr(run.env.call("level")))
"""
DEPOT = """
import pathlib
import gymnasium, numpy as np

class Levers(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(20)

    def reset(self, *, seed=None, options=None):
        self.length, self.pulled = int(pathlib.Path(__file__).with_name("length.txt").read_text()), []
        return np.ones(1, "f"), {}

    def step(self, action):
        self.pulled.append(int(action))
        info = {"repeated": float(self.pulled[-2] == action)} if len(self.pulled) > 1 else {}
        return np.ones(1, "f"), float(action), len(self.pulled) >= self.length, False, info | {"pulls": 1}
"""
CONFIG = f"""{tiny.CONFIG}
Corridor.length = 4
Corridor.folder = {str(Path.cwd())!r}
Corridor.learner = {os.getpid()}
Adapter.groups = {{'all': ['agent']}}
train.env = 'corridors:tasks'
train.num_envs = 4
Averager.note = [@critic/Adam(), %total_updates]
Averager.rate = 0.5
"""


def pqn(root, settings, *words):
    """Returns the rows of a small run with one collector, or `None` if it fails."""
    settings += "\nMlp.hidden = ()\nPeriodicEvaluation.share = 0.0\ntrain.mode = 'graph'\ntrain.num_envs = 4"
    code = main(["train", "pqn", *words, "--gin_param", settings, "--root_dir", root, "--ray", ADDRESS, "--workers=1"])
    return None if code else tiny.rows(root)


def from_a_file():
    """Trains on an environment that is named by its path and reads an ignored file, while ε falls from 1 to 0."""
    settings = "Pqn.final_epsilon = 0.0\nPqn.exploration = 0.5"
    return pqn("file", settings, "--env=sims/yard/depot.py:Levers", "--steps=256", "--limit=pulls=3")


def against_a_script():
    """Trains against a perfect script, in the collector, which can always win."""
    words = "--env=tests.seats.games:Nim", "--fixed=player_1=tests.seats.games:perfect", "--steps=1"
    return pqn("seats", "Adapter.arguments = {'stones': 6}", *words)


def train(*flags):
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        code = main(["train", "run.gin", "--root_dir", "run", *flags])
    return {"code": code, "stderr": stderr.getvalue(), "rows": tiny.rows("run") if Path("run").exists() else None}


if __name__ == "__main__":
    # Not in the current directory, which a node on the same machine would search too.
    Path("code").mkdir()
    Path("code/corridors.py").write_text(MODULE)
    Path("code/steering.py").write_text(STEERING)
    sys.path.append(str(Path("code").absolute()))
    Path("run.gin").write_text(CONFIG)
    Path("sims/yard").mkdir(parents=True)
    for name, text in {"__init__.py": "", ".gitignore": "*.txt", "length.txt": "3", "depot.py": DEPOT}.items():
        Path("sims/yard", name).write_text(text)
    results = {"unreachable": train("--ray", ADDRESS), "local": train("--steps", "16")}
    with node(HEAD):
        Path("crash").touch()
        steering = "--gin_param=import steering\ntrain.callbacks = [@Steering()]"
        results["crash"] = train("--ray", ADDRESS, "--workers", "2", "--steps", "64", steering)
        results["closed"] = sorted(Path("closed").read_text().split())
        Path("raise").touch()
        results["raise"] = train("--ray", ADDRESS, "--workers", "1", "--steps", "80")
        results["file"] = from_a_file()
        results["script"] = against_a_script()
    results["back"] = train("--steps", "80")
    Path(sys.argv[1]).write_text(
        json.dumps(results | {name: Path(name).read_text() for name in ("imported_from", "gpus", "levels")})
    )
