"""Playing whole episodes from fixed seeds, in native and in Python environments."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError
from tf_marl.compilation import Compiled
from tf_marl.environments import NativeEnvironment, PythonEnvironment, _time_steps
from tf_marl.evaluation._player import Player
from tf_marl.nest_utils import Nest
from tf_marl.ops._arrays import all_finite, where, zero_unless
from tf_marl.teams import Team
from tf_marl.trajectories import StepType, TimeStep

# The most copies of a native environment that play at once.
_MOST_COPIES = 1024


class Episodes(NamedTuple):
    """One row for each episode. `returns` has a column for each agent."""

    task: Nest
    returns: Nest
    length: Nest
    success: Nest


class Position(NamedTuple):
    """Where each copy of a native environment stands. One whose episode is over stays at its LAST time step."""

    state: Nest
    time_step: TimeStep
    policy_state: Nest


class NativeGame:
    """Each copy plays exactly one episode in a round, so that short episodes are not favoured."""

    def __init__(self, player: Player, env: NativeEnvironment, episodes: int, max_steps: int) -> None:
        tasks = len(env.team.tasks) or 1
        self._rounds = math.ceil(episodes / max(_MOST_COPIES // tasks, 1))
        self.env = env.with_batch_size(math.ceil(episodes / self._rounds) * tasks)
        self._player, self._max_steps = player, max_steps
        self._compiled_round = Compiled(self._round)

    def play(self, seed: tf.Tensor) -> Episodes:
        rounds = []
        for own_seed in rng.split(seed, self._rounds):
            episodes, time_step = self._compiled_round(own_seed)
            self.env.team.require_finite(time_step)
            if not np.all(time_step.is_last()):
                raise _endless(self._max_steps)
            rounds.append(episodes)
        return tree.map_structure(lambda *leaves: np.concatenate(leaves), *rounds)

    def start(self, seed: tf.Tensor) -> Position:
        state, first = _time_steps.start(self.env, rng.fold_in(seed, 0))
        policy_state = self._player.policy.get_initial_state(self.env.batch_size)
        return Position(state, _time_steps.observed(self.env, state, first), policy_state)

    def move(self, position: Position, seed: tf.Tensor, index: tf.Tensor) -> Position:
        policy_seed, step_seed = rng.split(rng.fold_in(seed, index + 1))
        action, policy_state = self._player.act(position.time_step, position.policy_state, policy_seed)
        outcome = self.env.step(position.state, action, step_seed)
        following = _time_steps.observed(self.env, outcome.state, _time_steps.after(self.env, outcome))
        return where(position.time_step.is_last(), position, Position(outcome.state, following, policy_state))

    def _round(self, seed: tf.Tensor) -> tuple[Episodes, TimeStep]:
        team = self.env.team

        def unfinished(index: tf.Tensor, position: Position, _: Episodes) -> tf.Tensor:
            time_step = position.time_step
            return (index < self._max_steps) & ~tf.reduce_all(time_step.is_last()) & all_finite(time_step)

        def advance(index: tf.Tensor, position: Position, sums: Episodes) -> Nest:
            moved, going = self.move(position, seed, index), ~position.time_step.is_last()
            acted = going[:, None] & team.flags(position.time_step.observation, "alive")
            sums = sums._replace(
                returns=sums.returns + tf.cast(zero_unless(acted, team.join(moved.time_step.reward)), tf.float64),
                length=sums.length + tf.cast(going, tf.int32),
                success=sums.success | moved.time_step.observation.get("success", False),
            )
            return index + 1, moved, sums

        position = self.start(seed)
        sums = tree.map_structure(tf.convert_to_tensor, _unplayed(team, position.time_step))
        _, position, sums = tf.while_loop(unfinished, advance, (tf.constant(0), position, sums))
        return sums, position.time_step


class PythonGame:
    """Each copy has a quota of episodes that is fixed beforehand, so that short episodes are not favoured."""

    def __init__(self, player: Player, env: PythonEnvironment, episodes: int, max_steps: int) -> None:
        self.env, self._player, self._episodes, self._max_steps = env, player, episodes, max_steps
        self._spec = env.time_step_spec()
        self._act = Compiled(self._flat_action)

    def time_steps(self, seed: tf.Tensor) -> Iterator[TimeStep]:
        """From a reset on, without end."""
        time_step = self.env.reset(int(rng.fold_in(seed, 0).numpy().view(np.uint32)[0]))
        state = self._player.policy.get_initial_state(self.env.batch_size)
        index = tf.constant(1)
        while True:
            yield time_step
            action, state, index, finite = self._act(seed, index, state, *map(tf.constant, tree.flatten(time_step)))
            if not finite:
                self.env.team.require_finite(time_step)
            time_step = self.env.step(tree.map_structure(np.asarray, action))

    def play(self, seed: tf.Tensor) -> Episodes:
        team, time_steps = self.env.team, self.time_steps(seed)
        first = next(time_steps)
        running, ended = _unplayed(team, first), []
        quota = _quotas(running.task, self._episodes)
        for before, after in itertools.pairwise(itertools.chain([first], time_steps)):
            moved = before.step_type != StepType.LAST
            alive = np.concatenate([before.observation["groups"][name]["alive"] for name in team.groups], axis=1)
            reward = np.concatenate([after.reward[name] for name in team.groups], axis=1)
            running = running._replace(
                returns=np.where(moved[:, None], running.returns + np.where(alive, reward, 0), 0),
                length=moved * (running.length + 1),
                success=(moved & running.success) | after.observation.get("success", False),
            )
            counted = (after.step_type == StepType.LAST) & (quota > 0)
            if counted.any():
                ended.append(Episodes(*(leaf[counted] for leaf in running)))
                quota -= counted
            if not quota.any():
                team.require_finite(after)
                break
            if np.any((running.length >= self._max_steps) & (quota > 0) & ~counted):
                raise _endless(self._max_steps)
        return tree.map_structure(lambda *leaves: np.concatenate(leaves), *ended)

    def _flat_action(self, seed: tf.Tensor, index: tf.Tensor, state: Nest, *leaves: tf.Tensor) -> Nest:
        time_step = tree.unflatten_as(self._spec, leaves)
        return *self._player.act(time_step, state, rng.fold_in(seed, index)), index + 1, all_finite(time_step)


def _unplayed(team: Team, first: TimeStep) -> Episodes:
    size = first.step_type.shape[0]
    return Episodes(
        task=first.observation["task_id"] if team.tasks else np.zeros(size, np.int32),
        returns=np.zeros([size, len(team.agents)]),
        length=np.zeros(size, np.int32),
        success=first.observation["success"] if team.reports_success else np.zeros(size, bool),
    )


def _quotas(task_of_copy: np.ndarray, episodes: int) -> np.ndarray:
    """Each task's episodes, dealt out evenly among its copies."""
    quota = np.zeros(len(task_of_copy), int)
    for task in np.unique(task_of_copy):
        copies = np.flatnonzero(task_of_copy == task)
        quota[copies] = (episodes + np.arange(len(copies))[::-1]) // len(copies)
    return quota


def _endless(max_steps: int) -> UsageError:
    return UsageError(
        f"An episode had not ended after {max_steps:,} steps. Give the environment a time limit "
        "(`Adapter.time_limit`, for one in Python), or raise `max_steps`."
    )
