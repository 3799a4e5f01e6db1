"""Records the rewards of random play, from which a run tells whether agents are opponents."""

import contextlib
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf_marl.environments.apis.base import FIRST, LAST, MID, Api, Frame

_SECONDS = 1.0
_SHARED_REWARDS = 100  # Once all agents have shared this many, and got no other, more play would show nothing.


class PlayedMoves(NamedTuple):
    """The `[moves, agents]` rewards, each move's step type, whether it ended its episode, and whether for good."""

    rewards: np.ndarray
    step_type: np.ndarray
    ends: np.ndarray
    terminates: np.ndarray


class RandomPlay:
    """Follows what each agent earns in the first copy of an environment. For a single agent it does nothing."""

    def __init__(self, api: Api) -> None:
        self._api, self._step_type = api, LAST
        self._frames: Sequence[Frame] = ()
        self._moves = [([0.0] * len(api.agents), LAST, False, False)]
        self._shared, self._differs = 0, False

    def watch(self, frames: Sequence[Frame]) -> None:
        """Takes in the frames of a reset, or of the next step."""
        if len(self._api.agents) < 2:
            return
        self._frames, frame = frames, frames[0]
        if self._step_type != LAST:
            is_own = frame.team_reward is None
            rewards = [float(np.sum(frame.rewards.get(key, 0))) if is_own else 0.0 for key in self._api.agents]
            terminates = frame.is_last and not any(frame.truncations.values())
            self._moves.append((rewards, self._step_type, frame.is_last, terminates))
            self._differs |= len(set(rewards)) > 1
            self._shared += bool(rewards[0]) or not is_own
        self._step_type = LAST if frame.is_last else FIRST if self._step_type == LAST else MID

    def play_on(self, steps: int, progress: Callable[[], None]) -> None:
        """Plays until there are `steps` moves, or for about a second."""
        api, seconds = self._api, list[float]()
        with _global_generators_kept():
            while self._frames and len(self._moves) <= steps and (self._differs or self._shared < _SHARED_REWARDS):
                start = time.perf_counter()
                progress()
                self.watch(api.step([None if x.is_last else api.random_actions(x) for x in self._frames]))
                seconds.append(time.perf_counter() - start)
                # The median, unlike the sum, hardly depends on what else the machine does.
                if seconds[-1] * len(seconds) > _SECONDS and np.median(seconds) * len(seconds) > _SECONDS:
                    return

    def moves(self, agents: Sequence[str]) -> PlayedMoves:
        """Returns what was played, with a column for each of `agents`."""
        names = [agent.name for agent in self._api.agents.values()]
        rewards, *rest = map(np.array, zip(*self._moves, strict=True))
        return PlayedMoves(np.nan_to_num(rewards, posinf=0, neginf=0)[:, list(map(names.index, agents))], *rest)


@contextlib.contextmanager
def _global_generators_kept() -> Iterator[None]:
    """Keeps the number of steps, which depends on the machine, from moving generators that training may use."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
