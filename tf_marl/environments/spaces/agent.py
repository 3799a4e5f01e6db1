"""One agent's spaces, and its actions between their stored form and the environment's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tree
from gymnasium import spaces

from tf_marl._errors import UsageError
from tf_marl.environments._options import Adapter
from tf_marl.environments.spaces.leaves import Leaf, at_path, choices
from tf_marl.environments.spaces.masks import mask_order, sorting
from tf_marl.environments.spaces.reader import SpaceReader
from tf_marl.nest_utils import Nest, path_name


class AgentSpaces:
    """One agent's spaces, with the mask taken out of the observation.

    Attributes:
      declares_mask: Whether the observation's space has the mask.
      declares_flags: Whether that space allows the mask no value above 1.
      mask_order: As in `Group`.
      mask_sorting: The index that turns the environment's flat mask into a time step's.
    """

    def __init__(
        self, name: str, observation_space: Any, action_space: Any, adapter: Adapter, reader: SpaceReader
    ) -> None:
        self.name, owner, mask_key = name, f"Agent {name!r}: ", adapter._mask_key
        self.action = reader.leaves(action_space, "action", owner)
        self.mask_size = int(choices(self.action).sum())
        self.mask_order = mask_order(self.action) if adapter.search_masks else ()
        self.mask_sorting = sorting(self.action) if self.mask_order else slice(None)
        declared = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        self.declares_mask = bool(self.mask_size) and mask_key in declared
        self.declares_flags = self.declares_mask and _holds_flags(declared[str(mask_key)])
        if self.declares_mask:
            rest = {key: space for key, space in declared.items() if key != mask_key}
            if list(rest) == ["observation"]:
                observation_space = rest["observation"]
            elif rest:
                observation_space = spaces.Dict(list(rest.items()))
        self.entities = getattr(observation_space, "entities", ())
        self._is_wrapped = self.declares_mask and set(declared) == {mask_key, "observation"}
        self._may_be_wrapped = "observation" not in declared
        self.observation = reader.leaves(observation_space, "observation", owner)

    def unwrapped(self, returned: Any) -> Any:
        """Returns the observation without the dict in which PettingZoo pairs it with a mask, declared or not."""
        wrapped = self._is_wrapped or self._may_be_wrapped
        return returned.get("observation", returned) if wrapped and isinstance(returned, Mapping) else returned

    def restored(self, stored: Nest, action: Nest = None) -> Nest:
        """Converts a stored action to the form that the environment takes."""
        action = self.action if action is None else action
        if isinstance(action, Leaf):
            return action.low.dtype.type(stored.item()) if action.kind is spaces.Discrete else action.restored(stored)
        if isinstance(action, dict):
            return {key: self.restored(stored[key], inner) for key, inner in action.items()}
        return tuple(map(self.restored, stored, action))

    def store(self, given: Any, stored: Nest, mask: np.ndarray | None) -> None:
        """Writes the action that a user's function chose into `stored`, and refuses an illegal one."""
        start = 0
        for path, leaf in tree.flatten_with_path(self.action):
            label = f"The {path_name('action', path)} for agent {self.name!r}"
            try:
                value = np.asarray(at_path(given, path), float).reshape(leaf.shape)
            except (LookupError, TypeError, ValueError):
                raise UsageError(f"{label} must be numbers of shape {list(leaf.shape)}, got {given!r}.") from None
            nearest = np.clip(value if leaf.dtype is np.float32 else value.round(), leaf.low, leaf.high)
            if not (np.isfinite(value).all() and np.allclose(value, nearest, rtol=1e-6)):
                raise UsageError(f"{label} is outside its space, {leaf}: got {at_path(given, path)!r}.")
            at_path(stored, path)[...] = nearest
            if mask is not None and (counts := leaf.choices).size:
                places = start + np.cumsum(counts) - counts + np.ravel(nearest - leaf.low).astype(int)
                if not mask[places].all():
                    flags = mask[start : start + counts.sum()].astype(int).tolist()
                    raise UsageError(f"{label} is forbidden by its mask, {flags}: got {at_path(given, path)!r}.")
                start += counts.sum()


def _holds_flags(space: Any) -> bool:
    return isinstance(space, spaces.MultiBinary) or (isinstance(space, spaces.Box) and bool(np.all(space.high <= 1)))
