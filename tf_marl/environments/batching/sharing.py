"""Refuses copies of an environment that are one simulator underneath."""

from typing import Any

from gymnasium.vector import VectorEnv

from tf_marl._errors import UsageError
from tf_marl.environments.apis.layers import layers


class Simulators:
    """The environment objects that the copies so far are made of."""

    def __init__(self) -> None:
        self._taken: dict[int, Any] = {}

    def claim(self, env: Any) -> None:
        """Records `env` and all that it wraps, and refuses what another copy already has."""
        own = {id(layer): layer for layer in layers(env)}
        for layer in list(own.values()):
            if isinstance(layer, VectorEnv) and isinstance(copies := vars(layer).get("envs"), list):
                inner = Simulators()
                for copy in copies:
                    inner.claim(copy)
                own |= inner._taken
        if shared := [layer for key, layer in own.items() if key in self._taken]:
            raise UsageError(
                "The callable must make a new environment each time, but returned the same one twice"
                + ("" if shared[0] is env else f", a {type(shared[0]).__name__} inside new wrappers")
                + ". All copies would step one simulator. Create it inside the callable."
            )
        self._taken |= own
