"""Several policies that act as one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
import tree

from tf_marl import rng
from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest
from tf_marl.policies import Policy
from tf_marl.policies.flat_state import FlatState
from tf_marl.policies.introspection import CompositePolicy, has_greedy, team_of
from tf_marl.seats.player import Player
from tf_marl.seats.seat import Place, Seat, gathered
from tf_marl.teams import Team
from tf_marl.trajectories import PolicyStep, TimeStep


class LineupPolicy(CompositePolicy, pure=True):
    """A policy for each seat. Its state and its info hold, by seat, that policy's for each side that it plays.

    Attributes:
      seats: Each `Seat` with its policy, by name.
    """

    def __init__(self, team: Team, seats: Mapping[str, tuple[Seat, Policy]], seed: int = 0) -> None:
        state, info = (
            {name: (getattr(policy, spec),) * len(seat.sides) for name, (seat, policy) in seats.items()}
            for spec in ("policy_state_spec", "info_spec")
        )
        spec = team.time_step_spec(), team.action_spec(), state if tree.flatten(state) else (), info
        super().__init__(*spec, clip=False, automatic_state_reset=False, seed=seed)
        with self._unnamed():
            self.seats, self._team = dict(seats), team

    def only(self, agent: str) -> "LineupPolicy":
        """Returns the policy of one agent alone."""
        name, (seat, policy) = next(item for item in self.seats.items() if agent in item[1][0].plays)
        side, own = next((side, x) for side, names in seat.sides.items() for x in names if names[x] == agent)
        if len(seat.inner.agents) > 1:
            if not hasattr(policy, "only"):
                raise UsageError(f"A {type(policy).__name__} cannot be split by agent: it has no method `only(agent)`.")
            policy = policy.only(own)
        group, inner = self._team.locate(agent)[0], team_of(policy)
        groups = {group: dataclasses.replace(self._team.groups[group], agents=(agent,))}
        team = Team(groups, inner.state, self._team.tasks, inner.reports_success, inner.takes_turns)
        return LineupPolicy(team, {name: (Seat(team, inner, {side: [agent]}), policy)})

    def calls(self, time_step: TimeStep, state: Nest, seed: tf.Tensor | None) -> dict[str, tuple[Any, ...]]:
        """Returns, by seat, its policy, and the time step, the state and the seed to call it with."""
        return {
            name: (
                policy,
                seat.view(time_step),
                seat.folded(state[name]) if state else (),
                None if seed is None else rng.fold_in(seed, i),
            )
            for i, (name, (seat, policy)) in enumerate(self.seats.items())
        }

    def joined(self, steps: Mapping[str, PolicyStep], axis: int) -> PolicyStep:
        """Returns the seats' steps as one. The agents are on `axis` of each action."""
        seats = {name: seat for name, (seat, _) in self.seats.items()}
        places = {agent: x for name, step in steps.items() for agent, x in seats[name].outward(step.action).items()}
        return PolicyStep(
            {name: gathered([places[x] for x in group.agents], axis) for name, group in self._team.groups.items()},
            {name: seats[name].unfolded(step.state) for name, step in steps.items()} if self.policy_state_spec else (),
            {name: seats[name].unfolded(step.info) for name, step in steps.items()},
        )

    def _held(self) -> Sequence[Policy]:
        return [policy for _, policy in self.seats.values()]

    def _named_state(self) -> Mapping[str, Any]:
        """Names the seats' policies, so that a checkpoint of this one alone is whole. Fixed players are left out."""
        own = {name: policy for name, (_, policy) in self.seats.items() if not isinstance(policy, Player)}
        return {**super()._named_state(), "seats": own}

    def _flat_state(self) -> FlatState:
        return _StateBySeat(self, self._team) if self.policy_state_spec else super()._flat_state()

    def _get_initial_state(self, batch_size: int | tf.Tensor | None) -> Nest:
        state = {name: (x.get_initial_state(batch_size),) * len(seat.sides) for name, (seat, x) in self.seats.items()}
        return state if self.policy_state_spec else ()

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        steps = {name: x.action(*rest) for name, (x, *rest) in self.calls(time_step, policy_state, seed).items()}
        return self.joined(steps, time_step.step_type.shape.rank)

    def _greedy(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        steps = {
            name: policy._greedy(view, policy._reset(view, state))
            if has_greedy(policy)
            else policy.action(view, state, 0)
            for name, (policy, view, state, _) in self.calls(time_step, policy_state, None).items()
        }
        return self.joined(steps, time_step.step_type.shape.rank)._replace(info=())


def joined_policy(team: Team, seats: Mapping[str, tuple[Seat, Policy]], seed: int = 0) -> LineupPolicy:
    """Returns the policy of just those agents of `team` whom `seats` play.

    A group that several seats divide becomes one group for each, since their memories may differ in size.
    """
    parts = [
        (name, dataclasses.replace(group, agents=own))
        for seat, _ in seats.values()
        for name, group in team.groups.items()
        if (own := tuple(agent for agent in group.agents if agent in seat.plays))
    ]
    groups = {}
    for name, group in parts:
        own_name = name if [other for other, _ in parts].count(name) == 1 else group.agents[0]
        while own_name in groups:
            own_name += "_"
        groups[own_name] = group
    teams = {name: team_of(policy) for name, (_, policy) in seats.items()}
    served = dataclasses.replace(team, groups=groups, tasks=team.tasks if any(x.tasks for x in teams.values()) else ())
    moved = {
        name: (Seat(served, teams[name], {side: list(names.values()) for side, names in seat.sides.items()}), policy)
        for name, (seat, policy) in seats.items()
    }
    return LineupPolicy(served, moved, seed)


class _StateBySeat:
    """The `FlatState` of a lineup, from that of each seat's policy."""

    def __init__(self, policy: LineupPolicy, team: Team) -> None:
        self._team = team
        self._seats = {name: (seat, inner._flat_state()) for name, (seat, inner) in policy.seats.items()}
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
