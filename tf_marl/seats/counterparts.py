"""Matches the learners of one agent with those of another, whose seats may be arranged differently."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from tf_marl import rng, specs
from tf_marl._errors import UsageError
from tf_marl.agents import Agent
from tf_marl.networks.transfer import Renaming, plain_name
from tf_marl.policies import GreedyPolicy, Policy
from tf_marl.policies.introspection import has_greedy, team_of, unwrapped_policy
from tf_marl.seats.composite import Placement, algorithms_of
from tf_marl.seats.seat import Seat, gathered
from tf_marl.teams import Team, in_team_layout
from tf_marl.trajectories import StepType, TimeStep

_TRIALS = 128


class Counterpart(NamedTuple):
    """An algorithm of the parent's that played some of the agents of one of ours.

    Attributes:
      agent: The algorithm.
      member: The member of its pool that was served, if the parent is a mixture.
      renaming: How its agents and tasks correspond to ours, or `None` if by their names.
      is_whole: Whether more than its policy may be taken, since it is the only counterpart and stands for one side.
      side: The index of its task that stands for our only side, if we have no tasks.
    """

    agent: Agent
    member: int | None
    renaming: Renaming | None = None
    is_whole: bool = True
    side: int | None = None

    @property
    def tasks(self) -> list[str | None]:
        """Our name for each of its tasks."""
        return list(self.renaming.tasks if self.renaming else team_of(self.agent.policy).tasks)


class _Origin(NamedTuple):
    """Where the parent played an agent: the index of the algorithm, the member, the side, and its name in there."""

    algorithm: int
    member: int | None
    side: int
    name: str


def counterparts(own: Placement, agent: Agent, parent: Agent, members: Mapping[str, int]) -> list[Counterpart]:
    """Returns the algorithms of `parent` from which `own`, one of those in `agent`, can take its weights.

    `members` gives the member of the pool that played each agent, if the parent is a mixture.

    Raises:
      UsageError: `own` cannot hold the weights with which its agents acted.
    """
    theirs, team = algorithms_of(parent), team_of(own.agent.collect_policy)
    origins = {
        plain_name(outer): _Origin(index, members.get(outer), side, inner)
        for index, other in enumerate(theirs)
        for side, names in enumerate(other.sides)
        for inner, outer in names.items()
    }
    by_side = [{x: origins[plain_name(y)] for x, y in names.items() if plain_name(y) in origins} for names in own.sides]
    if not (known := by_side[0]):  # Agents that are new take after those in the same place.
        other = theirs[[x.agent for x in algorithms_of(agent)].index(own.agent) % len(theirs)]
        return [Counterpart(other.agent, members.get(next(iter(other.sides[0].values()))))]
    _require_same_packing(team, [team_of(x.agent.collect_policy) for x in theirs], known)
    _require_one_network(own, team, by_side)
    sources, found = dict.fromkeys(origin[:2] for origin in known.values()), []
    for index, member in sources:
        other, mine = theirs[index], {name: x for name, x in known.items() if x[:2] == (index, member)}
        if len(sources) == len(other.sides) == len(own.sides) == 1:
            return [Counterpart(other.agent, member)]
        sides = [{x.side for x in side.values() if x[:2] == (index, member)} for side in by_side]
        tasks, their_tasks = team_of(agent.collect_policy).tasks, team_of(parent.collect_policy).tasks
        named = _task_names(team.tasks, sides, tasks, len(other.sides), their_tasks)
        has_side_input = len(other.sides) > 1 and not their_tasks and len(own.sides) == 1
        side_tasks = team_of(other.agent.collect_policy).tasks
        inputs = {name: side_tasks[x.side] for name, x in mine.items() if has_side_input}
        is_whole = len(sources) == len(sides[0]) == 1
        renaming = Renaming({name: x.name for name, x in mine.items()}, named, inputs)
        found.append(Counterpart(other.agent, member, renaming, is_whole, min(sides[0]) if inputs else None))
    return found


def _task_names(
    names: tuple[str, ...],
    sides: list[set[int]],
    tasks: tuple[str, ...],
    their_sides: int,
    their_tasks: tuple[str, ...],
) -> list[str | None]:
    """Returns our learner's name for each task of theirs. A learner for several sides has every task for each side.

    Args:
      names: Our learner's tasks.
      sides: For each of its sides, those of theirs on which the agents were.
      tasks: Our environment's.
      their_sides: How many their learner plays.
      their_tasks: Their environment's.
    """
    if their_sides == 1 and len(sides) == 1:
        return list(their_tasks)
    if their_tasks and len(sides[0]) > 1:
        raise UsageError(
            "The parent has weights for each side in each task, which one learner for all agents cannot hold. Give "
            "each side a seat, with `train.seats`."
        )
    pairs = [(min(own), task) for own in sides if own for task in tasks or [""]]
    ours = dict(zip(pairs, names, strict=False))
    every = [(side, task) for side in range(their_sides) for task in their_tasks or [""]]
    return [ours.get(pair) for pair in every] if their_sides > 1 or their_tasks else []


def _require_one_network(own: Placement, team: Team, by_side: list[dict[str, _Origin]]) -> None:
    """Refuses a group whose agents come from different networks, since it has one normaliser or one set of weights."""
    for group in team.groups.values():
        named = zip(by_side, own.sides, strict=True)
        origins = {outer[x]: side[x] for side, outer in named for x in group.agents if x in side}
        roles = [{side[x].name for side in by_side if x in side} for x in group.agents]
        if len({x[:2] for x in origins.values()}) > 1 or max(map(len, roles)) > 1:
            seats = {f"seat_{index}": name for index, name in enumerate(origins)}
            setting = "share_learner = False" if len(by_side) > 1 else f"seats = {seats}"
            raise UsageError(
                f"In the parent, {' and '.join(map(repr, origins))} act with different networks, and here they would "
                f"share one. Give each of those networks a learner, as with `train.{setting}`."
            )


def _require_same_packing(ours: Team, their_teams: list[Team], origins: Mapping[str, _Origin]) -> None:
    for name, origin in origins.items():
        theirs = their_teams[origin.algorithm]
        mine, other = ours.groups[ours.locate(name)[0]], theirs.groups[theirs.locate(origin.name)[0]]
        if bool(mine._origins) != bool(other._origins):
            way_out = (
                "Set `train.pack_groups = False`."
                if mine._origins
                else "Keep the parent's seats and `train.pack_groups`, or train a parent with that set to False."
            )
            raise UsageError(
                f"{name!r} is packed with other agents {'here' if mine._origins else 'in the parent'}, and not "
                f"{'in the parent' if mine._origins else 'here'}, so its network has other shapes. {way_out}"
            )


def acting_otherwise(agent: Agent, parent: Agent) -> list[str]:
    """Returns the agents for which the two choose other greedy actions, on random observations.

    It is empty too if they cannot be compared, as when their environments differ.
    """
    team, other = team_of(agent.collect_policy), team_of(parent.collect_policy)
    policies = [unwrapped_policy(x.policy) for x in (agent, parent)]
    can_act = all(has_greedy(x) and in_team_layout(x.time_step_spec) for x in policies)
    if not can_act or _layout(team) != _layout(other):
        return []
    step = _random_step(team)
    ours, theirs = (_greedy_actions(policy, team, step) for policy in policies)
    # A near tie may round either way.
    return [x for x in ours if x in theirs and np.isclose(ours[x], theirs[x], 1e-2, 1e-4).all(axis=1).mean() < 0.95]


def _layout(team: Team) -> Any:
    leaves = tree.flatten_with_path((team.time_step_spec(), team.action_spec()))
    return team.agents, team.tasks, [(path, leaf.shape, leaf.dtype) for path, leaf in leaves]


def _random_step(team: Team) -> TimeStep:
    generator, spec = np.random.default_rng(0), team.time_step_spec()

    def random(leaf: tf.TensorSpec, sampled: tf.Tensor) -> tf.Tensor:
        if leaf.dtype.is_floating:
            return tf.cast(generator.normal(size=sampled.shape), leaf.dtype)
        return tf.ones_like(sampled) if leaf.dtype == tf.bool else sampled

    step = tree.map_structure(random, spec, specs.sample(spec, rng.as_seed(0), [_TRIALS]))
    return step._replace(step_type=tf.fill([_TRIALS], StepType.FIRST))


def _greedy_actions(policy: Policy, team: Team, step: TimeStep) -> dict[str, np.ndarray]:
    """Returns the `[trials, entries]` action of each agent that `policy` plays."""
    inner = team_of(policy)
    seat = Seat(team, inner, {0: inner.agents})
    action = GreedyPolicy(policy).action(seat.view(step), policy.get_initial_state(_TRIALS), rng.as_seed(0)).action
    leaves = {name: tree.flatten(gathered([place], 1)) for name, place in seat.outward(action).items()}
    return {name: np.hstack([np.reshape(x, [_TRIALS, -1]) for x in own]) for name, own in leaves.items()}
