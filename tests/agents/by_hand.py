"""Small teams, experience written out by hand, and models whose outputs are known."""

import keras
import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.networks import Architecture
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team
from tf_marl.trajectories import StepType, TimeStep

FIRST, MID, LAST = StepType.FIRST, StepType.MID, StepType.LAST


def choice(count, start=0):
    return BoundedTensorSpec([], tf.int32, start, start + count - 1)


def box(bound=1.0, size=1):
    return BoundedTensorSpec([size], tf.float32, -bound, bound)


def crew(size=1, inputs=1, action=None, masked=False, state=None, tasks=()):
    """A team of one group, named "crew"."""
    agents = tuple("abcdefgh"[:size])
    group = Group(agents, tf.TensorSpec([inputs]), choice(2) if action is None else action, masked)
    return Team({"crew": group}, None if state is None else tf.TensorSpec([state]), tasks)


def linear(kernel=0.0, bias=0.0):
    """A factory of one dense layer. `kernel` is a number for all entries, or a function of its two sizes."""

    def factory(spec):
        model = keras.Sequential([keras.Input([spec.inputs]), keras.layers.Dense(spec.outputs)])
        matrix = kernel(spec.inputs, spec.outputs) if callable(kernel) else kernel
        model.set_weights([np.broadcast_to(matrix, [spec.inputs, spec.outputs]), np.broadcast_to(bias, spec.outputs)])
        return model

    return factory


# Its outputs are its first inputs.
ECHO = linear(np.eye)
# Each of its outputs is its last input.
LAST_INPUT = linear(lambda inputs, outputs: np.eye(inputs)[:, -1:])


def echo_from(first):
    return linear(lambda inputs, outputs: np.eye(inputs, outputs, -first))


def raw(model, **options):
    return Architecture(model, normalize_observations=False, **options)


def frames(spec, outer, **fields):
    """A `Trajectory` or `TimeStep` of MID frames in which everyone is alive, all is allowed, and the rest is zero.

    A keyword replaces the leaves whose paths end with its parts, such as `reward__crew` or `alive`. Its value
    broadcasts to them, once it has been given their rank with new last axes.
    """
    fields = {"step_type": MID, "next_step_type": MID, "discount": 1, "alive": 1, "action_mask": 1} | fields
    unused = set(fields) - {"next_step_type", "action_mask"}

    def fill(path, leaf):
        value, shape = 0, [*outer, *leaf.shape]
        for key in fields:
            if tuple(key.split("__")) == path[-len(key.split("__")) :]:
                value = fields[key]
                unused.discard(key)
        value = np.array(value, leaf.dtype.as_numpy_dtype)
        return tf.constant(np.broadcast_to(value.reshape(value.shape + (1,) * (len(shape) - value.ndim)), shape))

    result = tree.map_structure_with_path(fill, spec)
    assert not unused
    return result


def one_more(moves, last=0):
    """`[B, T, ...]` values with an entry for the last frame."""
    moves = np.asarray(moves)
    return np.concatenate([moves, np.full_like(moves[:, :1], last)], axis=1)


def time_step(team, batch=1, **fields):
    return frames(team.time_step_spec(), [batch], **fields)


def random_time_step(team, batch, seed=0):
    """A MID step in which everyone is alive, and each choice's first value is allowed."""
    step = specs.sample(team.time_step_spec(), seed, [batch])
    for fields in step.observation["groups"].values():
        fields["alive"] = tf.ones_like(fields["alive"])
        if "action_mask" in fields:
            fields["action_mask"] |= np.arange(fields["action_mask"].shape[-1]) == 0
    return TimeStep(tf.fill([batch], MID), *step[1:])
