"""An exported SavedModel as a policy again."""

import json
import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError, require_local
from tf_marl._runtime.files import plainly_named
from tf_marl.nest_utils import Nest
from tf_marl.ops import where, zero_unless
from tf_marl.ops.arrays import dims, reshape_outer
from tf_marl.policies import GreedyPolicy, Policy, SamplingPolicy
from tf_marl.serving._provenance import provenance
from tf_marl.serving._ranges import stored_moments
from tf_marl.serving.interface import (
    ACTION,
    ACTION_MASK,
    ALIVE,
    DEFAULT,
    DISTRIBUTION,
    GREEDY,
    SAMPLE,
    SEED,
    STATE,
    TASK_ID,
    TEAM_FILE,
    Names,
    observed,
)
from tf_marl.serving.marks import unmarked
from tf_marl.serving.parameters import LEAF_FIELDS, Q_VALUES, Parameters
from tf_marl.serving.team_json import read_team
from tf_marl.teams import Group, Team, acts
from tf_marl.trajectories import PolicyStep, TimeStep


def load(path: str | os.PathLike[str], *, seed: int | None = None) -> Policy:
    """Returns the policy in a SavedModel that `export` wrote, in the team layout.

    It acts as `serving_default` does, and so is a `GreedyPolicy` or a `SamplingPolicy`. Its `wrapped_policy` samples,
    has the export's `distribution`, and holds all its `signatures`. A SavedModel is a program, so load only those that
    you trust.

    Args:
      path: The SavedModel's directory.
      seed: Seeds the calls of a `SamplingPolicy` that bring no seed. By default each load draws differently.
    """
    require_local(path)
    directory = Path(path).expanduser()
    if not (directory / TEAM_FILE).is_file():
        hint = f" Did you mean {directory / 'policy'}?" if (directory / "policy" / TEAM_FILE).is_file() else ""
        raise UsageError(f"{directory} is not a SavedModel that tf_marl exported: it has no {TEAM_FILE}.{hint}")
    team = read_team(directory / TEAM_FILE)
    try:
        model = _restored(directory)
    except (OSError, ValueError, LookupError, tf.errors.OpError) as error:
        raise UsageError(f"The SavedModel in {directory} is damaged. Export it again. ({error})") from error
    policy = LoadedPolicy(model, team, json.loads((directory / TEAM_FILE).read_bytes()).get("inputs", {}))
    if provenance(directory)["act"] == SAMPLE:
        return SamplingPolicy(policy, seed=secrets.randbits(63) if seed is None else seed)
    return GreedyPolicy(policy)


def _restored(directory: Path) -> Any:
    def is_relevant(record: logging.LogRecord) -> bool:
        return "Sanitizing to" not in str(record.msg)  # Inputs keep their names all the same.

    logging.getLogger("absl").addFilter(is_relevant)
    try:
        with plainly_named(directory) as plain:
            return tf.saved_model.load(str(plain))
    finally:
        logging.getLogger("absl").removeFilter(is_relevant)


class LoadedPolicy(Policy, pure=True):
    """Acts through a SavedModel's signatures.

    Attributes:
      signatures: The SavedModel's functions, by name.
      takes_alive: Whether they have `<agent>__alive` inputs.
    """

    def __init__(self, model: Any, team: Team, ranges: dict[str, Any]) -> None:
        inputs, state_spec = model.signatures[DEFAULT].structured_input_signature[1], {}
        names = Names(any_script=not all(name.isascii() for name in inputs))
        for name, group in team.groups.items():
            if (state := inputs.get(names(group.agents[0], STATE))) is not None:
                state_spec[name] = tf.TensorSpec([group.size, state.shape[1]])
        super().__init__(team.time_step_spec(), team.action_spec(), state_spec or (), clip=False)
        self.signatures, self._team, self._names = dict(model.signatures), team, names
        self.takes_alive = names(team.agents[0], ALIVE) in inputs
        self._weights = list(model.weights)
        with self._unnamed():
            self._moments = stored_moments(ranges, team, names)

    def parameters(self, time_step: TimeStep, policy_state: Nest) -> tuple[dict[str, Parameters], Nest]:
        """Returns the outputs of `distribution` by group, and the next state."""
        if DISTRIBUTION not in self.signatures:
            raise NotImplementedError(
                f"This export has no `{DISTRIBUTION}` signature. If its policy has a distribution, export it again."
            )
        outputs, state = self._call(DISTRIBUTION, time_step, policy_state, {})
        outer, parameters = dims(time_step.step_type), {}

        def found(group: Group, *path: Any) -> Nest:
            named = [outputs.get(self._names(agent, *path)) for agent in group.agents]
            return () if named[0] is None else reshape_outer(tf.stack(named, axis=1), 1, outer)

        for name, group in self._team.groups.items():
            paths = [path for path, _ in tree.flatten_with_path(group.action)]
            leaves = [{x: value for x in LEAF_FIELDS if tf.is_tensor(value := found(group, x, *at))} for at in paths]
            parameters[name] = Parameters(leaves, found(group, Q_VALUES))
        return parameters, state

    def _observation_moments(self) -> Mapping[str, Sequence[np.ndarray | None]]:
        return self._moments

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        return self._step(SAMPLE, time_step, policy_state, {SEED: seed})

    def _greedy(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        return self._step(GREEDY if GREEDY in self.signatures else DEFAULT, time_step, policy_state, {})

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        parameters, state = self.parameters(time_step, policy_state)
        return PolicyStep({name: parameters[name].to_tfp(x.action) for name, x in self._team.groups.items()}, state)

    def _step(self, signature: str, time_step: TimeStep, policy_state: Nest, inputs: dict[str, Any]) -> PolicyStep:
        outputs, state = self._call(signature, time_step, policy_state, inputs)
        groups = self._team.groups
        action = {name: self._names.by_group(x, outputs, {ACTION: x.action})[ACTION] for name, x in groups.items()}
        action = reshape_outer(action, 1, dims(time_step.step_type))
        for name, group in groups.items():
            # An agent that does not act often has invalid inputs, and still needs some action.
            is_used = acts(time_step.observation["groups"][name]) & ~time_step.is_last()[..., None]
            action[name] = where(is_used, action[name], tree.map_structure(unmarked, action[name], group.action))
        return PolicyStep(action, state)

    def _call(
        self, signature: str, time_step: TimeStep, policy_state: Nest, inputs: dict[str, Any]
    ) -> tuple[dict[str, tf.Tensor], Nest]:
        """Returns the signature's outputs, with all outer axes as one, and the next state."""
        outer, names = dims(time_step.step_type), self._names
        observation, states = reshape_outer((time_step.observation, policy_state or {}), len(outer), [-1])
        for name, group in self._team.groups.items():
            fields = {x: observation["groups"][name][x] for x in observed(group)}
            fields |= {ALIVE: acts(observation["groups"][name])} if self.takes_alive else {}
            if group.masked:
                fields[ACTION_MASK] = group._mask_for_environment(fields[ACTION_MASK])
            inputs |= names.by_agent(group, {**fields, STATE: states.get(name, ())})
        if self._team.tasks:
            inputs[TASK_ID] = observation[TASK_ID]
        outputs, state = self.signatures[signature](**inputs), {}
        for name in states:
            # As in the live policy, an absent agent remembers nothing, and one that waits keeps what it has.
            remembered = names.by_group(self._team.groups[name], outputs, {STATE: None})[STATE]
            own = observation["groups"][name]
            state[name] = zero_unless(own[ALIVE], where(acts(own), remembered, states[name]))
        return outputs, reshape_outer(state, 1, outer) or ()
