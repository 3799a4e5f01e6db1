"""Kills training at random moments, and compares each run's end with that of an undisturbed one.

    python benchmarks/kills.py --kills 50

Half of the kills hit an on-policy run, and half an off-policy one. The runs save after every iteration, so many kills
land in a write. Others land in the start, the first writes or the export.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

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
MOMENTS = ["start", "first writes", *["training"] * 6, "export", "export"]


def start(config: str, root: Path, steps: int) -> subprocess.Popen:
    command = [sys.executable, "-m", "tf_marl", "train", config, "--root_dir", root, "--steps", str(steps)]
    return subprocess.Popen([*command, "--gin_param", SMALL], stdout=subprocess.DEVNULL)


def finish(config: str, root: Path, steps: int) -> None:
    if code := start(config, root, steps).wait():
        raise SystemExit(f"{root} exited with {code}.")


def latest_step(root: Path) -> int:
    return max((int(folder.name) for folder in root.glob("checkpoints/[0-9]*")), default=0)


def kill(config: str, root: Path, steps: int, moment: str, chance: random.Random) -> bool:
    """Starts or resumes a run, and kills it around `moment`. Returns false if the run ended first."""
    before, began = latest_step(root), time.monotonic()
    target = before + 1 + chance.random() * (steps - before) / 3
    reached, spread = {
        "start": (lambda: time.monotonic() > began + 1, 5.0),
        "first writes": (root.exists, 0.02),
        "training": (lambda: latest_step(root) >= min(target, steps), 0.1),
        "export": (lambda: latest_step(root) >= steps and any(root.glob(".policy*")), 0.3),
    }[moment]
    with start(config, root, steps) as process:
        while process.poll() is None and not reached():
            time.sleep(0.002)
        time.sleep(chance.random() * spread)
        process.kill()
    if process.returncode not in (0, -9):
        raise SystemExit(f"{root} exited with {process.returncode}.")
    return process.returncode == -9


def outcome(root: Path) -> dict:
    """Every variable of the last checkpoint and of the export, and the metrics without their clock."""
    found = {}
    for index in [
        *root.glob(f"checkpoints/{latest_step(root):012d}/*.index"),
        root / "policy/variables/variables.index",
    ]:
        reader = tf.train.load_checkpoint(str(index.with_suffix("")))
        names = [name for name in reader.get_variable_to_shape_map() if name.endswith("VARIABLE_VALUE")]
        found |= {f"{index.stem}/{name}": np.asarray(reader.get_tensor(name)).tobytes() for name in names}
    rows = [json.loads(line) | {"seconds": 0} for line in (root / "metrics.jsonl").read_text().splitlines()]
    return found | {"metrics": rows, "config": (root / "config.gin").read_text()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--configs", nargs="+", default=["happo_spread", "qmix_spread"])
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance, steps, runs, different = random.Random(arguments.seed), arguments.steps, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for index, config in enumerate(arguments.configs):
            finish(config, Path(folder, f"undisturbed {index}"), steps)
            expected = outcome(Path(folder, f"undisturbed {index}"))
            left = len(range(index, arguments.kills, len(arguments.configs)))
            while left:
                root, moments = Path(folder, str(runs)), []
                for moment in sorted(chance.choices(MOMENTS, k=min(left, 5)), key=MOMENTS.index):
                    if kill(config, root, steps, moment, chance):
                        moments.append(f"{moment} (saved {latest_step(root)})")
                finish(config, root, steps)
                result = outcome(root)
                wrong = sorted(name for name in {*expected, *result} if expected.get(name) != result.get(name))
                print(f"{config}: killed in {', '.join(moments)}: {wrong[:3] or 'identical'}", flush=True)
                left, runs, different = left - len(moments), runs + 1, different + bool(wrong)
    print(f"{arguments.kills} kills over {runs} runs. {different} differ from an undisturbed run.")
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
