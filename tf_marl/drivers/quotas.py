"""Divides episodes among an environment's copies in advance. Taking the first to end would favour short ones."""

import math

import numpy as np

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest

MAX_STEPS = 30_000


def longest_after(length: float) -> int:
    """Returns the steps after which an episode is cut off, where one has ended after `length`."""
    return max(math.ceil(10 * length), 1000)


def task_of_copy(observation: Nest) -> np.ndarray:
    """Returns the task id of each row of a `[batch]` observation, which is 0 without a task set."""
    alive = next(iter(observation["groups"].values()))["alive"]
    return np.asarray(observation.get("task_id", np.zeros(len(alive), np.int32)))


def quotas(tasks: np.ndarray, episodes: int) -> np.ndarray:
    """Divides each task's episodes evenly among its copies."""
    quota = np.zeros(len(tasks), int)
    for task in np.unique(tasks):
        copies = np.flatnonzero(tasks == task)
        quota[copies] = (episodes + np.arange(len(copies))[::-1]) // len(copies)
    return quota


class EndlessEpisode(UsageError):
    @classmethod
    def after(cls, max_steps: int) -> "EndlessEpisode":
        return cls(
            f"An episode had not ended after {max_steps:,} steps. Give the environment a time limit "
            "(`Adapter.time_limit`, for one in Python), or raise `max_steps`."
        )
