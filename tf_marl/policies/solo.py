"""Presents a team of one under a single agent's plain specs, as TF-Agents has them."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tree

from tf_marl.nest_utils import Nest
from tf_marl.policies._policy import Policy
from tf_marl.teams import SOLO
from tf_marl.trajectories import PolicyStep, TimeStep, Trajectory


class SoloPolicy(Policy, pure=True):
    """`wrapped_policy` under the plain specs. Its state and info keep the team layout."""

    def __init__(self, wrapped_policy: Policy, time_step_spec: TimeStep, action_spec: Nest) -> None:
        super().__init__(
            time_step_spec, action_spec, wrapped_policy.policy_state_spec, wrapped_policy.info_spec, clip=False
        )
        self.wrapped_policy = wrapped_policy

    def _held(self) -> Sequence[Policy]:
        return [self.wrapped_policy]

    def _unwrapped(self) -> Policy:
        return self.wrapped_policy._unwrapped() if self._pure else self

    def _action(self, time_step: TimeStep, policy_state: Nest, seed: tf.Tensor) -> PolicyStep:
        return _plain(self.wrapped_policy.action(as_team(time_step), policy_state, seed), time_step)

    def _greedy(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        return _plain(self.wrapped_policy._greedy(as_team(time_step), policy_state), time_step)

    def _distribution(self, time_step: TimeStep, policy_state: Nest) -> PolicyStep:
        step = self.wrapped_policy.distribution(as_team(time_step), policy_state)
        own = (*[slice(None)] * time_step.step_type.shape.rank, 0)
        return step._replace(action=tree.map_structure(lambda leaf: leaf[own], step.action[SOLO]))


def as_team(data: TimeStep | Trajectory) -> Any:
    """Converts one agent's time step or frames to the team layout."""
    axis = data.step_type.shape.rank

    def stacked(nest: Nest) -> Nest:
        return tree.map_structure(lambda leaf: tf.expand_dims(leaf, axis), nest)

    alive = stacked(tf.ones_like(data.step_type, tf.bool))
    groups = {SOLO: {"observation": stacked(data.observation), "alive": alive, "terminated": ~alive}}
    data = data._replace(observation={"groups": groups}, reward={SOLO: stacked(tf.cast(data.reward, tf.float32))})
    return data._replace(action={SOLO: stacked(data.action)}) if isinstance(data, Trajectory) else data


def _plain(step: PolicyStep, time_step: TimeStep) -> PolicyStep:
    return step._replace(
        action=tree.map_structure(lambda x: tf.squeeze(x, time_step.step_type.shape.rank), step.action[SOLO])
    )
