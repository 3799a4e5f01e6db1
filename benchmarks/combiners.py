"""Compares the gradient combiners: SAC on the task set whose gradients conflict."""

import argparse
import statistics

import harness

ENV = "tf_marl.environments:conflicting_tasks"
ADD_ONS = ["", "pcgrad", "gradnorm", "cagrad", "mgda", "imtl"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=6_000, help="few, since every combiner solves the set in the end")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()

    def train(job):
        flags = "--env", ENV, "--steps", args.steps, "--seed", job[1]
        return harness.train(
            f"sac {job[0]}", *flags, bindings=["Mlp.hidden = (64, 64)"], environment=harness.ONE_THREAD
        )

    runs = harness.in_parallel(train, [(name, seed) for name in ADD_ONS for seed in range(args.seeds)], args.jobs)
    print("| Combiner | Return by seed | Mean | Success | Actor conflict | Seconds |\n|---|---|---|---|---|---|")
    for name in ADD_ONS:
        own = [next(runs) for _ in range(args.seeds)]
        scores = [harness.score(run.root, ENV, episodes=100) for run in own]
        returns, success = ([score[key] for score in scores] for key in ("return_team_sum", "success"))
        conflicts = [row["actor_conflict"] for run in own for row in run.rows if "actor_conflict" in row]
        cells = [
            name or "mean",
            ", ".join(f"{value:.1f}" for value in returns),
            f"{statistics.mean(returns):.1f}",
            f"{statistics.mean(success):.2f}",
            f"{statistics.mean(conflicts):.2f}" if conflicts else "",
            f"{max(run.rows[-1]['seconds'] for run in own):.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
