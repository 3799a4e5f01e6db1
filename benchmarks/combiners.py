"""Compares the gradient combiners and the task models: PPO with a small network, on `steering_tasks`."""

import statistics
from collections.abc import Iterator, Sequence

from benchmarks.harness import runs
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

ENV = "tf_marl.environments:steering_tasks"
SETTINGS = ["Mlp.hidden = (32, 32)", "train.num_envs = 96", "train.rollout_steps = 20"]
COMBINERS = ["pcgrad", "gradnorm", "cagrad", "mgda", "imtl", "nash_mtl", "famo"]
MODELS = ["multi_head", "film", "soft_modularization", "care"]
# The add-on, and further bindings.
CASES = {"mean": ("", [])} | {name: (name, []) for name in COMBINERS + MODELS}
CASES["TaskEmbedding"] = "", ["Architecture.model = @TaskEmbedding()"]


def interval(values: Sequence[float]) -> dict[str, float]:
    """Returns the mean, and half the width of its 95% interval."""
    from scipy import stats

    return {"mean": statistics.mean(values), "error": stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)}


def measure(case: str, seeds: Sequence[int] = (1, 2, 3, 4, 5), steps: int = 500_000) -> Iterator[Row]:
    add_on, bindings = CASES[case]
    trained = runs.train_seeds(f"ppo {add_on}", seeds, "--env", ENV, "--steps", steps, bindings=SETTINGS + bindings)
    scores = [runs.score(run.root, ENV, episodes=200, copies=48) for run in trained]
    success = [score["success"] for score in scores]
    worst = [min(x for key, x in score.items() if key.startswith("success/")) for score in scores]
    conflicts = [row["actor_conflict"] for run in trained for row in run.rows if "actor_conflict" in row]
    yield {
        "success": success,
        "mean": interval(success),
        "worst_task": interval(worst),
        "actor_conflict": statistics.mean(conflicts) if conflicts else None,
        "seconds": statistics.median(steps / run.rate() for run in trained),
    }


def cells(case: str, row: Row) -> dict[str, str]:
    return {
        "Method": "The plain mean" if case == "mean" else f"`{case}`",
        "Success by seed": show(row["success"], ".2f"),
        "Mean": show(row["mean"], ".2f"),
        "Worst task": show(row["worst_task"], ".2f"),
        "Actor conflict": show(row["actor_conflict"], ".2f"),
        "Seconds": show(row["seconds"], ".0f"),
    }
