"""The kinds of unit, the two sides, and the state of every unit."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Kind(NamedTuple):
    """What all units of one kind have in common. Times are in seconds."""

    letter: str
    speed: float
    damage: float
    reach: float
    sight: float
    radius: float
    health: float
    reload: float


KINDS = {
    "marine": Kind("m", 3.15, 9, 5, 9, 0.375, 45, 0.61),
    "marauder": Kind("M", 2.25, 10, 6, 10, 0.5625, 125, 1.07),
    "stalker": Kind("s", 4.13, 13, 6, 10, 0.625, 160, 1.87),
    "zealot": Kind("Z", 3.15, 8, 2, 9, 0.5, 150, 0.86),
    "zergling": Kind("z", 4.13, 5, 2, 8, 0.375, 35, 0.5),
    "hydralisk": Kind("h", 3.15, 12, 5, 9, 0.625, 80, 0.59),
}

# A discrete action is one of these headings, or `FIRST_ATTACK + k` to attack the k-th opponent.
HEADINGS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0]], np.float32)
STOP, FIRST_ATTACK = 4, 5


def trait(name: str, kind: tf.Tensor) -> tf.Tensor:
    """Returns the field `name` of `Kind` for each entry of `kind`, which indexes `KINDS`."""
    return tf.gather(np.array([getattr(row, name) for row in KINDS.values()], np.float32), kind)


class Orders(NamedTuple):
    """What units do throughout one step."""

    move: tf.Tensor  # [batch, units, 2]: the velocity, as a share of the unit's speed.
    attack: tf.Tensor  # [batch, units]: the number of the attack among the discrete actions, or 0 for none.


class Units(NamedTuple):
    """Every unit on the map, the allies first."""

    kind: tf.Tensor  # [batch, units]
    position: tf.Tensor  # [batch, units, 2]
    health: tf.Tensor  # [batch, units]
    cooldown: tf.Tensor  # [batch, units]: the seconds until it can fire. They run on below zero.
    orders: Orders  # The orders of the last step.

    @property
    def alive(self) -> tf.Tensor:
        return self.health > 0


class Side(NamedTuple):
    """One army, as indices into `Units`.

    The enemy counts all units backwards, so that each side sees itself first and numbers its attacks as it sees them.
    """

    name: str
    members: slice
    comrades: np.ndarray  # [members, members − 1]: the others of this side, as each member lists them.
    opponents: np.ndarray  # In the order of the attacks.

    @property
    def size(self) -> int:
        return len(self.comrades)

    @property
    def actions(self) -> int:
        """The number of discrete actions."""
        return FIRST_ATTACK + len(self.opponents)


def sides(allies: int, enemies: int) -> tuple[Side, Side]:
    def side(name: str, members: slice, order: int) -> Side:
        units = np.arange(allies + enemies, dtype=np.int32)
        own = units[members]
        comrades = np.stack([own[own != unit][::order] for unit in own])
        return Side(name, members, comrades, np.delete(units, members)[::order])

    return side("ally", slice(0, allies), 1), side("enemy", slice(allies, allies + enemies), -1)
