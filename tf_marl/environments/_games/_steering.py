"""A task set whose tasks conflict, and differ in their dynamics and in the scale of their rewards."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import gin
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import require_count
from tf_marl.environments._environment import NativeEnvironment, Outcome
from tf_marl.environments._games._particles import joined_observation, squared_length
from tf_marl.nest_utils import Nest
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

_EPISODE_LENGTH = 20
_TOP_SPEED = 0.25


@gin.configurable(module="tf_marl.environments")
def steering_tasks(count: int = 12, agents: int = 1) -> dict[str, Callable[..., NativeEnvironment]]:
    """Returns tasks `steer_0`, `steer_1`, ... that look the same, in which each agent must stop on its goal.

    An agent sees its velocity, and where its two landmarks lie. It pushes along two axes for 20 steps. Task k

    - turns the push by k / `count` of a circle, so the same move is right in one task and wrong in another;
    - has its goal on the first landmark if k is even, and otherwise on the second;
    - keeps 0, 0.5 or 0.8 of the velocity from step to step, by k mod 3, which makes it harder to stop;
    - scales its rewards by 0.1, 1, 10 or 100, by ⌊k / 3⌋ mod 4.

    Every agent earns the team's mean of exp(−3 × distance), times the scale. A team's members each also drift with a
    quarter of the push of the one before them. Success is that all are within 0.1 of their goals at the last step.
    """
    require_count(2, count=count)
    require_count(agents=agents)
    return {f"steer_{k}": functools.partial(_Steering, number=k, count=count, agents=agents) for k in range(count)}


class _Course(NamedTuple):
    velocity: tf.Tensor  # [batch, n, 2]
    landmarks: tf.Tensor  # [batch, n, 2, 2], as seen from the agent.
    time: tf.Tensor  # [batch]


class _Steering(NativeEnvironment):
    def __init__(self, batch_size: int = 1, *, number: int, count: int, agents: int) -> None:
        names = tuple(f"agent_{index}" for index in range(agents))
        group = Group(names, tf.TensorSpec([6]), BoundedTensorSpec([2], tf.float32, -1, 1))
        super().__init__(Team({"agent": group}, reports_success=True), batch_size)
        self._angle, self._goal, self._agents = 2 * math.pi * number / count, number % 2, agents
        self._inertia, self._scale = (0.0, 0.5, 0.8)[number % 3], 10.0 ** (number // 3 % 4 - 1)

    def reset(self, seed: tf.Tensor) -> _Course:
        landmarks = rng.uniform([self.batch_size, self._agents, 2, 2], seed, -1.0, 1.0)
        return _Course(tf.zeros_like(landmarks[:, :, 0]), landmarks, tf.zeros([self.batch_size], tf.int32))

    def step(self, state: _Course, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        asked, cos, sin = action["agent"], math.cos(self._angle), math.sin(self._angle)
        push = cos * asked + sin * tf.reverse(asked, [-1]) * [-1.0, 1.0]
        push += 0.25 * tf.roll(push, 1, axis=1) if self._agents > 1 else 0.0
        velocity = self._inertia * state.velocity + (1 - self._inertia) * _TOP_SPEED * push
        state = _Course(velocity, state.landmarks - velocity[:, :, None], state.time + 1)
        earned = self._scale * tf.reduce_mean(tf.exp(-3 * self._distance(state)), axis=1, keepdims=True)
        return Outcome(state, {"agent": tf.tile(earned, [1, self._agents])}, truncated=state.time >= _EPISODE_LENGTH)

    def observe(self, state: _Course) -> dict[str, Nest]:
        success = (state.time >= _EPISODE_LENGTH) & (tf.reduce_max(self._distance(state), axis=1) < 0.1)
        return self.team.observation({"agent": joined_observation(state.velocity, state.landmarks)}, success=success)

    def _distance(self, state: _Course) -> tf.Tensor:
        return tf.sqrt(squared_length(state.landmarks[:, :, self._goal]))
