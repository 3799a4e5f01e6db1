"""What every agent that is made of other agents does."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tree

from tf_marl.agents._parts._agent import Agent
from tf_marl.agents._parts._team_agent import as_frames
from tf_marl.agents._parts._trainable import LossInfo
from tf_marl.nest_utils import Nest
from tf_marl.policies import GreedyPolicy, Policy
from tf_marl.policies.introspection import unwrapped_policy
from tf_marl.seats.lineup_policy import LineupPolicy
from tf_marl.seats.seat import Seat
from tf_marl.teams import Team
from tf_marl.trajectories import Trajectory


class Seated(Agent):
    """Each learner trains on its own seat's view of the experience. With several, a statistic is `<seat>/<name>`.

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
        """What one learner trains on."""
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
            loss, extra = getattr(agent, method)(self._view(name, experience), own)
            losses.append(tf.reduce_sum(loss))
            stats |= {
                self._named(name, "/".join(map(str, at)) or "extra"): x for at, x in tree.flatten_with_path(extra)
            }
        return LossInfo(tf.add_n(losses), stats)

    def _named(self, seat: str, statistic: str) -> str:
        return f"{seat}/{statistic}" if len(self.learners) > 1 else statistic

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


def learners_of(agent: Agent) -> list[Agent]:
    """The algorithms inside an agent, which may be just itself."""
    if not isinstance(agent, Seated):
        return [agent]
    return [inner for learner in agent.learners.values() for inner in learners_of(learner)]
