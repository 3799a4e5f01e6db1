"""Seats that do not learn: a random player, a script, or a policy."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, TypeAlias

from tf_marl._errors import UsageError
from tf_marl.environments import Environment
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.policies import Policy, RandomPolicy
from tf_marl.policies.script import Script, ScriptPolicy
from tf_marl.seats.lineup_policy import LineupPolicy
from tf_marl.seats.names import members, seated, sub_team
from tf_marl.seats.player import Player

Source: TypeAlias = Literal["random"] | Policy | Script


def require_source(source: object) -> None:
    if not (isinstance(source, Policy) or callable(source) or source == "random"):
        is_path = isinstance(source, str | PathLike)
        advice = " `training.load_policy` opens a run, and `serving.load` an export." * is_path
        raise UsageError(
            f"Expected a Policy, such as `agent.policy`, or 'random' or a function, got {source!r:.80}.{advice}"
        )


def fixed_policies(
    env: Environment, fixed: Mapping[str, Source], agents: Mapping[str, tuple[str, ...]]
) -> dict[str, Policy]:
    """A policy for each seat. An adapted environment calls a script itself, and ignores that seat's policy."""
    policies: dict[str, Policy] = {}
    scripts: dict[str, Script] = {}
    for name, source in fixed.items():
        team = sub_team(env.team, agents[name])
        require_source(source)
        if isinstance(source, Policy):
            policies[name] = source
        elif callable(source) and not isinstance(env, Adapted):
            policies[name] = ScriptPolicy(source, team)
        else:
            policies[name] = RandomPolicy(team.time_step_spec(), team.action_spec())
            scripts |= dict.fromkeys(team.agents, source) if callable(source) else {}
    if isinstance(env, Adapted):
        env.script(scripts)
    return policies


def with_fixed(player: Source, env: Environment, fixed: Mapping[Any, Source]) -> tuple[Policy, tuple[str, ...]]:
    """The policy for the whole of `env`, in which `player` takes the seats that are left, and the fixed agents."""
    team, sources = env.team, {f"fixed {name}": source for name, source in fixed.items()}
    named = members(team, {name: [name] if isinstance(name, str) else name for name in fixed})
    taken = tuple(agent for own in named.values() for agent in own)
    if not (left := tuple(agent for agent in team.agents if agent not in taken)):
        raise UsageError(
            f"With {list(fixed)} fixed, no seat is left. To judge a script for the whole team, evaluate it in the "
            "policy's place."
        )
    agents = {"policy": left} | dict(zip(sources, named.values(), strict=True))
    policies = fixed_policies(env, {"policy": player} | sources, agents)
    if not fixed:
        return Player(policies["policy"], team), ()
    return LineupPolicy(team, {name: seated(x, team, agents[name]) for name, x in policies.items()}), taken
