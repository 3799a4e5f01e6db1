"""The port of a PettingZoo environment."""

from collections.abc import Sequence
from typing import Any

import pettingzoo
from pettingzoo.utils.conversions import aec_to_parallel

from tf_marl._errors import UsageError

from ._options import Adapter
from ._port import Frame, Port, unpacked


class Parallel(Port):
    library = "PettingZoo"

    def __init__(self, env: Any, adapter: Adapter) -> None:
        if not getattr(env, "possible_agents", None):
            raise UsageError("The environment needs `possible_agents`, the list of all agents that can ever appear.")
        pairs = {key: (env.observation_space(key), env.action_space(key)) for key in env.possible_agents}
        super().__init__(env, adapter, pairs)

    def _reset(self) -> list[Frame]:
        observations, infos = unpacked(self.env.reset(seed=self._seed()), "reset")
        acting = [key for key in getattr(self.env, "agents", observations) if key in observations]
        return [Frame(acting, observations, infos or {})]

    def step(self, actions: Sequence[dict[Any, Any] | None]) -> list[Frame]:
        if actions[0] is None:
            return self._reset()
        observations, rewards, terminations, truncations, infos = unpacked(self.env.step(actions[0]), "step")
        acting = [
            key
            for key in getattr(self.env, "agents", observations)
            if key in observations and not (terminations.get(key) or truncations.get(key))
        ]
        return [Frame(acting, observations, infos or {}, rewards, terminations, truncations)]


def as_parallel(env: pettingzoo.AECEnv) -> pettingzoo.ParallelEnv:
    try:
        return aec_to_parallel(env)
    except AssertionError:
        raise UsageError(
            "This PettingZoo AEC environment is turn-based, and here all agents act at once. PettingZoo converts "
            "only those that change once a cycle, and say so with `metadata['is_parallelizable'] = True`."
        ) from None
