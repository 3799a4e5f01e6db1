"""Which robots get to move."""

from collections.abc import Callable

import tensorflow as tf

from tf_marl import rng
from tf_marl.ops.arrays import max_last

_LOTS = 2**16  # If two robots draw the same lot, their numbers decide.


def who_moves(here: tf.Tensor, wanted: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Returns which `[batch, robots]` robots move, given the numbers of the cells that they are in and want.

    Robots may follow each other, also in a circle, but two cannot swap cells. Of those who want the same cell, the one
    with the longest queue behind it goes first, and chance settles a draw.
    """
    count, tries = here.shape[1], tf.not_equal(here, wanted)
    follows = tries[:, :, None] & tf.equal(wanted[:, :, None], here[:, None])  # [batch, follower, leader]
    leads = tf.transpose(follows, [0, 2, 1])

    # The queue behind a robot in a circle has no end, so it reaches the cap and beats any that joins from outside.
    queue = _settled(lambda queue: tf.minimum(max_last(tf.where(leads, queue[:, None] + 1, 0)), count), 0 * here)
    claim = (queue * _LOTS + rng.integers(here.shape, seed, _LOTS)) * count + tf.range(count)
    best_claim = max_last(tf.where(tf.equal(wanted[:, :, None], wanted[:, None]), claim[:, None], 0))
    may_move = tries & tf.equal(claim, best_claim) & ~tf.reduce_any(follows & leads, axis=-1)
    return _settled(lambda moves: moves & ~tf.reduce_any(follows & ~moves[:, None], axis=-1), may_move)


def _settled(update: Callable[[tf.Tensor], tf.Tensor], value: tf.Tensor) -> tf.Tensor:
    """Applies `update` until nothing changes, which takes about as many rounds as the longest queue has robots."""

    def again(_: tf.Tensor, value: tf.Tensor) -> list[tf.Tensor]:
        updated = update(value)
        return [tf.reduce_any(tf.not_equal(updated, value)), updated]

    return tf.while_loop(lambda changed, _: changed, again, [tf.constant(True), value])[1]
