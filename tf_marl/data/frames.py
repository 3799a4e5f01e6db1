"""Logged steps as the frames that a driver would have collected."""

import logging
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.data.steps import Steps
from tf_marl.nest_utils import Nest
from tf_marl.ops.arrays import reshape_outer, swap_outer
from tf_marl.policies import EXPLORATION, Policy
from tf_marl.trajectories import PolicyStep, StepType, TimeStep, Trajectory

_LOG = logging.getLogger("tf_marl")


def frames_of(steps: Steps, bootstraps: bool) -> Trajectory:
    """Converts logged steps to a `[frames]` trajectory: one episode after another, each with its boundary row.

    With `bootstraps`, the last step of a cut-off episode becomes its boundary row if the log lacks what followed.
    """
    lost = lost_steps(steps) if bootstraps else np.zeros_like(steps.ends)
    starts = np.roll(steps.ends, 1)
    copies = np.where(lost & starts, 0, 1 + (steps.ends & ~lost))
    row = np.repeat(np.arange(len(copies)), copies)
    is_last = steps.ends[row] & np.append(row[1:] != row[:-1], True)[: len(row)]
    step_type = np.where(is_last, StepType.LAST, np.where(starts[row], StepType.FIRST, StepType.MID)).astype(np.int32)

    observation, action, reward = tree.map_structure(lambda x: x[row], (steps.observation, steps.action, steps.reward))
    for name, fields in observation["groups"].items():
        reward[name][is_last] = 0
        if steps.next_observation:
            for now, then in zip(
                *map(tree.flatten, (fields["observation"], steps.next_observation[name])), strict=True
            ):
                now[is_last] = then[row[is_last]]
    if steps.costs.size:  # Each frame holds the sums of the steps before it.
        spent = steps.costs[row].astype(float) * ~is_last[:, None]
        sums, is_first = np.cumsum(spent, axis=0) - spent, step_type == StepType.FIRST
        observation["costs"] = (sums - sums[is_first][np.cumsum(is_first) - 1]).astype(np.float32)
    discount = (~(steps.terminated[row] & ~is_last)).astype(np.float32)
    return Trajectory(step_type, observation, action, (), np.roll(step_type, -1), reward, discount)


def lost_steps(steps: Steps) -> np.ndarray:
    """Returns which steps have no target, since they were cut off and the log lacks what followed."""
    lost = steps.ends & ~steps.terminated & (steps.next_observation is None)
    if lost.any():
        _LOG.info(
            "The log lacks what follows %s cut-off episodes, so their last steps are left out.", f"{lost.sum():,}"
        )
    return lost


def episodes_by_task(frames: Trajectory, tasks: int) -> Sequence[Sequence[np.ndarray]]:
    """Returns, for each task, a list with the frame indices of each of its episodes."""
    episodes = np.split(np.arange(len(frames.step_type)), np.flatnonzero(frames.step_type == StepType.LAST) + 1)[:-1]
    by_task: list[list[np.ndarray]] = [[] for _ in range(tasks or 1)]
    for episode in episodes:
        by_task[frames.observation["task_id"][episode[0]] if tasks else 0].append(episode)
    return by_task


def with_info(policy: Policy, frames: Trajectory, state: Nest) -> tuple[Trajectory, Nest]:
    """Fills `[B, T + 1]` frames with the info that `policy` would record. Also returns its state before the last."""
    if not tree.flatten(policy.info_spec):
        return frames._replace(policy_info=policy.info_spec), state
    steps = policy_steps(policy, frames, state)
    return frames._replace(policy_info=steps.info), steps.state


def policy_steps(policy: Policy, frames: Trajectory, state: Nest) -> PolicyStep:
    """Returns what `policy` would have done in each of `[B, T + 1]` frames, and its state before the last."""
    seen = TimeStep(frames.step_type, frames.reward, frames.discount, frames.observation)
    if not tree.flatten(state):
        step = policy.action(reshape_outer(seen, 2, [-1]), state, seed=0)
        return reshape_outer(step, 1, frames.step_type.shape)

    def act(carry: Nest, time_step: TimeStep) -> Nest:
        step = policy.action(time_step, carry[0], seed=0)
        return step.state, carry[0], (step.action, step.info)

    blank = specs.zeros((policy.action_spec, policy.info_spec), frames.step_type.shape[:1])
    _, before, done = tf.scan(act, tree.map_structure(swap_outer, seen), (state, state, blank))
    action, info = tree.map_structure(swap_outer, done)
    return PolicyStep(action, tree.map_structure(lambda x: x[-1], before), info)


def has_memory(policy: Policy) -> bool:
    """Returns whether a policy's state holds more than a count of steps and what its exploration needs."""
    leaves = tree.flatten_with_path(policy.policy_state_spec)
    return any(leaf.shape.rank and EXPLORATION not in path for path, leaf in leaves)
