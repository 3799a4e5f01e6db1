"""What units see and may do, and the global state."""

import math

import numpy as np
import tensorflow as tf

from tf_marl.environments._games._battle._units import KINDS, STOP, Side, Units, trait
from tf_marl.environments._games._particles import joined_observation, offsets, squared_length
from tf_marl.environments._games._slots import in_slots

OWN_FEATURES = 4 + len(KINDS)  # Health, x, y, cooldown, and the kind.
UNIT_FEATURES = 7 + len(KINDS)  # Health, x, y, the last move's x and y, the last attack, cooldown, and the kind.
_SECTORS, _UNITS_IN_SECTOR = 32, 2
CONIC_SLOTS = _SECTORS * _UNITS_IN_SECTOR

_MOST_PIECES = 20
_IS_POSITION = np.isin(np.arange(UNIT_FEATURES), [1, 2])
_IS_ORDER = np.isin(np.arange(UNIT_FEATURES), [3, 4, 5])


def to_opponents(units: Units, side: Side) -> tf.Tensor:
    """Returns the `[batch, members, opponents, 2]` offsets from each member to each opponent."""
    return offsets(units.position[:, side.members], tf.gather(units.position, side.opponents, axis=1))


def opponents_within(range_: str, units: Units, side: Side) -> tf.Tensor:
    """Flags the `[batch, members, opponents]` living pairs whose opponent is in the member's "sight" or "reach"."""
    near = squared_length(to_opponents(units, side)) < tf.square(trait(range_, units.kind[:, side.members, None]))
    return near & units.alive[:, side.members, None] & tf.gather(units.alive, side.opponents, axis=1)[:, None]


def action_mask(units: Units, side: Side) -> tf.Tensor:
    """Returns a side's action mask. Living units may move, and attack whoever is in reach. Any unit may stop."""
    headings = units.alive[:, side.members, None] | (np.arange(STOP + 1) == STOP)
    return tf.concat([headings, opponents_within("reach", units, side)], axis=-1)


def observation(units: Units, side: Side, extent: np.ndarray, conic: bool, sees_orders: bool) -> tf.Tensor:
    """Returns `[batch, members, features]` observations: `UNIT_FEATURES` for each other unit, then the unit's own.

    The rows of units out of sight are zeros, and so is all that the dead see. Without `sees_orders`, so are the
    opponents' orders.
    """
    others = np.hstack([side.comrades, np.tile(side.opponents, [side.size, 1])])
    if conic:
        others.sort()
    outward = _outward_features(units, side)
    if not sees_orders:
        is_opponent = np.isin(np.arange(outward.shape[1]), side.opponents)
        outward = tf.where(is_opponent[:, None] & _IS_ORDER, 0.0, outward)

    own, sight = outward[:, side.members], trait("sight", units.kind[:, side.members, None])
    rows = tf.gather(outward, others, axis=1)
    rows = tf.where(_IS_POSITION, (rows - own[:, :, None]) / sight[..., None], rows)
    away = tf.gather(units.position, others, axis=1) - units.position[:, side.members, None]
    alive = units.alive[:, side.members, None]
    in_sight = alive & (squared_length(away) < tf.square(sight))
    if conic:
        # SMAX leaves its first unit out of everyone's sectors, and keeps the dead in them.
        rows = _by_sector(rows, away, in_sight & (others > 0))
    else:
        rows = tf.where((in_sight & tf.gather(units.alive, others, axis=1))[..., None], rows, 0.0)
    own = tf.where(alive, own, 0.0)
    # XLA joins separate rows twice as fast as one block of them, but each adds to the time that it compiles.
    pieces = tf.unstack(rows, axis=2) if rows.shape[2] <= _MOST_PIECES else [rows]
    return joined_observation(*pieces, own[..., :1], own[..., 1:3] / extent, own[..., -1 - len(KINDS) :])


def global_state(units: Units, allies: int) -> tf.Tensor:
    """Returns the `[batch, features]` state: living units' own features, only health scaled, then sides and kinds."""
    rows = joined_observation(_health(units), units.position, units.cooldown, tf.one_hot(units.kind, len(KINDS)))
    batch_size, count = units.kind.shape
    is_enemy = tf.broadcast_to(np.float32(np.arange(count) >= allies), [batch_size, count])
    living = tf.reshape(tf.where(units.alive[..., None], rows, 0.0), [batch_size, count * OWN_FEATURES])
    return tf.concat([living, is_enemy, tf.cast(units.kind, tf.float32)], axis=-1)


def _outward_features(units: Units, side: Side) -> tf.Tensor:
    """Returns `[batch, units, UNIT_FEATURES]`: what anyone nearby sees of each unit, with its position on the map."""
    last_action = np.full(units.kind.shape[1], STOP + side.size, np.float32)
    last_action[side.members] = side.actions - 1
    return joined_observation(
        _health(units),
        units.position,
        units.orders.move,
        tf.cast(units.orders.attack, tf.float32) / last_action,
        tf.clip_by_value(units.cooldown / trait("reload", units.kind), 0.0, 1.0),
        tf.one_hot(units.kind, len(KINDS)),
    )


def _health(units: Units) -> tf.Tensor:
    return units.health / trait("health", units.kind)


def _by_sector(rows: tf.Tensor, away: tf.Tensor, shown: tf.Tensor) -> tf.Tensor:
    """Returns the rows of each sector's first units, anticlockwise from the west. It omits units due east or west."""
    x, y = tf.unstack(away, axis=-1)
    sector = tf.cast((tf.atan2(y, x) / (2 * math.pi) + 0.5) * _SECTORS, tf.int32)
    shown &= tf.not_equal(y, 0)
    is_earlier = np.tri(shown.shape[-1], k=-1, dtype=bool)
    ahead = is_earlier & shown[..., None, :] & tf.equal(sector[..., None], sector[..., None, :])
    rank = tf.reduce_sum(tf.cast(ahead, tf.int32), axis=-1)
    return in_slots(rows, sector * _UNITS_IN_SECTOR + rank, shown & (rank < _UNITS_IN_SECTOR), CONIC_SLOTS)
