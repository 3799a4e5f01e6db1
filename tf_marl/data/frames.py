"""Logged steps as the frames that a driver would have collected."""

import logging
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tree

from tf_marl.data.steps import Steps
from tf_marl.nest_utils import Nest
from tf_marl.ops.arrays import swap_outer
from tf_marl.policies import Policy
from tf_marl.trajectories import StepType, TimeStep, Trajectory

_LOG = logging.getLogger("tf_marl")


def frames_of(steps: Steps, bootstraps: bool) -> Trajectory:
    """`[frames]`: one episode after another, each with its boundary row.

    If values are to be bootstrapped and an episode's last observation is unknown, its last step serves as that.
    """
    lost = steps.ends & ~steps.terminated & (bootstraps and steps.next_observation is None)
    if lost.any():
        _LOG.info(
            "The log lacks what follows %s cut-off episodes, so their last steps are left out.", f"{lost.sum():,}"
        )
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
    discount = (~(steps.terminated[row] & ~is_last)).astype(np.float32)
    return Trajectory(step_type, observation, action, (), np.roll(step_type, -1), reward, discount)


def episodes_by_task(frames: Trajectory, tasks: int) -> Sequence[Sequence[np.ndarray]]:
    """The numbers of each episode's frames."""
    episodes = np.split(np.arange(len(frames.step_type)), np.flatnonzero(frames.step_type == StepType.LAST) + 1)[:-1]
    by_task: list[list[np.ndarray]] = [[] for _ in range(tasks or 1)]
    for episode in episodes:
        by_task[frames.observation["task_id"][episode[0]] if tasks else 0].append(episode)
    return by_task


def with_info(policy: Policy, frames: Trajectory, state: Nest) -> tuple[Trajectory, Nest]:
    """`[B, T + 1]` frames with what `policy` would have recorded, such as its memory, and its state before the last."""
    if not tree.flatten(policy.info_spec):
        return frames._replace(policy_info=policy.info_spec), state
    seen = TimeStep(frames.step_type, frames.reward, frames.discount, frames.observation)

    def act(carry: Nest, time_step: TimeStep) -> Nest:
        step = policy.action(time_step, carry[0], seed=0)
        return step.state, carry[0], step.info

    first = act((state,), tree.map_structure(lambda leaf: leaf[:, 0], seen))
    _, before, info = tf.scan(act, tree.map_structure(swap_outer, seen), (state, state, first[2]))
    return frames._replace(policy_info=tree.map_structure(swap_outer, info)), tree.map_structure(
        lambda x: x[-1], before
    )
