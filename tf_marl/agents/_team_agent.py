"""What all the shipped agents share: the team layout, and defaults under gin scopes."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import gin
import tensorflow as tf
import tree

from tf_marl import ops, rng, trajectories
from tf_marl._errors import UsageError
from tf_marl.agents._agent import Agent, as_experience
from tf_marl.agents._objective import Credit, Objective
from tf_marl.data_converter import AsTrajectory, DataContext
from tf_marl.nest_utils import Nest
from tf_marl.ops._arrays import time_slice
from tf_marl.ops._loops import Stats
from tf_marl.policies import ActorPolicy, GreedyPolicy, Policy
from tf_marl.trajectories import Trajectory, Transition

Settings = TypeVar("Settings")


class TeamAgent(Agent):
    """An agent whose team acts through an `ActorPolicy`. Transitions reach its hooks as trajectories."""

    def __init__(
        self,
        actors: ActorPolicy,
        collect_policy: Policy,
        objective: Objective,
        seed: int,
        train_sequence_length: int | None = None,
    ) -> None:
        policy = GreedyPolicy(actors)
        super().__init__(actors.time_step_spec, actors.action_spec, policy, collect_policy, train_sequence_length)
        self._actors, self._team = actors, actors.networks.team
        self._credit = Credit(self._team, objective)
        self._seeds = rng.Stream(seed, "agent")

    def _conform(self, experience: Nest) -> Trajectory:
        return as_frames(experience, self.data_context, self.train_sequence_length)

    def _explain_non_finite(self, experience: Trajectory) -> None:
        self._team.require_finite(experience)

    def _team_means(self, by_group: Mapping[str, tuple[tf.Tensor, Stats]], weights: tf.Tensor) -> Stats:
        """The mean `loss` and statistics, from each group's `[B, T, n]` results of a loss function."""
        results = [by_group[name] for name in self._team.groups]
        return means(tree.map_structure(lambda *parts: tf.concat(parts, axis=-1), *results), weights)


def means(result: tuple[tf.Tensor, Stats], weights: tf.Tensor) -> Stats:
    """The mean `loss` and statistics, from what a loss function returns."""
    losses, stats = result
    counted = tf.not_equal(weights, 0)
    return {"loss": ops.masked_mean(losses, weights)} | {key: ops.masked_mean(x, counted) for key, x in stats.items()}


def as_frames(experience: Nest, context: DataContext, length: int | None = None) -> Trajectory:
    """Validated experience as a trajectory with at least one move."""
    experience = as_experience(experience, context, length)
    if isinstance(experience, Transition):
        experience = AsTrajectory(context, length)(_frames(experience))
    shape = experience.step_type.shape
    if not shape.is_fully_defined() or shape[0] < 1 or shape[1] < 2:
        raise ValueError(f"experience: expected a static shape of at least [1, 2] frames, got {shape}")
    return experience


def or_default(given: Settings | None, kind: Callable[[], Settings], scope: str | None = None) -> Settings:
    """`given`, or else the default, which takes gin's bindings for `scope`, such as `critic/Mlp.hidden`."""
    if given is None:
        with gin.config_scope(scope or gin.current_scope()):
            return kind()
    if isinstance(kind, type) and not isinstance(given, kind):
        raise UsageError(f"Expected a {kind.__name__}, such as {kind.__name__}(), got {given!r}.")
    return given


def _frames(transition: Transition) -> Trajectory:
    """The moves as frames, and after them one more with the last observation."""
    if transition.time_step.step_type.shape.rank == 1:
        transition = tree.map_structure(lambda leaf: leaf[:, None], transition)
    frames = trajectories.from_transition(*transition)
    _, action_step, then = time_slice(transition, -1, None)
    # This frame's move is never learned from.
    last = trajectories.from_transition(then, action_step, then)
    return tree.map_structure(lambda *parts: tf.concat(parts, axis=1), frames, last)
