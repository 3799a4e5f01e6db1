"""Times one SAC update with a gradient combiner against a plain one, at Meta-World's sizes."""

from collections.abc import Callable
from typing import Any

import tf_marl
from benchmarks.harness import timing
from benchmarks.harness.results import Row
from benchmarks.harness.timing import Measures

CASES = {"10_tasks": 10, "50_tasks": 50}
ROWS = 128
CALLS = 2  # FAMO learns its weights in every second update.


def update(tasks: int, combiner: Any) -> Callable[[], object]:
    import tensorflow as tf

    from tf_marl import agents, networks, optim, specs, teams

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


def measure(case: str, rounds: int = 7) -> list[Row]:
    tasks, combiners = CASES[case], (None, tf_marl.optim.FAMO(), tf_marl.optim.PCGrad())
    updates = [update(tasks, combiner) for combiner in combiners]

    def one_round() -> Measures:
        plain, famo, pcgrad = (timing.median_seconds(each, 3) for each in updates)
        yield f"{tasks} tasks, plain, ms", 1e3 * plain / CALLS
        yield f"{tasks} tasks, FAMO over plain", famo / plain
        yield f"{tasks} tasks, PCGrad over plain", pcgrad / plain

    return timing.in_rounds(one_round, rounds)
