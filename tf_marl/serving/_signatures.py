"""Any policy as functions from named tensors to named tensors."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import compilation, rng, specs
from tf_marl._errors import UsageError
from tf_marl.distributions import ActionSpace
from tf_marl.nest_utils import Nest, path_name
from tf_marl.ops import where
from tf_marl.ops.arrays import dims
from tf_marl.policies import ActorPolicy, Policy
from tf_marl.policies.introspection import CompositePolicy, nested_policies, team_of
from tf_marl.serving._load import LoadedPolicy
from tf_marl.serving._presence import presence_matters
from tf_marl.serving._ranges import observation_ranges
from tf_marl.serving._validity import allows_an_action, checked, marked_unless
from tf_marl.serving.decisions import by_group, decide, greedy_step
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
      state_names: The names that are both an input and an output.
      ranges: By group, the range of each leaf of its observation.
    """

    def __init__(self, policy: Policy, names: Names) -> None:
        self._policy, self._team, self._names = policy, team_of(policy), names
        self._plain = not in_team_layout(policy.time_step_spec)
        self._state = policy._flat_state()
        self._fields = {name: observed(group) for name, group in self._team.groups.items()}
        for name, size in self._state.sizes.items():
            self._fields[name][STATE] = tf.TensorSpec([size])
        self.state_names = [names(x, STATE) for name in self._state.sizes for x in self._team.groups[name].agents]
        self.ranges = observation_ranges(policy)
        self._independent = acts_independently(policy)
        self.takes_alive = not self._independent and self._presence_matters()
        self.inputs = {TASK_ID: tf.TensorSpec([None], tf.int32)} if self._team.tasks else {}
        alive = {ALIVE: tf.TensorSpec([], tf.bool)} if self.takes_alive else {}
        for name, group in self._team.groups.items():
            self.inputs |= names.specs(group, self._fields[name] | alive)

    def __call__(self, inputs: Mapping[str, tf.Tensor]) -> dict[str, dict[str, tf.Tensor]]:
        """Returns the outputs of each signature that the policy has, or without a seed, those of the greedy one."""
        team, (given, alive) = self._team, self._grouped(inputs)
        valid, cleaned, task_id = {}, {}, inputs.get(TASK_ID)
        for name in team.groups:
            valid[name], cleaned[name] = checked(given[name], self.ranges[name])
        if not self._independent:  # Any agent that is present may have misled the others.
            sound = tf.reduce_all(team.join(valid) | ~team.join(alive), axis=1, keepdims=True)
            valid = {name: own & sound for name, own in valid.items()}
        if task_id is not None:
            task_id = tf.minimum(tf.maximum(task_id, 0), len(team.tasks) - 1)
            valid = {name: own & tf.equal(task_id, inputs[TASK_ID])[:, None] for name, own in valid.items()}
        for name, group in team.groups.items():
            if group.masked:  # Only the agent itself is marked, since one that waits often has an empty mask.
                valid[name] &= allows_an_action(group, group._mask_from_environment(given[name][ACTION_MASK]))
        results, made_up = self._results(cleaned, alive, task_id, inputs.get(SEED))
        outputs: dict[str, dict[str, tf.Tensor]] = {signature: {} for signature in results}
        for signature, found in results.items():
            for name, group in team.groups.items():
                state = where(valid[name], found[name].pop(STATE), given[name].get(STATE, ()))
                fields = marked_unless(valid[name], found[name]) | {STATE: state}
                outputs[signature] |= self._names.by_agent(group, fields)
        _require_unread(made_up, outputs)
        return outputs

    def example(self, rows: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Returns valid random inputs for the first step of an episode."""
        inputs = {name: np.zeros([rows, *x.shape[1:]], x.dtype.as_numpy_dtype) for name, x in self.inputs.items()}
        if self._team.tasks:
            inputs[TASK_ID] = generator.integers(len(self._team.tasks), size=rows, dtype=np.int32)
        for name, group in self._team.groups.items():
            paths = [(OBSERVATION, *path) for path, _ in tree.flatten_with_path(group.observation)]
            fields = {path: x.example(rows, generator) for path, x in zip(paths, self.ranges[name], strict=True)}
            if group.masked:
                counts, mask = ActionSpace(group.action).choices, generator.random([rows, group.size, group.mask_size])
                mask[..., np.cumsum(counts) - 1 - generator.integers(counts)] = 1  # Each choice keeps a value.
                fields[ACTION_MASK,] = np.array(group._mask_for_environment(mask > 0.3))
            if self.takes_alive:
                fields[ALIVE,] = generator.random([rows, group.size]) < (0.8 if rows > 1 else 1)
            for path, values in fields.items():
                inputs |= {self._names(agent, *path): values[:, i].copy() for i, agent in enumerate(group.agents)}
        return inputs

    def live(
        self, inputs: Mapping[str, np.ndarray], state: Nest | None, seed: np.ndarray | None
    ) -> tuple[dict[str, np.ndarray], Nest]:
        """Calls the policy itself, eagerly, and returns what an export should give, and the policy's next state.

        Args:
          inputs: Valid inputs.
          state: The policy's own state, or `None` at the start of an episode.
          seed: `None` for the greedy action.
        """
        policy, tensors = self._policy, {name: tf.constant(value) for name, value in inputs.items()}
        given, alive = self._grouped(tensors)
        flat = {name: given[name][STATE] for name in self._state.sizes}
        time_step, _ = self._time_step(given, alive, tensors.get(TASK_ID), flat)
        state = policy.get_initial_state(len(time_step.step_type)) if state is None else state
        with compilation.mode("eager"):
            step = greedy_step(policy, time_step, state) if seed is None else policy.action(time_step, state, seed)
        action, flat = by_group(policy, step).action, self._state.pack(step.state)
        outputs: dict[str, tf.Tensor] = {}
        for name, group in self._team.groups.items():
            outputs |= self._names.by_agent(group, {ACTION: action[name], STATE: flat.get(name, ())})
        return {name: value.numpy() for name, value in outputs.items()}, step.state

    def _grouped(self, inputs: Mapping[str, tf.Tensor]) -> tuple[dict[str, Nest], dict[str, tf.Tensor]]:
        """Returns each group's `[batch, n, ...]` fields, and who is alive."""
        given, alive = {}, {}
        for name, group in self._team.groups.items():
            given[name] = self._names.by_group(group, inputs, self._fields[name])
            if self.takes_alive:
                alive[name] = self._names.by_group(group, inputs, {ALIVE: None})[ALIVE]
            else:
                alive[name] = tf.fill(dims(tree.flatten(given[name])[0])[:2], True)
        return given, alive

    def _results(self, given: Nest, alive: Nest, task_id: tf.Tensor | None, seed: tf.Tensor | None) -> Nest:
        """Returns the outputs by signature, group and field, and the parts of the time step that an export makes up."""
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
            return {name: [found[name] for found in results.values()] for name in given}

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
