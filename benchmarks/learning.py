"""Trains the experiments that `results.py` leaves out, and plays each exported policy on the real environment."""

import argparse
import statistics

import harness

SPREAD = "mpe2.simple_spread_v4:parallel_env"

# Configs, steps, the environment to train on if not the config's, the one to play, and the team sum to reach.
EXPERIMENTS = {
    "happo_spread_1M": ("happo_spread", 1_000_000, None, SPREAD, -50),
    "happo_mpe2": ("happo", 200_000, SPREAD, SPREAD, -72),
    "pendulum": ("sac", 30_000, "learning:pendulum", "learning:pendulum", -200),
    "team_tasks": ("happo pcgrad", 1_000_000, *["tf_marl.environments:team_tasks"] * 2, 10),
}


def pendulum():
    import gymnasium

    return gymnasium.make("Pendulum-v1")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXPERIMENTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each on one thread")
    args = parser.parse_args()

    def train(job):
        configs, steps, env, *_ = EXPERIMENTS[job[0]]
        flags = ["--seed", job[1], "--steps", steps, *(["--env", env] if env else [])]
        return harness.train(configs, *flags, environment=harness.ONE_THREAD | harness.IMPORTS_FROM_HERE)

    runs = harness.in_parallel(train, [(name, seed) for name in args.names for seed in args.seeds], args.jobs)
    print("| Experiment | Steps | Seconds | Team sum by seed | Mean | Target |\n|---|---|---|---|---|---|")
    for name in args.names:
        *_, played, target = EXPERIMENTS[name]
        own = [next(runs) for _ in args.seeds]
        returns = [harness.score(run.root, played)["return_team_sum"] for run in own]
        steps, seconds = (max(run.rows[-1][key] for run in own) for key in ("env_steps", "seconds"))
        each = ", ".join(f"{value:.1f}" for value in returns)
        print(
            f"| {name} | {steps:,} | {seconds:.0f} | {each} | {statistics.mean(returns):.1f} | {target} |", flush=True
        )


if __name__ == "__main__":
    main()
