"""Trains the shipped configs, untouched, on ordinary tasks, and reports when each run reaches its target.

LunarLander needs `pip install box2d`.
"""

import argparse
import contextlib
import dataclasses
import functools
import math
import tempfile
import time

import gin
import gymnasium
import stock
import tensorflow as tf

from tf_marl import environments, evaluation, rng, specs, teams, training
from tf_marl.runs.directory import RunDirectory
from tf_marl.training._assembly import assemble

CHECKS, CHECK_EPISODES, FINAL_EPISODES = 20, 10, 100


class Copy(environments.NativeEnvironment):
    """Each agent sees a fresh number from -1 to 1, and earns 1 less its action's distance from it.

    Episodes terminate after ten steps, which the observation does not show. `info` has minus the last step's error, in
    percent of the action's range.
    """

    def __init__(self, batch_size=1, agents=1):
        numbers = specs.BoundedTensorSpec([1], tf.float32, -1, 1)
        group = teams.Group(tuple(f"agent_{index}" for index in range(agents)), numbers, numbers)
        super().__init__(teams.Team({"agent": group}), batch_size)

    def reset(self, seed):
        seen = 2 * rng.uniform([self.batch_size, len(self.team.agents), 1], seed) - 1
        return {"seen": seen, "time": tf.zeros([self.batch_size], tf.int32), "error": tf.zeros_like(seen[..., 0])}

    def step(self, state, action, seed):
        error, time = tf.abs(action["agent"] - state["seen"])[..., 0], state["time"] + 1
        following = self.reset(seed) | {"time": time, "error": error}
        return environments.Outcome(following, {"agent": 1 - error}, terminated=time >= 10)

    def info(self, state):
        return {"closeness": -50 * state["error"]}

    def observe(self, state):
        return self.team.observation({"agent": state["seen"]})


@dataclasses.dataclass(frozen=True)
class Goal:
    """The greedy policy's `metric` must reach `target` within `steps` and `seconds`."""

    config: str
    env: object
    target: float
    steps: int
    seconds: float = math.inf
    metric: str = "return_team_sum"
    stops_there: bool = False


def gym(name):
    return functools.partial(gymnasium.make, name)


def base_stock_return():
    env, total = stock.Depots(), 0.0
    for seed in range(FINAL_EPISODES):
        seen, _ = env.reset(seed)
        while env.agents:
            seen, rewards, *_ = env.step({agent: stock.base_stock(agent, seen[agent]) for agent in env.agents})
            total += sum(rewards.values())
    return total / FINAL_EPISODES


GOALS = {
    "ppo_cartpole": lambda: Goal("ppo", gym("CartPole-v1"), 475, 100_000),
    "ppo_acrobot": lambda: Goal("ppo", gym("Acrobot-v1"), -100, 150_000),
    "ppo_pendulum": lambda: Goal("ppo", gym("Pendulum-v1"), -200, 150_000),
    "ppo_lunar_lander": lambda: Goal("ppo", gym("LunarLander-v3"), 200, 1_000_000, stops_there=True),
    "dqn_cartpole": lambda: Goal("dqn", gym("CartPole-v1"), 475, 100_000),
    "dqn_acrobot": lambda: Goal("dqn", gym("Acrobot-v1"), -100, 150_000),
    "td3_pendulum": lambda: Goal("td3", gym("Pendulum-v1"), -200, 50_000),
    "mappo_acrobot": lambda: Goal("mappo", gym("Acrobot-v1"), -100, 100_000),
    "mappo_stock": lambda: Goal(
        "mappo", stock.Depots, 0.97 * base_stock_return(), 1_000_000, seconds=300, stops_there=True
    ),
    "sac_copy": lambda: Goal("sac", Copy, -2.5, 60_000, metric="info/closeness"),
    "hasac_copy": lambda: Goal("hasac", functools.partial(Copy, agents=2), -2.5, 60_000, metric="info/closeness"),
    "maddpg_copy": lambda: Goal("maddpg", functools.partial(Copy, agents=2), -2.5, 60_000, metric="info/closeness"),
}


@contextlib.contextmanager
def iterations(config, env, seed, bindings=()):
    """The agent and the iteration that `train` would build, with no run directory."""
    with training.configured(*config.split(), bindings=bindings), contextlib.ExitStack() as stack:
        root = stack.enter_context(tempfile.TemporaryDirectory())
        settings = training.RunSettings(root, **gin.get_bindings(training.train) | {"env": env, "seed": seed})
        iteration = assemble(settings, RunDirectory(root), stack).iteration
        yield iteration.agent, iteration, settings.num_envs * settings.rollout_steps


def pursue(goal, seed, bindings=(), verbose=False):
    """The steps and the seconds when the goal was first reached, or `None`, and the return at the budget's end."""
    start = time.monotonic()
    with (
        iterations(goal.config, goal.env, seed, bindings) as (agent, iteration, stride),
        contextlib.ExitStack() as stack,
    ):

        def scorer(episodes, seed):
            env = stack.enter_context(environments.load(goal.env, min(episodes, 50)))
            evaluator = evaluation.Evaluator(agent.policy, env, episodes, seed)
            return lambda: evaluator().metrics()[goal.metric]

        # The quick check only says when to measure, so that its luck is no part of the figure.
        check, measure = scorer(CHECK_EPISODES, 1000), scorer(FINAL_EPISODES, 2000)
        reached, steps, every = None, 0, min(goal.steps // CHECKS, 20_000)
        while True:
            before, steps = steps, iteration.run()
            seconds = time.monotonic() - start
            over = steps + stride > goal.steps or seconds > goal.seconds - 1
            if not over and (steps // every == before // every or (reached and not verbose)):
                continue
            glimpse = check()
            if verbose:
                shown = {k: v for k, v in iteration.flush().items() if k in ("return_team_sum", "actor_entropy")}
                print(f"  {steps:,} steps, {seconds:.0f} s: {glimpse:.4g}", *(f"{k} {v:.4g}" for k, v in shown.items()))
            score = measure() if over or (not reached and glimpse >= goal.target) else -math.inf
            reached = reached or ((steps, seconds) if score >= goal.target else None)
            if over or (reached and goal.stops_there):
                return reached, score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(GOALS), help=", ".join(GOALS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--gin_param", action="append", default=[], help="a binding, to compare with the defaults")
    parser.add_argument("--verbose", action="store_true", help="print each check")
    args = parser.parse_args()

    print("| Goal | Seed | Target | Reached at | At the end |\n|---|---|---|---|---|")
    for name in args.names:
        goal = GOALS[name]()
        for seed in args.seeds:
            reached, score = pursue(goal, seed, args.gin_param, args.verbose)
            when = "{:,} steps, {:.0f} s".format(*reached) if reached else "never"
            print(f"| {name} | {seed} | {goal.target:,.1f} | {when} | {score:,.2f} |", flush=True)


if __name__ == "__main__":
    main()
