"""Runs `tf-marl` as users do, in a process of its own, and reads what it wrote."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

COMMAND = [sys.executable, "-m", "tf_marl"]
ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1"}

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_MARL_CACHE", "off")  # So that a time includes the compiling.

_SCRATCH = tempfile.TemporaryDirectory()
_ROOFLINE = """
import statistics, timeit, tensorflow as tf
x = tf.random.normal([2048, 2048])
print(2 * 2048**3 / statistics.median(timeit.repeat(lambda: tf.matmul(x, x).numpy(), number=1, repeat=16)[1:]))
"""


@dataclasses.dataclass
class Run:
    root: Path
    rows: list
    peak_bytes: int
    seconds_to_first_update: float
    seconds: float

    def rate(self, of="env_steps"):
        """Per second, over the last three quarters of the run, and so after compilation and any warm-up."""
        first, last = self.rows[len(self.rows) // 4], self.rows[-1]
        return (last[of] - first[of]) / (last["seconds"] - first["seconds"])


def train(configs, *flags, bindings=(), environment=None, root=None):
    root = root or Path(tempfile.mkdtemp(dir=_SCRATCH.name)) / "run"
    params = [word for binding in bindings for word in ("--gin_param", binding)]
    command = [*COMMAND, "train", *configs.split(), *map(str, flags), *params, "--root_dir", str(root)]
    start, first = time.monotonic(), None
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (environment or {}))
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            # A run's directory is written once its first iteration has worked.
            first = first or ((root / "config.gin").exists() and time.monotonic())
            time.sleep(0.1)
        if ended[1]:
            log.seek(0)
            raise RuntimeError(f"{' '.join(command)} failed:\n{log.read().decode()}")
    end = time.monotonic()
    rows = [json.loads(line) for line in (root / "metrics.jsonl").read_text().splitlines()]
    return Run(root, rows, ended[2].ru_maxrss * 1024, (first or end) - start, end - start)


def score(root, env, episodes=200, arguments=None, copies=50):
    """The mean results of the exported greedy policy."""
    from tf_marl import environments, evaluation, serving

    with environments.load(env, batch_size=min(episodes, copies), arguments=arguments or {}) as loaded:
        return evaluation.evaluate(serving.load(root / "policy"), loaded, episodes).metrics()


def in_parallel(function, jobs, count):
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(function, jobs)


def roofline():
    """The FLOP/s of a 2048 × 2048 float32 `tf.matmul`, as the median of 15."""
    return float(last_line([sys.executable, "-c", _ROOFLINE]))


def output(command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def last_line(command):
    return output(command).splitlines()[-1]


def median_seconds(function, repeats):
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def spread_of(values, digits=0):
    low, middle, high = (f"{value:,.{digits}f}" for value in (min(values), statistics.median(values), max(values)))
    return f"{middle} ({low} to {high})"
