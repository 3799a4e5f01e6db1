"""A native environment whose episodes are known in advance, and a policy for it."""

import tensorflow as tf

from tests.serving.cases import discrete
from tf_marl import rng
from tf_marl.environments import NativeEnvironment, Outcome
from tf_marl.policies import RandomPolicy
from tf_marl.teams import Group, Team


class Countdown(NativeEnvironment):
    """An episode lasts one of `lengths`. Each step pays `rewards`, and `success_at` names the frame that succeeds."""

    def __init__(self, batch_size=1, lengths=(3,), rewards=(1.0, 2.0), success_at=None, groups=None):
        groups = groups or {"crew": ("a", "b")}
        members = {name: Group(agents, tf.TensorSpec([1]), discrete(3)) for name, agents in groups.items()}
        super().__init__(Team(members, reports_success=success_at is not None), batch_size)
        self.lengths, self.rewards, self.success_at = lengths, rewards, success_at

    def reset(self, seed):
        length = tf.gather(self.lengths, rng.integers([self.batch_size], seed, len(self.lengths)))
        return tf.zeros_like(length), length

    def step(self, state, action, seed):
        time, length = state[0] + 1, state[1]
        reward = self.team.split(tf.tile([self.rewards], [self.batch_size, 1]))
        return Outcome((time, length), reward, terminated=time >= length)

    def observe(self, state):
        time = tf.cast(state[0], tf.float32)[:, None, None]
        shared = {} if self.success_at is None else {"success": tf.equal(state[0], self.success_at)}
        seen = {name: tf.tile(time, [1, group.size, 1]) for name, group in self.team.groups.items()}
        return self.team.observation(seen, **shared)


def random_policy(env):
    return RandomPolicy(env.time_step_spec(), env.action_spec())
