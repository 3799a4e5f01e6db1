"""The cost of one SAC update with a combiner against a plain one, at Meta-World's sizes, with 128 rows a task."""

import harness
import numpy as np
import tensorflow as tf

from tf_marl import agents, networks, optim, specs, teams

ROWS = 128
CALLS = 2  # FAMO learns its weights in every second update.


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
    return lambda: [agent.train(batch) for _ in range(CALLS)]


def main():
    print("| Tasks | Plain, ms | FAMO, over plain | PCGrad, over plain |\n|---|---|---|---|")
    for tasks in 10, 50:
        updates = [update(tasks, combiner) for combiner in (None, optim.FAMO(), optim.PCGrad())]
        # In alternating rounds, so that a slow spell of the machine falls on all alike.
        plain, *others = np.transpose([[harness.median_seconds(each, 3) for each in updates] for _ in range(7)])
        ratios = " | ".join(harness.spread_of(seconds / plain, 2) for seconds in others)
        print(f"| {tasks} | {1e3 * np.median(plain) / CALLS:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
