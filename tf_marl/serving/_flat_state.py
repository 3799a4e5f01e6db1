"""A policy's state, as an export passes it in and out."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tree

from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name
from tf_marl.policies import Policy
from tf_marl.seats.lineup_policy import LineupPolicy
from tf_marl.seats.seat import Place, gathered
from tf_marl.teams import Team


class FlatState:
    """A policy's state as one float32 vector for each agent: its distance from the initial state.

    Attributes:
      sizes: The length of that vector, for each group that has one.
    """

    def __init__(self, policy: Policy, team: Team) -> None:
        self._policy, self._team = policy, team
        leaves = tree.flatten_with_path(policy.policy_state_spec)
        self._owners = [_owner(team, path, leaf) for path, leaf in leaves]
        self._widths: dict[str, list[int]] = {}
        for owner, (_, leaf) in zip(self._owners, leaves, strict=True):
            self._widths.setdefault(owner, []).append(leaf.shape.num_elements() // team.groups[owner].size)
        self.sizes = {name: sum(widths) for name, widths in self._widths.items()}

    def pack(self, state: Nest) -> dict[str, tf.Tensor]:
        """Each group's `[batch, n, size]`."""
        initial = self._joined(self._policy.get_initial_state(1))
        return {name: flat - initial[name] for name, flat in self._joined(state).items()}

    def unpack(self, flat: Mapping[str, tf.Tensor]) -> Nest:
        initial, spec = self._joined(self._policy.get_initial_state(1)), self._policy.policy_state_spec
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


class LineupState:
    """The same for a lineup, from that of each seat's policy."""

    def __init__(self, policy: LineupPolicy, team: Team) -> None:
        self._team = team
        self._seats = {name: (seat, flat_state(inner, seat.inner)) for name, (seat, inner) in policy.seats.items()}
        self.sizes: dict[str, int] = {
            team.locate(names[agent])[0]: size
            for seat, flat in self._seats.values()
            for names in seat.sides.values()
            for group, size in flat.sizes.items()
            for agent in seat.inner.groups[group].agents
        }

    def pack(self, state: Nest) -> dict[str, tf.Tensor]:
        places: dict[str, Place] = {}
        for name, (seat, flat) in self._seats.items():
            places |= seat.outward(flat.pack(seat.folded(state[name])))
        return {name: gathered([places[x] for x in self._team.groups[name].agents], 1) for name in self.sizes}

    def unpack(self, flat: Mapping[str, tf.Tensor]) -> Nest:
        given = dict.fromkeys(self._team.groups, ()) | dict(flat)
        return {name: seat.unfolded(own.unpack(seat.inward(given, 1))) for name, (seat, own) in self._seats.items()}


def flat_state(policy: Policy, team: Team) -> FlatState | LineupState:
    return (
        LineupState(policy, team)
        if isinstance(policy, LineupPolicy) and policy.policy_state_spec
        else FlatState(policy, team)
    )


def _owner(team: Team, path: tuple[Any, ...], leaf: tf.TensorSpec) -> str:
    """The group whose agents a leaf of the policy's state belongs to."""
    for name, group in team.groups.items():
        if (len(team.groups) == 1 or name in path[:1]) and (group.size == 1 or leaf.shape[:1] == [group.size]):
            return name
    raise UsageError(
        f"An export keeps a state for each agent, and {path_name('policy_state', path)} belongs to none. "
        "Make the state a dict by group, with the group's agents on the first axis of each spec."
    )
