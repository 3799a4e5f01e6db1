"""`happo` with two workers on mpe2's spread, against one process that only steps that environment."""

import time
from concurrent.futures import ProcessPoolExecutor

import harness
import numpy as np
from mpe2 import simple_spread_v4


def bare_rate(steps=5000):
    env = simple_spread_v4.parallel_env()
    actions = np.random.default_rng(0).integers(5, size=(steps, 3)).tolist()
    env.reset(seed=0)
    start = time.perf_counter()
    for joint in actions:
        env.step(dict(zip(env.agents, joint, strict=True)))
        if not env.agents:
            env.reset()
    return steps / (time.perf_counter() - start)


def ceiling(steps=5000):
    """What two processes that only step make together, which is less than double where cores share hardware."""
    with ProcessPoolExecutor(2) as pool:
        return sum(pool.map(bare_rate, [steps] * 2))


def main():
    ratios, ceilings = [], []
    for _ in range(5):
        both, before = ceiling(), bare_rate()
        flags = "--env", "mpe2.simple_spread_v4:parallel_env", "--workers", 2, "--steps", 20_000
        training, bare = harness.train("happo", *flags).rate(), (before + bare_rate()) / 2
        ratios.append(training / bare)
        ceilings.append(both / bare)
        print(f"training {training:,.0f} steps/s, stepping alone {bare:,.0f}, in two processes {both:,.0f}", flush=True)
    print(f"Ratio: {harness.spread_of(ratios, 2)}. For two processes that only step: {harness.spread_of(ceilings, 2)}")


if __name__ == "__main__":
    main()
