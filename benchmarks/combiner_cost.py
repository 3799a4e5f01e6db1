"""The cost of one SAC update with PCGrad against a plain one, at Meta-World's sizes, with 128 rows for each task."""

import harness
import numpy as np
import tensorflow as tf

from tf_marl import agents, networks, optim, specs, teams

ROWS = 128


def update(tasks, combiner):
    spaces = tf.TensorSpec([39]), specs.BoundedTensorSpec([4], tf.float32, -1, 1)
    team = teams.Team({"agent": teams.Group(("agent",), *spaces)}, tasks=tuple(map(str, range(tasks))))
    settings = {
        "network": networks.Architecture(networks.Mlp((400, 400))),
        "update": optim.UpdateRule(combiner=combiner),
    }
    agent = agents.Sac(team.time_step_spec(), team.action_spec(), critic=agents.QCritic(**settings), **settings)
    batch = specs.sample(agent.collect_data_spec, 0, [tasks * ROWS, 2])
    batch.observation["task_id"] = tf.repeat(tf.range(tasks), ROWS)[:, None] + [0, 0]
    batch.observation["groups"]["agent"]["alive"] |= True
    batch = batch._replace(step_type=tf.ones_like(batch.step_type), discount=tf.ones_like(batch.discount))
    return lambda: agent.train(batch)


def main():
    print("| Tasks | Plain, ms | PCGrad, ms | Ratio | PCGrad, ms a task |\n|---|---|---|---|---|")
    updates = {tasks: (update(tasks, None), update(tasks, optim.PCGrad())) for tasks in (10, 25, 50)}
    # In alternating rounds, so that a slow spell of the machine falls on all alike.
    rounds = [[[harness.median_seconds(each, 3) for each in pair] for pair in updates.values()] for _ in range(7)]
    for tasks, (plain, pcgrad) in zip(updates, 1e3 * np.median(rounds, axis=0), strict=True):
        print(f"| {tasks} | {plain:.0f} | {pcgrad:.0f} | {pcgrad / plain:.2f} | {pcgrad / tasks:.1f} |", flush=True)


if __name__ == "__main__":
    main()
