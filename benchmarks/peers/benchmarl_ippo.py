"""BenchMARL's IPPO on VMAS spread, at the sizes of `ippo_spread`.

Needs `benchmarl` and `vmas`, in an environment of its own. Prints one line of JSON, last.
"""

import json
import tempfile
import time

from benchmarl.algorithms import IppoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.experiment.callback import Callback
from benchmarl.models.mlp import MlpConfig

ENVS, HORIZON, ITERATIONS = 16, 128, 8


class Clock(Callback):
    def __init__(self):
        super().__init__()
        self.times = []

    def on_batch_collected(self, batch):
        self.times.append(time.perf_counter())


def main():
    config, model, clock = ExperimentConfig.get_from_yaml(), MlpConfig.get_from_yaml(), Clock()
    config.on_policy_n_envs_per_worker, config.on_policy_collected_frames_per_batch = ENVS, ENVS * HORIZON
    config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = 4, ENVS * HORIZON // 4
    config.max_n_iters, config.max_n_frames = ITERATIONS, None
    config.evaluation, config.render, config.loggers, config.create_json = False, False, [], False
    config.prefer_continuous_actions, config.save_folder = False, tempfile.mkdtemp()
    model.num_cells = [64, 64]
    task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = 25
    Experiment(task, IppoConfig.get_from_yaml(), model, 0, config, model, [clock]).run()
    steady = clock.times[1:]
    print(json.dumps({"steps_per_second": ENVS * HORIZON * (len(steady) - 1) / (steady[-1] - steady[0])}))


if __name__ == "__main__":
    main()
