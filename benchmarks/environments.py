"""Trains, exports and evaluates on environments from other packages, with no wrapper and no setting.

The runs are too short to judge an algorithm by. With --tiny, each takes about 64 steps in two copies, without XLA.
Some need `gymnasium-robotics`, `pymunk`, `box2d` and `pygame-ce`.
"""

from collections.abc import Iterator

import tf_marl
from benchmarks.harness import runs
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

MAKE, MUJOCO = "gymnasium:make", "gymnasium_robotics:mamujoco_v1.parallel_env"
# The config, the environment, its arguments, and the steps.
CASES = {
    "tag": ("happo", "mpe2.simple_tag_v4:parallel_env", {}, 60_000),
    "speaker_listener": ("happo", "mpe2.simple_speaker_listener_v4:parallel_env", {}, 80_000),
    "foraging": ("mappo", MAKE, {"id": "lbforaging:Foraging-8x8-2p-2f-v3"}, 150_000),
    "warehouse": ("mappo", MAKE, {"id": "rware:rware-tiny-2ag-v2"}, 80_000),
    "mujoco": ("happo", MUJOCO, {"scenario": "HalfCheetah", "agent_conf": "2x3"}, 100_000),
    "knights_archers_zombies": ("mappo", "pettingzoo.butterfly.knights_archers_zombies_v11:parallel_env", {}, 30_000),
    "multiwalker": ("mappo", "pettingzoo.sisl.multiwalker_v10:parallel_env", {}, 30_000),
    "pursuit": ("ippo", "pettingzoo.sisl.pursuit_v6:parallel_env", {"max_cycles": 100}, 8_000),
    "cartpole": ("happo", MAKE, {"id": "CartPole-v1"}, 60_000),
}
TINY = {"steps": 64, "num_envs": 2, "rollout_steps": 16, "mode": "graph"}


def measure(case: str, tiny: bool = False) -> Iterator[Row]:
    config, env, arguments, steps = CASES[case]
    root, sizes, episodes = runs.new_folder() / "run", TINY if tiny else {"steps": steps}, 2 if tiny else 10
    with tf_marl.training.configured(config, bindings=[f"Adapter.arguments = {arguments!r}"]):
        tf_marl.training.train(root, env=env, **sizes)
    with tf_marl.compilation.mode("graph"), tf_marl.environments.load(env, episodes, arguments=arguments) as loaded:
        random = tf_marl.policies.RandomPolicy(loaded.time_step_spec(), loaded.action_spec())
        returns = {
            name: tf_marl.evaluation.evaluate(policy, loaded, episodes).metrics()["return_team_sum"]
            for name, policy in {"export": tf_marl.serving.load(root / "policy"), "random": random}.items()
        }
    last = runs.metrics(root)[-1]
    yield {"steps": last["env_steps"], "seconds": last["seconds"], **returns}


def cells(case: str, row: Row) -> dict[str, str]:
    return {
        "Environment": f"`{case}`",
        "Steps": show(row["steps"]),
        "Seconds": show(row["seconds"], ".0f"),
        "The export's return": show(row["export"], ".2f"),
        "A random team's": show(row["random"], ".2f"),
    }
