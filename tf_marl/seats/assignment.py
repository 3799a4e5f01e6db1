"""From `train.agent`, and the settings that arrange it, to the agent of a run."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tf_marl import rng
from tf_marl._errors import UsageError
from tf_marl._metrics import sides as usual_sides
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import Key
from tf_marl.agents import Agent, Bc, Happo, Objective, Teams
from tf_marl.config import gin_scopes
from tf_marl.environments.making.user_errors import blamed
from tf_marl.networks._team_networks import seeded_initializers
from tf_marl.policies import Policy, RandomPolicy
from tf_marl.seats.league import Opponents
from tf_marl.seats.lineup import Lineup
from tf_marl.seats.names import members, sub_team
from tf_marl.seats.packing import packed
from tf_marl.seats.population import Population
from tf_marl.seats.psro import Psro
from tf_marl.seats.seated import learners_of
from tf_marl.teams import Team

NO_AGENT = "`train.agent` is not set. Name an algorithm's config, such as `happo`, before add-ons."
_TEAMS = "tf_marl.agents.Objective", "teams"


@dataclasses.dataclass(frozen=True)
class Casting:
    """The fields are arguments of `train`."""

    agent: Callable[..., Agent] | None
    seed: int = 0
    pack_groups: bool = False
    seats: Mapping[str, str | Sequence[str]] | bool = False
    fixed: Collection[str] | None = None
    opponents: Opponents | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.opponents, Opponents | None):
            raise UsageError(f"`opponents` must be SelfPlay(), Psro() or None, got {self.opponents!r}.")
        if not isinstance(self.seats, Mapping | bool):
            raise UsageError(
                f"`seats` must be True, False or a dict such as {{'prey': ['agent_0']}}, got {self.seats!r}."
            )
        if self.opponents and self.fixed:
            raise UsageError("With `self_play` or `psro` the agent plays every side, so no seat can be fixed.")

    def build(self, team: Team, policies: Callable[..., Mapping[str, Policy]] | None = None) -> Agent:
        """`policies` gives each fixed seat's, from the agents of every seat. Without it they are random."""
        scopes, fixed = self.scopes(team), {name: [name] for name in self.fixed or ()}
        if self.opponents:
            return self._population(team, scopes, self.opponents)
        if not (scopes or fixed):
            return self._learner("", team)
        named = self.seats if isinstance(self.seats, Mapping) else {}
        fixed |= {name: scopes.pop(name) for name in fixed if name in named}
        if clashes := [x for x, names in scopes.items() if x not in named and names[0] in fixed]:
            raise UsageError(f"The seat `{clashes[0]}` is fixed, so it has no use for the settings in its scope.")
        agents = members(team, scopes | fixed)
        if left := [agent for agent in team.agents if not any(agent in own for own in agents.values())]:
            groups = list(sub_team(team, left).groups)
            agents[groups[0] if len(groups) == 1 and groups[0] not in agents else "others"] = tuple(left)
        given = policies(agents) if policies else {name: _random(sub_team(team, agents[name])) for name in fixed}

        def builder(name: str) -> Callable[..., Agent]:
            scope = name if name in scopes else ""
            return lambda *specs: self._learner(scope, Team.from_specs(*specs), whole=team)

        seats = {name: given[name] if name in fixed else builder(name) for name in agents}
        return Lineup(team.time_step_spec(), team.action_spec(), seats, agents, seed=self.seed)

    def collect_policy(self, team: Team) -> Policy:
        return self.build(team).collect_policy

    def scopes(self, team: Team) -> dict[str, list[str]]:
        """The names of the agents and groups in each seat that has a scope."""
        if self.seats is False:
            return {}
        given = self.seats if isinstance(self.seats, Mapping) else {}
        for name in given:
            if (
                not (isinstance(name, str) and name.isidentifier() and name.isascii())
                or name in gin_scopes.AGENT_SCOPES
            ):
                raise UsageError(f"The name of a seat is a gin scope, such as 'prey', and cannot be {name!r}.")
        named = {name: [x] if isinstance(x, str) else list(x) for name, x in given.items()}
        in_use = gin_scopes.in_use() - named.keys()
        # A user's own agent may enter such scopes itself.
        found = {
            scope: [name]
            for scope, name in gin_scopes.aliases(team).items()
            if scope in in_use and (_is_shipped(self.agent or Happo) or gin_scopes.has_own(scope, "agent"))
        }
        return named | found

    def _population(self, team: Team, scopes: Mapping[str, list[str]], opponents: Opponents) -> Population:
        sides = sides_of(team, scopes if isinstance(self.seats, Mapping) else {})
        scope_of = {members(team, {scope: names})[scope]: scope for scope, names in scopes.items()}

        def build(side: str, inner: Team) -> Agent:
            return self._learner(scope_of.get(sides[side], ""), inner, is_side=True)

        return Population(team, sides, build, opponents.capacity, opponents._serves_pool, self.seed)

    def _learner(self, scope: str, team: Team, whole: Team | None = None, is_side: bool = False) -> Agent:
        factory = gin_scopes.train_argument(scope, "agent", self.agent) if scope else self.agent
        if factory is None and not isinstance(self.opponents, Psro):
            raise UsageError(NO_AGENT)
        factory, seed = factory or Happo, self.seed
        if whole or is_side:  # Seats with the same spaces should not start with the same weights.
            seed = int(np.random.SeedSequence([seed, *team.agents[0].encode()]).generate_state(1)[0])
        build = functools.partial(build_agent, factory, seed=seed)
        with gin_scopes.entered(scope) if scope else contextlib.nullcontext():
            teams = "one" if is_side else whole and _teams_within(team, whole)
            with gin_state.overriding({Key(scope, *_TEAMS): teams} if teams else {}):
                # A user's own agent may rely on the names and the spaces of the groups.
                packs = self.pack_groups and _is_shipped(factory) and not is_side
                return packed(build, team, seed) if packs else build(team)


