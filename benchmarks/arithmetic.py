"""Compares bfloat16 with float32, on `ippo_spread` with two layers of 128."""

import statistics
from collections.abc import Iterator, Sequence

from benchmarks.harness import runs
from benchmarks.harness.results import Row

CASES = ["bfloat16"]
WIDE = "Mlp.hidden = (128, 128)"


def measure(case: str, seeds: Sequence[int] = (0, 1), steps: int = 400_000) -> Iterator[Row]:
    pairs = [
        [
            runs.timed("ippo_spread", "--steps", steps, "--seed", seed, bindings=[WIDE, f"Mlp.bfloat16 = {x}"])
            for x in (True, False)
        ]
        for seed in seeds
    ]
    yield {"measure": "bfloat16's speed over float32's", "value": [round(a.rate() / b.rate(), 2) for a, b in pairs]}
    for name, own in zip(["bfloat16", "float32"], zip(*pairs, strict=True), strict=True):
        returns = [statistics.mean(row["return_team_sum"] for row in run.rows[-5:]) for run in own]
        yield {"measure": f"Return at the end, {name}", "value": [round(x, 1) for x in returns]}
