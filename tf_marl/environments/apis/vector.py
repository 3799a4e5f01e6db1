"""The api of a Gymnasium vector environment."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.apis.base import Api, Frame, unpacked
from tf_marl.environments.apis.single import lone_frame
from tf_marl.environments.spaces.leaves import mapped


class VectorApi(Api):
    """A Gymnasium vector environment.

    Its copies can only step together. Unless the environment itself spends the next step on a reset, a copy at a
    boundary therefore takes a step that is thrown away, and is then reset alone.
    """

    def __init__(self, env: Any, adapter: Adapter, resets_alone: bool) -> None:
        if any(map(callable, (adapter.action_mask, adapter.state, adapter.alive))):
            raise UsageError("With a vector environment, `action_mask`, `alive` and `state` cannot be functions.")
        super().__init__(env, adapter, {"agent": (env.single_observation_space, env.single_action_space)})
        self.width, self.resets_alone = env.num_envs, resets_alone
        # Vector environments may share one `metadata`, so their own attribute goes first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._method = next((name for name in self._method_names if _copies_have(env, name)), None)
        self._current: list[Frame] = []  # Where each copy stands, which after an automatic reset is not what we gave.

    def can_reset_alone(self) -> bool:
        """Whether `reset_mask` leaves the other copies as they are."""
        if self.width == 1:
            return True
        frames = self.step([self.random_actions(frame) for frame in self.reset([0])])
        before = copy.deepcopy([frame.observations for frame in self._current])
        try:
            result = self.env.reset(seed=self._seed(), options={"reset_mask": np.arange(len(frames)) == 0})
            np.testing.assert_equal([frame.observations for frame in self._frames(*result)][1:], before[1:])
        except (AssertionError, LookupError, NotImplementedError, TypeError, ValueError):
            return False
        return True

    def state(self) -> Any:
        raise NotImplementedError("a vector environment has no global state")

    def _reset(self) -> list[Frame]:
        self._current = self._frames(*unpacked(self.env.reset(seed=self._seed()), "reset"))
        return list(self._current)

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if all(action is None for action in actions):
            return self._reset()
        restart = [row for row, action in enumerate(actions) if action is None and self._current[row].acting]
        space = self.env.single_action_space
        own = [
            self.random_action(frame, "agent") if action is None else action["agent"]
            for action, frame in zip(actions, self._current, strict=True)
        ]
        batch: Any = create_empty_array(space, self.width)
        result = self.env.step(concatenate(space, own, batch))
        observations, rewards, terminated, truncated, info = unpacked(result, "step")
        frames = self._frames(observations, info, rewards, terminated, truncated)
        self._current = list(frames)
        ended = [row for row, frame in enumerate(frames) if not frame.acting]
        for row in ended if self.mode is AutoresetMode.SAME_STEP else ():
            self._current[row] = frames[row]._replace(acting=["agent"])
            final = _entries(info, row)
            if "final_obs" not in final:
                raise UsageError("In the same-step autoreset mode, `info` must hold the last observation, 'final_obs'.")
            last_info = final.get("final_info") or {}
            frames[row] = frames[row]._replace(observations={"agent": final["final_obs"]}, infos={"agent": last_info})
        stuck = ended if self.mode is AutoresetMode.DISABLED else []
        if self.resets_alone and (restart or stuck):
            self._reset_rows([*restart, *stuck])
        for row in restart:
            frames[row] = self._current[row]
        return frames

    def _reset_rows(self, rows: list[int]) -> None:
        mask = np.isin(np.arange(self.width), rows)
        fresh = self._frames(*self.env.reset(seed=self._seed(), options={"reset_mask": mask}))
        for row in rows:
            self._current[row] = fresh[row]

    def _frames(self, observations: Any, info: Any, *outcome: Any) -> list[Frame]:
        observations = copy.deepcopy(observations)  # A reset within the step may overwrite them.
        infos = [
            {key: value for key, value in _entries(info, row).items() if key not in ("final_obs", "final_info")}
            for row in range(self.width)
        ]
        for own, mask in zip(infos, self.env.unwrapped.call(self._method), strict=True) if self._method else ():
            own.setdefault(self.adapter._mask_key, mask)
        return [
            lone_frame(_row(observations, row), own, *[values[row] for values in outcome])
            for row, own in enumerate(infos)
        ]

    def _part_of(self, masks: Any, key: Any) -> Any:
        raise UsageError("A vector environment must give its action masks in the observations or in `info`.")


def _copies_have(env: Any, name: str) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv) and all(
        env.unwrapped.call("has_wrapper_attr", name)
    )


def _entries(info: Any, row: int) -> dict[Any, Any]:
    """One copy's part of a vector environment's `info`, without the fillers that a flag under `_key` marks."""
    if not info or isinstance(info, list):
        return info[row] if info else {}
    entries = {}
    for key, values in info.items():
        is_flag = str(key).startswith("_") and key[1:] in info
        if not is_flag and (f"_{key}" not in info or info[f"_{key}"][row]):
            is_batch = isinstance(values, list | tuple) or np.ndim(values) > 0
            entries[key] = (
                _entries(values, row) if isinstance(values, dict) else _row(values, row) if is_batch else values
            )
    return entries


def _row(batch: Any, row: int) -> Any:
    return mapped(lambda values: values[row], dict(batch) if isinstance(batch, dict) else batch)
