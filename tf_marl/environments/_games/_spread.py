"""Cooperative navigation."""

import dataclasses

import gin
import numpy as np
import tensorflow as tf

from tf_marl._errors import require_count, require_range
from tf_marl.environments._environment import Outcome
from tf_marl.environments._games import _particles
from tf_marl.environments._games._particles import Discs, ParticleEnvironment, Particles
from tf_marl.nest_utils import Nest
from tf_marl.teams import EntityRows

_RADIUS = 0.15


@gin.configurable(module="tf_marl.environments")
class Spread(ParticleEnvironment):
    """`mpe2`'s `simple_spread_v4`: agents cover as many landmarks as there are agents, without colliding.

    The agents `agent_0`, `agent_1`, ... form the group `agent`.

    Args:
      batch_size: The number of copies.
      agents: The number of agents, and of landmarks.
      continuous: Whether an action is five strengths from 0 to 1, and not one of five moves.
      episode_length: The time limit, in steps.
      local_ratio: The weight of an agent's own collisions in its reward. The rest goes to the distance from each
        landmark to the nearest agent.
    """

    def __init__(
        self,
        batch_size: int = 1,
        agents: int = 3,
        continuous: bool = False,
        episode_length: int = 25,
        local_ratio: float = 0.5,
    ) -> None:
        require_count(agents=agents)
        require_range(0, 1, local_ratio=local_ratio)
        group = _particles.particle_group("agent", agents, 6 * agents, _particles.MOVES, continuous)
        others, messages = 4 + 2 * agents, 2 + 4 * agents
        entities = ("landmarks", 4, agents, 2), ("agents", others, agents - 1, 2), ("messages", messages, agents - 1, 2)
        group = dataclasses.replace(group, entities=tuple(EntityRows(*rows) for rows in entities if rows[2]))
        super().__init__({"agent": group}, batch_size, continuous, episode_length)
        self._agents = agents
        self._local_ratio = local_ratio

    def reset(self, seed: tf.Tensor) -> Particles:
        return self._scatter(seed, self._agents, self._agents)

    def step(self, state: Particles, action: dict[str, Nest], seed: tf.Tensor) -> Outcome:
        state = self._move(state, action["agent"], _particles.contact_force(state.position, _RADIUS))
        to_agents, to_landmarks = (
            _particles.squared_length(_particles.offsets(state.position, points))
            for points in (state.position, state.landmarks)
        )
        uncovered = tf.sqrt(tf.reduce_min(to_landmarks, axis=1, keepdims=True))
        collides = tf.cast((to_agents < (2 * _RADIUS) ** 2) & ~np.eye(self._agents, dtype=bool), tf.float32)
        # There are as many landmarks as agents, so one sum serves both costs.
        cost = (1 - self._local_ratio) * uncovered + self._local_ratio * collides
        return self._outcome(state, -tf.reduce_sum(cost, axis=-1))

    def observe(self, state: Particles) -> dict[str, Nest]:
        to_agents = _particles.offsets(state.position, state.position)
        is_earlier = np.tri(self._agents, self._agents - 1, -1, dtype=bool)[..., None]
        to_others = tf.where(is_earlier, to_agents[:, :, :-1], to_agents[:, :, 1:])
        to_landmarks = _particles.offsets(state.position, state.landmarks)
        silence = tf.zeros_like(to_others)  # mpe2 keeps room for messages, which these agents never send.
        seen = _particles.joined_observation(state.velocity, state.position, to_landmarks, to_others, silence)
        return self.team.observation({"agent": seen})

    def _looks(self, state: Particles) -> tuple[Discs, Discs]:
        return Discs(_RADIUS, [0.35, 0.35, 0.85]), Discs(0.05, [0.25, 0.25, 0.25])
