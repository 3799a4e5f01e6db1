"""A policy's state, as an export passes it in and out."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name
from tf_marl.teams import Team


class FlatState(Protocol):
    """A policy's state as one float32 vector for each agent. Zeros stand for the initial state.

    Attributes:
      sizes: The length of that vector, for each group that has one.
    """

    sizes: dict[str, int]

    def pack(self, state: Nest) -> dict[str, tf.Tensor]:
        """Returns each group's `[batch, n, size]`."""

    def unpack(self, flat: Mapping[str, tf.Tensor]) -> Nest:
        """Inverts `pack`."""


class StateByGroup:
    """The `FlatState` of a state whose leaves each belong to one group, with its agents on their first axis."""

    def __init__(self, team: Team, spec: Nest, initial_state: Callable[[int], Nest]) -> None:
        self._team, self._spec, self._initial_state = team, spec, initial_state
        leaves = tree.flatten_with_path(spec)
        self._owners = [_owner(team, path, leaf) for path, leaf in leaves]
        self._widths: dict[str, list[int]] = {}
        for owner, (_, leaf) in zip(self._owners, leaves, strict=True):
            self._widths.setdefault(owner, []).append(leaf.shape.num_elements() // team.groups[owner].size)
        self.sizes = {name: sum(widths) for name, widths in self._widths.items()}

    def pack(self, state: Nest) -> dict[str, tf.Tensor]:
        initial = self._joined(self._initial_state(1))
        return {name: flat - initial[name] for name, flat in self._joined(state).items()}

    def unpack(self, flat: Mapping[str, tf.Tensor]) -> Nest:
        initial, spec = self._joined(self._initial_state(1)), self._spec
        parts = {name: iter(tf.split(flat[name] + initial[name], widths, -1)) for name, widths in self._widths.items()}
        leaves = [
            tf.cast(tf.reshape(next(parts[owner]), [-1, *leaf.shape]), leaf.dtype)
            for owner, leaf in zip(self._owners, tree.flatten(spec), strict=True)
        ]
        return tree.unflatten_as(spec, leaves)

    def _joined(self, state: Nest) -> dict[str, tf.Tensor]:
        parts: dict[str, list[tf.Tensor]] = {name: [] for name in self._widths}
        for owner, leaf in zip(self._owners, tree.flatten(state), strict=True):
            shape = [-1, self._team.groups[owner].size, self._widths[owner][len(parts[owner])]]
            parts[owner].append(tf.reshape(tf.cast(leaf, tf.float32), shape))
        return {name: tf.concat(leaves, axis=-1) for name, leaves in parts.items()}


def _owner(team: Team, path: tuple[Any, ...], leaf: tf.TensorSpec) -> str:
    """Returns the group whose agents a leaf of the policy's state belongs to."""
    for name, group in team.groups.items():
        if (len(team.groups) == 1 or name in path[:1]) and (group.size == 1 or leaf.shape[:1] == [group.size]):
            return name
    raise UsageError(
        f"An export keeps a state for each agent, and {path_name('policy_state', path)} belongs to none. "
        "Make the state a dict by group, with the group's agents on the first axis of each spec."
    )
