"""Seats that do not learn: a random player, a script, or a policy."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from tf_marl._errors import UsageError
from tf_marl.environments import Environment
from tf_marl.environments._adapters._adapted import Adapted
from tf_marl.policies import Policy, RandomPolicy
from tf_marl.policies._lineup import LineupPolicy
from tf_marl.policies._player import Player
from tf_marl.policies._script import Script, ScriptPolicy
from tf_marl.policies._seating import members, seated, sub_team

Source: TypeAlias = Literal["random"] | Policy | Script


def fixed_policies(
    env: Environment, fixed: Mapping[str, Source], agents: Mapping[str, tuple[str, ...]]
) -> dict[str, Policy]:
    """A policy for each seat. An adapted environment calls a script itself, and ignores that seat's policy."""
    policies: dict[str, Policy] = {}
    scripts: dict[str, Script] = {}
    for name, source in fixed.items():
        team = sub_team(env.team, agents[name])
        if isinstance(source, Policy):
            policies[name] = source
        elif callable(source) and not isinstance(env, Adapted):
            policies[name] = ScriptPolicy(source, team)
        elif callable(source) or source == "random":
            policies[name] = RandomPolicy(team.time_step_spec(), team.action_spec())
            scripts |= dict.fromkeys(team.agents, source) if callable(source) else {}
        else:
            raise UsageError(f"The seat {name!r} needs 'random', a Policy or a function, got {source!r}.")
    if isinstance(env, Adapted):
        env.script(scripts)
    return policies


def with_fixed(policy: Policy, env: Environment, fixed: Mapping[str, Source]) -> tuple[Policy, tuple[str, ...]]:
    """The policy for the whole of `env`, in which `policy` takes the seats that are left, and the fixed agents."""
    team = env.team
    agents = members(team, {name: [name] if isinstance(name, str) else name for name in fixed})
    policies = fixed_policies(env, fixed, agents)
    if not fixed:
        return Player(policy, team), ()
    taken = tuple(agent for own in agents.values() for agent in own)
    if not (left := [agent for agent in team.agents if agent not in taken]):
        raise UsageError(f"With {list(fixed)} fixed, no seat is left for the policy.")
    seats = {f"fixed {name}": seated(policies[name], team, agents[name]) for name in fixed}
    return LineupPolicy(team, {"policy": seated(policy, team, left)} | seats), taken
