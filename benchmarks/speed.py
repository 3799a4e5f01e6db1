"""Measures `tf-marl train` against the JAX baseline, BenchMARL and the matmul roofline, in alternating rounds.

Each peer needs a Python of its own: one with `jaxmarl` and `optax`, and one with `benchmarl` and `vmas`.
"""

import argparse
import collections
import json
from pathlib import Path

import harness

# Dense layers only: a forward pass to collect, a forward and a backward pass in each epoch, and one for the factor.
HAPPO_FLOP_PER_STEP = 2.58e6


def ours(config, steps, envs=None, agents=None):
    bindings = [f"train.num_envs = {envs}"] * bool(envs) + [f"Spread.agents = {agents}"] * bool(agents)
    return harness.train(config, "--steps", steps, bindings=bindings)


def peer(python, script, *flags):
    command = [python, str(Path(__file__).with_name(script)), *map(str, flags)]
    return json.loads(harness.last_line(command))["steps_per_second"]


def one_round(args):
    """Each ratio comes from measurements made one after the other."""
    before, happo, after = harness.roofline(), ours("happo_spread", 300_000), harness.roofline()
    yield "Roofline, GFLOP/s", (before + after) / 2e9
    yield "`happo_spread`, steps/s", happo.rate()
    yield "`happo_spread`, share of the roofline", happo.rate() * HAPPO_FLOP_PER_STEP / ((before + after) / 2)
    runs = {"happo_spread": happo}
    for envs, iterations in (16, 100), (256, 8):
        run = ours("ippo_spread", 600_000, envs)
        yield f"`ippo_spread`, {envs} environments, steps/s", run.rate()
        if args.jax:
            rate = peer(args.jax, "jax_baseline.py", "--envs", envs, "--iterations", iterations)
            yield f"JAX, {envs} environments, steps/s", rate
            yield f"Against JAX, {envs} environments", run.rate() / rate
        runs.setdefault("ippo_spread", run)
    if args.benchmarl:
        rate = peer(args.benchmarl, "benchmarl_baseline.py")
        yield "BenchMARL, steps/s", rate
        yield "Against BenchMARL", runs["ippo_spread"].rate() / rate
    for name, run in runs.items():
        yield f"`{name}`, seconds to the first update", run.seconds_to_first_update
        yield f"`{name}`, peak GB", run.peak_bytes / 1e9


def scaling():
    print("\n| `ippo_spread` with environments | Agents | Steps/s | Peak GB |\n|---|---|---|---|")
    sizes = [(16, 3, 400_000), (160, 3, 400_000), (1024, 3, 600_000), (4096, 3, 2_000_000)]
    for envs, agents, steps in [*sizes, (16, 12, 80_000), (16, 48, 12_000)]:
        run = ours("ippo_spread", steps, envs, agents)
        print(f"| {envs:,} | {agents} | {run.rate():,.0f} | {run.peak_bytes / 1e9:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jax", metavar="PYTHON")
    parser.add_argument("--benchmarl", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-scaling", action="store_true")
    args = parser.parse_args()
    results = collections.defaultdict(list)
    for _ in range(args.rounds):
        for name, value in one_round(args):
            results[name].append(value)
    print("| Measure | Median (range) |\n|---|---|")
    for name, values in results.items():
        print(f"| {name} | {harness.spread_of(values, 0 if min(values) > 100 else 2)} |", flush=True)
    if not args.no_scaling:
        scaling()


if __name__ == "__main__":
    main()
