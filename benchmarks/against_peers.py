"""Times the spread experiments against the roofline, a JAX baseline, and themselves on one core.

--jax is a Python with `jaxmarl` and `optax`. The case `second_core` needs `taskset`.
"""

import sys
from pathlib import Path

from benchmarks.harness import runs, timing
from benchmarks.harness.results import Row
from benchmarks.harness.timing import Measures

# Dense layers only: a forward pass to collect, a forward and a backward pass in each epoch, and one for the factor.
HAPPO_FLOP_PER_STEP = 2.58e6
PYTHON = Path(sys.executable)
CASES = ["happo", "jax_16", "jax_256", "second_core"]


def start_and_memory(config: str, run: runs.Run) -> Measures:
    yield f"`{config}`, seconds to the first update", run.seconds_to_first_update
    yield f"`{config}`, peak GB", run.peak_bytes / 1e9


def happo() -> Measures:
    before, run, after = timing.roofline(), runs.timed("happo_spread", "--steps", 300_000), timing.roofline()
    yield "Roofline, GFLOP/s", (before + after) / 2e9
    yield "`happo_spread`, steps/s", run.rate()
    yield "`happo_spread`, share of the roofline", run.rate() * HAPPO_FLOP_PER_STEP / ((before + after) / 2)
    yield from start_and_memory("happo_spread", run)


def ippo(envs: int) -> runs.Run:
    return runs.timed("ippo_spread", "--steps", 1_000_000, bindings=[f"train.num_envs = {envs}"])


def against_jax(python: Path, envs: int, iterations: int) -> Measures:
    run, theirs = ippo(envs), timing.peer_rate(python, "jax_ippo", "--envs", envs, "--iterations", iterations)
    yield f"`ippo_spread`, {envs} environments, steps/s", run.rate()
    yield f"Over JAX, {envs} environments", run.rate() / theirs
    if envs == 16:
        yield from start_and_memory("ippo_spread", run)


def second_core() -> Measures:
    one, two = (
        runs.timed("ippo_spread", "--steps", 600_000, launcher=launcher).rate()
        for launcher in (["taskset", "--cpu-list", "0"], [])
    )
    yield "`ippo_spread` on two cores, over one", two / one


def measure(case: str, jax: Path = PYTHON, rounds: int = 5) -> list[Row]:
    one_round = {
        "happo": happo,
        "jax_16": lambda: against_jax(jax, 16, 100),
        "jax_256": lambda: against_jax(jax, 256, 8),
        "second_core": second_core,
    }
    return timing.in_rounds(one_round[case], rounds)
