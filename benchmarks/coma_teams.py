"""Shows why COMA stalls in a large team, on a game in which every agent's right action is known."""

import argparse

import numpy as np
import tensorflow as tf

from tf_marl import agents, drivers, environments, rng, training
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

CHOICES, LENGTH = 3, 10


class Signals(environments.NativeEnvironment):
    """Each agent must answer its own signal in its own way. All are paid the share of the answers that are right."""

    def __init__(self, batch_size, count):
        choice = BoundedTensorSpec([], tf.int32, 0, CHOICES - 1)
        group = Group(tuple(f"agent_{i}" for i in range(count)), choice, choice)
        super().__init__(Team({"agent": group}), batch_size)
        self.count = count

    def right(self, signal):
        return (signal + tf.range(self.count)) % CHOICES

    def reset(self, seed):
        return {
            "time": tf.zeros([self.batch_size]),
            "signal": rng.integers([self.batch_size, self.count], seed, CHOICES),
        }

    def observe(self, state):
        return self.team.observation({"agent": state["signal"]})

    def step(self, state, action, seed):
        share = tf.reduce_mean(tf.cast(action["agent"] == self.right(state["signal"]), tf.float32), -1, keepdims=True)
        following = self.reset(seed) | {"time": state["time"] + 1}
        reward = tf.repeat(share, self.count, -1)
        return environments.Outcome(following, {"agent": reward}, terminated=following["time"] >= LENGTH)


METHODS = {
    "`mappo`": ("mappo", agents.Happo, []),
    "`coma`, whose critic sees the step": ("coma", agents.Coma, []),
    "`coma` without that": ("coma", agents.Coma, ["ComaCritic.sees_time = False"]),
    "`coma` with a discount of 0": ("coma", agents.Coma, ["Objective.gamma = 0.0"]),
}


def share_right(method, count, seed, iterations):
    config, kind, bindings = METHODS[method]
    with training.configured(config, bindings=bindings):
        env = Signals(32, count)
        agent = kind(env.time_step_spec(), env.action_spec(), seed=seed)
    driver = drivers.Driver(env, agent.collect_policy, steps=16, seed=seed)
    for _ in range(iterations):
        agent.train(frames := driver.run())
    return np.mean(frames.action["agent"] == env.right(frames.observation["groups"]["agent"]["observation"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, nargs="+", default=[4, 12])
    parser.add_argument("--iterations", type=int, default=200, help="of 512 frames each")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("| Method |" + "".join(f" {count} agents |" for count in args.agents) + "\n|---|" + "---|" * len(args.agents))
    for method in METHODS:
        shares = [share_right(method, count, args.seed, args.iterations) for count in args.agents]
        print(f"| {method} |" + "".join(f" {share:.2f} |" for share in shares), flush=True)


if __name__ == "__main__":
    main()
