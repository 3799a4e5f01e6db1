"""Works out whose reward each agent learns from, and where its episode ends."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import gin
import numpy as np
import tensorflow as tf
import tree

from tf_marl import ops
from tf_marl._errors import UsageError, require_choice, require_range, unknown
from tf_marl.agents.opposition import IN_SEAT, KNOWN_SIDES
from tf_marl.nest_utils import Nest
from tf_marl.ops.arrays import sum_last, swap_outer
from tf_marl.replay.turns import LearningTeam
from tf_marl.settings import or_default
from tf_marl.teams import Team
from tf_marl.trajectories import Trajectory, is_pause


@gin.configurable(module="tf_marl.agents")
@dataclasses.dataclass(frozen=True)
class Objective:
    """What the agents maximise: the discounted sum of the rewards of their team's members.

    Attributes:
      gamma: The discount of each step.
      teams: `"one"` for a single team, `"groups"` for a team for each group, `"own"` for each agent's own reward, or
        a list of teams, each a list of the names of agents or groups. `"auto"` is one team unless the rewards show
        opponents. A run then makes a team of each side, and in a loop of your own the agent's `train` raises an error.
      carry_decisions: Where agents take turns, whether an on-policy run holds a decision back until its team's next
        one, if that comes in a later rollout. If false, its target ends with the rollout.
    """

    gamma: float = 0.99
    teams: Literal["auto", "one", "groups", "own"] | Sequence[Sequence[str]] = "auto"
    _: dataclasses.KW_ONLY
    carry_decisions: bool = True

    def __post_init__(self) -> None:
        require_range(0, 1, gamma=self.gamma)
        if isinstance(self.teams, str) or not isinstance(self.teams, Sequence):
            require_choice("value of `teams`", self.teams, ["auto", "one", "groups", "own"])


class Moves(NamedTuple):
    """What T + 1 frames say about the T moves between them, for N agents in M teams.

    Attributes:
      weights: `[B, T, N]`, the row's weight where the agent acted, and zero elsewhere.
      team_weights: `[B, T, M]`, the same where the team was in play.
      reward: `[B, T, M]`.
      discount: `[B, T, M]`, without γ. Zero where the team bootstraps nothing.
      continues: bool `[B, T, M]`, whether the team's episode goes on after the move.
      task_id: `[B, T]`, or `None` outside a task set.
      frames: The T + 1 frames, as they were collected.
      valued: The same as a critic is to see them. An agent that has just been cut off is alive there, since its value
        is bootstrapped from what it saw last. For the same reason, each team has a turn in its last frame.
    """

    weights: tf.Tensor
    team_weights: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    continues: tf.Tensor
    task_id: tf.Tensor | None
    frames: Trajectory
    valued: Trajectory
    # Only where agents take turns.
    present: tf.Tensor | None = None  # `weights`, with the moves in which an agent waited.
    waits: tf.Tensor | None = None  # bool `[B, T, M]`: whether all of the team waits after the move.

    @property
    def acted(self) -> tf.Tensor:
        """bool `[B, T, N]`, the moves that each agent learns from."""
        return tf.not_equal(self.weights, 0)

    @property
    def counted(self) -> tf.Tensor:
        """bool `[B, T]`, the moves that anyone learns from."""
        return tf.reduce_any(tf.not_equal(self.team_weights, 0), axis=-1)


class Teams:
    """An `Objective`, applied to the N agents of one environment, which it puts into M teams.

    Attributes:
      gamma: The objective's.
      team_of: `[N]`, the index of each agent's team.
      count: M.
    """

    def __init__(self, team: Team, objective: Objective | None = None) -> None:
        objective = or_default(objective, Objective)
        self._team, self.gamma = team, objective.gamma
        self.is_assumed = objective.teams == "auto"  # The rewards may then show that the teams are wrong.
        self.team_of = _team_indices(team, objective.teams)
        self.count = int(self.team_of.max()) + 1
        self._ends_alone = self.count > 1 or IN_SEAT.get()  # The episode may go on without a team.
        self._membership = np.eye(self.count, dtype=np.float32)[self.team_of]
        self._alone = np.array_equal(self.team_of, np.arange(len(self.team_of)))

    def moves(self, experience: Trajectory, weights: tf.Tensor | None = None, decisions_only: bool = False) -> Moves:
        """Reads the arguments of `_train`. Resets, absent agents and rows of weight 0 count for nothing in them.

        Args:
          experience: As `_train` gets it.
          weights: The same.
          decisions_only: For values of actions, which a team has only where one of its agents acts. The moves in which
            it waits then do not count, and nor does a decision whose next one lies beyond the last frame.
        """
        observation = experience.observation
        alive, terminated = (self._team.flags(observation, field) for field in ("alive", "terminated"))
        real, goes_on = ~experience.is_boundary()[:, :-1, None], ~experience.is_last()[:, :-1, None]
        acted = real & alive[:, :-1]
        reward = self.team_sum(tf.where(acted, self._team.join(experience.reward)[:, :-1], 0.0))
        in_play, continues, discount = real, real & goes_on, tf.where(real, experience.discount[:, :-1, None], 0.0)
        if self._ends_alone:
            valued = alive[:, 1:] | (acted & ~terminated[:, 1:])
            in_play, continues = self._any_member(acted), continues & self._any_member(alive[:, 1:])
            discount = tf.where(self._any_member(valued), discount, 0.0)
            flags = self._team.split(tf.concat([alive[:, :1], valued], axis=1))
            groups = {name: {**fields, "alive": flags[name]} for name, fields in observation["groups"].items()}
            observation = {**observation, "groups": groups}
        row = 1.0 if weights is None else tf.reshape(weights, [-1, 1, 1])
        by_agent, by_team = tf.where(acted, row, 0.0), tf.where(in_play, row, 0.0)
        task_id = observation["task_id"][:, :-1] if self._team.tasks else None
        frames = experience, experience._replace(observation=observation)
        moves = Moves(by_agent, by_team, reward, discount, continues, task_id, *frames)
        return self._with_turns(moves, decisions_only) if self._team.takes_turns else moves

    def _with_turns(self, moves: Moves, decisions_only: bool) -> Moves:
        team, frames = self._team, moves.frames
        acts = team.flags(frames.observation, "acting")
        paused = is_pause(frames)
        valued = frames._replace(observation=self._with_last_turns(moves, frames.is_boundary() & ~paused))
        decides = self._any_member(team.flags(valued.observation, "acting"))
        waits = moves.continues & ~decides[:, 1:]
        # A decision is open if the frames end before its wait does. After a pause, a later batch brings it again.
        is_open = (tf.cumsum(tf.cast(~waits, tf.int32), axis=1, reverse=True) == 0) & (
            decisions_only | paused[:, -1:, None]
        )
        present = tf.where(self.by_agent(is_open), 0.0, moves.weights)
        counts = ~is_open & decides[:, :-1] if decisions_only else ~is_open
        return moves._replace(
            weights=tf.where(acts[:, :-1], present, 0.0),
            team_weights=tf.where(counts, moves.team_weights, 0.0),
            continues=moves.continues & (is_open | ~tf.pad(is_open[:, 1:], [[0, 0], [0, 1], [0, 0]])),
            valued=valued,
            present=present,
            waits=waits,
        )

    def _with_last_turns(self, moves: Moves, is_over: tf.Tensor) -> Nest:
        """Returns the observation of `moves.valued`, in which each team has a turn in its last frame.

        That frame must resemble those that are trained on, where teammates may never act at once. The turn goes to
        the members whom the frame names, or else to those who made the team's last decision.
        """
        team, observation = self._team, moves.valued.observation
        alive, acts = (team.flags(moves.frames.observation, field) for field in ("alive", "acting"))
        is_over, groups = is_over[..., None], observation["groups"]
        acting = acts | ~alive | is_over
        if not self._alone:
            in_play = team.flags(observation, "alive")
            is_last = in_play & (is_over | ~self._any_teammate(alive))
            decided = _latest(self._any_teammate(acts) & ~is_over)
            # An adapter marks everyone as acting at a time limit, which names nobody.
            movers = acts & tf.reduce_any(alive & ~acts, axis=-1, keepdims=True)
            for others in in_play & _at_times(acts, decided), self._first_members(in_play):
                movers |= others & ~self._any_teammate(movers)
            # Those who are made to wait show what they did at that decision, which is usually a blank.
            waits, times = team.split(is_last & ~movers & (acts | ~alive)), team.split(decided)
            seen = {name: fields["observation"] for name, fields in groups.items()}
            groups = {
                name: {**groups[name], "observation": ops.where(waits[name], _at_times(own, times[name]), own)}
                for name, own in seen.items()
            }
            acting = tf.where(is_last, movers, acting)
        flags = team.split(acting)
        return {**observation, "groups": {name: {**fields, "acting": flags[name]} for name, fields in groups.items()}}

    def _learning_teams(self) -> tuple[LearningTeam, ...]:
        members = (tuple(itertools.compress(self._team.agents, column)) for column in self._membership.T)
        return tuple(LearningTeam(agents, self.gamma, self._ends_alone) for agents in members)

    def returns(
        self, moves: Moves, values: tf.Tensor | None = None, td_lambda: float = 1.0, by_agent: bool = True
    ) -> tf.Tensor:
        """Returns the TD(λ) return of each move: `[B, T, N]`, or if not `by_agent`, `[B, T, M]`.

        Args:
          moves: The moves.
          values: Those of the T + 1 frames, with the same columns. By default they are 0, so that a return is the
            discounted sum of the rewards that are left in the episode and the rollout.
          td_lambda: λ.
          by_agent: Whether the columns are agents, and not teams.
        """
        if values is None:
            values = tf.zeros([*moves.frames.step_type.shape, len(self.team_of) if by_agent else self.count])
        reward, discount, lambdas = moves.reward, self.gamma * moves.discount, tf.where(moves.continues, td_lambda, 0.0)
        if moves.waits is not None:  # A target runs from one decision to the next.
            lambdas = tf.where(moves.waits, 1.0, lambdas)
        if by_agent:
            reward, discount, lambdas = map(self.by_agent, (reward, discount, lambdas))
            alive, acts = (self._team.flags(moves.valued.observation, field) for field in ("alive", "acting"))
            # One who waits may see nothing, so a teammate who acts knows their value better.
            values = self.fill_absent(values, acts | (alive & ~self._any_teammate(acts)))
        return ops.lambda_returns(reward, discount, values[:, 1:], lambdas)

    def fill_absent(self, values: tf.Tensor, alive: tf.Tensor) -> tf.Tensor:
        """Gives an absent agent its living teammates' mean value, since it shares in what they go on to earn."""
        living = tf.maximum(self.team_sum(tf.cast(alive, tf.float32)), 1.0)
        return tf.where(alive, values, self.by_agent(self.team_sum(tf.where(alive, values, 0.0)) / living))

    def team_sum(self, by_agent: tf.Tensor) -> tf.Tensor:
        """Sums `[..., N]` values over each team, to `[..., M]`."""
        if self._alone:
            return by_agent
        return sum_last(by_agent[..., None, :] * self._membership.T)

    def by_agent(self, by_team: tf.Tensor) -> tf.Tensor:
        """Gives each agent its team's value, from `[..., M]` to `[..., N]`."""
        if self._alone:
            return by_team
        if self.count == 1:
            return tf.broadcast_to(by_team, [*by_team.shape[:-1], len(self.team_of)])
        return tf.gather(by_team, self.team_of, axis=-1)

    def standardize(self, advantages: tf.Tensor, moves: Moves, pool_teams: bool = True) -> tf.Tensor:
        """Standardises `[B, T, N]` advantages over the moves that were made, for each task, and team or agent."""
        tasks = None if moves.task_id is None else tf.one_hot(moves.task_id, len(self._team.tasks))
        pools = self._membership @ self._membership.T if pool_teams else None
        return ops.standardize(advantages, moves.acted, pools, tasks)

    def _any_member(self, flags: tf.Tensor) -> tf.Tensor:
        return self.team_sum(tf.cast(flags, tf.float32)) > 0

    def _any_teammate(self, flags: tf.Tensor) -> tf.Tensor:
        return self.by_agent(self._any_member(flags))

    def _first_members(self, flags: tf.Tensor) -> tf.Tensor:
        """Keeps only the first of each team's `[..., N]` flags that is set."""
        precedes = np.triu(self._membership @ self._membership.T, 1)
        return flags & tf.equal(tf.cast(flags, tf.float32) @ precedes, 0)


