"""Steps a vector environment by whole arrays, so that only the rows at an episode's edge cost a Python call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from tf_marl.environments.apis.base import MID, Api, unpacked
from tf_marl.environments.apis.vector import VectorApi
from tf_marl.environments.batching.row_writer import LONG_EPISODE, RowWriter
from tf_marl.environments.spaces.leaves import Leaf
from tf_marl.environments.survey.layout import Layout
from tf_marl.nest_utils import Nest

_NO_STEPS = -1  # Of a row between two episodes.


def suits(api: Api, layout: Layout, arrays: Nest) -> bool:
    """Returns whether a step in mid-episode brings nothing but one array of observations and one of rewards."""
    # The copies of these two are Python environments, which may each change their spaces.
    if not isinstance(api, VectorApi) or isinstance(api.env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return False
    agent, adapter = api.agents["agent"], api.adapter
    return (
        api.mode is AutoresetMode.NEXT_STEP
        and all(
            isinstance(x, Leaf) and x.kind in (spaces.Box, spaces.Discrete) for x in (agent.observation, agent.action)
        )
        and not (layout.masked or layout.takes_turns or arrays["observation"].keys() - {"groups", "task_id"})
        and adapter.time_limit is None
        and adapter.alive is None
        and set(adapter._reductions.values()) <= {"last"}
    )


class Block:
    """Writes the ordinary steps of a vector environment's rows, and leaves the others to their `RowWriter`s.

    Args:
      row: The first of the environment's rows in `arrays`.
    """

    def __init__(self, api: Api, writers: Sequence[RowWriter], arrays: Nest, row: int) -> None:
        assert isinstance(api, VectorApi)
        rows, (group,) = np.s_[row : row + api.width], arrays["action"]
        self._api, self._writers, self._row = api, writers, row
        self._action, self._reward = arrays["action"][group][rows, 0], arrays["reward"][group][rows, 0]
        self._observation = arrays["observation"]["groups"][group]["observation"][rows, 0]
        self._step_type = arrays["step_type"][rows]
        self._steps = np.array([_NO_STEPS if x.steps is None else x.steps for x in writers])
        self._previous: Any = None
        self._keys: list[Any] | None = None

    def step(self, numbers: dict[int, Mapping[str, float]]) -> None:
        """Takes a step, and adds to `numbers` those of each row whose episode it ends."""
        api, space = self._api, self._api.env.single_action_space
        actions = api.agents["agent"].action.restored(self._action).reshape(api.width, *space.shape)
        observations, rewards, terminated, truncated, info = unpacked(api.env.step(actions), "step")
        keys, result = _given_for_all(info), (np.array(observations), _copied(info), rewards, terminated, truncated)
        special = np.logical_or(terminated, truncated) | (self._steps == _NO_STEPS) | (self._steps + 1 == LONG_EPISODE)
        if keys is not None and keys == self._keys and self._fit(result[0], rewards):
            self._observation[...], self._reward[...], self._step_type[...] = observations, rewards, MID
        else:
            special[:] = True
        for at in np.flatnonzero(special).tolist():
            writer = self._caught_up(at)
            if writer.record(api.stand_at(at, *result)) and (own := writer.numbers.result()):
                numbers[self._row + at] = own
            self._steps[at] = _NO_STEPS if writer.steps is None else writer.steps
        self._steps[~special] += 1
        self._previous, self._keys = result[:2], keys

    def hand_over(self) -> None:
        """Brings every writer up to date, so that it can go on by itself."""
        for at in range(self._api.width):
            self._caught_up(at)

    def _fit(self, observations: np.ndarray, rewards: Any) -> bool:
        target = self._observation
        is_exact = observations.dtype == target.dtype or target.dtype == np.float32
        return is_exact and observations.shape == target.shape and np.shape(rewards) == self._reward.shape

    def _caught_up(self, at: int) -> RowWriter:
        writer = self._writers[at]
        if writer.steps is not None and writer.steps < self._steps[at]:
            writer.skip_to(int(self._steps[at]), self._api.stand_at(at, *self._previous))
        return writer


def _given_for_all(info: Any) -> list[Any] | None:
    """Returns the nested keys of `info`, or `None` unless every row has a value under each."""
    if not isinstance(info, dict):
        return None
    keys: list[Any] = []
    for key, values in info.items():
        inner = _given_for_all(values) if isinstance(values, dict) else [] if _is_whole(key, values) else None
        if inner is None:
            return None
        keys.append((key, inner))
    return keys


def _is_whole(key: Any, values: Any) -> bool:
    """Returns whether an entry of `info` has a number for every row. A NaN, or a false flag under `_key`, is a gap."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return False
    return bool(values.all() if str(key).startswith("_") else values.dtype.kind != "f" or np.isfinite(values).all())


def _copied(info: Any) -> Any:
    """Copies dicts and arrays, which the environment may reuse."""
    if isinstance(info, dict):
        return {key: _copied(values) for key, values in info.items()}
    return info.copy() if isinstance(info, np.ndarray) else info
