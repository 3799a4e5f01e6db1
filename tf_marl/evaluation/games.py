"""Plays whole episodes from fixed seeds, in native and in Python environments."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl.compilation import Compiled
from tf_marl.drivers.acting import reset_seed
from tf_marl.drivers.native import World, new_world, play_frame
from tf_marl.drivers.python_rollouts import Stepper
from tf_marl.drivers.quotas import quotas, task_of_copy
from tf_marl.environments import NativeEnvironment, PythonEnvironment
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.environments.native import time_steps
from tf_marl.environments.native.info import native_info
from tf_marl.evaluation.marked_actions import MarkedActions
from tf_marl.nest_utils import Nest
from tf_marl.ops import zero_unless
from tf_marl.ops.arrays import all_finite
from tf_marl.policies import Policy
from tf_marl.teams import require_finite_costs
from tf_marl.trajectories import StepType, TimeStep, Trajectory

# The most copies of a native environment that play at once.
_MOST_COPIES = 1024


class Played(NamedTuple):
    """The results of some episodes, with one row for each.

    Attributes:
      returns: Has a column for each agent.
      fingerprint: A weighted sum of all that was seen and done, which tells one game from another.
      unfinished: Whether `max_steps` cut the episode off.
      truncated: Whether that or a time limit ended it, so that more could have been earned.
      info: The environment's own numbers, with NaN for an episode that gave none.
    """

    task: Nest
    returns: Nest
    length: Nest
    success: Nest
    fingerprint: Nest
    unfinished: Nest
    truncated: Nest
    info: Nest = ()


class NativeGame:
    """Plays episodes in a native environment.

    Each copy plays exactly one in a round, so that short episodes are not favoured.
    """

    def __init__(self, policy: Policy, env: NativeEnvironment, episodes: int, max_steps: int) -> None:
        tasks = len(env.team.tasks) or 1
        self._per_round = math.ceil(episodes / math.ceil(episodes / max(_MOST_COPIES // tasks, 1)))
        self._env = env.with_batch_size(self._per_round * tasks)
        self._policy, self.episodes, self.max_steps = policy, episodes, max_steps
        self._compiled_round, self.marks = Compiled(self._round), MarkedActions(env.team)

    def play(self, seed: tf.Tensor) -> Played:
        rounds = []
        for own_seed in rng.split(seed, math.ceil(self.episodes / self._per_round)):
            played, latest, marked = self._compiled_round(own_seed, tf.constant(self.max_steps))
            require_finite_costs(latest, self._env._cost_keys)
            self._env.team.require_finite(latest)
            self.marks.report(marked)
            rounds.append(played)
        return tree.map_structure(lambda *leaves: np.concatenate(leaves), *rounds)

    def pictures(self, seed: tf.Tensor) -> Iterator[np.ndarray | None]:
        """Yields the pictures of the first copy's first episode."""
        move, world = Compiled(self._move), new_world(self._env, self._policy, rng.fold_in(seed, 0))
        for index in itertools.count():
            yield self._env.render(world.state)
            if world.time_step.is_last()[0]:
                return
            frame, world = move(world, seed, tf.constant(index), tf.constant(self.max_steps))
            self.marks.report(self.marks.found(frame.observation, frame.action)[:1])

    def _move(self, world: World, seed: tf.Tensor, index: tf.Tensor, max_steps: tf.Tensor) -> tuple[Trajectory, World]:
        """Plays one frame. A copy whose episode is over, or has lasted `max_steps`, stays where it is."""
        moves = ~world.time_step.is_last() & (index < max_steps)
        return play_frame(self._env, self._policy, world, rng.fold_in(seed, index + 1), moves, self.marks.replaced)

    def _round(self, seed: tf.Tensor, max_steps: tf.Tensor) -> tuple[Played, TimeStep, tf.Tensor]:
        """Plays one episode in each copy, and stops early at a NaN.

        Returns:
          The results, the latest time step, and whether each agent has given a mark, as `[batch, agents]`.
        """
        team = self._env.team

        def unfinished(index: tf.Tensor, world: World, latest: TimeStep, *_: Nest) -> tf.Tensor:
            return (index <= max_steps) & ~tf.reduce_all(latest.is_last()) & all_finite(latest)

        def advance(index: tf.Tensor, world: World, _: TimeStep, sums: Played, marked: tf.Tensor) -> Nest:
            frame, world = self._move(world, seed, index, max_steps)
            going = ~frame.is_boundary() & (index < max_steps)
            earned = zero_unless(team.flags(frame.observation, "alive"), team.join(frame.reward))
            sums = sums._replace(
                returns=sums.returns + tf.cast(earned, tf.float64),
                length=sums.length + tf.cast(going, tf.int32),
                success=sums.success | frame.observation.get("success", False),
                fingerprint=tf.where(going, _add_to_fingerprint(sums.fingerprint, frame), sums.fingerprint),
            )
            marked |= going[:, None] & self.marks.found(frame.observation, frame.action)
            latest = TimeStep(frame.step_type, frame.reward, frame.discount, frame.observation)
            return index + 1, world, latest, sums, marked

        world = new_world(self._env, self._policy, rng.fold_in(seed, 0))
        first = time_steps.observed(self._env, world.state, world.time_step)
        sums = tree.map_structure(tf.convert_to_tensor, _unplayed(first, len(team.agents)))
        start = tf.constant(0), world, first, sums, tf.zeros_like(sums.returns, tf.bool)
        _, world, latest, sums, marked = tf.while_loop(unfinished, advance, start)
        sums = sums._replace(unfinished=~latest.is_last(), truncated=world.time_step.discount > 0)
        return sums._replace(info=native_info(self._env, world.state)), latest, marked


