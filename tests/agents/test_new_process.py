"""Seeds and checkpoints across processes. The second process runs this file."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.algorithms import actions_of, assert_same, build, values
from tests.agents.awkward import task_set
from tests.marks import long, slow
from tf_marl import compilation
from tf_marl.drivers import Driver
from tf_marl.optim import GradNorm
from tf_marl.replay import ReplayBuffer


class Run(tf.Module):
    """An agent with combiner state, its driver and, off-policy, a buffer that wraps around."""

    def __init__(self, name, seed):
        env = task_set(actions_of(name))
        self.agent = build(name, env, combiner=GradNorm(), decay_steps=20, seed=seed)
        self.driver, self.replay = Driver(env, self.agent.collect_policy, 2, seed), None
        if window := self.agent.train_sequence_length:
            self.replay = ReplayBuffer(self.agent.collect_data_spec, 4, 32, window=window, sample_size=8, seed=seed)

    def update(self, count):
        with compilation.mode("eager"):
            for _ in range(count):
                experience = self.driver.run()
                if self.replay:
                    self.replay.add(experience)
                self.agent.train(self.replay.sample() if self.replay else experience)
        return values(self.variables)


@pytest.mark.parametrize("names", [slow(["qmix"]), long(["happo", "hasac"])], ids="-".join)
def test_a_new_process_repeats_a_seed_and_resumes_a_checkpoint_exactly(names, tmp_path):
    runs, started = {name: Run(name, seed=3) for name in names}, {}
    for name, run in runs.items():
        started[name] = run.update(1)
        run.update(4)
        tf.train.Checkpoint(run=run).write(str(tmp_path / name))
        run.update(5)
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    command, root = [sys.executable, "-m", "tests.agents.test_new_process", tmp_path, *names], Path(__file__).parents[2]
    subprocess.run(command, cwd=root, env=os.environ | {"PYTHONHASHSEED": hash_seed}, check=True)
    for name, run in runs.items():
        np.testing.assert_equal(list(np.load(tmp_path / f"{name}_started.npz").values()), started[name])
        assert_same(run.variables, np.load(tmp_path / f"{name}_resumed.npz").values())


if __name__ == "__main__":
    for name in sys.argv[2:]:
        prefix, resumed = str(Path(sys.argv[1], name)), Run(name, seed=4)
        np.savez(f"{prefix}_started.npz", *Run(name, seed=3).update(1))
        tf.train.Checkpoint(run=resumed).read(prefix).assert_consumed()
        np.savez(f"{prefix}_resumed.npz", *resumed.update(5))
