"""Defines `CompositeAgent`, an agent that holds others, and the functions that look inside one."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
import tree

from tf_marl.agents import Agent, LossInfo, TeamAgent, as_frames
from tf_marl.compilation import separately
from tf_marl.nest_utils import Nest
from tf_marl.policies import GreedyPolicy, Policy
from tf_marl.policies.introspection import team_of, unwrapped_policy
from tf_marl.replay.turns import Decisions, LearningTeam
from tf_marl.seats.lineup_policy import LineupPolicy, joined_policy
from tf_marl.seats.seat import Seat
from tf_marl.teams import Team
from tf_marl.trajectories import Trajectory


class CompositeAgent(Agent):
    """An agent that holds others, each in a seat. Lineups, populations and packed teams are all of this kind.

    Each learner trains on its own seat's view of the experience. With several, a statistic is `<seat>/<name>`.

    Args:
      team: Everyone.
      learners: Each with its seat, by name.
      policy: What is served. By default, the learners' greedy policies.
      collect_policy: By default, the learners'.

    Attributes:
      learners: The agents inside, by the name of their seat.
    """

    def __init__(
        self,
        team: Team,
        learners: Mapping[str, tuple[Seat, Agent]],
        policy: Policy | None = None,
        collect_policy: Policy | None = None,
        seed: int = 0,
    ) -> None:
        served = {name: (seat, unwrapped_policy(agent.policy)) for name, (seat, agent) in learners.items()}
        collecting = {name: (seat, agent.collect_policy) for name, (seat, agent) in learners.items()}
        length, *others = {agent.train_sequence_length for _, agent in learners.values()}
        super().__init__(
            team.time_step_spec(),
            team.action_spec(),
            policy or GreedyPolicy(LineupPolicy(team, served, seed)),
            collect_policy or LineupPolicy(team, collecting, seed),
            None if others else length,
        )
        with self._unnamed():
            self._team, self._seats = team, {name: seat for name, (seat, _) in learners.items()}
            self.learners = {name: agent for name, (_, agent) in learners.items()}

    def _view(self, name: str, experience: Trajectory) -> Trajectory:
        """Returns what one learner trains on."""
        return self._seats[name].view(experience, experience.policy_info[name])

    def _train(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        return self._each("train", experience, weights)

    def _loss(self, experience: Trajectory, weights: tf.Tensor | None, **kwargs: Any) -> LossInfo:
        return self._each("loss", experience, weights)

    def _each(self, method: str, experience: Trajectory, weights: tf.Tensor | None) -> LossInfo:
        losses = []
        stats: dict[str, tf.Tensor] = {}
        for name, agent in self.learners.items():
            seat = self._seats[name]
            own = seat.folded([weights] * len(seat.sides)) if weights is not None and weights.shape.rank else weights
            with separately():
                loss, extra = getattr(agent, method)(self._view(name, experience), own)
            losses.append(tf.reduce_sum(loss))
            stats |= {
                self._named(name, "/".join(map(str, at)) or "extra"): x for at, x in tree.flatten_with_path(extra)
            }
        return LossInfo(tf.add_n(losses), stats)

    def _named(self, seat: str, statistic: str) -> str:
        return f"{seat}/{statistic}" if len(self.learners) > 1 else statistic

    def _decisions(self) -> Decisions | None:
        """Returns the learners' teams on each of their sides, under the names that they have in the whole team."""
        teams, own = list[LearningTeam](), None
        for name, agent in self.learners.items():
            if (own := agent._decisions()) is None:
                return None
            for names in self._seats[name].sides.values():
                teams += [team._replace(agents=tuple(names[x] for x in team.agents)) for team in own.teams]
        return own and own._replace(teams=tuple(teams))

    def _counted_by(self, statistic: str) -> str:
        for name, agent in self.learners.items():
            if statistic.startswith(prefix := self._named(name, "")):
                return prefix + agent._counted_by(statistic.removeprefix(prefix))
        return super()._counted_by(statistic)

    def _conform(self, experience: Nest) -> Trajectory:
        return as_frames(experience, self.data_context, self.train_sequence_length)

    def _explain_non_finite(self, experience: Trajectory) -> None:
        self._team.require_finite(experience)

    def _named_state(self) -> Mapping[str, Any]:
        return {**super()._named_state(), "seats": self.learners}


class Placement(NamedTuple):
    """An agent inside another, and where it plays.

    Attributes:
      agent: The inner agent.
      sides: For each side that it plays, the outermost name of each of its agents, by its own name for that agent.
      view: Turns the outermost agent's experience into this one's.
    """

    agent: Agent
    sides: list[dict[str, str]]
    view: Callable[[Trajectory], Trajectory]


def placements(agent: Agent) -> Iterator[Placement]:
    """Yields the agent, and then all that it holds at any depth."""
    yield (whole := _whole(agent))
    yield from _inside(whole)


def algorithms_of(agent: Agent) -> list[Placement]:
    """Returns the placements of the agents that hold no others."""
    return [x for x in placements(agent) if not isinstance(x.agent, CompositeAgent)]


def learners_of(agent: Agent) -> list[Agent]:
    """Returns the algorithms inside an agent, which may be just itself."""
    return [x.agent for x in algorithms_of(agent)]


def separate_learners(agent: Agent) -> dict[str, Placement]:
    """Returns, by seat, the outermost learners that train apart from each other. Most agents have just one."""
    found = {"": _whole(agent)}
    while len(found) == 1 and (inner := _children(*found.values())):
        found = inner
    return found


def distilled_policy(agent: Agent) -> Policy | None:
    """Returns the policy that `Distral` has distilled, for the seats whose learners have one."""
    if not isinstance(agent, CompositeAgent):
        return agent.actors.distilled_policy() if isinstance(agent, TeamAgent) else None
    policies = {name: distilled_policy(learner) for name, learner in agent.learners.items()}
    seats = {name: (agent._seats[name], policy) for name, policy in policies.items() if policy}
    return joined_policy(agent._team, seats) if seats else None


def _whole(agent: Agent) -> Placement:
    return Placement(agent, [{name: name for name in team_of(agent.collect_policy).agents}], lambda x: x)


def _inside(outer: Placement) -> Iterator[Placement]:
    for child in _children(outer).values():
        yield child
        yield from _inside(child)


def _children(outer: Placement) -> dict[str, Placement]:
    if not isinstance(holder := outer.agent, CompositeAgent):
        return {}

    def view(name: str, experience: Trajectory) -> Trajectory:
        return holder._view(name, outer.view(experience))

    def sides(seat: Seat) -> list[dict[str, str]]:
        return [{x: far[near[x]] for x in near} for near in seat.sides.values() for far in outer.sides]

    return {
        name: Placement(learner, sides(holder._seats[name]), functools.partial(view, name))
        for name, learner in holder.learners.items()
    }
