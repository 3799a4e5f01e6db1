"""Any policy as functions from named tensors to named tensors."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
import tree

from tf_marl import compilation, rng, specs
from tf_marl._errors import UsageError
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops._arrays import dims
from tf_marl.policies import ActorPolicy, Policy
from tf_marl.policies.introspection import CompositePolicy, nested_policies, team_of
from tf_marl.serving._load import LoadedPolicy
from tf_marl.serving._non_finite import finite_by_agent, marked_unless, zeroed_unless
from tf_marl.serving._presence import presence_matters
from tf_marl.serving.decisions import decide
from tf_marl.serving.interface import (
    ACTION,
    ACTION_MASK,
    ALIVE,
    DISTRIBUTION,
    GREEDY,
    LOG_PROBABILITY,
    OBSERVATION,
    SAMPLE,
    SCORED_SAMPLE,
    SEED,
    STATE,
    TASK_ID,
    Names,
    observed,
)
from tf_marl.teams import SOLO, Group, in_team_layout
from tf_marl.trajectories import PolicyStep, StepType, TimeStep

# These read a tensor's shape and not its values.
_SHAPE_OPS = {"Shape", "ShapeN", "Size", "ZerosLike", "OnesLike"}


class Signatures:
    """Calls `policy` on an export's inputs.

    Attributes:
      inputs: The specs of the inputs by name, without the seed.
      takes_alive: Whether one agent's action depends on another's presence.
    """

    def __init__(self, policy: Policy, names: Names) -> None:
        self._policy, self._team, self._names = policy, team_of(policy), names
        self._plain = not in_team_layout(policy.time_step_spec)
        self._state = policy._flat_state()
        self._fields = {name: observed(group) for name, group in self._team.groups.items()}
        for name, size in self._state.sizes.items():
            self._fields[name][STATE] = tf.TensorSpec([size])
        self._independent = acts_independently(policy)
        self.takes_alive = not self._independent and self._presence_matters()
        self.inputs = {TASK_ID: tf.TensorSpec([None], tf.int32)} if self._team.tasks else {}
        alive = {ALIVE: tf.TensorSpec([], tf.bool)} if self.takes_alive else {}
        for name, group in self._team.groups.items():
            self.inputs |= names.specs(group, self._fields[name] | alive)

    def __call__(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, dict[str, tf.Tensor]]:
        """The outputs of each signature that the policy has. Without a seed among the inputs, of the greedy one."""
        team, names = self._team, self._names
        given, alive, finite = {}, {}, {}
        for name, group in team.groups.items():
            fields = names.by_group(group, inputs, self._fields[name])
            finite[name] = finite_by_agent(fields)
            given[name], alive[name] = zeroed_unless(finite[name], fields), tf.fill(dims(finite[name]), True)
            if self.takes_alive:
                alive[name] = names.by_group(group, inputs, {ALIVE: None})[ALIVE]
        if not self._independent:  # Any agent that is present may have misled the others.
            sound = tf.reduce_all(team.join(finite) | ~team.join(alive), axis=1, keepdims=True)
            finite = {name: own & sound for name, own in finite.items()}
        results, made_up = self._results(given, alive, inputs.get(TASK_ID), inputs.get(SEED))
        outputs: dict[str, dict[str, tf.Tensor]] = {signature: {} for signature in results}
        for signature, by_group in results.items():
            for name, group in team.groups.items():
                outputs[signature] |= names.by_agent(group, marked_unless(finite[name], by_group[name]))
        _require_unread(made_up, outputs)
        return outputs

    def _results(self, given: Nest, alive: Nest, task_id: tf.Tensor | None, seed: tf.Tensor | None) -> Nest:
        """The outputs by signature, group and field, and the parts of the time step that an export makes up."""
        flat = {name: given[name][STATE] for name in self._state.sizes}
        time_step, made_up = self._time_step(given, alive, task_id, flat)
        with compilation.mode("eager"):  # Which inlines the policy, and so keeps XLA out of the model.
            greedy, drawn, described = decide(self._policy, time_step, self._state.unpack(flat), seed)
        groups = self._team.groups

        def results(step: PolicyStep, fields: Callable[[Group, Any], dict[str, Nest]]) -> dict[str, Nest]:
            state = self._state.pack(step.state)
            return {name: fields(x, step.action[name]) | {STATE: state.get(name, ())} for name, x in groups.items()}

        steps = {GREEDY: greedy, SAMPLE: drawn}
        found = {key: results(step, lambda _, action: {ACTION: action}) for key, step in steps.items() if step}
        if described:
            found[DISTRIBUTION] = results(described, lambda group, parameters: parameters.fields(group.action))
            found[SCORED_SAMPLE] = {
                name: own | {LOG_PROBABILITY: described.action[name].log_probability(groups[name].action, own[ACTION])}
                for name, own in found[SAMPLE].items()
            }
        return found, made_up

    def _presence_matters(self) -> bool:
        policy = self._policy
        if type(policy) is LoadedPolicy:
            return policy.takes_alive
        if has_stage_across_agents(policy):
            return True

        def act(given: Nest, alive: Nest) -> Nest:
            rows = len(tree.flatten(alive)[0])
            task_id = tf.range(rows) % len(self._team.tasks) if self._team.tasks else None
            results, _ = self._results(given, alive, task_id, rng.as_seed(0))
            return {name: [by_group[name] for by_group in results.values()] for name in given}

        return presence_matters(self._team, self._fields, act)

    def _time_step(
        self, given: Nest, alive: Nest, task_id: tf.Tensor | None, state: Mapping[str, tf.Tensor]
    ) -> tuple[TimeStep, dict[str, Nest]]:
        team, spec = self._team, self._policy.time_step_spec
        batch = dims(tree.flatten(alive)[0])[:1]
        step_type = tf.fill(batch, StepType.MID)
        if state and not (self._policy._automatic_state_reset or isinstance(self._policy, CompositePolicy)):
            fresh = tf.reduce_all([tf.reduce_all(tf.equal(flat, 0.0), [1, 2]) for flat in state.values()], axis=0)
            step_type = tf.where(fresh, StepType.FIRST, step_type)
        shared = {}
        if self._plain:
            observation = tree.map_structure(lambda leaf: leaf[:, 0], given[SOLO][OBSERVATION])
        else:
            seen = {}
            for name, group in team.groups.items():
                seen[name] = {OBSERVATION: given[name][OBSERVATION], ALIVE: alive[name], "terminated": ~alive[name]}
                if team.takes_turns:  # The caller uses the action of whoever is to move.
                    seen[name]["acting"] = alive[name]
                if group.masked:
                    seen[name][ACTION_MASK] = group._mask_from_environment(given[name][ACTION_MASK])
            known = {"groups": seen} | ({TASK_ID: task_id} if team.tasks else {})
            shared = specs.zeros({key: inner for key, inner in spec.observation.items() if key not in known}, batch)
            observation = known | shared
        reward = specs.zeros(spec.reward, batch)
        discount = tree.map_structure(tf.ones_like, specs.zeros(spec.discount, batch))
        return TimeStep(step_type, reward, discount, observation), {"reward": reward, "observation": shared}


def has_stage_across_agents(policy: Policy) -> bool:
    return any(isinstance(x, ActorPolicy) and x.networks.across is not None for x in nested_policies(policy))


def acts_independently(policy: Policy) -> bool:
    """Returns whether each agent is known to act on its own inputs alone."""
    if isinstance(policy, CompositePolicy):
        return all(map(acts_independently, policy._held()))
    return len(team_of(policy).agents) == 1 or (type(policy) is ActorPolicy and not has_stage_across_agents(policy))


def _require_unread(made_up: Nest, outputs: Nest) -> None:
    """Refuses a policy that would act on placeholder zeros, and so differently once it is exported."""
    paths = {leaf.op: path for path, leaf in tree.flatten_with_path(made_up)}
    pending = [tensor.op for tensor in tree.flatten(outputs)]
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
