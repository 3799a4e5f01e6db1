"""The base of agents that learn in the team layout."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

import keras
import tensorflow as tf
import tree

from tf_marl import rng, trajectories
from tf_marl.agents._parts._actors import Actors
from tf_marl.agents._parts._agent import Agent, as_experience
from tf_marl.agents._parts._recording import counting, recording
from tf_marl.agents._parts._teams import Objective, Teams
from tf_marl.agents._parts._windows import Windows
from tf_marl.agents.opposition import KNOWN_SIDES, LoopCheck
from tf_marl.data_converter import AsTrajectory, DataContext
from tf_marl.nest_utils import Nest
from tf_marl.networks import TeamNetworks
from tf_marl.ops import time_slice
from tf_marl.optim.schedules import clock_for, part_of
from tf_marl.policies import EpsilonGreedyPolicy, GreedyPolicy, HeldActions, Policy
from tf_marl.policies.solo import SoloPolicy, as_team
from tf_marl.replay.turns import Decisions
from tf_marl.settings import or_default
from tf_marl.teams import in_team_layout
from tf_marl.trajectories import Trajectory, Transition

Epsilon: TypeAlias = float | Callable[[tf.Tensor], tf.Tensor]
"""The chance of a random action: a number, or a function of the calls of `train`, such as a schedule."""


class TeamAgent(Agent):
    """An agent whose team acts through `Actors`. Its `_train` gets a `Trajectory`, also when `train` got transitions.

    Given one agent's plain specs, its policies and `train` take those, and `_train` gets a team of one.

    Args:
      actors: The `Actors`. Their policy collects, and their greedy policy is served.
      objective: The discount and the teams.
      critic: A critic's networks. If they have a memory, the collect policy records its states.
      windows: For an agent that learns from replay, how it reads a sample.
      epsilon: The chance of a random action in collection: a number, or a function of the calls of `train`.
      exploration: A search for sparse rewards, in collection.
      counts_steps: Whether the collect policy records the step of the episode, for `StepMoments`.
      seed: Seeds `seeds` and the exploration.

    Attributes:
      actors: As given.
      objective: As given.
      windows: As given.
      teams: The objective's `Teams`.
      seeds: A `rng.Stream`, for the draws in `_train`.
      trained_steps: How many steps of each replayed window are trained on.
    """

    _reads_rewards = True

    def __init__(
        self,
        actors: Actors,
        objective: Objective | None = None,
        *,
        critic: TeamNetworks | None = None,
        windows: Windows | None = None,
        epsilon: Epsilon | None = None,
        exploration: HeldActions | None = None,
        counts_steps: bool = False,
        seed: int = 0,
    ) -> None:
        policy, clock = actors.policy, actors.clock
        collect: Policy = policy
        now = clock_for(epsilon, clock)
        if epsilon is not None:
            collect = EpsilonGreedyPolicy(policy, (lambda: epsilon(now)) if callable(epsilon) else epsilon, seed=seed)
        if exploration is not None:
            collect = or_default(exploration, HeldActions)(collect, clock, seed)
        collect = recording(collect, critic, seed) if critic else collect
        collect = counting(collect, seed) if counts_steps or (windows and windows.time_moments) else collect
        if windows or exploration or callable(epsilon):
            collect.train_step_counter = clock  # So that whoever copies its variables gets the present ε too.
            with collect._unnamed():
                collect._epsilon_clock = now
        specs, frames, served = actors._given_specs, windows.frames if windows else None, cast(Policy, policy)
        if not in_team_layout(specs[0]):
            served, collect = SoloPolicy(policy, *specs), SoloPolicy(collect, *specs)
        super().__init__(*specs, GreedyPolicy(served), collect, frames, train_step_counter=clock)
        self.objective = or_default(objective, Objective)
        self.teams, self.seeds = Teams(actors.team, self.objective), rng.Stream(seed, "agent")
        if across := actors.networks.across:
            across.team_of[:] = self.teams.team_of
        self.trained_steps = windows.trained_steps if windows else 1
        if windows:
            self.windows = windows
        with self._unnamed():
            self.actors = actors
            is_unwatched = self._reads_rewards and self.teams.is_assumed and KNOWN_SIDES.get() is None
            has_partners = is_unwatched and len(actors.team.agents) > 1
            self._check = LoopCheck(actors.team, is_replayed=bool(windows)) if has_partners else None

    def _inspect(self, experience: Trajectory) -> None:
        if self._check:
            self._check(experience, int(self.train_step_counter))

    def _decisions(self) -> Decisions | None:
        if not self.actors.team.takes_turns:
            return None
        if windows := getattr(self, "windows", None):
            return Decisions(self.teams._learning_teams(), windows._burn_in, windows._spare_frames)
        return Decisions(self.teams._learning_teams()) if self.objective.carry_decisions else None

    def _counted_by(self, statistic: str) -> str:
        return self.actors._counted_by.get(statistic) or super()._counted_by(statistic)

    def _named_state(self) -> Mapping[str, Any]:
        return {**super()._named_state(), "actor": self.actors}

    def _conform(self, experience: Nest) -> Trajectory:
        return as_frames(experience, self.data_context, self.train_sequence_length)

    def _explain_non_finite(self, experience: Trajectory) -> None:
        self.actors.team.require_finite(experience)


def annealed(steps: int, end: float, share: float = 1.0) -> Epsilon:
    """Returns an ε that falls in a line from 1 to `end` over the first `share` of `steps` updates."""
    return keras.optimizers.schedules.PolynomialDecay(1.0, part_of(steps, share), end)


def as_frames(experience: Nest, context: DataContext, length: int | None = None) -> Trajectory:
    """Returns `experience` as a validated trajectory in the team layout, with at least one move."""
    experience = as_experience(experience, context, length)
    if isinstance(experience, Transition):
        experience = AsTrajectory(context, length)(_frames(experience))
    shape = experience.step_type.shape
    if not shape.is_fully_defined() or shape[0] < 1 or shape[1] < 2:
        raise ValueError(f"experience: expected a static shape of at least [1, 2] frames, got {shape}")
    return experience if in_team_layout(context.time_step_spec) else as_team(experience)


def _frames(transition: Transition) -> Trajectory:
    """Converts transitions to frames, and appends a frame that holds the last observation."""
    if transition.time_step.step_type.shape.rank == 1:
        transition = tree.map_structure(lambda leaf: leaf[:, None], transition)
    frames = trajectories.from_transition(*transition)
    _, action_step, then = time_slice(transition, -1, None)
    # This frame's move is never learned from.
    last = trajectories.from_transition(then, action_step, then)
    return tree.map_structure(lambda *parts: tf.concat(parts, axis=1), frames, last)
