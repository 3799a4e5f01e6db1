"""Compares `sac` with and without SAC-AE's parts, on a small task from pixels.

Run it from the repository's root, as `PYTHONPATH=. python benchmarks/pixels.py`.
"""

import argparse

import defaults

from tests.small_tasks import Spot

METHODS = [("sac", []), ("sac autoencoder", []), ("sac autoencoder", ["QCritic.share_encoder = True"])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    best = Spot().best

    print("| Method | Solved after, steps | Seconds | Share of the best return at the end |\n|---|---|---|---|")
    for configs, bindings in METHODS:
        goal = defaults.Goal(configs, Spot, 0.9 * best, args.steps)
        reached, scores = zip(*(defaults.pursue(goal, seed, bindings) for seed in args.seeds), strict=True)
        cells = [
            ", ".join([configs, *bindings]),
            ", ".join(f"{x[0]:,}" if x else "never" for x in reached),
            ", ".join(f"{x[1]:.0f}" if x else "never" for x in reached),
            ", ".join(f"{score / best:.2f}" for score in scores),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
