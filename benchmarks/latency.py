"""Times one call of an export at batch 1, from NumPy arrays to NumPy arrays. It needs the `litert` extra."""

import timeit
from collections.abc import Callable, Iterator

import numpy as np

import tf_marl
from benchmarks.harness import runs
from benchmarks.harness.results import Row

WARM_UP = 100
# Whether the policy has a memory, and the one agent that is exported.
CASES = {"team": (False, None), "agent": (False, "agent_0"), "gru_team": (True, None), "gru_agent": (True, "agent_0")}


def microseconds(function: Callable, inputs: dict[str, np.ndarray], calls: int) -> dict[str, float]:
    times = timeit.repeat(
        lambda: [np.asarray(x) for x in function(**inputs).values()], number=1, repeat=WARM_UP + calls
    )
    return dict(zip(["median", "p99"], 1e6 * np.percentile(times[WARM_UP:], [50, 99]), strict=True))


def measure(case: str, calls: int = 2000) -> Iterator[Row]:
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    (has_memory, agent), env, folder = CASES[case], tf_marl.environments.Spread(), runs.new_folder()
    network = tf_marl.networks.Architecture(memory=tf_marl.networks.Memory() if has_memory else None)
    policy = tf_marl.policies.ActorPolicy(env.time_step_spec(), env.action_spec(), network)
    tf_marl.serving.export(policy, folder / "policy", agent=agent)
    tf_marl.serving.export(policy, folder / "policy.tflite", agent=agent, format="tflite")
    saved = tf.saved_model.load(str(folder / "policy")).signatures["serving_default"]
    lite = Interpreter(str(folder / "policy.tflite")).get_signature_runner()
    specs, random = saved.structured_input_signature[1], np.random.default_rng(0)
    inputs = {name: random.random([1, *x.shape[1:]]).astype(x.dtype.as_numpy_dtype) for name, x in specs.items()}
    yield {"SavedModel": microseconds(saved, inputs, calls), "LiteRT": microseconds(lite, inputs, calls)}


def cells(case: str, row: Row) -> dict[str, str]:
    has_memory, agent = CASES[case]
    times = {f"{name}, median / 99%": f"{x['median']:.0f} / {x['p99']:.0f} µs" for name, x in row.items()}
    return {"Policy": f"{'GRU' if has_memory else 'Feed-forward'}, {'one agent' if agent else 'team of 3'}", **times}