def _latest(flags: tf.Tensor) -> tf.Tensor:
    """Returns the latest frame so far in which each of the `[B, T, N]` flags was set, or 0."""
    frames = flags.shape[1]
    latest = tf.where(flags, tf.range(frames)[:, None], 0)
    for power in range((frames - 1).bit_length()):  # TensorFlow has no cumulative maximum.
        latest = tf.maximum(latest, tf.pad(latest[:, : -(2**power)], [[0, 0], [2**power, 0], [0, 0]]))
    return latest


def _at_times(nest: Nest, times: tf.Tensor) -> Nest:
    """Returns each agent's `[B, T, n, ...]` values from the frames that `[B, T, n]` `times` give."""
    times = swap_outer(times, 1)
    return tree.map_structure(lambda x: swap_outer(tf.gather(swap_outer(x, 1), times, batch_dims=2), 1), nest)


def _team_indices(team: Team, teams: str | Sequence[Sequence[str]]) -> np.ndarray:
    groups: dict[str, Sequence[str]] = {}
    for name, group in team.groups.items():
        packed = dict(zip(group._origins, zip(group.agents), strict=False))
        groups.update(packed if packed else {name: group.agents})
    if isinstance(teams, str):
        sides = [own for side in KNOWN_SIDES.get() or () if (own := [x for x in side if x in team.agents])]
        named: dict[str, Sequence[Sequence[str]]] = {
            "auto": sides or [team.agents],
            "one": [team.agents],
            "groups": list(groups.values()),
            "own": [[agent] for agent in team.agents],
        }
        teams = named[teams]
    members = groups | {agent: (agent,) for agent in team.agents}
    index_of: dict[str, int] = {}
    for index, names in enumerate(teams):
        if isinstance(names, str) or not names:
            raise UsageError(f"Each of `teams` must be a list of the names of agents or groups, got {names!r}.")
        for name in names:
            if name not in members:
                raise unknown("agent or group", name, members)
            for agent in members[name]:
                if index_of.setdefault(agent, index) != index:
                    raise UsageError(f"`teams` puts the agent {agent!r} into two teams.")
    if missing := [agent for agent in team.agents if agent not in index_of]:
        raise UsageError(f"`teams` leaves out the agents {missing}.")
    return np.array([index_of[agent] for agent in team.agents], np.int32)
