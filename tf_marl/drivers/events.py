"""Counts the episodes in which an event did not happen."""

from collections.abc import Mapping

import numpy as np


class Events:
    """Follows the keys that `info` has only ever given as 1 or `True`. An episode without such a key counts as 0.

    Any other number is averaged over the episodes that give it, as a time to the goal should be.
    """

    def __init__(self, tasks: int) -> None:
        self._tasks = tasks
        self._is_event: dict[tuple[str, int], bool] = {}

    def filled(self, info: Mapping[str, np.ndarray], ends: np.ndarray) -> dict[str, np.ndarray]:
        """Returns `info` with those zeros. Its tables, like `ends`, have a block of rows for each task."""
        keys = dict.fromkeys([*info, *(key for (key, _), is_event in self._is_event.items() if is_event)])
        tables = {key: np.array(info.get(key, np.full(ends.shape, np.nan)), float) for key in keys}
        for key, table in tables.items():
            for task, (block, ended) in enumerate(zip(*(np.split(x, self._tasks) for x in (table, ends)), strict=True)):
                if (given := block[np.isfinite(block)]).size:
                    self._is_event[key, task] = self._is_event.get((key, task), True) and bool(np.all(given == 1))
                if self._is_event.get((key, task)):
                    block[ended & np.isnan(block)] = 0
        return tables
