"""Predators and prey."""

import gin
import numpy as np
import tensorflow as tf

from tf_marl._errors import require_count
from tf_marl.environments._environment import Outcome
from tf_marl.environments._games import _particles
from tf_marl.environments._games._particles import Discs, ParticleEnvironment, Particles
from tf_marl.nest_utils import Nest

# Of a hunter and of the prey.
_RADIUS, _THRUST, _TOP_SPEED = (0.075, 0.05), (3.0, 4.0), (1.0, 1.3)
_OBSTACLE, _CATCH = 0.2, 10.0


@gin.configurable(module="tf_marl.environments")
class Tag(ParticleEnvironment):
    """`mpe2`'s `simple_tag`: slow hunters chase fast prey around obstacles.

    As there, the hunters `adversary_0`, `adversary_1`, ... form the group `adversary`, and the prey `agent_0`, ... the
    group `agent`. Each touch earns every hunter 10, and costs that prey 10. The prey also pays for leaving the square.

    Args:
      batch_size: The number of copies.
      hunters: Their number.
      prey: Its number.
      obstacles: Their number.
      continuous: Whether an action is five strengths from 0 to 1, and not one of five moves.
      episode_length: The time limit, in steps.
    """

    def __init__(
        self,
        batch_size: int = 1,
        hunters: int = 3,
        prey: int = 1,
        obstacles: int = 2,
        continuous: bool = False,
        episode_length: int = 25,
    ) -> None:
        require_count(hunters=hunters, prey=prey)
        require_count(0, obstacles=obstacles)
        inputs = 2 * (1 + obstacles + hunters + 2 * prey)
        groups = {
            "adversary": _particles.particle_group("adversary", hunters, inputs, _particles.MOVES, continuous),
            "agent": _particles.particle_group("agent", prey, inputs - 2, _particles.MOVES, continuous),
        }
        super().__init__(groups, batch_size, continuous, episode_length)
        self._hunters, self._agents, self._obstacles = hunters, hunters + prey, obstacles
        self._radius, self._thrust, self._top_speed = (
            np.repeat(np.array(x, np.float32), [hunters, prey])[:, None] for x in (_RADIUS, _THRUST, _TOP_SPEED)
        )

    def reset(self, seed: tf.Tensor) -> Particles:
        state = self._scatter(seed, self._agents, self._obstacles)
        return state._replace(landmarks=0.9 * state.landmarks)

    def step(self, state: Particles, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        radii = np.append(self._radius, [_OBSTACLE] * self._obstacles).astype(np.float32)
        force = _particles.contact_force(tf.concat([state.position, state.landmarks], 1), (radii + radii[:, None]) / 2)
        state = self._move(state, self.team.join(action, axis=1), force[:, : self._agents], self._thrust)
        speed = tf.sqrt(_particles.squared_length(state.velocity))[..., None]
        state = state._replace(velocity=state.velocity * self._top_speed / tf.maximum(speed, self._top_speed))
        hunters, prey = state.position[:, : self._hunters], state.position[:, self._hunters :]
        touches = _particles.squared_length(_particles.offsets(prey, hunters)) < sum(_RADIUS) ** 2
        caught, far = _CATCH * tf.reduce_sum(tf.cast(touches, tf.float32), axis=-1), tf.abs(prey)
        astray = tf.where(far < 1, 10 * tf.nn.relu(far - 0.9), tf.minimum(tf.exp(2 * far - 2), 10.0))
        reward = {
            "adversary": tf.tile(tf.reduce_sum(caught, axis=1, keepdims=True), [1, self._hunters]),
            "agent": -caught - tf.reduce_sum(astray, axis=-1),
        }
        return Outcome(state, reward, truncated=state.time >= self.episode_length)

    def observe(self, state: Particles) -> dict[str, Nest]:
        seen = {}
        for name, own in ("adversary", range(self._hunters)), ("agent", range(self._hunters, self._agents)):
            others = np.array([np.delete(np.arange(self._agents, dtype=np.int32), agent) for agent in own])
            position, velocity = (x[:, own.start : own.stop] for x in (state.position, state.velocity))
            seen[name] = _particles.joined_observation(
                velocity,
                position,
                _particles.offsets(position, state.landmarks),
                tf.gather(state.position, others, axis=1) - position[:, :, None],
                tf.gather(state.velocity, others[:, self._hunters - (name == "adversary") :], axis=1),
            )
        return self.team.observation(seen)

    def _looks(self, state: Particles) -> tuple[Discs, Discs]:
        is_hunter = np.arange(self._agents)[:, None] < self._hunters
        agents = Discs(self._radius[:, 0], np.where(is_hunter, [0.85, 0.35, 0.35], [0.35, 0.85, 0.35]))
        return agents, Discs(_OBSTACLE, [0.25, 0.25, 0.25])
