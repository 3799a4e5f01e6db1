"""Trains attention on spread with three agents, and an MLP with six for as long. Both then play with six."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import runs
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

CASES = ["spread"]
SIX = "Spread.agents = 6"
MLP = SIX, "Architecture.model = @Mlp()", "Architecture.sets = False", "Architecture.agent_id = True"


def played_by_six(root: Path) -> float:
    command = [*runs.COMMAND, "evaluate", str(root), "--json", "--episodes", "500", "--gin_param", SIX]
    return json.loads(runs.output(command))["return_team_sum"]["mean"]


def measure(case: str, seeds: Sequence[int] = (1, 2, 3)) -> Iterator[Row]:
    pilot = runs.timed("mappo_spread", "--steps", 200_000, bindings=MLP)
    attention, rivals = [runs.train("mappo_spread", "--seed", seed) for seed in seeds], []
    for seed, run in zip(seeds, attention, strict=True):
        steps = 200_000 + round((run.rows[-1]["seconds"] - pilot.rows[-1]["seconds"]) * pilot.rate())
        rivals.append(runs.train("mappo_spread", "--steps", steps, "--seed", seed, bindings=MLP))
    for name, own in ("Attention, trained with three", attention), ("An MLP, trained with six", rivals):
        yield {
            "policy": name,
            "seconds": [x.rows[-1]["seconds"] for x in own],
            "returns": [played_by_six(x.root) for x in own],
        }


def cells(case: str, row: Row) -> dict[str, str]:
    return {
        "Policy": row["policy"],
        "Seconds of training": show(row["seconds"], ".0f"),
        "Returns with six": show(row["returns"], ".0f"),
    }