class PythonGame:
    """Plays episodes in a Python environment.

    Each copy has a quota that is fixed beforehand, so that short episodes are not favoured.

    An adapted environment seeds each episode by its number. Any other plays on from one `reset`.
    """

    def __init__(self, policy: Policy, env: PythonEnvironment, episodes: int, max_steps: int) -> None:
        self._env, self.episodes, self.max_steps, self.marks = env, episodes, max_steps, MarkedActions(env.team)
        self._stepper = Stepper(env, policy, self.marks.screened)
        self._scripts = env.scripts if isinstance(env, Adapted) else {}
        self._unfinished = np.zeros(env.batch_size, bool)  # Of the episodes that the latest move ended.
        self._numbers: list[list[int]] = []  # Of each copy's episodes.

    def moves(self, seed: tf.Tensor) -> Iterator[tuple[Trajectory, TimeStep, np.ndarray]]:
        """Yields each frame, the time step that it led to, and which copies took a step of an episode that counts."""
        env, stepper = self._env, self._stepper
        owed = self._start(seed)
        while True:
            length, overrun = np.zeros_like(owed), np.zeros(len(owed), bool)
            for frame in stepper.frames(seed):
                counts = (frame.step_type != StepType.LAST) & (owed > 0) & ~overrun
                ends, length = frame.next_step_type == StepType.LAST, counts * (length + 1)
                cut = ~ends & (length >= self.max_steps)
                self._unfinished = env.unfinished if isinstance(env, Adapted) else cut
                if cut.any():
                    frame = frame._replace(next_step_type=np.where(cut, StepType.LAST, frame.next_step_type))
                yield frame, stepper.time_step, counts
                owed, overrun = owed - (counts & (ends | cut)), (overrun | cut) & ~ends
                if not np.any((owed > 0) & ~overrun):
                    break
            env.team.require_finite(stepper.time_step)
            if not owed.any():
                return
            seed = rng.fold_in(seed, 0)
            stepper.reset(seed)  # The copies that still owe episodes are all in one that does not end.

    def play(self, seed: tf.Tensor) -> Played:
        team, ended, infos, copies = self._env.team, [], [], []
        running = None
        for frame, following, counts in self.moves(seed):
            running = running or _unplayed(following, len(team.agents))
            alive = np.concatenate([frame.observation["groups"][name]["alive"] for name in team.groups], axis=1)
            reward = np.concatenate([frame.reward[name] for name in team.groups], axis=1)
            flagged = frame.observation.get("success", False) | following.observation.get("success", False)
            # A script's own actions never reach the frame, which holds arbitrary ones in their place.
            shown = frame._replace(action=()) if self._scripts else frame
            continues = counts & (frame.step_type != StepType.FIRST)
            running = running._replace(
                returns=np.where(continues[:, None], running.returns, 0) + np.where(alive, reward, 0),
                length=continues * running.length + 1,
                success=(continues & running.success) | flagged,
                fingerprint=_add_to_fingerprint(np.where(continues, running.fingerprint, 0), shown),
                unfinished=self._unfinished,
                truncated=following.discount > 0,
            )
            if (over := counts & (frame.next_step_type == StepType.LAST)).any():
                ended.append(Played(*(leaf[over] for leaf in running[:-1])))
                info, has_info = self._env.info(), following.step_type == StepType.LAST
                copies += (rows := np.flatnonzero(over).tolist())
                infos += [{key: values[copy] for key, values in info.items() if has_info[copy]} for copy in rows]
        keys = dict.fromkeys(key for info in infos for key in info)
        played = tree.map_structure(lambda *leaves: np.concatenate(leaves), *ended)
        played = played._replace(info={key: np.array([info.get(key, np.nan) for info in infos]) for key in keys})
        numbers = list(map(iter, self._numbers))
        order = np.argsort([next(numbers[copy]) for copy in copies], kind="stable")
        return tree.map_structure(lambda leaf: leaf[order], played)

    def pictures(self, seed: tf.Tensor) -> Iterator[np.ndarray | None]:
        """Yields the pictures of the first copy's first episode."""
        self._start(seed)
        yield self._env.render()
        for frame in self._stepper.frames(seed):
            yield self._env.render()
            if frame.next_step_type[0] == StepType.LAST:
                return

    def _start(self, seed: tf.Tensor) -> np.ndarray:
        """Starts the first episodes, and returns how many each copy is to play."""
        if isinstance(self._env, Adapted):
            self._env.script(self._scripts)  # Another game may have set its own since.
            first, self._numbers = self._env.start_episodes(reset_seed(seed), self.episodes, self.max_steps)
            self._stepper.start(first)
            return np.array([len(own) for own in self._numbers])
        self._stepper.reset(seed)
        owed = quotas(task_of_copy(self._stepper.time_step.observation), self.episodes)
        self._numbers = [own.tolist() for own in np.split(np.arange(owed.sum()), np.cumsum(owed)[:-1])]
        return owed


def _unplayed(time_step: TimeStep, agents: int) -> Played:
    size = time_step.step_type.shape[0]
    task, flags = time_step.observation.get("task_id", np.zeros(size, np.int32)), np.zeros(size, bool)
    return Played(task, np.zeros([size, agents]), np.zeros(size, np.int32), flags, np.zeros(size), flags, flags)


def _add_to_fingerprint(fingerprint: Any, frame: Trajectory) -> Any:
    """Adds a frame, of tensors or of arrays, to `fingerprint`. The factor makes the order of the frames matter."""
    total = 0.999 * fingerprint
    for index, leaf in enumerate(tree.flatten((frame.observation, frame.action, frame.reward))):
        shape = [leaf.shape[0], math.prod(leaf.shape[1:])]
        weights = 2 + np.sin(index + np.arange(shape[1]))
        if tf.is_tensor(leaf):
            total += tf.reduce_sum(tf.cast(tf.reshape(leaf, shape), tf.float64) * weights, axis=1)
        else:
            total = total + leaf.reshape(shape) @ weights
    return total
