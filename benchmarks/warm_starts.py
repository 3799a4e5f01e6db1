"""Clones a script and improves on it, and adds a task to a trained run."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tf_marl
from benchmarks.harness import runs
from benchmarks.harness.results import Row
from benchmarks.tasks import depots


def train(config: str, every_steps: int | None = None, **settings: Any) -> Path:
    root, bindings = runs.new_folder() / "run", [f"PeriodicEvaluation.every_steps = {every_steps}", runs.UNSCORED]
    with tf_marl.training.configured(config, bindings=bindings):
        tf_marl.training.train(root, **settings)
    return root


def evaluations(root: Path, metric: str) -> list[float]:
    return [row[f"eval_{metric}"] for row in runs.metrics(root) if f"eval_{metric}" in row]


def from_a_script() -> Iterator[tuple[str, Any]]:
    tf_marl.training.record(depots.base_stock, depots.Depots, log := runs.new_folder() / "log.npz", 40, seed=1)
    with np.load(log) as columns:
        rule = sum(columns[name].sum(dtype=float) for name in columns if name.endswith("__reward")) / 40
    clone = train("bc", env=depots.Depots, data=log)
    earned = runs.score(clone, depots.Depots, 32)["return_team_sum"]
    yield "`bc` on 40 episodes of the depots' base-stock rule, return over the rule's", round(earned / rule, 3)
    improved = train("mappo", 10_000, env=depots.Depots, init_from=clone, steps=100_000)
    shares = [round(x / earned, 3) for x in evaluations(improved, "return_team_sum")]
    yield (
        "Ten evaluations in 100,000 steps of `mappo` from that clone, over the clone's",
        {"low": min(shares), "high": max(shares)},
    )


def tasks(count: int) -> dict[str, Any]:
    return dict(list(tf_marl.environments.conflicting_tasks().items())[:count])


def with_another_task() -> Iterator[tuple[str, Any]]:
    three, four = (functools.partial(tasks, count) for count in (3, 4))
    parent = train("sac", env=three, steps=8000)
    before, child = runs.score(parent, three, 32), train("sac", 1000, env=four, init_from=parent, steps=8000)
    *old, new = (f"return_team_sum/{task}" for task in four())
    yield "`sac` on three of `conflicting_tasks`, returns", [round(before[x], 1) for x in old]
    yield (
        "Their worst evaluations in 8,000 steps after a fourth joins",
        [round(min(evaluations(child, x)), 1) for x in old],
    )
    first, *_, last = evaluations(child, new)
    yield "The fourth task's first and last evaluation", [round(first), round(last)]


CASES = {case.__name__: case for case in (from_a_script, with_another_task)}


def measure(case: str) -> list[Row]:
    return [{"measure": name, "value": value} for name, value in CASES[case]()]
