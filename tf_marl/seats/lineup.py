"""A learner or a fixed policy for each seat."""

from collections.abc import Callable, Mapping, Sequence

from tf_marl._errors import UsageError
from tf_marl.agents import Agent
from tf_marl.agents.opposition import in_seat
from tf_marl.nest_utils import Nest
from tf_marl.policies import GreedyPolicy, Policy
from tf_marl.policies.introspection import unwrapped_policy
from tf_marl.seats.composite import CompositeAgent
from tf_marl.seats.lineup_policy import LineupPolicy, joined_policy
from tf_marl.seats.names import members, own_seat, seated
from tf_marl.seats.seat import Seat
from tf_marl.teams import Team
from tf_marl.trajectories import TimeStep


class Lineup(CompositeAgent):
    """Gives each seat of a team an agent that learns, or a policy that stays as it is.

    A learner sees only its own agents, and the global state. Its `collect_policy` acts for everyone, and its `policy`
    only for the seats that learn. With several learners, a statistic is named `<seat>/<name>`, and `train` gives each
    the same experience. To replay for some seats only, use `training.train`.

    Args:
      time_step_spec: Specs in the team layout.
      action_spec: The same.
      seats: By name, a `Policy`, or what builds the seat's agent from its own specs, as `Happo` does.
      agents: By seat, the names of its agents or groups. By default a seat's name is that of one. Naming an agent
        splits it from its group.
      seed: Seeds the calls of its policies that bring no seed.

    Attributes:
      learners: The agents inside, by seat.
      sides: Each seat's agents.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Nest,
        seats: Mapping[str, Callable[[TimeStep, Nest], Agent] | Policy],
        agents: Mapping[str, Sequence[str]] | None = None,
        *,
        seed: int = 0,
    ) -> None:
        team = Team.from_specs(time_step_spec, action_spec)
        if strangers := [name for name in agents or {} if name not in seats]:
            raise UsageError(f"`agents` names {strangers}, but the seats are {list(seats)}.")
        sides = members(team, {name: (agents or {}).get(name, [name]) for name in seats})
        if left := [agent for agent in team.agents if not any(agent in own for own in sides.values())]:
            raise UsageError(f"The agents {left} have no seat.")
        learners: dict[str, tuple[Seat, Agent]] = {}
        collecting: dict[str, tuple[Seat, Policy]] = {}
        for name, given in seats.items():
            if isinstance(given, Policy):
                collecting[name] = seated(given, team, sides[name])
                continue
            seat = own_seat(team, sides[name])
            with in_seat(has_others=len(seats) > 1):
                learners[name] = seat, given(seat.inner.time_step_spec(), seat.inner.action_spec())
            collecting[name] = seat, learners[name][1].collect_policy
        if not learners:
            raise UsageError(f"Every seat is fixed, so nobody would learn: {list(seats)}.")
        latest = {name: (seat, unwrapped_policy(agent.policy)) for name, (seat, agent) in learners.items()}
        (_, first), *others = learners.values()
        served = GreedyPolicy(joined_policy(team, latest, seed)) if others else first.policy
        super().__init__(team, learners, served, LineupPolicy(team, collecting, seed))
        with self._unnamed():
            self.sides = sides


def learning_seats(agent: Agent) -> dict[str, tuple[str, ...]]:
    """Returns the agents of each seat that learns, if `agent` is a lineup."""
    return {name: agent.sides[name] for name in agent.learners} if isinstance(agent, Lineup) else {}
