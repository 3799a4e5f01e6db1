"""The latency of one greedy call at batch 1, for a SavedModel and for LiteRT, for the team and for one agent.

Run `python benchmarks/latency.py`, with the `litert` extra. Each call goes from NumPy arrays to NumPy arrays.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from tf_marl.environments import Spread
from tf_marl.networks import Architecture, Memory
from tf_marl.policies import ActorPolicy
from tf_marl.serving import export

WARM_UP, CALLS = 100, 2000


def microseconds(function, inputs):
    """The median and the 99th percentile."""
    times = []
    for _ in range(WARM_UP + CALLS):
        start = time.perf_counter()
        for output in function(**inputs).values():
            np.asarray(output)
        times.append(time.perf_counter() - start)
    return 1e6 * np.percentile(times[WARM_UP:], [50, 99])


def measure(policy, agent, folder):
    export(policy, folder / "policy", agent=agent)
    export(policy, folder / "policy.tflite", agent=agent, format="tflite")
    saved = tf.saved_model.load(str(folder / "policy")).signatures["serving_default"]
    lite = Interpreter(str(folder / "policy.tflite")).get_signature_runner()
    specs, random = saved.structured_input_signature[1], np.random.default_rng(0)
    inputs = {name: random.random([1, *spec.shape[1:]], np.float32) for name, spec in specs.items()}
    return [microseconds(function, inputs) for function in (saved, lite)]


def main():
    env = Spread()
    print("| Policy | SavedModel, median / 99% | LiteRT, median / 99% |\n|---|---|---|")
    for kind, memory in ("Feed-forward", None), ("GRU", Memory()):
        policy = ActorPolicy(env.time_step_spec(), env.action_spec(), Architecture(memory=memory))
        for who, agent in ("team of 3", None), ("one agent", "agent_0"):
            with tempfile.TemporaryDirectory() as folder:
                cells = [f"{median:.0f} / {tail:.0f} µs" for median, tail in measure(policy, agent, Path(folder))]
            print(f"| {kind}, {who} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
