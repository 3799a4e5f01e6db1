"""A policy in an environment that it need not have been built for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl._errors import UsageError, unknown
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops.arrays import dims
from tf_marl.policies import Policy
from tf_marl.policies.introspection import keeps_rows_apart, team_of
from tf_marl.seats.seat import gathered
from tf_marl.teams import Group, Team, in_team_layout
from tf_marl.trajectories import PolicyStep, TimeStep


class Player(Policy, pure=True):
    """Runs a policy under an environment's own specs, with agents and tasks matched by name.

    Args:
      names: The name in `team` of each of the policy's agents, if it is not the same.

    Raises:
      UsageError: The two do not fit. It names the difference.
    """

    def __init__(self, policy: Policy, team: Team, names: Mapping[str, str] | None = None) -> None:
        spec = team.time_step_spec(), team.action_spec(), policy.policy_state_spec
        super().__init__(*spec, clip=False, automatic_state_reset=False, validate_args=False)
        self.policy, self._ours, self._theirs = policy, team_of(policy), team
        self._in_env = names or _matched_agents(self._ours, self._theirs)
        for agent, other in self._in_env.items():
            _require_fit(agent, _group_of(self._ours, agent), _group_of(self._theirs, other))
        self._task_ids = _task_ids(self._ours.tasks, self._theirs.tasks)
        self._blanks = _lacking(self._ours, self._theirs)
        if self._blanks and not keeps_rows_apart(policy):
            raise _misfit(f"it may read observation.{next(iter(self._blanks))}, which is missing or has another shape")

    def _held(self) -> Sequence[Policy]:
        return [self.policy]

    def _get_initial_state(self, batch_size: int | tf.Tensor | None) -> Nest:
        return self.policy.get_initial_state(batch_size)

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        plain = not in_team_layout(self.policy.time_step_spec)
        given = self._translated(time_step)
        if plain:
            (fields,), (reward,) = given.observation["groups"].values(), given.reward.values()
            seen, reward = tree.map_structure(lambda leaf: leaf[:, 0], (fields["observation"], reward))
            given = given._replace(observation=seen, reward=reward)
        action, state, _ = self.policy.action(given, policy_state, seed)
        if plain:
            action = dict.fromkeys(self._ours.groups, tree.map_structure(lambda leaf: leaf[:, None], action))
        in_policy = {other: agent for agent, other in self._in_env.items()}
        return PolicyStep(_regrouped(action, self._ours, self._theirs, in_policy), state)

    def _translated(self, time_step: TimeStep) -> TimeStep:
        observation, batch = dict(time_step.observation), dims(time_step.step_type)
        groups = {}
        for name, group in self._theirs.groups.items():
            groups[name] = fields = dict(observation["groups"][name])
            fields.setdefault("acting", fields["alive"])
            if not group.masked and any(ours.masked for ours in self._ours.groups.values()):
                fields["action_mask"] = tf.ones([*batch, group.size, group.mask_size], tf.bool)
        observation["groups"] = _regrouped(groups, self._theirs, self._ours, self._in_env)
        for name, group in self._ours.groups.items():  # A policy may take as floats the pixels that come as bytes.
            fields = observation["groups"][name]
            dtypes = [leaf.dtype for leaf in tree.flatten(group.observation)]
            seen = list(map(tf.cast, tree.flatten(fields["observation"]), dtypes))
            fields["observation"] = tree.unflatten_as(fields["observation"], seen)
            if not self._ours.takes_turns:
                del fields["acting"]
        observation |= specs.zeros(self._blanks, batch)
        if self._task_ids:
            task = observation["task_id"] if self._theirs.tasks else tf.zeros(batch, tf.int32)
            observation["task_id"] = tf.gather(self._task_ids, task)
        reward = _regrouped(time_step.reward, self._theirs, self._ours, self._in_env)
        return time_step._replace(observation=observation, reward=reward)


def _regrouped(values: Mapping[str, Nest], source: Team, target: Team, names: Mapping[str, str]) -> dict[str, Nest]:
    """Sorts `[batch, n, ...]` values into the groups of `target`. `names` maps its agents to those of `source`."""
    places = {agent: (values[name], index) for agent in source.agents for name, index in [source.locate(agent)]}
    return {name: gathered([places[names[x]] for x in group.agents], 1) for name, group in target.groups.items()}


def _matched_agents(ours: Team, theirs: Team) -> dict[str, str]:
    if len(ours.agents) == len(theirs.agents) == 1:
        return {ours.agents[0]: theirs.agents[0]}
    if set(ours.agents) != set(theirs.agents):
        raise _misfit(f"it acts for {list(ours.agents)}, and the environment's agents are {list(theirs.agents)}")
    return {agent: agent for agent in ours.agents}


def _group_of(team: Team, agent: str) -> Group:
    return team.groups[team.locate(agent)[0]]


def _require_fit(agent: str, ours: Group, theirs: Group) -> None:
    if theirs.masked and not ours.masked:
        raise _misfit(f"agent {agent!r} has an action mask there, and the policy takes none")
    for field in "observation", "action":
        wanted, found = (dict(tree.flatten_with_path(getattr(group, field))) for group in (ours, theirs))
        for path in {**wanted, **found}:
            mine, other = wanted.get(path), found.get(path)
            if mine is None or other is None or not _fits(mine, other, exactly=field == "action"):
                raise _misfit(
                    f"the {path_name(field, path)} of agent {agent!r} is {_described(mine)} in the policy, "
                    f"and {_described(other)} in the environment"
                )


def _fits(ours: tf.TensorSpec, theirs: tf.TensorSpec, exactly: bool) -> bool:
    """Returns whether two specs fit. Actions need the same bounds. Of observations, only categories do."""
    if not exactly and (ours.shape, ours.dtype, theirs.dtype) == (theirs.shape, tf.float32, tf.uint8):
        return True
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    (low, high), (their_low, their_high) = _bounds(ours), _bounds(theirs)
    if exactly:
        return np.allclose(low, their_low) and np.allclose(high, their_high)
    return ours.dtype != tf.int32 or bool(np.all(low <= their_low) and np.all(their_high <= high))


def _bounds(spec: tf.TensorSpec) -> tuple[Any, Any]:
    return getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)


def _described(spec: tf.TensorSpec | None) -> str:
    if spec is None:
        return "missing"
    bounds = f" from {spec.minimum.tolist()} to {spec.maximum.tolist()}" if hasattr(spec, "minimum") else ""
    return f"{spec.dtype.name} {spec.shape.as_list()}{bounds}"


def _task_ids(ours: tuple[str, ...], theirs: tuple[str, ...]) -> list[int]:
    """Returns the policy's id for each of the environment's tasks. Unnamed tasks go by position."""
    if len(ours) > 1 and not theirs:
        raise _misfit(
            f"it needs to know the task, one of {list(ours)}. "
            f"Name it by giving a dict of tasks, such as {{{ours[0]!r}: make_env}}"
        )
    if not (ours and theirs):
        return [0] * len(ours)
    strangers = [task for task in theirs if task not in ours]
    if not strangers:
        return [ours.index(task) for task in theirs]
    if len(ours) == len(theirs) and tuple(map(str, range(len(ours)))) in (ours, theirs):
        return list(range(len(ours)))
    raise _misfit(f"it was not trained on one of the tasks. {unknown('task', strangers[0], ours)}".removesuffix("."))


def _lacking(ours: Team, theirs: Team) -> dict[str, Nest]:
    """Returns the specs of the team-wide observations that the policy takes, and the environment does not give."""
    wanted, found = (team.time_step_spec().observation for team in (ours, theirs))

    def layout(spec: Nest) -> list[Any]:
        return [(path, leaf.shape, leaf.dtype) for path, leaf in tree.flatten_with_path(spec)]

    shared = [key for key in ("state", "success") if key in wanted]
    return {key: wanted[key] for key in shared if layout(wanted[key]) != layout(found.get(key, ()))}


def _misfit(difference: str) -> UsageError:
    return UsageError(f"The policy does not fit the environment: {difference}{'' if difference[-1] == '?' else '.'}")
