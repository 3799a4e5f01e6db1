"""Times `ippo_spread` with more environments and more agents."""

from collections.abc import Iterator

from benchmarks.harness import runs
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

# The environments, the agents, and the steps.
SIZES = (16, 3, 4e5), (160, 3, 4e5), (1024, 3, 6e5), (4096, 3, 2e6), (16, 12, 8e4), (16, 48, 12e3)
CASES = {f"{envs}x{agents}": (envs, agents, int(steps)) for envs, agents, steps in SIZES}


def measure(case: str) -> Iterator[Row]:
    envs, agents, steps = CASES[case]
    run = runs.timed(
        "ippo_spread", "--steps", steps, bindings=[f"train.num_envs = {envs}", f"Spread.agents = {agents}"]
    )
    yield {"environments": envs, "agents": agents, "steps_per_second": run.rate(), "peak_gb": run.peak_bytes / 1e9}


def cells(case: str, row: Row) -> dict[str, str]:
    return {
        "Environments": show(row["environments"]),
        "Agents": show(row["agents"]),
        "Steps/s": show(row["steps_per_second"], ",.0f"),
        "Peak GB": show(row["peak_gb"], ".2f"),
    }
