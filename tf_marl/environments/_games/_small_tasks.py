"""Two small task sets, on which multi-task methods can be compared in minutes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import gin
import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import require_count
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments._games import _particles
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

_EPISODE_LENGTH = 10
_GRID = 5
_RED, _BLUE = 0, 1


@gin.configurable(module="tf_marl.environments")
def conflicting_tasks(count: int = 4) -> dict[str, Callable[..., NativeEnvironment]]:
    """Returns tasks `reach_0`, `reach_1`, ... that look the same and pull one agent in opposite directions.

    The agent starts near the centre of a square, sees only its position, and has ten steps to reach a goal. Its two
    actions, from −1 to 1, move it by up to 0.2 along each axis. The goals are evenly spaced on a circle of radius
    0.8, and coming within 0.1 is a success. The reward is minus the distance times the task's scale, which rises
    geometrically from 1 in the first task to 10 in the last.

    With four tasks, a random policy's return is −8.5 times the scale and the best is −1.23 times the scale:
    −38.0 and −5.5 as a mean over the tasks.
    """
    require_count(2, count=count)
    angles, scales = np.linspace(0, 2 * np.pi, count, endpoint=False), np.geomspace(1, 10, count)
    return {f"reach_{k}": functools.partial(_Reach, angle=angles[k], scale=scales[k]) for k in range(count)}


@gin.configurable(module="tf_marl.environments")
def team_tasks() -> dict[str, Callable[..., NativeEnvironment]]:
    """Returns three tasks that look the same, for two agents on a 5 × 5 grid with a red and a blue landmark.

    In `meet` both belong on red. In `split`, `agent_0` belongs on red and `agent_1` on blue, and in `swap` the other
    way round. An agent sees where the landmarks and its partner lie, and its own number. It stays or moves one cell
    (−x, +x, −y, +y) in each of ten steps. Both earn 1 while both are in place, which is a success, less 0.1 for each
    move that they still need on average.

    In each task, a random policy's team sum is −6.4 and the best is 12.8.
    """
    targets = {"meet": (_RED, _RED), "split": (_RED, _BLUE), "swap": (_BLUE, _RED)}
    return {name: functools.partial(_Rendezvous, targets=pair) for name, pair in targets.items()}


class _Places(NamedTuple):
    agents: tf.Tensor  # [batch, n, 2]
    time: tf.Tensor  # [batch]
    landmarks: Nest = ()  # [batch, 2, 2]


class _Reach(NativeEnvironment):
    def __init__(self, batch_size: int = 1, *, angle: float, scale: float) -> None:
        group = Group(("agent",), tf.TensorSpec([2], tf.float32), BoundedTensorSpec([2], tf.float32, -1, 1))
        super().__init__(Team({"agent": group}, reports_success=True), batch_size)
        self._goal = 0.8 * np.array([np.cos(angle), np.sin(angle)], np.float32)
        self._scale = float(scale)

    def reset(self, seed: tf.Tensor) -> _Places:
        return _Places(rng.uniform([self.batch_size, 1, 2], seed, -0.2, 0.2), tf.zeros([self.batch_size], tf.int32))

    def step(self, state: _Places, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        state = _Places(tf.clip_by_value(state.agents + 0.2 * action["agent"], -1.0, 1.0), state.time + 1)
        return Outcome(state, {"agent": -self._scale * self._distance(state)}, truncated=state.time >= _EPISODE_LENGTH)

    def observe(self, state: _Places) -> dict[str, Nest]:
        return self.team.observation({"agent": state.agents}, success=self._distance(state)[:, 0] < 0.1)

    def _distance(self, state: _Places) -> tf.Tensor:
        return tf.sqrt(_particles.squared_length(state.agents - self._goal))


class _Rendezvous(NativeEnvironment):
    def __init__(self, batch_size: int = 1, *, targets: tuple[int, int]) -> None:
        group = _particles.particle_group("agent", 2, 8, _particles.MOVES, continuous=False)
        super().__init__(Team({"agent": group}, reports_success=True), batch_size)
        self._targets = targets

    def reset(self, seed: tf.Tensor) -> _Places:
        cells = tf.cast(rng.integers([self.batch_size, 4, 2], seed, _GRID), tf.float32)
        return _Places(cells[:, :2], tf.zeros([self.batch_size], tf.int32), cells[:, 2:])

    def step(self, state: _Places, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        moved = tf.clip_by_value(state.agents + _particles.direction(action["agent"]), 0.0, _GRID - 1.0)
        state = state._replace(agents=moved, time=state.time + 1)
        left = self._moves_left(state)
        reward = tf.tile(tf.where(left > 0, -0.1 * left / 2, 1.0)[:, None], [1, 2])
        return Outcome(state, {"agent": reward}, truncated=state.time >= _EPISODE_LENGTH)

    def observe(self, state: _Places) -> dict[str, Nest]:
        to_landmarks = _particles.offsets(state.agents, state.landmarks)
        to_partner = tf.reverse(state.agents, axis=[1]) - state.agents
        seen = _particles.joined_observation(to_landmarks / 2, to_partner / 2, tf.eye(2, batch_shape=[self.batch_size]))
        return self.team.observation({"agent": seen}, success=tf.equal(self._moves_left(state), 0))

    def _moves_left(self, state: _Places) -> tf.Tensor:
        return tf.reduce_sum(tf.abs(tf.gather(state.landmarks, self._targets, axis=1) - state.agents), axis=[1, 2])
