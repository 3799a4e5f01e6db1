"""Trains the shipped configs, untouched, on ordinary tasks, and reports when each run reaches its target.

LunarLander needs `box2d`. --gin_param compares other settings with the defaults.
"""

from collections.abc import Iterator, Sequence

from benchmarks.harness.goals import Goal, pursue
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show
from benchmarks.tasks import depots

COPY, COPY_FOR_TWO = "benchmarks.tasks.native_games:Copy", "benchmarks.tasks.native_games:copy_for_two"
CLOSENESS = "info/closeness"  # Minus the error, in percent of the action's range.
CASES = {
    "ppo_cartpole": Goal("ppo", "CartPole-v1", 475, 100_000),
    "ppo_acrobot": Goal("ppo", "Acrobot-v1", -100, 150_000),
    "ppo_pendulum": Goal("ppo", "Pendulum-v1", -200, 150_000),
    "ppo_lunar_lander": Goal("ppo", "LunarLander-v3", 200, 1_000_000, stops_there=True),
    "dqn_cartpole": Goal("dqn", "CartPole-v1", 475, 100_000),
    "dqn_acrobot": Goal("dqn", "Acrobot-v1", -100, 150_000),
    "td3_pendulum": Goal("td3", "Pendulum-v1", -200, 50_000),
    "mappo_acrobot": Goal("mappo", "Acrobot-v1", -100, 100_000),
    # This target is a share of the base-stock rule's return.
    "mappo_stock": Goal("mappo", depots.Depots, 0.97, 1_000_000, seconds=300, stops_there=True),
    "sac_copy": Goal("sac", COPY, -2.5, 60_000, metric=CLOSENESS),
    "hasac_copy": Goal("hasac", COPY_FOR_TWO, -2.5, 60_000, metric=CLOSENESS),
    "maddpg_copy": Goal("maddpg", COPY_FOR_TWO, -2.5, 60_000, metric=CLOSENESS),
}
TASKS = {
    depots.Depots: "Four depots order 0 to 1,000 items",
    COPY: "Copy the observation",
    COPY_FOR_TWO: "The same, for two",
}


def measure(case: str, seeds: Sequence[int] = (0, 1, 2), gin_param: Sequence[str] = ()) -> Iterator[Row]:
    goal = CASES[case]
    if goal.env is depots.Depots:
        goal = goal._replace(target=goal.target * depots.base_stock_return())
    steps, seconds, scores = zip(*(pursue(goal, seed, gin_param) for seed in seeds), strict=True)
    yield {
        "thousand_steps": [x and x / 1000 for x in steps],
        "slowest_seconds": max(seconds) if all(seconds) else None,
        "at_end": None if goal.stops_there else list(scores),
    }


def cells(case: str, row: Row) -> dict[str, str]:
    goal = CASES[case]
    target, budget, reached = show(goal.target), show(goal.steps), show(row["thousand_steps"], ".0f")
    at_end = show(row["at_end"], ".0f") or "Stopped there"
    if goal.metric == CLOSENESS:
        target, at_end = f"An error of {-goal.target}% of the range", show([-x / 100 for x in row["at_end"]], ".2%")
    if goal.env is depots.Depots:
        target, budget = f"{goal.target:.0%} of the base-stock rule", f"{goal.seconds} seconds"
        reached += f", within {row['slowest_seconds']:.0f} s" if row["slowest_seconds"] else ""
    return {
        "Config": f"`{goal.config}`",
        "Task": TASKS.get(goal.env) or goal.env.partition("-")[0],
        "Target": target,
        "Budget, steps": budget,
        "Reached at, thousand steps": reached,
        "At the budget's end": at_end,
    }
