"""Times four seeds of `happo_spread` on two cores against one seed on one core, and compares their results."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import harness
import psutil


def seconds(root, cores, *flags):
    psutil.Process().cpu_affinity(cores)
    command = [*harness.COMMAND, "train", "happo_spread", "--root_dir", str(root), *flags]
    start = time.monotonic()
    subprocess.run(command, check=True, capture_output=True, env=os.environ | harness.ONE_THREAD)
    return time.monotonic() - start


def weights(root):
    return (root / "policy/variables/variables.data-00000-of-00001").read_bytes()


if __name__ == "__main__":
    two = psutil.Process().cpu_affinity()[:2]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["TF_MARL_CACHE"] = str(folder / "cache")
        seconds(folder / "warm", two[:1], "--steps", "1")
        one = seconds(folder / "one", two[:1], "--steps", "1e6", "--seed", "3")
        four = seconds(folder / "four", two, "--steps", "1e6", "--seeds", "4")
        same = weights(folder / "one") == weights(folder / "four/seed_3")
        print(f"One seed: {one:.0f} s. Four: {four:.0f} s, {four / one:.2f} times as long. Same weights: {same}.")
