"""`--seeds`: one ordinary run for each seed, side by side on the cores."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from gin.config_parser import BindingStatement

from tf_marl._errors import UsageError, require_local, require_range
from tf_marl.config import gin_files

_MOST_SEEDS = 1000


def configured_seed(configs: Sequence[str], bindings: Sequence[str]) -> int:
    """`train.seed`, read without importing TensorFlow."""
    statements = [x for x in gin_files.read(configs, bindings).statements if isinstance(x, BindingStatement)]
    seeds = [x.value for x in statements if (x.selector.rpartition(".")[2], x.arg_name) == ("train", "seed")]
    if seeds and not (isinstance(seeds[-1], int | float) and seeds[-1] % 1 == 0):
        raise UsageError("With --seeds, `train.seed` must be written as a whole number. Or give the first with --seed.")
    return int(seeds[-1]) if seeds else 0


def train_seeds(arguments: Sequence[str], root_dir: str, seeds: range) -> None:
    """Runs `tf-marl train` with `arguments` into `root_dir/seed_<n>`, until one fails or a signal comes."""
    require_local(root_dir)
    require_range(1, _MOST_SEEDS, seeds=len(seeds))
    root = Path(root_dir).expanduser()
    if (root / "run.json").exists():
        raise UsageError(f"{root} is one run. With --seeds, name a directory that is to hold a run for each seed.")
    process = psutil.Process()
    cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else list(range(os.cpu_count() or 1))
    lanes, free = min(len(seeds), len(cores)), queue.SimpleQueue[list[int]]()
    for lane in range(lanes):
        free.put(cores[lane::lanes][: len(cores) // lanes])
    running: list[subprocess.Popen[str]] = []
    stop = threading.Event()

    def run(seed: int) -> int:
        own = free.get()
        try:
            if stop.is_set():
                return 0
            command = [sys.executable, "-m", "tf_marl", "train", *arguments, f"--seed={seed}"]
            with _start([*command, f"--root_dir={root / f'seed_{seed}'}"], own) as child:
                running.append(child)
                for line in child.stdout or ():
                    print(f"seed {seed}: {line}", end="", flush=True)
            if child.returncode:
                stop.set()
            return child.returncode
        finally:
            free.put(own)

    def on_signal(number: int, frame: object) -> None:
        stop.set()
        for child in running if number == signal.SIGTERM else ():  # Ctrl-C has reached them already.
            child.terminate()

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(lanes) as pool:
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        codes = list(pool.map(run, seeds))
    if stop.is_set():
        code = next(filter(None, codes), 130)
        raise SystemExit(code if code > 0 else 128 - code)


def _start(command: list[str], cores: list[int]) -> subprocess.Popen[str]:
    settings = {"TF_NUM_INTRAOP_THREADS": str(len(cores)), **os.environ}
    settings |= {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace", env=settings
    )
    with contextlib.suppress(AttributeError, psutil.Error):  # macOS has no affinity.
        psutil.Process(child.pid).cpu_affinity(cores)
    return child
