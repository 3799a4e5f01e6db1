"""Times how long a run takes to start, with few agents and with many."""

import functools
import sys
import timeit

import tf_marl
from benchmarks.harness import runs, timing
from benchmarks.harness.results import Row
from benchmarks.harness.timing import Measures


def whole_command() -> Measures:
    # The cache is the subject here. It is empty for the first run.
    cache = {"TF_MARL_CACHE": str(runs.new_folder())}
    first, second = (runs.timed("happo_spread", "--steps", 1, environment=cache).seconds for _ in range(2))
    importing = timeit.timeit(lambda: runs.output([sys.executable, "-c", "import tensorflow, keras"]), number=1)
    yield "One iteration of `happo_spread`, the whole command, seconds", first
    yield "The same again, with its compiled code kept", second
    yield "That, over importing TensorFlow and Keras", second / importing


def first_update(agents: int) -> None:
    env = tf_marl.environments.Spread(batch_size=20, agents=agents)
    agent = tf_marl.agents.Happo(env.time_step_spec(), env.action_spec())
    agent.train(tf_marl.drivers.Driver(env, agent.collect_policy, steps=50).run())


def separate_weights() -> Measures:
    # The first one pays for the imports.
    _, few, many = (timeit.timeit(functools.partial(first_update, agents), number=1) for agents in (2, 3, 12))
    yield "Building and compiling HAPPO with separate weights, 3 agents, seconds", few
    yield "The same, 12 agents", many
    yield "12 agents over 3", many / few


def unlike_agents() -> Measures:
    flags = "--env", "benchmarks.tasks.python_games:Unlike", "--steps", 1
    few, many = (runs.timed("happo", *flags, bindings=[f"Adapter.arguments = {{'count': {n}}}"]) for n in (3, 30))
    yield "30 agents, no two with the same spaces, seconds to the first update", many.seconds_to_first_update
    yield "The same, over 3 such agents", many.seconds_to_first_update / few.seconds_to_first_update
    yield "The same, peak GB", many.peak_bytes / 1e9


CASES = {case.__name__: case for case in (whole_command, separate_weights, unlike_agents)}


def measure(case: str, rounds: int = 5) -> list[Row]:
    return timing.in_rounds(CASES[case], rounds)
