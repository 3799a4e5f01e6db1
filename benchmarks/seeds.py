"""Times four seeds of `happo_spread` on two cores against one seed on one core. It needs Linux."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import runs
from benchmarks.harness.results import Row

CASES = ["happo_spread"]


def weights(root: Path) -> bytes:
    return (root / "policy/variables/variables.data-00000-of-00001").read_bytes()


def measure(case: str) -> Iterator[Row]:
    # The seeds of one command share compiled code, so both sides get a cache that a first run has filled.
    environment = runs.ONE_THREAD | {"TF_MARL_CACHE": str(runs.new_folder())}
    process, cores = psutil.Process(), psutil.Process().cpu_affinity()

    def train(count: int, *flags: object) -> runs.Run:
        process.cpu_affinity(cores[:count])
        try:
            return runs.timed(case, *flags, environment=environment)
        finally:
            process.cpu_affinity(cores)

    train(1, "--steps", 1)
    one, four = train(1, "--steps", "1e6", "--seed", 3), train(2, "--steps", "1e6", "--seeds", 4)
    yield {"measure": "One seed on one core, seconds", "value": round(one.seconds)}
    yield {"measure": "`--seeds 4` on two cores, seconds", "value": round(four.seconds)}
    yield {"measure": "Four seeds over one", "value": round(four.seconds / one.seconds, 2)}
    yield {
        "measure": "The seed in both ends with equal weights",
        "value": weights(one.root) == weights(four.root / "seed_3"),
    }
