"""Carries on-policy decisions from one rollout to a later one, in which their team's wait ends."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl import ops, specs, trajectories
from tf_marl._runtime.module import Cell, Module
from tf_marl.nest_utils import Nest
from tf_marl.replay.turns import Decisions, Turns
from tf_marl.trajectories import StepType, Trajectory


class OpenDecisions(Module):
    """Holds each team's last decision in each copy of an environment, while the team waits beyond a rollout's end.

    It keeps one frame and the reward since, so its cost does not depend on the length of the wait.

    Args:
      spec: The specs of a frame.
      decisions: Those of the agent that learns.
      batch_size: The number of copies.
    """

    def __init__(self, spec: Trajectory, decisions: Decisions, batch_size: int) -> None:
        super().__init__()
        turns, outer = Turns(spec, decisions.teams), [batch_size, len(decisions.teams)]
        agents = len(turns.team.agents)
        frames = tree.flatten(specs.zeros(spec._replace(reward=(), discount=(), next_step_type=()), outer))
        with self._unnamed():
            self._turns, self._gammas = turns, np.array([[x.gamma] for x in decisions.teams], np.float32)
            self._frames = [Cell(leaf) for leaf in frames]
            self._is_open, self._was_alive = (
                Cell(tf.zeros(outer, tf.bool)),
                Cell(tf.zeros([batch_size, agents], tf.bool)),
            )
            self._reward, self._discount = Cell(tf.zeros([*outer, agents])), Cell(tf.ones(outer))

    def _named_state(self) -> Mapping[str, Any]:
        cells = {"open": self._is_open, "alive": self._was_alive, "reward": self._reward, "discount": self._discount}
        return tree.map_structure(lambda cell: cell.stored, cells | {"frames": self._frames})

    def complete(self, rollout: Trajectory) -> Trajectory:
        """Returns the next `[B, T + 1]` rollout, with more rows for the earlier decisions whose wait ends in it.

        Such a decision is a pair of frames: its own, with the steps of the wait joined into its move, and the one that
        ends the wait. The rollout's last frame becomes a pause, so that the agent leaves its open decisions for later.
        """
        turns, moves = self._turns, ops.time_slice(rollout, 0, -1)
        steps, alive = moves.step_type.shape[1], turns.alive(moves)
        time = tf.range(steps + 1)[:, None]
        ends = turns.ends_wait(rollout, tf.concat([self._was_alive.read()[:, None], alive], axis=1))

        # The last frame lacks its action and info, so a wait that ends there is closed by the next rollout.
        first_end = tf.reduce_min(tf.where(ends, time, steps), axis=1)
        was_open = self._is_open.read() & ~rollout.is_first()[:, :1]
        inside = tf.range(steps) < first_end[..., None]
        joined = turns.extended((self._reward.read(), self._discount.read()), moves, inside, self._gammas)
        held = tree.unflatten_as(_without_move(rollout), [cell.read() for cell in self._frames])
        closes = was_open & (first_end < steps)
        pairs = self._pairs(held, joined, _frames_at(rollout, tf.minimum(first_end, steps - 1)), closes)

        last_end = tf.reduce_max(tf.where(ends, time, -1), axis=1)
        opens = tf.reduce_any(turns.decides(moves) & tf.equal(time[:-1], last_end[:, None]), axis=1)
        since = tf.range(steps) - last_end[..., None]
        nothing = tf.zeros_like(joined[0]), tf.ones_like(joined[1])
        fresh = turns.extended(nothing, moves, since >= 0, tf.where(tf.equal(since, 0), 1.0, self._gammas))
        decision = _without_move(_frames_at(rollout, tf.maximum(last_end, 0)))
        kept = tree.flatten(ops.where(opens, (decision, fresh), (held, joined)))
        for cell, value in zip([*self._frames, self._reward, self._discount], kept, strict=True):
            cell.assign(value)
        self._is_open.assign(opens | (was_open & ~closes))
        self._was_alive.assign(alive[:, -1])

        rows = _packed(pairs, len(turns.team.tasks) or 1, steps + 1)
        return tree.map_structure(lambda *parts: tf.concat(parts, axis=0), _ending_in_pause(rollout), rows)

    def _pairs(self, held: Trajectory, joined: Nest, reached: Trajectory, closes: tf.Tensor) -> Trajectory:
        """Returns `[B, M, 2]` frames. Those of a team that `closes` no decision are boundary rows."""
        turns = self._turns
        # Other teams that acted in the same frame have their own targets.
        is_member = turns.team.split(turns.membership.T > 0)
        groups = {
            name: {**x, "acting": x["acting"] & is_member[name]} for name, x in held.observation["groups"].items()
        }
        decision = held._replace(
            observation={**held.observation, "groups": groups},
            next_step_type=tf.fill(closes.shape, StepType.LAST),
            reward=turns.credited(joined[0], turns.alive(held)),
            discount=joined[1],
        )
        end = trajectories.as_pauses(reached, ~reached.is_boundary())
        pairs = tree.map_structure(lambda *x: tf.stack(x, axis=2), ops.where(closes, decision, reached), end)
        return trajectories.as_boundaries(pairs, tf.stack([~closes] * 2, axis=2))


def _without_move(frames: Trajectory) -> Trajectory:
    return frames._replace(reward=(), discount=(), next_step_type=())


def _frames_at(rollout: Trajectory, times: tf.Tensor) -> Trajectory:
    return tree.map_structure(lambda leaf: tf.gather(leaf, times, batch_dims=1), rollout)


def _ending_in_pause(rollout: Trajectory) -> Trajectory:
    """Turns the last frame into a pause if it lies within an episode. It takes the info of the frame before it."""
    frames = rollout.step_type.shape[1]
    is_paused = tf.equal(rollout.step_type, StepType.MID) & tf.equal(tf.range(frames), frames - 1)
    earlier = tree.map_structure(lambda leaf: tf.concat([leaf[:, :-1], leaf[:, -2:-1]], axis=1), rollout.policy_info)
    info = ops.where(is_paused, earlier, rollout.policy_info)
    return trajectories.as_pauses(rollout._replace(policy_info=info), is_paused)


def _packed(pairs: Trajectory, tasks: int, length: int) -> Trajectory:
    """Lays `[B, M, 2]` frames into rows of `length` frames, each of one task. Boundary rows fill what is left."""
    count, used = pairs.step_type.shape.num_elements() // tasks, length // 2 * 2
    index = used * np.arange(-(-count // used))[:, None] + np.arange(length)
    is_filler = np.tile((index >= count) | (np.arange(length) >= used), [tasks, 1])
    index = np.concatenate([np.minimum(index, count - 1) + task * count for task in range(tasks)])
    rows = tree.map_structure(lambda leaf: tf.gather(tf.reshape(leaf, [count * tasks, *leaf.shape[3:]]), index), pairs)
    return trajectories.as_boundaries(rows, tf.constant(is_filler))
