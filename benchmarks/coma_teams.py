"""Shows why COMA stalls in a large team, on a game in which every agent's right action is known."""

from collections.abc import Iterator

import numpy as np

import tf_marl
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

TEAMS = 4, 12
# The row's name, the config, and further bindings.
CASES = {
    "mappo": ("`mappo`", "mappo", []),
    "coma": ("`coma`, whose critic sees the step", "coma", []),
    "coma_timeless": ("`coma` without that", "coma", ["ComaCritic.sees_time = False"]),
    "coma_myopic": ("`coma` with a discount of 0", "coma", ["Objective.gamma = 0.0"]),
}


def share_right(case: str, count: int, iterations: int) -> float:
    """Returns the share of right answers in the last iteration. Each has 512 frames."""
    from benchmarks.tasks.native_games import Signals

    _, config, bindings = CASES[case]
    kind = tf_marl.agents.Coma if config == "coma" else tf_marl.agents.Happo
    with tf_marl.training.configured(config, bindings=bindings):
        env = Signals(32, count)
        agent = kind(env.time_step_spec(), env.action_spec(), seed=0)
    driver = tf_marl.drivers.Driver(env, agent.collect_policy, steps=16, seed=0)
    for _ in range(iterations):
        agent.train(frames := driver.run())
    return np.mean(frames.action["agent"] == env.right(frames.observation["groups"]["agent"]["observation"]))


def measure(case: str, iterations: int = 200) -> Iterator[Row]:
    yield {f"{count} agents": share_right(case, count, iterations) for count in TEAMS}


def cells(case: str, row: Row) -> dict[str, str]:
    return {"Method": CASES[case][0]} | {team: show(share, ".2f") for team, share in row.items()}
