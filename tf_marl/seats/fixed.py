"""Seats that do not learn: a random player, a script, or a policy."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, TypeAlias, TypeGuard

from tf_marl._errors import UsageError
from tf_marl.environments import Environment
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.policies import Policy, RandomPolicy
from tf_marl.policies.script import Script, ScriptPolicy, is_script
from tf_marl.seats.lineup_policy import LineupPolicy
from tf_marl.seats.names import members, seated, sub_team
from tf_marl.seats.player import Player
from tf_marl.teams import Team

Source: TypeAlias = Literal["random"] | Policy | Script


def require_source(source: object) -> None:
    if not (isinstance(source, Policy) or callable(source) or source == "random"):
        is_path = isinstance(source, str | PathLike)
        advice = " `training.load_policy` opens a run, and `serving.load` an export." * is_path
        raise UsageError(
            f"Expected a Policy, such as `agent.policy`, or 'random' or a function, got {source!r:.80}.{advice}"
        )


def fixed_policies(
    team: Team, players: Mapping[str, Source], agents: Mapping[str, tuple[str, ...]], env_runs_scripts: bool
) -> dict[str, Policy]:
    """Returns a policy for the seat of each player. If the environment runs a script, it ignores that seat's policy."""
    policies: dict[str, Policy] = {}
    for name, source in players.items():
        own = sub_team(team, agents[name])
        require_source(source)
        if isinstance(source, Policy):
            policies[name] = source
        elif callable(source) and not env_runs_scripts:
            policies[name] = ScriptPolicy(source, own)
        else:
            policies[name] = RandomPolicy(own.time_step_spec(), own.action_spec())
    return policies


def runs_scripts(env: Environment) -> TypeGuard[Adapted]:
    """Returns whether `env` calls scripts itself, so that they see and act in its own terms."""
    return isinstance(env, Adapted)


def scripts_of(players: Mapping[str, Source], agents: Mapping[str, tuple[str, ...]]) -> dict[str, Script]:
    """Returns the script of each agent that has one."""
    scripts = {name: x for name, x in players.items() if is_script(x)}
    return {agent: script for name, script in scripts.items() for agent in agents[name]}


def with_fixed(player: Source, env: Environment, fixed: Mapping[Any, Source]) -> tuple[Policy, tuple[str, ...]]:
    """Returns the policy for all of `env`, in which `player` takes the seats that are left, and the fixed agents."""
    team, sources = env.team, {f"fixed {name}": source for name, source in fixed.items()}
    named = members(team, {name: [name] if isinstance(name, str) else name for name in fixed})
    taken = tuple(agent for own in named.values() for agent in own)
    if not (left := tuple(agent for agent in team.agents if agent not in taken)):
        raise UsageError(
            f"With {list(fixed)} fixed, no seat is left. To judge a script for the whole team, evaluate it in the "
            "policy's place."
        )
    agents = {"policy": left} | dict(zip(sources, named.values(), strict=True))
    players = {"policy": player} | sources
    policies = fixed_policies(team, players, agents, runs_scripts(env))
    if runs_scripts(env):
        env.script(scripts_of(players, agents))
    if not fixed:
        return Player(policies["policy"], team), ()
    return LineupPolicy(team, {name: seated(x, team, agents[name]) for name, x in policies.items()}), taken
