"""Searches each shipped space with 30 trials, and trains the winner and the defaults on fresh seeds.

The budgets are so small that the defaults are far from the best. InvertedPendulum needs `mujoco`. --folder keeps the
searches, and resumes them.
"""

import csv
from collections.abc import Iterator
from pathlib import Path

import tf_marl
from benchmarks.harness import runs
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

# The config, the environment, the steps of each run, and the number of fresh seeds.
CASES = {
    "ppo_pendulum": ("ppo", "Pendulum-v1", 20_000, 5),
    "ppo_inverted_pendulum": ("ppo", "InvertedPendulum-v5", 8_000, 15),
}
WITHOUT_XLA = "train.mode = 'graph'"  # Runs this short do not repay its compiling.


def measure(case: str, folder: Path | None = None, tiny: bool = False) -> Iterator[Row]:
    config, env, steps, seeds = CASES[case]
    root = (folder or runs.new_folder()) / case
    sizes = {"trials": 1, "seeds": 1} if tiny else {"trials": 30, "seeds": seeds}
    result = tf_marl.studies.tune(config, env=env, steps=steps, bindings=[WITHOUT_XLA], root_dir=root, **sizes)
    states = [row["state"] for row in csv.DictReader((root / "trials.csv").read_text("utf-8").splitlines())]
    search = {"settings": result.settings, "trials": {x: states.count(x) for x in dict.fromkeys(states)}}
    for kind in "defaults", "tuned":
        row = {"kind": kind, "scores": result.scores[kind], "estimate": result.estimates[kind]}
        yield row | (search | {"improvement": result.improvement} if kind == "tuned" else {})


def cells(case: str, row: Row) -> dict[str, str]:
    config, env, steps, _ = CASES[case]
    return {
        "Search": f"`{config}` on {env}, {steps:,} steps" if row["kind"] == "defaults" else "",
        "Settings": row["kind"].capitalize(),
        "Return on each fresh seed": show(list(row["scores"]), ".0f"),
        "Interquartile mean": _with_interval(row["estimate"], ".0f"),
        "Chance to beat the defaults": _with_interval(row.get("improvement"), ".2f"),
    }


def _with_interval(estimate: list[float | None] | None, spec: str) -> str:
    value, low, high = estimate or [None] * 3
    return show(value if low is None else {"median": value, "low": low, "high": high}, spec)
