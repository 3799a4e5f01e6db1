"""How units move, shoot and jostle.

Tensors here are `[units, batch]`, so that the work on each pair of units runs along the batch in vector instructions.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl.environments._games._battle._units import FIRST_ATTACK, Orders, Units, trait


class Arena(NamedTuple):
    """The map and the clock. A step is several ticks, throughout which the units keep their orders."""

    extent: np.ndarray  # The width and the height.
    deadly_walls: bool
    ticks: int
    tick_seconds: float


def fight(units: Units, orders: Orders, allies: int, arena: Arena, seed: tf.Tensor) -> Units:
    """Returns the units after one step under `orders`. The first `allies` units are the allies."""
    kind, (width, height) = tf.transpose(units.kind), arena.extent
    speed, damage, reach, radius, reload = (trait(x, kind) for x in ("speed", "damage", "reach", "radius", "reload"))
    stride_x, stride_y = (along * speed * arena.tick_seconds for along in _columns(orders.move))
    attack = tf.transpose(orders.attack)
    count, batch_size = attack.shape
    is_ally, number = np.arange(count)[:, None] < allies, tf.maximum(attack - FIRST_ATTACK, 0)
    target = tf.where(is_ally, allies + number, allies - 1 - number)
    flat_target = target * batch_size + tf.range(batch_size)

    def of_target(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [-1]), flat_target)

    def tick(index: tf.Tensor, x: tf.Tensor, y: tf.Tensor, health: tf.Tensor, cooldown: tf.Tensor) -> list[tf.Tensor]:
        alive = health > 0
        in_reach = tf.square(of_target(x) - x) + tf.square(of_target(y) - y) < tf.square(reach)
        fires = (attack >= FIRST_ATTACK) & alive & (of_target(health) > 0) & in_reach & (cooldown <= 0)
        hits = fires[:, None] & tf.equal(target[:, None], tf.range(count)[:, None])
        health = tf.maximum(health - tf.reduce_sum(tf.where(hits, damage[:, None], 0.0), axis=0), 0.0)
        delay = arena.tick_seconds * rng.uniform(attack.shape, rng.fold_in(seed, index), -1.0, 2.0)
        cooldown = tf.where(fires, reload + delay, cooldown - arena.tick_seconds)

        x = tf.where(alive, tf.clip_by_value(x + stride_x, 0.0, width), x)
        y = tf.where(alive, tf.clip_by_value(y + stride_y, 0.0, height), y)
        if arena.deadly_walls:
            health = tf.where((x <= 0) | (x >= width) | (y <= 0) | (y >= height), 0.0, health)
        return [index + 1, *_pushed_apart(x, y, radius, health > 0), health, cooldown]

    start = [tf.constant(0), *_columns(units.position), tf.transpose(units.health), tf.transpose(units.cooldown)]
    _, x, y, health, cooldown = tf.while_loop(lambda index, *_: index < arena.ticks, tick, start)
    return Units(units.kind, _vectors(x, y), tf.transpose(health), tf.transpose(cooldown), orders)


def spaced(units: Units) -> Units:
    """Returns the units after those that overlap have pushed each other apart once."""
    x, y = _columns(units.position)
    radius, alive = trait("radius", tf.transpose(units.kind)), tf.transpose(units.alive)
    return units._replace(position=_vectors(*_pushed_apart(x, y, radius, alive)))


def _pushed_apart(x: tf.Tensor, y: tf.Tensor, radius: tf.Tensor, alive: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the x and y of the units after each of two living units that overlap gives way by half the overlap."""
    dx, dy = x - x[:, None], y - y[:, None]
    overlap = tf.nn.relu((radius + radius[:, None]) / (tf.sqrt(dx * dx + dy * dy) + 1e-6) - 1)
    push = tf.where(alive & alive[:, None], overlap / 2, 0.0)
    return x + tf.reduce_sum(push * dx, axis=0), y + tf.reduce_sum(push * dy, axis=0)


def _columns(vectors: tf.Tensor) -> list[tf.Tensor]:
    """Splits `[batch, units, 2]` vectors into their x and y, each `[units, batch]`."""
    # After a plain transpose, XLA would draw the starting places again for each pair of units. XLA keeps a gather.
    numbers = tf.reshape(tf.range(vectors.shape.num_elements()), vectors.shape)
    return tf.unstack(tf.gather(tf.reshape(vectors, [-1]), tf.transpose(numbers)))


def _vectors(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.transpose(tf.stack([x, y]))
