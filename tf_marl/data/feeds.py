"""Feeds a log to an agent: in place of an environment, or through its replay buffer."""

import functools
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError
from tf_marl._runtime.module import Cell, Module
from tf_marl.compilation import Compiled
from tf_marl.data.frames import episodes_by_task, frames_of, with_info
from tf_marl.data.log_file import LogFile
from tf_marl.data.steps import read_steps
from tf_marl.policies import Policy
from tf_marl.replay import ReplayBuffer
from tf_marl.teams import Team
from tf_marl.trajectories import Trajectory

_LOG = logging.getLogger("tf_marl")
_STEPS_AT_ONCE = 256


class LogDriver(Module):
    """Gives rollouts from a log, with an equal block of rows for each task.

    A policy with a memory reads on from one rollout to the next. For any other, each rollout starts at random.
    """

    def __init__(self, log: LogFile, team: Team, policy: Policy, batch_size: int, steps: int, seed: int) -> None:
        super().__init__()
        frames = frames_of(read_steps(log, team, False, _has_memory(policy)), bootstraps=False)
        by_task = _episodes(log, team, frames)
        block = -(-batch_size // len(by_task))
        self.batch_size, self.seeds = block * len(by_task), rng.Stream(seed, "log")
        sizes = np.array([sum(map(len, episodes)) for episodes in by_task])
        order = np.concatenate([episode for episodes in by_task for episode in episodes])
        # Spread over each task's episodes.
        starts = [np.cumsum([0, *map(len, own)])[np.arange(block) * len(own) // block] for own in by_task]
        self.places = tf.Variable(np.concatenate(starts), dtype=tf.int64, trainable=False)
        with self._unnamed():
            self._state = tree.map_structure(Cell, policy.get_initial_state(self.batch_size))
            # Variables, since constants would be compiled into the call.
            self._frames = tree.map_structure(lambda leaf: Cell(leaf[order]), frames)
            self._policy, self._steps = policy, steps
            self._sizes, self._offsets = (np.repeat(x, block)[:, None] for x in (sizes, np.cumsum(sizes) - sizes))

    def run(self) -> Trajectory:
        places = self.places.read_value()
        if not tree.flatten(self._state):
            places = tf.cast(rng.integers([self.batch_size], self.seeds.next(), self._sizes[:, 0]), tf.int64)
        rows = self._offsets + (places[:, None] + tf.range(self._steps + 1, dtype=tf.int64)) % self._sizes
        frames = tree.map_structure(lambda cell: tf.gather(cell.read(), rows), self._frames)
        frames, state = with_info(self._policy, frames, tree.map_structure(Cell.read, self._state))
        tree.map_structure(Cell.assign, self._state, state)
        self.places.assign(places + self._steps)
        return frames

    def _named_state(self) -> Mapping[str, Any]:
        return {"policy_state": tree.map_structure(lambda cell: cell.stored, self._state)}


def fill(buffer: ReplayBuffer, log: LogFile, team: Team, policy: Policy) -> None:
    """Puts a whole log into the buffer, with an equal stretch of a task's frames for each of its environments."""
    frames = frames_of(read_steps(log, team, True, _has_memory(policy)), bootstraps=True)
    by_task = _episodes(log, team, frames)
    block, room = buffer.batch_size // len(by_task), buffer.capacity // buffer.batch_size
    orders = [np.concatenate(episodes) for episodes in by_task]
    # Stretches overlap by a window, so that one can start at every step.
    length = -(-max(map(len, orders)) // block) + buffer.window
    if length > room:
        raise UsageError(
            f"The {log.rows:,} steps of {log.path} do not fit into the replay buffer. Set `ReplayBuffer.capacity` to "
            f"at least {length * buffer.batch_size:,}, or give a shorter log."
        )
    steps = min(_STEPS_AT_ONCE, length - 1)
    times = np.arange(-(-(length - 1) // steps) * steps + 1)
    rows = np.stack([order[(i * len(order) // block + times) % len(order)] for order in orders for i in range(block)])
    annotated, state = Compiled(functools.partial(with_info, policy)), policy.get_initial_state(buffer.batch_size)
    for start, stop in itertools.pairwise(range(0, rows.shape[1], steps)):
        rollout, state = annotated(_taken(frames, rows[:, start : stop + 1]), state)
        buffer.add(rollout)
    _LOG.info("The replay buffer starts with the %s steps of %s.", f"{log.rows:,}", log.path)


def _has_memory(policy: Policy) -> bool:
    return any(leaf.shape.rank for leaf in tree.flatten(policy.policy_state_spec))


def _taken(frames: Trajectory, rows: np.ndarray) -> Trajectory:
    return tree.map_structure(lambda leaf: tf.constant(leaf[rows]), frames)


def _episodes(log: LogFile, team: Team, frames: Trajectory) -> Sequence[Sequence[np.ndarray]]:
    by_task = episodes_by_task(frames, len(team.tasks))
    for task, episodes in zip(team.tasks or [""], by_task, strict=True):
        if not episodes:
            raise UsageError(f"{log.path} holds no step to learn from{f' for the task {task!r}' * bool(task)}.")
    return by_task
