"""Trains, exports and evaluates on environments from other packages, with no wrapper.

The runs are too short to judge an algorithm by. They also need `gymnasium-robotics`, `pymunk`, `box2d` and `pygame-ce`.
"""

import argparse

import harness

from tf_marl import environments, evaluation, policies

MAKE = "gymnasium:make"

# Configs, `--env`, its arguments, steps, and further bindings.
CASES = {
    "tag": ("happo", "mpe2.simple_tag_v4:parallel_env", {}, 60_000, ["Objective.teams = 'groups'"]),
    "speaker-listener": ("happo", "mpe2.simple_speaker_listener_v4:parallel_env", {}, 80_000, []),
    "foraging": ("mappo", MAKE, {"id": "lbforaging:Foraging-8x8-2p-2f-v3"}, 150_000, []),
    "warehouse": ("mappo", MAKE, {"id": "rware:rware-tiny-2ag-v2"}, 80_000, []),
    "MuJoCo": (
        "happo",
        "gymnasium_robotics:mamujoco_v1.parallel_env",
        {"scenario": "HalfCheetah", "agent_conf": "2x3"},
        100_000,
        [],
    ),
    "knights-archers-zombies": (
        "mappo",
        "pettingzoo.butterfly.knights_archers_zombies_v11:parallel_env",
        {},
        30_000,
        [],
    ),
    "multiwalker": ("mappo", "pettingzoo.sisl.multiwalker_v10:parallel_env", {}, 30_000, []),
    "pursuit": ("ippo", "pettingzoo.sisl.pursuit_v6:parallel_env", {"max_cycles": 100}, 8_000, ["train.num_envs = 8"]),
    "CartPole": ("happo", MAKE, {"id": "CartPole-v1"}, 60_000, []),
}


def train(name):
    configs, env, arguments, steps, bindings = CASES[name]
    bindings = [f"Adapter.arguments = {arguments!r}", *bindings]
    return harness.train(configs, "--env", env, "--steps", steps, bindings=bindings, environment=harness.ONE_THREAD)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    print("| Environment | Steps | Seconds | Steps/s | Team sum | Random team |\n|---|---|---|---|---|---|")
    for name, run in zip(args.names, harness.in_parallel(train, args.names, args.jobs), strict=True):
        _, make, arguments, *_ = CASES[name]
        trained = harness.score(run.root, make, args.episodes, arguments)["return_team_sum"]
        with environments.load(make, batch_size=args.episodes, arguments=arguments) as env:
            random = policies.RandomPolicy(env.time_step_spec(), env.action_spec())
            baseline = evaluation.evaluate(random, env, args.episodes).metrics()["return_team_sum"]
        last = run.rows[-1]
        cells = f"{last['env_steps']:,} | {last['seconds']:.0f} | {run.rate():,.0f} | {trained:.2f} | {baseline:.2f}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
