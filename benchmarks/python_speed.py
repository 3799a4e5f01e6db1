"""Times training on environments in Python: against Stable-Baselines3, on images, and with workers.

--sb3 is a Python with `stable-baselines3`.
"""

import functools
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import tf_marl
from benchmarks.harness import runs, timing
from benchmarks.harness.results import Row
from benchmarks.harness.timing import Measures

PYTHON = Path(sys.executable)
DOT, CARTPOLE = "benchmarks.tasks.python_games:Dot", "CartPole-v1"
# 32 environments × 32 steps, 5 epochs × 2 minibatches, and two layers of 128.
PAIRED = ["Happo.epochs = 5", "VCritic.epochs = 5", "Happo.minibatches = 2"]
# Stable-Baselines3's own: 1 environment × 2,048 steps, 10 epochs × 32 minibatches, and two layers of 64.
THEIRS = ["train.num_envs = 1", "train.rollout_steps = 2048", "Happo.minibatches = 32", "VCritic.minibatches = 32"]
THEIRS += ["Mlp.hidden = (64, 64)", "Mlp.activation = 'tanh'"]


def cartpole(sb3: Path) -> Measures:
    ours = runs.timed("ppo", "--env", CARTPOLE, "--steps", 250_000, bindings=PAIRED).rate()
    yield "`ppo` on CartPole, paired sizes, steps/s", ours
    yield "That, over Stable-Baselines3's PPO", ours / timing.peer_rate(sb3, "sb3_ppo", CARTPOLE, 33_333)
    ours = runs.timed("ppo", "--env", CARTPOLE, "--steps", 20_000, bindings=THEIRS).rate()
    theirs = timing.peer_rate(sb3, "sb3_ppo", CARTPOLE, 6_666, "--defaults")
    yield "The same ratio at Stable-Baselines3's default sizes", ours / theirs


def images(sb3: Path) -> Measures:
    ours = runs.timed("ppo", "--env", DOT, "--steps", 12_000, bindings=PAIRED).rate()
    yield "`ppo` on Dot, steps/s", ours
    yield "That, over Stable-Baselines3's PPO", ours / timing.peer_rate(sb3, "sb3_ppo", "Dot", 4096)


def modes() -> Measures:
    sac = ["Adapter.arguments = {'continuous': True}", "train.initial_steps = 0", "ReplayBuffer.capacity = 10000"]
    for config, steps, bindings in ("mappo", 8000, []), ("sac", 400, sac):
        default, graph = (
            runs.timed(config, "--env", DOT, "--steps", steps, bindings=[*bindings, *mode]).rate()
            for mode in ([], ["train.mode = 'graph'"])
        )
        yield f"The default mode over `'graph'` on Dot, `{config}`", default / graph


def own_loop() -> Measures:
    with tf_marl.environments.load(CARTPOLE, batch_size=1) as env:
        agent = tf_marl.agents.QLearner(env.time_step_spec(), env.action_spec())
        driver = tf_marl.drivers.Driver(env, agent.collect_policy, steps=1)
        replay = tf_marl.replay.ReplayBuffer(agent.collect_data_spec, 1, 10_000, window=agent.train_sequence_length)
        for _ in range(20):
            replay.add(driver.run())
        marks = []
        for _ in range(300):
            marks.append([time.process_time()])
            result = None
            for call in lambda _: driver.run(), replay.add, lambda _: replay.sample(), agent.train:
                result = call(result)
                marks[-1].append(time.process_time())
    costs = 1000 * np.diff(marks[50:]).mean(axis=0)
    for name, cost in zip(["collect", "store", "sample", "train", "in all"], [*costs, costs.sum()], strict=True):
        yield f"A step of your own DQN loop, ms of CPU: {name}", cost


def bare_rate(steps: int = 5000) -> float:
    """Returns the steps a second of a process that only steps `mpe2`'s spread."""
    from mpe2 import simple_spread_v4

    env = simple_spread_v4.parallel_env()
    actions = np.random.default_rng(0).integers(5, size=(steps, 3)).tolist()
    env.reset(seed=0)
    start = time.perf_counter()
    for joint in actions:
        env.step(dict(zip(env.agents, joint, strict=True)))
        if not env.agents:
            env.reset()
    return steps / (time.perf_counter() - start)


def workers() -> Measures:
    def both() -> float:
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            return sum(pool.map(bare_rate, [5000] * 2))

    before, flags = both(), ("--env", "mpe2.simple_spread_v4:parallel_env", "--workers", 2, "--steps", 30_000)
    training, bare = runs.timed("happo", *flags).rate(), (before + both()) / 2
    yield "`happo` with two workers on `mpe2`, over two processes that only step it", training / bare


CASES = {case.__name__: case for case in (cartpole, images, modes, own_loop, workers)}


def measure(case: str, sb3: Path = PYTHON, rounds: int = 5) -> list[Row]:
    one_round = CASES[case]
    return timing.in_rounds(functools.partial(one_round, sb3) if one_round in (cartpole, images) else one_round, rounds)
