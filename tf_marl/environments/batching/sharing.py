"""Refuses copies of an environment that are one simulator underneath."""

from typing import Any

import gymnasium
import pettingzoo

from tf_marl._errors import UsageError
from tf_marl.environments.apis.layers import WRAPPED

_ENVIRONMENTS = gymnasium.Env, gymnasium.vector.VectorEnv, pettingzoo.ParallelEnv, pettingzoo.AECEnv


class Simulators:
    """The environment objects that the copies so far are made of."""

    def __init__(self) -> None:
        self._taken: dict[int, Any] = {}

    def claim(self, env: Any) -> None:
        """Records `env` and all that it wraps, and refuses what another copy already has."""
        own, pending = {}, [env]
        while pending:
            layer = pending.pop()
            if id(layer) in self._taken:
                raise UsageError(
                    "The callable must make a new environment each time, but returned the same one twice"
                    + ("" if layer is env else f", a {type(layer).__name__} inside new wrappers")
                    + ". All copies would step one simulator. Create it inside the callable."
                )
            if id(layer) not in own:
                own[id(layer)] = layer
                pending += _wrapped_by(layer)
        self._taken |= own


def _wrapped_by(layer: Any) -> list[Any]:
    attributes = getattr(layer, "__dict__", {})
    if isinstance(copies := attributes.get("envs"), list) and isinstance(layer, gymnasium.vector.VectorEnv):
        simulators = Simulators()
        for copy in copies:
            simulators.claim(copy)
        return copies
    inner = [attributes.get(name) for name in WRAPPED]
    inner += [layer.unwrapped] if isinstance(layer, _ENVIRONMENTS) else []
    return [found for found in inner if hasattr(found, "step")]
