"""An environment and an agent that compile in a moment, and ways to look at a run."""

import json
import os
import signal
from pathlib import Path

import gin
import keras
import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl.agents import Agent, LossInfo
from tf_marl.environments import NativeEnvironment, Outcome
from tf_marl.policies import Policy
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team
from tf_marl.trajectories import PolicyStep

ROOT = Path(__file__).parents[2]
CONFIG = """
import tests.training.tiny
train.agent = @Averager
train.env = 'tests.training.tiny:Noise'
train.num_envs = 2
train.rollout_steps = 5
train.steps = 80
train.mode = 'graph'
PeriodicEvaluation.share = 0
"""


@gin.configurable
class Noise(NativeEnvironment):
    """Episodes of four steps. The reward is a random observation plus the action."""

    def __init__(self, batch_size=1, offset=0.0, agents=("solo",)):
        group = Group(tuple(agents), tf.TensorSpec([1]), BoundedTensorSpec([1], tf.float32, -9.0, 9.0))
        super().__init__(Team({"all": group}), batch_size)
        self.offset, self.shape = offset, [len(agents), 1]

    def reset(self, seed):
        return {"time": tf.zeros([self.batch_size]), "value": rng.uniform([self.batch_size, *self.shape], seed)}

    def step(self, state, action, seed):
        reward = (state["value"] + action["all"])[..., 0] + self.offset
        following = self.reset(seed) | {"time": state["time"] + 1}
        return Outcome(following, {"all": reward}, truncated=following["time"] >= 4)

    def observe(self, state):
        return self.team.observation({"all": state["value"]})


def two_tasks():
    return {"low": Noise, "high": lambda: Noise(offset=100.0)}


class Constant(Policy):
    def __init__(self, time_step_spec, action_spec):
        super().__init__(time_step_spec, action_spec)
        self.level = tf.Variable(0.0)

    def _action(self, time_step, policy_state, seed):
        return PolicyStep({"all": 0 * time_step.observation["groups"]["all"]["observation"] + self.level})

    def _greedy(self, time_step, policy_state):
        return self._action(time_step, policy_state, None)


@gin.configurable
class Averager(Agent):
    """Moves its one weight towards the mean observation. It takes no seed, and its `extra` is a nest."""

    def __init__(self, time_step_spec, action_spec, rate=0.1, window=None, note=None, lazy=False, trained_steps=1):
        policy = Constant(time_step_spec, action_spec)
        super().__init__(time_step_spec, action_spec, policy, policy, window)
        self.rate, self.note, self.trained_steps = rate, note, trained_steps
        self.optimizer = keras.optimizers.SGD(rate, momentum=0.5) if lazy else None
        self.weight = keras.Variable(0.0, name="weight")
        self.traces = 0

    def _train(self, experience, weights):
        self.traces += 1
        seen = experience.observation["groups"]["all"]["observation"]
        error = self.policy.level - tf.reduce_mean(seen)
        if self.optimizer:
            self.optimizer.apply_gradients([(error, self.weight)])
            self.policy.level.assign(self.weight.value)
        else:
            self.policy.level.assign_sub(self.rate * error)
        extra = {"batch": {"rows": seen.shape[0], "seen": seen}, "pair": (tf.constant([1.0, 2.0]), "text", None)}
        return LossInfo(error**2, extra | {"own_samples": 3.0})


def interrupt(monkeypatch, after, action=lambda: os.kill(os.getpid(), signal.SIGTERM)):
    """Calls `action` once, at the end of iteration number `after` of the next run."""
    from tf_marl.training._iteration import Iteration

    original, calls = Iteration.run, iter(range(1, 10**9))

    def run(self):
        env_steps = original(self)
        if next(calls) == after:
            action()
        return env_steps

    monkeypatch.setattr(Iteration, "run", run)


def rows(root):
    """The metrics, without the clock."""
    lines = (Path(root) / "metrics.jsonl").read_text().splitlines()
    return [{name: value for name, value in json.loads(line).items() if name != "seconds"} for line in lines]


def saved(root, parts=("agent", "driver", "replay")):
    """The bytes of each variable in the latest checkpoint."""
    folder, values = max((Path(root) / "checkpoints").glob("[0-9]*")), {}
    for part in parts:
        if (folder / f"{part}.index").exists():
            reader = tf.train.load_checkpoint(str(folder / part))
            names = [name for name in reader.get_variable_to_shape_map() if name.endswith("VARIABLE_VALUE")]
            values |= {(part, name): np.asarray(reader.get_tensor(name)).tobytes() for name in names}
    assert values
    return values


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}
