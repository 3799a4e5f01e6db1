"""Trains `sac_mt10`, and plays its export on each of Meta-World's ten tasks. It needs the `metaworld` extra."""

from collections.abc import Iterator, Sequence

import numpy as np

import tf_marl
from benchmarks.harness import runs
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

CASES = ["sac_mt10"]


def by_tenth(run: runs.Run) -> list[float]:
    """Returns the mean success while training, in each tenth of the run."""
    steps, success = np.transpose([(row["env_steps"], row["success"]) for row in run.rows if "success" in row])
    tenths = np.ceil(10 * steps / steps[-1])
    return [success[tenths == tenth].mean() for tenth in range(1, 11)]


def measure(case: str, seeds: Sequence[int] = (0, 1)) -> Iterator[Row]:
    trained = runs.train_seeds(case, seeds)
    with tf_marl.training.configured(case):
        scores = [runs.score(run.root, "tf_marl.environments:metaworld_mt10", 50) for run in trained]
    for key in (key for key in scores[0] if key.startswith("success/")):
        yield {"measure": f"`{key.removeprefix('success/')}`", "success": [score[key] for score in scores]}
    yield {"measure": "Mean", "success": [score["success"] for score in scores]}
    for seed, run in zip(seeds, trained, strict=True):
        yield {"measure": f"Seed {seed} while training, in each tenth of the run", "success": by_tenth(run)}


def cells(case: str, row: Row) -> dict[str, str]:
    return {"Task": row["measure"], "Success, by seed": show(row["success"], ".2f")}
