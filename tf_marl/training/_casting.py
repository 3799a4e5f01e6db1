"""From `train.agent`, and the settings that arrange it, to the agent of a run."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from tf_marl._errors import UsageError
from tf_marl.agents import Agent, Bc
from tf_marl.agents._seating._packing import packed
from tf_marl.agents._seating._seated import learners_of
from tf_marl.environments._adapters._blame import blamed
from tf_marl.policies import Policy
from tf_marl.teams import Team


@dataclasses.dataclass(frozen=True)
class Casting:
    """The fields are arguments of `train`."""

    agent: Callable[..., Agent]
    seed: int = 0
    pack_groups: bool = False

    def build(self, team: Team) -> Agent:
        return self._learner(self.agent, team)

    def collect_policy(self, team: Team) -> Policy:
        return self.build(team).collect_policy

    def _learner(self, factory: Callable[..., Any], team: Team) -> Agent:
        build = functools.partial(build_agent, factory, seed=self.seed)
        # A user's own agent may rely on the names and the spaces of the groups.
        is_shipped = getattr(getattr(factory, "func", factory), "__module__", "").startswith("tf_marl.")
        return packed(build, team, self.seed) if self.pack_groups and is_shipped else build(team)


def learns_from_log(agent: Agent) -> bool:
    return any(isinstance(learner, Bc) for learner in learners_of(agent))


def build_agent(factory: Callable[..., Any], team: Team, seed: int) -> Agent:
    with blamed("Building the agent"):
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
