"""A curriculum. As a program, it trains the run in the directory that it is given."""

import sys

import tensorflow as tf

from tests.training import tiny
from tf_marl import training

PYTHON = "Adapter.groups = {'all': ['agent']}\ntrain.env = 'tests.training.ladder:Ladder'"
NATIVE = "train.env = 'tests.training.levels:Shifted'"


class Shifted(tiny.Noise):
    """Its level is added to the observations and the rewards."""

    def __init__(self, batch_size=1):
        super().__init__(batch_size)
        self.level = self.offset = tf.Variable(0.0, trainable=False)

    def observe(self, state):
        return self.team.observation({"all": state["value"] + self.level})


class Harder(training.Callback):
    """Raises the level every third iteration, and only then tells the environment. It may fail after one."""

    def __init__(self, fails_after=None):
        self.level, self._fails_after = 0, fails_after

    def on_iteration_begin(self, run):
        if run.iterations == self._fails_after:
            raise InterruptedError

    def on_iteration_end(self, run):
        if run.iterations % 3 == 0:
            self.level += 1
            run.env.set_attr("level", float(self.level))

    def get_state(self):
        return self.level

    def set_state(self, state):
        self.level = state


def train(root, *bindings, **arguments):
    with training.configured(bindings=[tiny.CONFIG, "Checkpointing.seconds = 0", *bindings]):
        return training.train(root, **arguments)


if __name__ == "__main__":
    train(sys.argv[1], *sys.argv[2:], callbacks=[Harder()])
