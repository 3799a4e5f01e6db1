"""Where orders come from: discrete actions, continuous ones, or the enemy's script."""

import math

import tensorflow as tf

from tf_marl import rng
from tf_marl.environments._games._battle import _senses
from tf_marl.environments._games._battle._units import FIRST_ATTACK, HEADINGS, STOP, Orders, Side, Units
from tf_marl.environments._games._particles import squared_length


def from_discrete(action: tf.Tensor) -> Orders:
    return Orders(tf.gather(HEADINGS, tf.minimum(action, STOP)), tf.where(action >= FIRST_ATTACK, action, 0))


def from_continuous(action: tf.Tensor, units: Units, side: Side, seed: tf.Tensor) -> Orders:
    """Reads four numbers from 0 to 1: the chance to choose a new target, the chance to move, a length and an angle.

    The last two are the velocity of a unit that moves. One that attacks aims at the opponent nearest to that offset.
    """
    chances, length, turns = tf.split(tf.clip_by_value(action, 0.0, 1.0), [2, 1, 1], axis=-1)
    retargets, moves = tf.unstack(rng.uniform(chances.shape, seed) < chances, axis=-1)
    vector = length * tf.concat([tf.cos(2 * math.pi * turns), tf.sin(2 * math.pi * turns)], axis=-1)
    misses = squared_length(_senses.to_opponents(units, side) - vector[:, :, None])
    aimed = FIRST_ATTACK + tf.argmin(misses, axis=-1, output_type=tf.int32)
    attack = tf.where(retargets, aimed, units.orders.attack[:, side.members])
    return Orders(tf.where(moves[..., None], vector, 0.0), tf.where(moves, 0, attack))


def scripted(
    units: Units, side: Side, destination: tf.Tensor, shoots: bool, attack_mode: str, seed: tf.Tensor
) -> tf.Tensor:
    """Returns the discrete actions of a side that the script plays.

    A unit keeps to its target while that is in reach, or else takes another that is. With nobody in reach it walks
    towards a random opponent in sight, and with nobody in sight towards its `[batch, members, 2]` destination.
    """
    offsets = _senses.to_opponents(units, side)
    in_sight, in_reach = (_senses.opponents_within(range_, units, side) for range_ in ("sight", "reach"))
    # A unit either walks or attacks, so one draw serves both choices.
    luck = rng.uniform(in_sight.shape, seed)

    chased = tf.gather(offsets, _best(luck, in_sight), batch_dims=2)
    # Dead units steer as if they were at the origin. Their headings show in conic observations.
    position = tf.where(units.alive[..., None], units.position, 0.0)[:, side.members]
    way = tf.where(tf.reduce_any(in_sight, axis=-1, keepdims=True), chased, destination - position)
    x, y = tf.unstack(way, axis=-1)
    heading = tf.argmax(tf.stack([y, x, -y, -x], axis=-1), axis=-1, output_type=tf.int32)
    if not shoots:
        return heading

    was_target = tf.equal(units.orders.attack[:, side.members, None], tf.range(FIRST_ATTACK, side.actions))
    preference = tf.where(was_target, math.inf, luck if attack_mode == "random" else -squared_length(offsets))
    return tf.where(tf.reduce_any(in_reach, axis=-1), FIRST_ATTACK + _best(preference, in_reach), heading)


def _best(scores: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    return tf.argmax(tf.where(allowed, scores, -math.inf), axis=-1, output_type=tf.int32)
