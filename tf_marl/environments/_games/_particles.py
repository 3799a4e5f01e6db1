"""The physics that the multi-particle environments share (Mordatch and Abbeel 2018), with `mpe2`'s constants."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import require_choice, require_count
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments._games._canvas import Canvas
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

MOVES = 5  # Stay, −x, +x, −y, +y.

_TIME_STEP, _DAMPING, _THRUST = 0.1, 0.25, 5.0
_CONTACT_FORCE, _CONTACT_MARGIN = 100.0, 1e-3
_PIXELS = 256
_VIEW = 1.4  # A picture's reach from the origin. A camera that followed the agents would make the landmarks jump.


class Particles(NamedTuple):
    """The state of a particle world. Only agents that can move have a position."""

    position: tf.Tensor  # [batch, movers, 2]
    velocity: tf.Tensor  # [batch, movers, 2]
    landmarks: tf.Tensor  # [batch, landmarks, 2]
    time: tf.Tensor  # [batch]
    goal: Nest = ()  # [batch, movers]: the landmark that each mover should reach.
    message: Nest = ()  # [batch, movers, words]: what each mover last heard.


class Discs(NamedTuple):
    """How agents or landmarks are drawn: one radius and one RGB colour from 0 to 1 for all, or one for each."""

    radius: Any
    colour: Nest


class ParticleEnvironment(NativeEnvironment):
    """Agents that push themselves across a plane with landmarks, until a time limit."""

    def __init__(self, groups: Mapping[str, Group], batch_size: int, continuous: bool, episode_length: int) -> None:
        require_choice("value of `continuous`", continuous, (False, True))
        require_count(episode_length=episode_length)
        super().__init__(Team(groups), batch_size)
        self.continuous = continuous
        self.episode_length = episode_length

    def render(self, state: Particles) -> np.ndarray:
        landmarks, agents = np.asarray(state.landmarks)[0], np.asarray(state.position)[0]
        canvas = Canvas(2 * _VIEW, 2 * _VIEW, _PIXELS)
        for centres, discs in zip((agents, landmarks), self._looks(state), strict=True):
            radii = np.broadcast_to(discs.radius, len(centres))
            colours = (255 * np.broadcast_to(discs.colour, [len(centres), 3])).astype(int).tolist()
            for (x, y), radius, (red, green, blue) in zip(centres, radii, colours, strict=True):
                canvas.disc((_VIEW + x, _VIEW - y), radius, (red, green, blue))
        return canvas.pixels()

    @abc.abstractmethod
    def _looks(self, state: Particles) -> tuple[Discs, Discs]:
        """Returns how the agents and the landmarks of the first copy are drawn."""

    def _scatter(self, seed: tf.Tensor, movers: int, landmarks: int) -> Particles:
        places = rng.uniform([self.batch_size, movers + landmarks, 2], seed, -1.0, 1.0)
        at_rest = tf.zeros([self.batch_size, movers, 2])
        return Particles(places[:, :movers], at_rest, places[:, movers:], tf.zeros([self.batch_size], tf.int32))

    def _move(
        self, state: Particles, move: tf.Tensor, force: tf.Tensor | float = 0.0, thrust: Any = _THRUST
    ) -> Particles:
        """Takes one step of Euler's method. Positions follow the velocity from before this step's forces."""
        push = move[..., 2:MOVES:2] - move[..., 1:MOVES:2] if self.continuous else direction(move)
        return state._replace(
            position=state.position + _TIME_STEP * state.velocity,
            velocity=(1 - _DAMPING) * state.velocity + _TIME_STEP * (thrust * push + force),
            time=state.time + 1,
        )

    def _outcome(self, state: Particles, reward: tf.Tensor) -> Outcome:
        return Outcome(state, dict.fromkeys(self.team.groups, reward), truncated=state.time >= self.episode_length)


def particle_group(role: str, size: int, inputs: int, choices: int, continuous: bool) -> Group:
    """Returns a group of agents that pick one of `choices`, or if `continuous` give each a strength from 0 to 1."""
    action = (
        BoundedTensorSpec([choices], tf.float32, 0, 1)
        if continuous
        else BoundedTensorSpec([], tf.int32, 0, choices - 1)
    )
    return Group(tuple(f"{role}_{index}" for index in range(size)), tf.TensorSpec([inputs], tf.float32), action)


def direction(move: tf.Tensor) -> tf.Tensor:
    """Returns the `[..., 2]` unit vector of each discrete move, or zero for staying."""
    forward, backward = (tf.cast(tf.equal(move[..., None], pair), tf.float32) for pair in ([2, 4], [1, 3]))
    return forward - backward


def offsets(origins: tf.Tensor, points: tf.Tensor) -> tf.Tensor:
    """Returns the `[batch, n, m, 2]` offsets from `[batch, n, 2]` origins to `[batch, m, 2]` points."""
    return points[:, None] - origins[:, :, None]


def squared_length(vectors: tf.Tensor) -> tf.Tensor:
    # A reduction would be a kernel of its own. Slices fuse with their neighbours.
    return tf.square(vectors[..., 0]) + tf.square(vectors[..., 1])


def contact_force(position: tf.Tensor, radius: Any) -> tf.Tensor:
    """Returns the force on each of `[batch, n, 2]` discs from those it overlaps. `radius` may be each pair's mean."""
    x, y = (offsets(along, along) for along in (position[..., 0], position[..., 1]))
    # The floor makes a disc's push on itself zero.
    distance = tf.sqrt(tf.maximum(x * x + y * y, 1e-24))
    overlap = (2 * radius - distance) / _CONTACT_MARGIN
    # This is softplus. TensorFlow's own is slower, for a precision that is not needed here.
    depth = _CONTACT_MARGIN * (tf.maximum(overlap, 0) + tf.math.log(1 + tf.exp(-tf.abs(overlap))))
    strength = _CONTACT_FORCE * depth / distance
    return tf.stack([tf.reduce_sum(along * strength, axis=1) for along in (x, y)], axis=-1)


def joined_observation(*parts: tf.Tensor) -> tf.Tensor:
    """Flattens and joins `[batch, n, ...]` parts into one `[batch, n, features]` observation."""
    flat = [tf.reshape(part, [*part.shape[:2], part.shape[2:].num_elements()]) for part in parts]
    return tf.concat(flat, axis=-1)
