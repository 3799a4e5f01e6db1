"""Times SAC against Stable-Baselines3 and SBX: for each step at the paper's sizes, and until it earns 5,000.

--sb3 is a Python with `stable-baselines3`, `sbx-rl` and `mujoco`. This one needs `mujoco` too.
"""

import itertools
import sys
from pathlib import Path

from benchmarks.harness import runs, timing
from benchmarks.harness.results import Row
from benchmarks.harness.timing import Measures

PYTHON = Path(sys.executable)
PENDULUM, CHEETAH, TARGET, FIRST_SEED = "Pendulum-v1", "HalfCheetah-v5", 5000, 30
CASES = ["step", "target", "cross_q"]


def step(python: Path) -> Measures:
    bindings = ["train.rollout_steps = 1", "train.initial_steps = 100"]
    ours = runs.timed("sac_paper", "--env", PENDULUM, "--steps", 2000, bindings=bindings).rate(after_steps=300)
    yield "`sac_paper` on Pendulum, one step at a time, steps/s", ours
    yield "That, over SBX", ours / timing.peer_rate(python, "sb3_sac", "sbx.SAC", PENDULUM, 700)
    yield (
        "That, over Stable-Baselines3",
        ours / timing.peer_rate(python, "sb3_sac", "stable_baselines3.SAC", PENDULUM, 400),
    )


def target(python: Path, seed: int) -> Measures:
    stop = ["train.callbacks = [@EarlyStopping()]", f"EarlyStopping.target = {TARGET}"]
    run = runs.timed("sac", "--env", CHEETAH, "--seed", seed, bindings=stop, environment={"TF_MARL_CACHE": "off"})
    seconds = run.seconds_to_first_update + run.rows[-1]["seconds"] - run.rows[0]["seconds"]
    earned = next(x["return_team_sum"] for x in reversed(run.rows) if "return_team_sum" in x)
    yield "`sac` on HalfCheetah, seconds until it stops", seconds
    yield "Our steps by then", run.rows[-1]["env_steps"]
    yield "Our return by then", earned
    flags = "--target", TARGET, "--seconds", 2 * seconds, "--seed", seed
    theirs = timing.peer_figures(python, "sb3_sac", "sbx.SAC", CHEETAH, 1_000_000, *flags)
    yield "SBX's SAC, its return when it stops", theirs["return"]
    yield "Its steps by then", theirs["steps"]
    yield "Its seconds over ours, or 0 if we did not reach 5,000", theirs["seconds"] / seconds * (earned >= TARGET)


def cross_q(python: Path) -> Measures:
    yield "SBX's CrossQ on HalfCheetah, steps/s", timing.peer_rate(python, "sb3_sac", "sbx.CrossQ", CHEETAH, 100)


def measure(case: str, sb3: Path = PYTHON, rounds: int = 5) -> list[Row]:
    seeds = itertools.count(FIRST_SEED)
    one_round = {"step": step, "target": lambda python: target(python, next(seeds)), "cross_q": cross_q}[case]
    return timing.in_rounds(lambda: one_round(sb3), rounds)
