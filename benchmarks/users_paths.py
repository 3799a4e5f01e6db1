"""Times what users bring: images, Python environments, short runs, and unlike agents. Rounds are paired.

Stable-Baselines3 needs a Python of its own, named with --sb3.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np

HERE = Path(__file__).parent
DOT, CARTPOLE = f"{HERE / 'slow_starters.py'}:Dot", "CartPole-v1"
# 32 environments × 32 steps, 5 epochs × 2 minibatches, and two layers of 128.
PAIRED = ["Happo.epochs = 5", "VCritic.epochs = 5"]
# Stable-Baselines3's own: 1 environment × 2,048 steps, 10 epochs × 32 minibatches, and two layers of 64.
THEIRS = ["train.num_envs = 1", "train.rollout_steps = 2048", "Happo.minibatches = 32", "VCritic.minibatches = 32"]
THEIRS += ["Mlp.hidden = (64, 64)", "Mlp.activation = 'tanh'"]
WIDE, _SEEDS = ["Mlp.hidden = (128, 128)"], itertools.count()


def sb3(python, env, steps, *flags):
    command = [python, str(HERE / "sb3_baseline.py"), env, str(steps), *flags]
    return json.loads(harness.last_line(command))["steps_per_second"]


def modes(args):
    for config, flags, bindings in [
        ("mappo", ["--steps", 8000], []),
        (
            "sac",
            ["--steps", 400],
            ["Adapter.arguments = {'continuous': True}", "train.initial_steps = 0", "ReplayBuffer.capacity = 10000"],
        ),
    ]:
        default, graph = (
            harness.train(config, "--env", DOT, *flags, bindings=[*bindings, *mode]).rate()
            for mode in ([], ["train.mode = 'graph'"])
        )
        yield f"Dot, `{config}`, the default over graph mode", default / graph


def images(args):
    ours = harness.train("ppo", "--env", DOT, "--steps", 12_000, bindings=PAIRED).rate()
    yield "Dot, `ppo`, steps/s", ours
    yield "Dot, `ppo` over Stable-Baselines3", ours / sb3(args.sb3, "Dot", 4096)


def cartpole(args):
    for name, bindings, steps, flags in (
        ("paired", PAIRED, 100_000, []),
        ("its default", THEIRS, 20_000, ["--defaults"]),
    ):
        ours = harness.train("ppo", "--env", CARTPOLE, "--steps", steps, bindings=bindings).rate()
        yield f"CartPole, {name} sizes, steps/s", ours
        yield f"CartPole, {name} sizes, over Stable-Baselines3", ours / sb3(args.sb3, CARTPOLE, steps // 3, *flags)


def start(args):
    with tempfile.TemporaryDirectory() as cache:
        first, second = (
            seconds(harness.train, "happo_spread", "--steps", 1, environment={"TF_MARL_CACHE": cache}) for _ in range(2)
        )
    importing = seconds(subprocess.run, [sys.executable, "-c", "import tensorflow, keras"], capture_output=True)
    yield "One iteration of `happo_spread`, first run, seconds", first
    yield "The second run, seconds", second
    yield "The second run over importing TensorFlow and Keras", second / importing


def unlike(args):
    flags = "--env", f"{HERE / 'slow_starters.py'}:Unlike", "--steps", 1
    few, many = (
        harness.train(
            "happo",
            *flags,
            bindings=[f"Adapter.arguments = {{'count': {count}}}"],
            environment={"TF_MARL_CACHE": "off"},
        )
        for count in (3, 30)
    )
    yield "30 unlike agents, seconds to the first update", many.seconds_to_first_update
    yield "30 unlike agents over 3", many.seconds_to_first_update / few.seconds_to_first_update
    yield "30 unlike agents, peak GB", many.peak_bytes / 1e9


def own_loop(args):
    import tf_marl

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
        yield f"One step of your own DQN loop on CartPole, ms of CPU: {name}", cost


def arithmetic(args):
    flags = "--steps", 400_000, "--seed", next(_SEEDS)
    plain, narrow = (harness.train("ippo_spread", *flags, bindings=WIDE + x) for x in ([], ["Mlp.bfloat16 = True"]))
    yield "bfloat16, speed over float32", narrow.rate() / plain.rate()
    for name, run in ("float32", plain), ("bfloat16", narrow):
        yield f"{name}, return over the last rows", np.mean([row["return_team_sum"] for row in run.rows[-5:]])


def seconds(function, *args, **kwargs):
    before = time.monotonic()
    function(*args, **kwargs)
    return time.monotonic() - before


def main():
    parts = {part.__name__: part for part in (modes, images, cartpole, own_loop, start, unlike, arithmetic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sb3", metavar="PYTHON", default=sys.executable)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Measure | Median (range) |\n|---|---|")
    for name in args.only:
        rounds = [dict(parts[name](args)) for _ in range(args.rounds)]
        for measure in rounds[0]:
            values = [each[measure] for each in rounds]
            print(f"| {measure} | {harness.spread_of(values, 0 if min(values) > 100 else 2)} |", flush=True)


if __name__ == "__main__":
    main()
