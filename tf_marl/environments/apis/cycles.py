"""Presents an AEC environment that says `is_parallelizable` as a parallel one."""

import collections
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo.utils.conversions import aec_to_parallel, aec_to_parallel_wrapper

from tf_marl._errors import UsageError


def as_parallel(env: Any) -> Any:
    """Returns `env` as a parallel environment. One that PettingZoo converted from that form is only unwrapped."""
    converted = aec_to_parallel(env)
    return Cycles(env) if getattr(converted, "aec_env", None) is env else converted


class Cycles(aec_to_parallel_wrapper):
    """Makes one move of each agent in a step.

    Unlike PettingZoo's converter, it copies observations, since `observe` may reuse an array, and it does not pay
    again the `rewards` that a move has merely left standing.
    """

    _accumulates = False  # Whether `_cumulative_rewards` has ever held a reward. Some environments leave it unused.

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        env = self.aec_env
        env.reset(seed=seed, options=options)
        self.agents = list(env.agents)
        return {key: self._observe(key) for key in env.agents if not self._is_finished(key)}, dict(env.infos)

    def step(self, actions: Mapping[Any, Any]) -> Any:
        env, moved = self.aec_env, set[Any]()
        rewards: dict[Any, Any] = collections.defaultdict(int)
        for mover in env.agents:
            if mover != env.agent_selection:
                raise UsageError(
                    f"The environment says `is_parallelizable`, but selects {env.agent_selection!r} in the turn of "
                    f"{mover!r}. Agents must move in a cycle, and leave only at its end. Or set `Adapter.turns = True`."
                )
            moved.add(mover)
            earned = self._move(actions[mover], moved)
            for key in env.agents:
                rewards[key] += earned.get(key, 0)
        endings, infos = (dict(env.terminations), dict(env.truncations)), dict(env.infos)
        observations = {key: self._observe(key) for key in env.agents}
        while env.agents and self._is_finished(env.agent_selection):
            env.step(None)
        self.agents = env.agents
        return observations, rewards, *endings, infos

    def _move(self, action: Any, moved: set[Any]) -> Mapping[Any, Any]:
        """Makes the selected agent's move, and returns its rewards. `moved` has all who have moved in this cycle."""
        env = self.aec_env
        standing, totals = dict(env.rewards), getattr(env, "_cumulative_rewards", {})
        if_repeated = {key: totals.get(key, 0) + reward for key, reward in standing.items() if reward}
        self._accumulates = self._accumulates or any(totals.values())
        env.step(action)
        rewards = env.rewards
        if not (if_repeated and self._accumulates and rewards == standing):
            return rewards
        # The same rewards count again only if `last()` would give them again. A move may clear its agent's total.
        totals = env._cumulative_rewards
        is_repeated = all(
            _is_close(totals.get(key, 0), total) or (key in moved and _is_close(totals.get(key, 0), rewards[key]))
            for key, total in if_repeated.items()
        )
        return rewards if is_repeated else {}

    def _observe(self, key: Any) -> Any:
        observation = self.aec_env.observe(key)
        return observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation)

    def _is_finished(self, key: Any) -> bool:
        return bool(self.aec_env.terminations[key] or self.aec_env.truncations[key])


def _is_close(value: Any, expected: Any) -> bool:
    return bool(abs(value - expected) <= 1e-6 * abs(expected))
