"""A native environment with everything that makes a team hard to handle, and the means to collect from it."""

import numpy as np
import tensorflow as tf
import tree

from tf_marl import compilation, rng
from tf_marl.drivers import Driver
from tf_marl.environments import NativeEnvironment, Outcome, TaskSet
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

CHOICE = BoundedTensorSpec([], tf.int32, -1, 2)
GRIP = BoundedTensorSpec([2], tf.int32, 0, [1, 2])
PUSH = BoundedTensorSpec([2], tf.float32, [-0.2, 2], [0.2, 6])
# The scouts' actions, then the arm's.
ACTIONS = {
    "discrete": (CHOICE, {"grip": GRIP}),
    "continuous": (PUSH, {"turn": BoundedTensorSpec([], tf.float32, -1, 1), "push": PUSH}),
    "mixed": (CHOICE, {"push": PUSH, "grip": GRIP}),
}


class Awkward(NativeEnvironment):
    """Two masked scouts and an arm, in groups that are not in alphabetical order, for episodes of 2 to 4 steps.

    Copies of the environment differ: in some the first scout terminates, in some the second is cut off, and in some
    the arm joins late. Even copies terminate, and odd ones meet a time limit.
    """

    def __init__(self, actions="mixed", *, images=False, state=False, turns=False, sets=False, scale=1.0, batch_size=4):
        seen = {"vector": tf.TensorSpec([3]), "mode": BoundedTensorSpec([], tf.int32, 1, 3)}
        seen |= {"camera": tf.TensorSpec([3, 3, 1], tf.uint8)} if images else {}
        seen |= {"things": tf.TensorSpec([3, 2])} if sets else {}
        scout, arm = ACTIONS[actions]
        groups = {
            "scouts": Group(("scout_0", "scout_1"), seen, scout, masked=scout is CHOICE),
            "arms": Group(("arm",), tf.TensorSpec([2]), arm),
        }
        super().__init__(Team(groups, tf.TensorSpec([4]) if state else None, takes_turns=turns), batch_size)
        self._scale = scale

    def reset(self, seed):
        noise = rng.uniform([self.batch_size, 2, 9], seed)
        return {"time": tf.zeros([self.batch_size], tf.int32), "noise": noise}

    def step(self, state, action, seed):
        time, noise, reward = state["time"] + 1, rng.uniform([self.batch_size, 2, 9], seed), {}
        for name, group in self.team.groups.items():
            parts = [tf.reshape(x, [self.batch_size, group.size, -1]) for x in tree.flatten(action[name])]
            effort = sum(tf.reduce_mean(tf.cast(part, tf.float32), axis=-1) for part in parts)
            reward[name] = self._scale * tf.sin(effort + state["noise"][:, : group.size, 0])
        over, even = time >= 3 + tf.cast(noise[:, 0, 8] > 0.5, tf.int32) - self._copy // 3, self._copy % 2 == 0
        return Outcome({"time": time, "noise": noise}, reward, over & even, over & ~even)

    def observe(self, state):
        time, noise = state["time"][:, None], state["noise"]
        gone = time >= np.int32([[1, 9], [9, 2], [2, 1], [9, 9]])[self._copy % 4]
        scouts = {"vector": 5 + 3 * noise[..., :3], "mode": 1 + tf.cast(3 * noise[..., 3], tf.int32)}
        if "camera" in self.team.groups["scouts"].observation:
            scouts["camera"] = tf.cast(255 * tf.reshape(noise, [-1, 2, 3, 3, 1]), tf.uint8)
        if "things" in self.team.groups["scouts"].observation:
            scouts["things"] = tf.reshape(noise[..., :6], [-1, 2, 3, 2]) * tf.round(noise[..., 6:, None])
        turns = {"scouts": noise[..., 0] > 0.3, "arms": noise[:, :1, 1] > 0.3}
        allowed = noise[..., 4:8] >= tf.reduce_mean(noise[..., 4:8], axis=-1, keepdims=True)
        return self.team.observation(
            {"scouts": scouts, "arms": noise[:, :1, 1:3]},
            alive={"scouts": ~gone, "arms": (time > 0) | (self._copy % 4 != 1)[:, None]},
            terminated={"scouts": gone & [True, False], "arms": time < 0},
            action_mask={"scouts": allowed & ~gone[..., None]} if self.team.groups["scouts"].masked else None,
            acting=turns if self.team.takes_turns else None,
            **({} if self.team.state is None else {"state": noise[:, 1, :4]}),
        )

    @property
    def _copy(self):
        return np.arange(self.batch_size, dtype=np.int32)


def task_set(actions="mixed", **options):
    return TaskSet({"small": Awkward(actions, **options), "large": Awkward(actions, scale=10.0, **options)}, 4)


def collect(env, agent, steps=7, seed=0):
    """One batch that the agent can train on."""
    with compilation.mode("eager"):
        return as_batch(Driver(env, agent.collect_policy, steps, seed).run(), agent.train_sequence_length)


def as_batch(rollout, length):
    """The rollout itself, or all its windows of `length` frames."""
    if length is None:
        return rollout
    frames = np.arange(rollout.step_type.shape[1] - length + 1)[:, None] + np.arange(length)
    return tree.map_structure(lambda x: tf.constant(x.numpy()[:, frames].reshape(-1, length, *x.shape[2:])), rollout)
