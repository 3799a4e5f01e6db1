"""Kills training at random moments, and fails unless each run ends as an undisturbed one does.

The runs save after every iteration, so many kills land in a write. Others land in the start or in the export.
"""

import random
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import runs
from benchmarks.harness.results import Row

SMALL = """
Mlp.hidden = (8,)
Spread.episode_length = 6
train.num_envs = 4
train.rollout_steps = 4
train.initial_steps = 100
ReplayBuffer.capacity = 400
ReplayBuffer.sample_size = 16
Checkpointing.seconds = 0
"""
CASES = ["happo_spread", "qmix_spread"]
MOMENTS = ["start", "first writes", *["training"] * 6, "export", "export"]


def start(arguments: list[str], root: Path, steps: int) -> subprocess.Popen:
    command = [*runs.COMMAND, "train", *arguments, "--root_dir", root, "--steps", str(steps)]
    return subprocess.Popen([*command, "--gin_param", SMALL], stdout=subprocess.DEVNULL)


def finish(arguments: list[str], root: Path, steps: int) -> None:
    if code := start(arguments, root, steps).wait():
        raise RuntimeError(f"{root} exited with {code}.")


def latest_step(root: Path) -> int:
    return max((int(folder.name) for folder in root.glob("checkpoints/[0-9]*")), default=0)


def kill(arguments: list[str], root: Path, steps: int, moment: str, chance: random.Random) -> bool:
    """Starts or resumes a run, and kills it around `moment`. Returns false if the run ended first."""
    before, began = latest_step(root), time.monotonic()
    target = before + 1 + chance.random() * (steps - before) / 3
    reached, spread = {
        "start": (lambda: time.monotonic() > began + 1, 5.0),
        "first writes": (root.exists, 0.02),
        "training": (lambda: latest_step(root) >= min(target, steps), 0.1),
        "export": (lambda: latest_step(root) >= steps and any(root.glob(".policy*")), 0.3),
    }[moment]
    with start(arguments, root, steps) as process:
        while process.poll() is None and not reached():
            time.sleep(0.002)
        time.sleep(chance.random() * spread)
        process.kill()
    if process.returncode not in (0, -9):
        raise RuntimeError(f"{root} exited with {process.returncode}.")
    return process.returncode == -9


def outcome(root: Path) -> dict:
    """Returns every variable of the last checkpoint and of the export, and the metrics without their clock."""
    import tensorflow as tf

    found = {}
    for index in [
        *root.glob(f"checkpoints/{latest_step(root):012d}/*.index"),
        root / "policy/variables/variables.index",
    ]:
        reader = tf.train.load_checkpoint(str(index.with_suffix("")))
        names = [name for name in reader.get_variable_to_shape_map() if name.endswith("VARIABLE_VALUE")]
        found |= {f"{index.stem}/{name}": np.asarray(reader.get_tensor(name)).tobytes() for name in names}
    rows = [row | {"seconds": 0} for row in runs.metrics(root)]
    return found | {"metrics": rows, "config": (root / "config.gin").read_text()}


def measure(case: str, kills: int = 25, steps: int = 1200, gin_param: Sequence[str] = ()) -> Iterator[Row]:
    arguments, chance = [case, *(word for binding in gin_param for word in ("--gin_param", binding))], random.Random(0)
    finish(arguments, undisturbed := runs.new_folder() / "run", steps)
    expected, left = outcome(undisturbed), kills
    while left:
        root, moments = runs.new_folder() / "run", []
        for moment in sorted(chance.choices(MOMENTS, k=min(left, 5)), key=MOMENTS.index):
            if kill(arguments, root, steps, moment, chance):
                moments.append(f"{moment} (saved {latest_step(root)})")
        finish(arguments, root, steps)
        result, killed = outcome(root), f"`{case}`, killed in {', '.join(moments) or 'nothing'}"
        if wrong := sorted(name for name in {*expected, *result} if expected.get(name) != result.get(name)):
            raise RuntimeError(f"{killed}, differs from an undisturbed run in {wrong[:3]}.")
        left -= len(moments)
        yield {"measure": killed, "value": "identical"}
