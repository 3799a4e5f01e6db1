"""Compares `sac` with and without SAC-AE's parts, on the tests' small task from pixels."""

from collections.abc import Iterator, Sequence

from benchmarks.harness.goals import Goal, pursue
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

# The row's name, the configs, and further bindings.
CASES = {
    "sac": ("`sac`", "sac", []),
    "autoencoder": ("`sac autoencoder`", "sac autoencoder", []),
    "shared": ("The same, with `QCritic.share_encoder = True`", "sac autoencoder", ["QCritic.share_encoder = True"]),
}


def measure(case: str, seeds: Sequence[int] = (1, 2, 3)) -> Iterator[Row]:
    from tests.small_tasks import Spot

    (_, configs, bindings), best = CASES[case], Spot().best
    outcomes = [pursue(Goal(configs, Spot, 0.9 * best, 5_000), seed, bindings) for seed in seeds]
    yield {"steps": [x.steps for x in outcomes], "share_at_end": [x.score / best for x in outcomes]}


def cells(case: str, row: Row) -> dict[str, str]:
    return {
        "Method": CASES[case][0],
        "Earns 90% of the best after, steps": show(row["steps"]),
        "Share of the best after 5,000 steps": show(row["share_at_end"], ".2f"),
    }
