"""Makes seats from the names of agents and groups."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from tf_marl._errors import UsageError, unknown
from tf_marl.policies import Policy
from tf_marl.policies.introspection import team_of
from tf_marl.seats.player import Player
from tf_marl.seats.seat import Seat
from tf_marl.teams import Team


def members(team: Team, seats: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    """Returns each seat's agents, from its names of agents and groups. Naming an agent splits it from its group."""
    seat_of: dict[str, str] = {}
    for by_agent in True, False:
        taken = set(seat_of)
        for seat, names in seats.items():
            for name in names:
                if name not in team.groups and name not in team.agents:
                    raise unknown("agent or group", name, [*team.groups, *team.agents])
                if (name in team.agents) == by_agent:
                    for agent in {name} if by_agent else set(team.groups[name].agents) - taken:
                        if seat_of.setdefault(agent, seat) != seat:
                            raise UsageError(f"The agent {agent!r} is in two seats, {seat_of[agent]!r} and {seat!r}.")
    if empty := [seat for seat in seats if seat not in seat_of.values()]:
        raise UsageError(f"Nobody is left for the seat {empty[0]!r}, since each of its agents has a seat of its own.")
    return {seat: tuple(agent for agent in team.agents if seat_of.get(agent) == seat) for seat in seats}


def sub_team(team: Team, agents: Collection[str]) -> Team:
    """Returns the team with only these agents. It keeps the global state."""
    kept = {name: tuple(x for x in group.agents if x in agents) for name, group in team.groups.items()}
    groups = {name: dataclasses.replace(team.groups[name], agents=own) for name, own in kept.items() if own}
    return dataclasses.replace(team, groups=groups)


def own_seat(team: Team, agents: Collection[str], plays: Collection[str] | None = None) -> Seat:
    """Returns the seat of some agents, who keep their own names."""
    inner = sub_team(team, agents)
    return Seat(team, inner, {0: inner.agents}, plays)


def seated(policy: Policy, team: Team, agents: Sequence[str]) -> tuple[Seat, Policy]:
    """Puts `policy` in the seat of `agents`. It may act for more of the team, or for as many under other names."""
    own = team_of(policy).agents
    if set(agents) <= set(own) <= set(team.agents):
        seat = own_seat(team, own, agents)
        return seat, Player(policy, seat.inner)
    if len(own) != len(agents):
        raise UsageError(f"A policy that acts for {list(own)} cannot take the seat of {list(agents)}.")
    seat = own_seat(team, agents)
    return seat, Player(policy, seat.inner, dict(zip(own, seat.inner.agents, strict=True)))
