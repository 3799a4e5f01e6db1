"""Chooses a window's frames so that it reaches each team's next decision, however long the team waits."""

from collections.abc import Callable

import tensorflow as tf

from tf_marl import ops
from tf_marl.replay.turns import Decisions, Turns
from tf_marl.trajectories import Trajectory

# Gives the frames at `[B, T]` times, each row from its own environment.
Read = Callable[[tf.Tensor], Trajectory]

# The frames that one pass of a search reads. Most games need no second pass.
_BLOCK = 16


class WaitSkipper:
    """Reads windows whose last `spare_frames` frames may lie far apart, with the steps between two joined into one.

    Where the waits fit into those frames, a window's frames are consecutive.
    """

    def __init__(self, spec: Trajectory, decisions: Decisions, window: int) -> None:
        self._turns, self._gamma = Turns(spec, decisions.teams), decisions.teams[0].gamma
        self._burn_in, self._spare, self._window = decisions.burn_in, decisions.spare_frames, window

    def windows(self, read: Read, read_flags: Read, start: tf.Tensor, end: tf.Tensor) -> Trajectory:
        """Returns `[B, window]` frames.

        Args:
          read: Reads whole frames.
          read_flags: Reads frames without what the agents saw and did.
          start: `[B]`, the time that was drawn for each window.
          end: `[B]`, the time after each environment's newest frame.
        """
        start = self._near_a_decision(read_flags, start, end)
        head = start[:, None] + tf.range(self._window - self._spare, dtype=tf.int64)
        tail = self._tail(read_flags, head, end)
        frames = read(tf.concat([head, tail], axis=1))

        begins = tf.concat([head[:, -1:], tail[:, :-1]], axis=1)
        reward, discount = self._joined(read_flags, begins, tail)
        first = head.shape[1] - 1
        reward = self._turns.credited(reward, self._turns.alive(frames)[:, first:-1])
        joined = reward, discount, frames.step_type[:, first + 1 :]
        joined = tf.nest.map_structure(
            lambda x: tf.pad(x, [[0, 0], [first, 1], *[[0, 0]] * (x.shape.rank - 2)]), joined
        )
        skips = tf.pad(tail - begins > 1, [[0, 0], [first, 1]])
        reward, discount, following = ops.where(skips, joined, (frames.reward, frames.discount, frames.next_step_type))
        return frames._replace(reward=reward, discount=discount, next_step_type=following)

    def _near_a_decision(self, read: Read, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        """Moves a window that holds no decision on to the next one, so that long waits do not empty a sample.

        Moving forwards keeps the choice independent of what a decision led to.
        """

        def anyone_decides(times: tf.Tensor) -> tf.Tensor:
            return tf.reduce_any(self._turns.decides(read(times)), axis=-1, keepdims=True)

        decision = _first_time(anyone_decides, start, end, tf.ones([start.shape[0], 1], tf.bool))[:, 0]
        later = decision - self._burn_in
        return tf.where((decision >= start + self._window) & (later + self._window <= end), later, start)

    def _tail(self, read: Read, head: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        """Returns the times of the spare frames: where the waits after `head` end, and else the earliest."""

        def ends_wait(times: tf.Tensor) -> tf.Tensor:
            return self._turns.ends_wait(read(times), self._turns.alive(read(times - 1)))

        has_decided = tf.reduce_any(self._turns.decides(read(head[:, :-1])), axis=1)
        ends = _first_time(ends_wait, head[:, -1], end, has_decided)
        needed = tf.cast(tf.where(ends < end[:, None], ends - head[:, -1:], 0), tf.int32)
        offsets = tf.concat([needed, tf.broadcast_to(tf.range(self._spare) + 1, [head.shape[0], self._spare])], axis=1)
        place = tf.range(offsets.shape[1])
        is_repeat = tf.reduce_any(tf.equal(offsets[:, :, None], offsets[:, None]) & (place < place[:, None]), axis=-1)
        # The ends of waits come first, and the earliest of them, so that no decision is ever skipped over.
        priority = tf.where(place < needed.shape[1], offsets, tf.reduce_max(needed) + offsets)
        priority = tf.where(is_repeat | tf.equal(offsets, 0), tf.int32.max, priority)
        chosen = tf.gather(offsets, tf.math.top_k(-priority, self._spare).indices, batch_dims=1)
        return head[:, -1:] + tf.cast(tf.sort(chosen), tf.int64)

    def _joined(self, read: Read, begins: tf.Tensor, ends: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the rewards and discounts of the moves from `[B, K]` times to later ones, if any skips a frame."""
        length = tf.reduce_max(tf.where(ends - begins > 1, ends - begins[:, :1], 0))

        def add(offset: tf.Tensor, joined: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
            times = begins[:, :1] + offset + tf.range(_BLOCK, dtype=tf.int64)
            inside = (times[:, None] >= begins[..., None]) & (times[:, None] < ends[..., None])
            gammas = tf.where(tf.equal(times[:, None], begins[..., None]), 1.0, float(self._gamma))
            return offset + _BLOCK, self._turns.extended(joined, read(times), inside, gammas)

        nothing = tf.zeros([*begins.shape, len(self._turns.team.agents)]), tf.ones(begins.shape)
        return tf.while_loop(lambda offset, _: offset < length, add, (tf.constant(0, tf.int64), nothing))[1]


def _first_time(
    test: Callable[[tf.Tensor], tf.Tensor], begin: tf.Tensor, end: tf.Tensor, wanted: tf.Tensor
) -> tf.Tensor:
    """Returns `[B, K]`: the first time from `begin` at which each `wanted` column of `test` is true, or else `end`."""
    begin, end = begin[:, None], end[:, None]

    def is_unfinished(offset: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any(wanted & tf.equal(found, end) & (begin + offset < end))

    def look(offset: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        times = begin + offset + tf.range(_BLOCK, dtype=tf.int64)
        hits = tf.where(test(times) & wanted[:, None], times[..., None], end[..., None])
        return offset + _BLOCK, tf.minimum(found, tf.reduce_min(hits, axis=1))

    return tf.while_loop(is_unfinished, look, (tf.constant(0, tf.int64), tf.broadcast_to(end, wanted.shape)))[1]