def _is_shipped(factory: Callable[..., Any]) -> bool:
    return getattr(getattr(factory, "func", factory), "__module__", "").startswith("tf_marl.")


def _random(team: Team) -> Policy:
    return RandomPolicy(team.time_step_spec(), team.action_spec())


def _teams_within(team: Team, whole: Team) -> list[list[str]] | None:
    """If `Objective.teams` lists the whole environment's, those of their agents that are in `team`."""
    objective = Objective()
    if isinstance(objective.teams, str) or all(
        x in [*team.agents, *team.groups] for own in objective.teams for x in own
    ):
        return None
    teams = [[x for x in own if x in team.agents] for own in teams_of(whole, objective)]
    return list(filter(None, teams))


def teams_of(team: Team, objective: Objective) -> list[tuple[str, ...]]:
    teams = Teams(team, objective)
    return [tuple(itertools.compress(team.agents, teams.team_of == index)) for index in range(teams.count)]


def sides_of(team: Team, seats: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
    """The teams of the objective if it has several, or else the named seats, or else `evaluation`'s usual sides."""
    teams = teams_of(team, Objective())
    named = members(team, seats) | {name: team.agents[own] for name, own in usual_sides(team).items()}
    if len(teams) == 1:
        teams = list(members(team, seats).values()) or list(named.values())
        teams += filter(None, [tuple(x for x in team.agents if not any(x in own for own in teams))])
    if len(teams) < 2:
        raise UsageError(f"Opponents need two sides, and there is one: {list(teams[0])}.")
    return {next((name for name, agents in named.items() if agents == own), own[0]): own for own in teams}


def learns_from_log(agent: Agent) -> bool:
    return any(isinstance(learner, Bc) for learner in learners_of(agent))


def build_agent(factory: Callable[..., Any], team: Team, seed: int) -> Agent:
    with blamed("Building the agent"), seeded_initializers(rng.as_seed(seed, "own models")):
        agent = factory(team.time_step_spec(), team.action_spec(), **({"seed": seed} if _takes_seed(factory) else {}))
    if not isinstance(agent, Agent):
        raise UsageError(f"`train.agent` must make an Agent, got a {type(agent).__name__}.")
    return agent


def _takes_seed(factory: Callable[..., Any]) -> bool:
    """Whether it names a seed, or hands its keywords on to something that may."""
    inner = factory.func if isinstance(factory, functools.partial) else factory
    if isinstance(factory, functools.partial) and "seed" in factory.keywords:
        return False
    bases = [vars(base)["__init__"] for base in getattr(inner, "__mro__", ()) if "__init__" in vars(base)]
    for function in bases or [inner]:
        parameters = inspect.signature(function).parameters
        if "seed" in parameters or not any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
            return "seed" in parameters
    return True
