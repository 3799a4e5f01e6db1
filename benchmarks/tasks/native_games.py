"""Two games in TensorFlow whose best actions are known."""

import tensorflow as tf

from tf_marl import environments, rng, specs, teams

CHOICES, LENGTH = 3, 10


class Copy(environments.NativeEnvironment):
    """Each agent sees a fresh number from -1 to 1, and earns 1 less its action's distance from it.

    Episodes terminate after ten steps, which the observation does not show. `info` has minus the last step's error, in
    percent of the action's range.
    """

    def __init__(self, batch_size=1, agents=1):
        numbers = specs.BoundedTensorSpec([1], tf.float32, -1, 1)
        group = teams.Group(tuple(f"agent_{index}" for index in range(agents)), numbers, numbers)
        super().__init__(teams.Team({"agent": group}), batch_size)

    def reset(self, seed):
        seen = 2 * rng.uniform([self.batch_size, len(self.team.agents), 1], seed) - 1
        return {"seen": seen, "time": tf.zeros([self.batch_size], tf.int32), "error": tf.zeros_like(seen[..., 0])}

    def step(self, state, action, seed):
        error, time = tf.abs(action["agent"] - state["seen"])[..., 0], state["time"] + 1
        following = self.reset(seed) | {"time": time, "error": error}
        return environments.Outcome(following, {"agent": 1 - error}, terminated=time >= 10)

    def info(self, state):
        return {"closeness": -50 * state["error"]}

    def observe(self, state):
        return self.team.observation({"agent": state["seen"]})


def copy_for_two(batch_size=1):
    return Copy(batch_size, agents=2)


class Signals(environments.NativeEnvironment):
    """Each agent must answer its own signal in its own way. All are paid the share of the answers that are right."""

    def __init__(self, batch_size, count):
        choice = specs.BoundedTensorSpec([], tf.int32, 0, CHOICES - 1)
        group = teams.Group(tuple(f"agent_{i}" for i in range(count)), choice, choice)
        super().__init__(teams.Team({"agent": group}), batch_size)
        self.count = count

    def right(self, signal):
        return (signal + tf.range(self.count)) % CHOICES

    def reset(self, seed):
        return {
            "time": tf.zeros([self.batch_size]),
            "signal": rng.integers([self.batch_size, self.count], seed, CHOICES),
        }

    def observe(self, state):
        return self.team.observation({"agent": state["signal"]})

    def step(self, state, action, seed):
        share = tf.reduce_mean(tf.cast(action["agent"] == self.right(state["signal"]), tf.float32), -1, keepdims=True)
        following = self.reset(seed) | {"time": state["time"] + 1}
        reward = tf.repeat(share, self.count, -1)
        return environments.Outcome(following, {"agent": reward}, terminated=following["time"] >= LENGTH)
