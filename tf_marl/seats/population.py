"""Learners that play against their own past."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import UsageError
from tf_marl.agents import Agent
from tf_marl.agents.opposition import in_seat
from tf_marl.nest_utils import Nest
from tf_marl.ops import where
from tf_marl.ops.arrays import dims
from tf_marl.policies import ActorPolicy, Policy, RandomPolicy, SamplingPolicy
from tf_marl.policies.introspection import unwrapped_policy
from tf_marl.seats.composite import CompositeAgent, placements
from tf_marl.seats.lineup_policy import LineupPolicy
from tf_marl.seats.mixture import Mixture, drawn_by
from tf_marl.seats.names import sub_team
from tf_marl.seats.seat import Seat
from tf_marl.teams import Team
from tf_marl.trajectories import PolicyStep, TimeStep, Trajectory, as_boundaries

# Opponents that are no members of the pool. They are the last two columns of the odds.
ITSELF, RANDOM = -2, -1


class Draw(NamedTuple):
    """The side that the learner plays in an episode, and its opponent.

    Attributes:
      side: The one that the learner plays.
      opponent: Who plays every other side: a member's index, `ITSELF` or `RANDOM`.
    """

    side: Any
    opponent: Any


class Population(CompositeAgent):
    """Learners that play against pools of their own past versions, which are called members.

    A learner trains on its own side of an episode against a member, and on every side against itself. Episodes against
    the random player are only reported. A `League` says when members join, and how they are drawn.

    Args:
      team: Everyone.
      sides: Each side's agents.
      build: Makes a learner, from the name of its first side and its team.
      capacity: The most members of a pool.
      serves_pool: Whether its `policy` is the pools' mixtures, and not the learners. Either samples.
      shares_learner: Whether sides with the same spaces have one learner, which is told its side as a task.

    Attributes:
      sides: As given.
      serves_pool: As given.
      past: The policy in which each side plays its pool's mixture.
      pools: Each learner's `Mixture`.
      odds: `[sides, capacity + 2]`, the chances of each opponent when the learner plays that side.
    """

    def __init__(
        self,
        team: Team,
        sides: Mapping[str, Sequence[str]],
        build: Callable[[str, Team], Agent],
        capacity: int,
        serves_pool: bool,
        shares_learner: bool = True,
        seed: int = 0,
    ) -> None:
        kinds: dict[str, list[str]] = {}
        for name, agents in sides.items():
            alike = [x for x in kinds if _spaces(sub_team(team, sides[x])) == _spaces(sub_team(team, agents))]
            kinds.setdefault(alike[0] if alike and shares_learner else name, []).append(name)
        seats = {name: _shared_seat(team, {side: sides[side] for side in kind}) for name, kind in kinds.items()}
        with in_seat(has_others=True):
            learners = {name: (seat, build(name, seat.inner)) for name, seat in seats.items()}
        pools = {name: Mixture(_actor_policy(agent), capacity) for name, (_, agent) in learners.items()}
        past = LineupPolicy(team, {name: (seats[name], pool) for name, pool in pools.items()}, seed)
        present = LineupPolicy(team, {name: (seat, x.collect_policy) for name, (seat, x) in learners.items()})
        odds = tf.Variable(tf.one_hot([0] * len(sides), capacity + 2), trainable=False)
        side_of = [next(i for i, own in enumerate(sides.values()) if agent in own) for agent in team.agents]
        collect = _MatchmakingPolicy(team, present, past, odds, np.array(side_of, np.int32), seed)
        latest = {name: (seat, unwrapped_policy(agent.policy)) for name, (seat, agent) in learners.items()}
        served = SamplingPolicy(past if serves_pool else LineupPolicy(team, latest, seed), seed=seed)
        super().__init__(team, learners, served, collect, seed)
        with self._unnamed():
            self.sides, self.pools, self.odds, self.past = dict(sides), pools, odds, past
            self.serves_pool = serves_pool
            self._numbers = {name: [list(sides).index(side) for side in kind] for name, kind in kinds.items()}

    @property
    def size(self) -> int:
        """The number of members so far. The first is the learner as it was built."""
        return int(next(iter(self.pools.values())).size)

    def store(self, member: int) -> None:
        """Makes `member` of each pool a copy of its learner as it is now."""
        for pool in self.pools.values():
            pool.store(member)

    def member_weights(self) -> np.ndarray:
        """Returns the `[sides, capacity]` weights of the mixtures' members."""
        weights = np.zeros([len(self.sides), self.odds.shape[1] - 2])
        for name, pool in self.pools.items():
            weights[self._numbers[name]] = pool.weights.numpy()[:: len(self._team.tasks) or 1]
        return weights

    def set_member_weights(self, weights: np.ndarray) -> None:
        """Gives the mixtures the `[sides, capacity]` weights of their members."""
        for name, pool in self.pools.items():
            pool.weights.assign(np.repeat(weights[self._numbers[name]], len(self._team.tasks) or 1, axis=0))

    def _view(self, name: str, experience: Trajectory) -> Trajectory:
        seat, (side, opponent) = self._seats[name], experience.policy_info["draw"]
        learns = [(opponent == ITSELF) | ((side == number) & (opponent != RANDOM)) for number in self._numbers[name]]
        return as_boundaries(seat.view(experience, experience.policy_info["learners"][name]), ~seat.folded(learns))

    def _named_state(self) -> Mapping[str, Any]:
        return {**super()._named_state(), "pools": self.pools, "odds": self.odds}


