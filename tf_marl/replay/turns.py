"""Joins the steps between one decision of a team and its next, where agents take turns."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl.nest_utils import Nest
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep, Trajectory


class LearningTeam(NamedTuple):
    """Agents that share one return.

    Attributes:
      agents: Their names.
      gamma: Their discount of each step.
      ends_alone: Whether their return ends when they have all left, and not only with the episode.
    """

    agents: tuple[str, ...]
    gamma: float
    ends_alone: bool


class Decisions(NamedTuple):
    """What an agent says about its decisions, so that whatever feeds it can skip the waits between them.

    Attributes:
      teams: Those who learn.
      burn_in: In replay, the frames at the start of a window that are not trained on.
      spare_frames: In replay, the frames at the end of a window that serve only to reach the teams' next decisions.
    """

    teams: tuple[LearningTeam, ...]
    burn_in: int = 0
    spare_frames: int = 0


class _DiscountSpec(tf.TensorSpec):
    """Carries `Decisions`, so that an agent's `collect_data_spec` is all that a buffer needs."""

    def __init__(self, decisions: Decisions) -> None:
        super().__init__([], tf.float32)
        self.decisions = decisions

    def __eq__(self, other: object) -> bool:
        return tf.TensorSpec.from_spec(self) == other or isinstance(other, _DiscountSpec)

    __hash__ = tf.TensorSpec.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._serialize()

    def _serialize(self) -> tuple[Any, ...]:
        return (self.decisions,)


def with_decisions(spec: Trajectory, decisions: Decisions | None) -> Trajectory:
    """Returns the specs of frames, with `decisions` attached."""
    return spec._replace(discount=_DiscountSpec(decisions)) if decisions else spec


def decisions_of(spec: Trajectory) -> Decisions | None:
    """Returns what `with_decisions` attached, if anything."""
    return getattr(spec.discount, "decisions", None)


class Turns:
    """Reads from frames when each of M teams decides, and what N agents earn in between.

    Attributes:
      team: The `Team` of the frames.
      membership: `[N, M]`, 1 where an agent is in a team.
    """

    def __init__(self, spec: Trajectory, teams: tuple[LearningTeam, ...]) -> None:
        self.team = Team.from_specs(TimeStep(spec.step_type, spec.reward, spec.discount, spec.observation))
        self.membership = np.array([[agent in x.agents for x in teams] for agent in self.team.agents], np.float32)
        self._ends_alone = np.array([x.ends_alone for x in teams])

    def alive(self, frames: Trajectory) -> tf.Tensor:
        """Returns bool `[..., N]`: who is in the episode."""
        return self.team.flags(frames.observation, "alive")

    def decides(self, frames: Trajectory) -> tf.Tensor:
        """Returns bool `[B, T, M]`: whether a member of the team acts."""
        return self._any_member(self.team.flags(frames.observation, "acting")) & ~frames.is_boundary()[..., None]

    def ends_wait(self, frames: Trajectory, was_alive: tf.Tensor) -> tf.Tensor:
        """Returns bool `[B, T, M]`: whether a target ends at the frame, as `Teams.moves` has it.

        Args:
          frames: `[B, T]`.
          was_alive: bool `[B, T, N]`, who was alive one frame earlier.
        """
        alive = self.alive(frames)
        is_cut_off = was_alive & ~alive & ~self.team.flags(frames.observation, "terminated")
        leaves = ~self._any_member(alive) | self._any_member(is_cut_off)
        return self.decides(frames) | frames.is_boundary()[..., None] | (leaves & self._ends_alone)

    def extended(
        self, joined: tuple[tf.Tensor, tf.Tensor], frames: Trajectory, inside: tf.Tensor, gammas: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Adds steps to K joined moves. A target is then `reward + γ * discount * value`, as for one step.

        Args:
          joined: The `[B, K, N]` rewards and `[B, K]` discounts so far. They start from 0 and 1.
          frames: `[B, T]`.
          inside: bool `[B, K, T]`, the steps to add.
          gammas: `[B, K, T]`, γ for each step, but 1 for the first of a move.
        """
        reward, discount = joined
        factors = tf.where(inside, gammas * frames.discount[:, None], 1.0)
        weights = tf.where(inside, discount[..., None] * tf.math.cumprod(factors, -1, exclusive=True) * gammas, 0.0)
        earned = tf.where(self.alive(frames), self.team.join(frames.reward), 0.0)
        return reward + weights @ earned, discount * tf.reduce_prod(factors, axis=-1)

    def credited(self, reward: tf.Tensor, alive: tf.Tensor) -> Nest:
        """Returns joined `[B, K, N]` rewards by group, for moves that start with the agents `alive`.

        An absent agent's reward is never read, so what one earns after it joins goes to its teammates.
        """
        mates = self.membership @ self.membership.T
        late = tf.where(alive, 0.0, reward) @ mates / tf.maximum(tf.cast(alive, tf.float32) @ mates, 1.0)
        return self.team.split(tf.where(alive, reward + late, 0.0))

    def _any_member(self, flags: tf.Tensor) -> tf.Tensor:
        return tf.cast(flags, tf.float32) @ self.membership > 0
