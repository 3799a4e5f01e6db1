"""Trains as users do, with `tf-marl` in a process of its own, and reads what the run wrote."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tf_marl
from tf_marl._runtime.cores import usable_cores

COMMAND = [sys.executable, "-m", "tf_marl"]
ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1"}
UNSCORED = "PeriodicEvaluation.share = 0"

_SCRATCH = tempfile.TemporaryDirectory()


@dataclasses.dataclass
class Run:
    """A finished run. Its times count from the start of the command."""

    root: Path
    peak_bytes: int
    seconds_to_first_update: float
    seconds: float
    cpu_seconds: float

    @property
    def rows(self) -> list[dict[str, float]]:
        return metrics(self.root)

    def rate(self, of: str = "env_steps", after_steps: int = 0) -> float:
        """Returns a count per second, over the last three quarters of the rows, and so after compiling."""
        rows = self.rows
        first, last = next(row for row in rows[len(rows) // 4 :] if row["env_steps"] >= after_steps), rows[-1]
        return (last[of] - first[of]) / (last["seconds"] - first["seconds"])


def new_folder() -> Path:
    """Makes a folder that lasts as long as this process."""
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


def train(
    configs: str,
    *flags: object,
    bindings: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    launcher: Sequence[str] = (),
) -> Run:
    root = new_folder() / "run"
    params = [word for binding in bindings for word in ("--gin_param", binding)]
    command = [*launcher, *COMMAND, "train", *configs.split(), *map(str, flags), *params, "--root_dir", str(root)]
    start, first = time.monotonic(), None
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(environment or {})})
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            # A run's directory is written once its first iteration has worked.
            first = first or ((root / "config.gin").exists() and time.monotonic())
            time.sleep(0.1)
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{log.read().decode()}")
    end = time.monotonic()
    peak_bytes = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(root, peak_bytes, (first or end) - start, end - start, ended[2].ru_utime + ended[2].ru_stime)


def timed(configs: str, *flags: object, bindings: Sequence[str] = (), **options: Any) -> Run:
    """Trains for a figure of speed or memory, and so does not score the export at the end."""
    return train(configs, *flags, bindings=[*bindings, UNSCORED], **options)


def train_seeds(configs: str, seeds: Iterable[int], *flags: object, bindings: Sequence[str] = ()) -> list[Run]:
    """Trains a run for each seed, each on one thread, and as many at a time as there are cores to use."""

    def train_seed(seed: int) -> Run:
        return train(configs, *flags, "--seed", seed, bindings=bindings, environment=ONE_THREAD)

    with ThreadPoolExecutor(len(usable_cores())) as pool:
        return list(pool.map(train_seed, seeds))


def metrics(root: Path) -> list[dict[str, float]]:
    return [json.loads(line) for line in (root / "metrics.jsonl").read_text().splitlines()]


def score(root: Path, env: Any, episodes: int = 200, copies: int = 50, **adapter: Any) -> dict[str, float]:
    """Returns the mean results of a run's export."""
    with tf_marl.environments.load(env, min(episodes, copies), **adapter) as loaded:
        return tf_marl.evaluation.evaluate(tf_marl.serving.load(root / "policy"), loaded, episodes).metrics()


def output(command: Sequence[object]) -> str:
    """Returns what a command prints. Its errors go to the terminal."""
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout
