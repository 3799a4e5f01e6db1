"""The members of a policy that may be a mixture."""

from collections.abc import Callable

import numpy as np

from tf_marl.policies import Policy
from tf_marl.policies.introspection import team_of
from tf_marl.seats.lineup_policy import LineupPolicy
from tf_marl.seats.mixture import Mixture


def members_of(policy: Policy) -> tuple[Callable[[int], Policy], dict[str, np.ndarray]]:
    """Returns a function that gives a member as a policy for the team, and by agent the members' weights.

    A policy that is no mixture is its own only member.
    """
    team, seats = team_of(policy), policy.seats if isinstance(policy, LineupPolicy) else {}
    mixtures = {name: (seat, inner) for name, (seat, inner) in seats.items() if isinstance(inner, Mixture)}
    if not mixtures:
        return lambda _: policy, {agent: np.ones(1) for agent in team.agents}
    count, tasks = int(next(iter(mixtures.values()))[1].size), len(team.tasks) or 1
    weights = {
        agent: mixture.weights.numpy()[side * tasks, :count].astype(float)
        for seat, mixture in mixtures.values()
        for side, names in seat.sides.items()
        for agent in names.values()
    }
    return lambda i: LineupPolicy(team, {name: (seat, x.member(i)) for name, (seat, x) in mixtures.items()}), weights
