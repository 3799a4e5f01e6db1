"""Any policy as functions from named tensors to named tensors."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tree

from tf_marl import compilation, rng, specs
from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops._arrays import dims
from tf_marl.policies import Policy
from tf_marl.serving._interface import ACTION, SEED, STATE, TASK_ID, by_agent, by_group, input_specs, observed
from tf_marl.teams import Group, Team, in_team_layout
from tf_marl.trajectories import PolicyStep, StepType, TimeStep

# The group and the agent of a policy whose specs are not in the team layout.
_SOLO = "agent"
# These read a tensor's shape and not its values.
_SHAPE_OPS = {"Shape", "ShapeN", "Size", "ZerosLike", "OnesLike"}


def team_of(policy: Policy) -> Team:
    if in_team_layout(policy.time_step_spec):
        return Team.from_specs(policy.time_step_spec, policy.action_spec)
    return Team({_SOLO: Group((_SOLO,), policy.time_step_spec.observation, policy.action_spec)})


def is_builtin(policy: Policy) -> bool:
    return type(policy).__module__.startswith("tf_marl.")


def unwrapped_policy(policy: Policy) -> Policy:
    """Without this package's wrappers, which only choose how to explore. A user's own may change the action."""
    while hasattr(policy, "wrapped_policy") and is_builtin(policy):
        policy = policy.wrapped_policy
    return policy


class Signatures:
    """Calls `policy` on an export's inputs: greedily, or for a sample if there is a seed among them.

    Attributes:
      inputs: The specs of the inputs by name, without the seed.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy, self._team = policy, team_of(policy)
        self._plain = not in_team_layout(policy.time_step_spec)
        self._state = _FlatState(policy, self._team)
        self.inputs = input_specs(self._team, self._state.sizes)

    def __call__(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        groups = self._team.groups
        flat = {name: by_group(groups[name], inputs, {STATE: None})[STATE] for name in self._state.sizes}
        time_step, made_up = self._time_step(inputs, flat)
        with compilation.mode("eager"):  # Which inlines the policy, and so keeps XLA out of the model.
            step = self._step(time_step, self._state.unpack(flat), inputs.get(SEED))
        action = {_SOLO: tree.map_structure(lambda leaf: leaf[:, None], step.action)} if self._plain else step.action
        state = self._state.pack(step.state)
        outputs: dict[str, tf.Tensor] = {}
        for name, group in groups.items():
            outputs |= by_agent(group, {ACTION: action[name], STATE: state.get(name, ())})
        _require_unread(made_up, outputs)
        return outputs

    def _step(self, time_step: TimeStep, state: Nest, seed: tf.Tensor | None) -> PolicyStep:
        policy = self._policy
        if seed is None and _has_greedy(policy):
            step = policy._greedy(time_step, state)
            action = specs.conform(step.action, policy.action_spec, "the greedy action", 1)
            return step._replace(action=policy._clipped(action))
        return policy.action(time_step, state, rng.as_seed(0) if seed is None else seed)

    def _time_step(
        self, inputs: Mapping[str, tf.Tensor], state: Mapping[str, tf.Tensor]
    ) -> tuple[TimeStep, dict[str, Nest]]:
        """The policy's time step, and the parts of it for which an export has no input."""
        team, spec = self._team, self._policy.time_step_spec
        batch = dims(inputs[next(iter(self.inputs))])[:1]
        step_type = tf.fill(batch, StepType.MID)
        if state and not self._policy._automatic_state_reset:
            fresh = tf.reduce_all([tf.reduce_all(tf.equal(flat, 0.0), [1, 2]) for flat in state.values()], axis=0)
            step_type = tf.where(fresh, StepType.FIRST, step_type)
        seen = {name: by_group(group, inputs, observed(group)) for name, group in team.groups.items()}
        shared = {}
        if self._plain:
            observation = tree.map_structure(lambda leaf: leaf[:, 0], seen[_SOLO]["observation"])
        else:
            for name, group in team.groups.items():
                alive = tf.fill([*batch, group.size], True)
                seen[name] |= {"alive": alive, "terminated": ~alive}
            given = {"groups": seen} | ({TASK_ID: inputs[TASK_ID]} if team.tasks else {})
            shared = specs.zeros({key: inner for key, inner in spec.observation.items() if key not in given}, batch)
            observation = given | shared
        reward = specs.zeros(spec.reward, batch)
        discount = tree.map_structure(tf.ones_like, specs.zeros(spec.discount, batch))
        return TimeStep(step_type, reward, discount, observation), {"reward": reward, "observation": shared}


def _has_greedy(policy: Policy) -> bool:
    """Whether the policy has a most likely action. One that defines only `_action` has none."""
    return type(policy)._greedy is not Policy._greedy or type(policy)._distribution is not Policy._distribution


class _FlatState:
    """A policy's state as one float32 vector for each agent: its distance from the initial state.

    Attributes:
      sizes: The length of that vector, for each group that has one.
    """

    def __init__(self, policy: Policy, team: Team) -> None:
        self._policy, self._team = policy, team
        leaves = tree.flatten_with_path(policy.policy_state_spec)
        self._owners = [_owner(team, path, leaf) for path, leaf in leaves]
        self._widths: dict[str, list[int]] = {}
        for owner, (_, leaf) in zip(self._owners, leaves, strict=True):
            self._widths.setdefault(owner, []).append(leaf.shape.num_elements() // team.groups[owner].size)
        self.sizes = {name: sum(widths) for name, widths in self._widths.items()}

    def pack(self, state: Nest) -> dict[str, tf.Tensor]:
        """Each group's `[batch, n, size]`."""
        initial = self._joined(self._policy.get_initial_state(1))
        return {name: flat - initial[name] for name, flat in self._joined(state).items()}

    def unpack(self, flat: Mapping[str, tf.Tensor]) -> Nest:
        initial, spec = self._joined(self._policy.get_initial_state(1)), self._policy.policy_state_spec
        parts = {name: iter(tf.split(flat[name] + initial[name], widths, -1)) for name, widths in self._widths.items()}
        leaves = [
            tf.cast(tf.reshape(next(parts[owner]), [-1, *leaf.shape]), leaf.dtype)
            for owner, leaf in zip(self._owners, tree.flatten(spec), strict=True)
        ]
        return tree.unflatten_as(spec, leaves)

    def _joined(self, state: Nest) -> dict[str, tf.Tensor]:
        parts: dict[str, list[tf.Tensor]] = {name: [] for name in self._widths}
        for owner, leaf in zip(self._owners, tree.flatten(state), strict=True):
            shape = [-1, self._team.groups[owner].size, self._widths[owner][len(parts[owner])]]
            parts[owner].append(tf.reshape(tf.cast(leaf, tf.float32), shape))
        return {name: tf.concat(leaves, axis=-1) for name, leaves in parts.items()}


def _owner(team: Team, path: tuple[Any, ...], leaf: tf.TensorSpec) -> str:
    """The group whose agents a leaf of the policy's state belongs to."""
    for name, group in team.groups.items():
        if (len(team.groups) == 1 or name in path[:1]) and (group.size == 1 or leaf.shape[:1] == [group.size]):
            return name
    raise UsageError(
        f"An export keeps a state for each agent, and {path_name('policy_state', path)} belongs to none. "
        "Make the state a dict by group, with the group's agents on the first axis of each spec."
    )


def _require_unread(made_up: Nest, outputs: Mapping[str, tf.Tensor]) -> None:
    """Refuses a policy that would act on placeholder zeros, and so differently once it is exported."""
    paths = {leaf.op: path for path, leaf in tree.flatten_with_path(made_up)}
    pending = [tensor.op for tensor in outputs.values()]
    visited = set(pending)
    while pending:
        op = pending.pop()
        if op in paths:
            raise UsageError(
                f"The policy reads {path_name('time_step', paths[op])}, for which an export has no input. "
                "Put what it needs into the agents' own observations."
            )
        if op.type not in _SHAPE_OPS:
            sources = {tensor.op for tensor in op.inputs} - visited
            visited |= sources
            pending += sources
