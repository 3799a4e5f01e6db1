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
from tf_marl.distributed import RayDriver
from tf_marl.environments import load
from tf_marl.policies import RandomPolicy

MODULE = """
import functools, os, pathlib
import gin, gymnasium, numpy as np

@gin.configurable
class Corridor(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Box(-9, 9, (1,))

    def __init__(self, bonus, length=2, folder=None, learner=None):
        self.bonus, self.length, self.folder, self.remote = bonus, length, pathlib.Path(folder), os.getpid() != learner

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.ones(1, "f"), {}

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
        return np.ones(1, "f"), self.bonus + float(action[0]), False, self.time >= self.length, {"bonus": self.bonus}

def tasks():
    return {"low": functools.partial(Corridor, 0), "high": functools.partial(Corridor, 100)}
"""
DEPOT = """
import pathlib, gymnasium

def make():
    length = pathlib.Path(__file__).with_name("length.txt").read_text()
    return gymnasium.make("CartPole-v1", max_episode_steps=int(length))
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


def from_a_file():
    """Returns the step types of an environment that is named by its path, and reads an ignored file."""
    name = "sims/yard/depot.py:make"

    def random(team):
        return RandomPolicy(team.time_step_spec(), team.action_spec())

    with RayDriver(ADDRESS, name, random(load(name).team), random, 1, 4, collectors=1, mode="graph") as driver:
        return driver.run().step_type.numpy().tolist()


def against_a_script():
    """Returns the last row of a run in which a perfect script, in the collector, can always win."""
    settings = "Mlp.hidden = ()\nAdapter.arguments = {'stones': 6}\nPeriodicEvaluation.share = 0.0"
    words = ["--env", "tests.seats.games:Nim", "--fixed", "player_1=tests.seats.games:perfect", "--steps", "1"]
    words += ["--gin_param", f"{settings}\ntrain.mode = 'graph'\ntrain.num_envs = 4", "--root_dir", "seats"]
    return tiny.rows("seats")[-1] if main(["train", "pqn", *words, "--ray", ADDRESS, "--workers", "1"]) == 0 else None


def train(*flags):
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        code = main(["train", "run.gin", "--root_dir", "run", *flags])
    return {"code": code, "stderr": stderr.getvalue(), "rows": tiny.rows("run") if Path("run").exists() else None}


if __name__ == "__main__":
    # Not in the current directory, which a node on the same machine would search too.
    Path("code").mkdir()
    Path("code/corridors.py").write_text(MODULE)
    sys.path.append(str(Path("code").absolute()))
    Path("run.gin").write_text(CONFIG)
    Path("sims/yard").mkdir(parents=True)
    for name, text in {"__init__.py": "", ".gitignore": "*.txt", "length.txt": "3", "depot.py": DEPOT}.items():
        Path("sims/yard", name).write_text(text)
    results = {"unreachable": train("--ray", ADDRESS), "local": train("--steps", "16")}
    with node(HEAD):
        Path("crash").touch()
        results["crash"] = train("--ray", ADDRESS, "--workers", "2", "--steps", "64")
        Path("raise").touch()
        results["raise"] = train("--ray", ADDRESS, "--workers", "1", "--steps", "80")
        results["file"] = from_a_file()
        results["script"] = against_a_script()
    results["back"] = train("--steps", "80")
    Path(sys.argv[1]).write_text(
        json.dumps(results | {name: Path(name).read_text() for name in ("imported_from", "gpus")})
    )
