"""Compares the gradient combiners and the task models: PPO with a small network, on `steering_tasks`."""

import argparse
import statistics
import tempfile

import harness
from scipy import stats

ENV = "tf_marl.environments:steering_tasks"
SETTINGS = ["Mlp.hidden = (32, 32)", "train.num_envs = 96", "train.rollout_steps = 20"]
COMBINERS = ["pcgrad", "gradnorm", "cagrad", "mgda", "imtl", "nash_mtl", "famo"]
MODELS = ["multi_head", "film", "soft_modularization", "care"]
# The add-on, and further bindings.
METHODS = {"mean": ("", [])} | {name: (name, []) for name in COMBINERS + MODELS}
METHODS["TaskEmbedding"] = "", ["Architecture.model = @TaskEmbedding()"]


def interval(values):
    """The mean, and half the width of its 95% interval."""
    return f"{statistics.mean(values):.2f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    cache = tempfile.TemporaryDirectory()

    def train(job):
        (add_on, bindings), flags = METHODS[job[0]], ("--env", ENV, "--steps", args.steps, "--seed", job[1])
        environment = harness.ONE_THREAD | {"TF_MARL_CACHE": cache.name}
        return harness.train(f"ppo {add_on}", *flags, bindings=SETTINGS + bindings, environment=environment)

    runs = harness.in_parallel(train, [(name, seed) for name in args.methods for seed in args.seeds], args.jobs)
    print("| Method | Success by seed | Mean | Worst task | Actor conflict | Seconds |\n|---|---|---|---|---|---|")
    for name in args.methods:
        own = [next(runs) for _ in args.seeds]
        scores = [harness.score(run.root, ENV, episodes=200, copies=48) for run in own]
        success = [score["success"] for score in scores]
        worst = [min(x for key, x in score.items() if key.startswith("success/")) for score in scores]
        conflicts = [row["actor_conflict"] for run in own for row in run.rows if "actor_conflict" in row]
        cells = [
            name,
            ", ".join(f"{value:.2f}" for value in success),
            interval(success),
            interval(worst),
            f"{statistics.mean(conflicts):.2f}" if conflicts else "",
            f"{statistics.median(args.steps / run.rate() for run in own):.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