def population_of(agent: Agent) -> Population | None:
    """Returns the population that `agent` is or holds, if there is one."""
    return next((x.agent for x in placements(agent) if isinstance(x.agent, Population)), None)


class _MatchmakingPolicy(Policy, pure=True):
    """Draws a side and an opponent for each episode, and keeps them in its state and its info."""

    def __init__(
        self, team: Team, present: LineupPolicy, past: LineupPolicy, odds: tf.Variable, side_of: np.ndarray, seed: int
    ) -> None:
        draw = Draw(*[tf.TensorSpec([], tf.int32)] * 2)
        memories = {name: (x.source.policy_state_spec,) * len(seat.sides) for name, (seat, x) in past.seats.items()}
        state = {"learners": present.policy_state_spec, "pools": memories, "draw": draw}
        info = {"learners": present.info_spec, "draw": draw}
        specs = team.time_step_spec(), team.action_spec()
        super().__init__(*specs, state, info, clip=False, automatic_state_reset=False, seed=seed)
        with self._unnamed():
            self._team, self._present, self._past, self._odds, self._side_of = team, present, past, odds, side_of
            self._random = RandomPolicy(*specs)

    def _held(self) -> Sequence[Policy]:
        return [self._present, self._past]

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        draw_seed, present_seed, past_seed, random_seed = rng.split(seed, 4)
        draw = where(time_step.is_first(), self._drawn(dims(time_step.step_type), draw_seed), policy_state["draw"])
        present = self._present.action(time_step, policy_state["learners"], present_seed)
        steps = {
            name: pool.act_as(
                self._past.seats[name][0].folded([draw.opponent] * len(policy_state["pools"][name])), *rest
            )
            for name, (pool, *rest) in self._past.calls(time_step, policy_state["pools"], past_seed).items()
        }
        past = self._past.joined(steps, time_step.step_type.shape.rank)
        opposing = where(draw.opponent == RANDOM, self._random.action(time_step, (), random_seed).action, past.action)
        is_learner = self._team.split((draw.side[..., None] == self._side_of) | (draw.opponent == ITSELF)[..., None])
        action = {name: where(flags, present.action[name], opposing[name]) for name, flags in is_learner.items()}
        state = {"learners": present.state, "pools": past.state, "draw": draw}
        return PolicyStep(action, state, {"learners": present.info, "draw": draw})

    def _drawn(self, shape: Sequence[Any], seed: tf.Tensor) -> Draw:
        side_seed, opponent_seed = rng.split(seed)
        sides, columns = self._odds.shape
        side = rng.integers(shape, side_seed, sides)
        column = drawn_by(tf.gather(self._odds, side), opponent_seed)
        return Draw(side, tf.where(column < columns - 2, column, column - columns))


def _spaces(team: Team) -> list[Any]:
    return [dataclasses.replace(group, agents=("",) * group.size) for group in team.groups.values()]


def _shared_seat(team: Team, sides: Mapping[str, Sequence[str]]) -> Seat:
    """Returns the seat of one learner for all these sides. Each is a task to it, so that it knows where it plays."""
    teams = [sub_team(team, agents) for agents in sides.values()]
    tasks = tuple(f"{side}/{task}".rstrip("/") for side in sides for task in team.tasks or [""])
    inner = dataclasses.replace(teams[0], tasks=tasks) if len(sides) > 1 else teams[0]
    return Seat(team, inner, {number: own.agents for number, own in enumerate(teams)})


def _actor_policy(agent: Agent) -> ActorPolicy:
    if not isinstance(policy := unwrapped_policy(agent.policy), ActorPolicy):
        raise UsageError(
            f"A pool holds the weights of an ActorPolicy, and {type(agent).__name__} has a {type(policy).__name__}."
        )
    return policy
