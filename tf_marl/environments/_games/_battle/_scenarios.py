"""Who fights, and where they start."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl import rng
from tf_marl._errors import UsageError, require_choice
from tf_marl.environments._games._battle._units import KINDS

MOST_UNITS = 200
_SCATTER = 2.0  # How far a unit may start from its group's place, along each axis.
_CORNERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32)


class Lines(NamedTuple):
    """Two given armies, which start in the middle of the map's left and right halves."""

    allies: Sequence[str]
    enemies: Sequence[str]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.allies), len(self.enemies)

    def draw(self, batch_size: int, extent: np.ndarray, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each unit's kind and its randomly scattered starting position."""
        kinds = np.array([list(KINDS).index(name) for name in (*self.allies, *self.enemies)], np.int32)
        places = extent * np.repeat(np.array([[0.25, 0.5], [0.75, 0.5]], np.float32), self.sizes, axis=0)
        scatter = rng.uniform([batch_size, len(kinds), 2], seed, -_SCATTER, _SCATTER)
        return tf.tile(kinds[None], [batch_size, 1]), places + scatter


class Mirrored(NamedTuple):
    """Two equal armies of random kinds, as in SMACv2. They face each other's mirror image, or one is surrounded."""

    size: int

    @property
    def sizes(self) -> tuple[int, int]:
        return self.size, self.size

    def draw(self, batch_size: int, extent: np.ndarray, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each unit's random kind and starting position."""
        for_kinds, for_coin, for_facing, for_surrounded = rng.split(seed, 4)
        kinds = rng.integers([batch_size, self.size], for_kinds, len(KINDS))
        shares = tf.where(
            _coin(batch_size, for_coin),
            self._facing(batch_size, for_facing),
            self._surrounded(batch_size, extent, for_surrounded),
        )
        return tf.tile(kinds, [1, 2]), extent * shares

    def _facing(self, batch_size: int, seed: tf.Tensor) -> tf.Tensor:
        allies = rng.uniform([batch_size, self.size, 2], seed) * [0.5, 1.0]
        return tf.concat([allies, allies * [-1.0, 1.0] + [1.0, 0.0]], axis=1)

    def _surrounded(self, batch_size: int, extent: np.ndarray, seed: tf.Tensor) -> tf.Tensor:
        """Returns positions as shares of the map: one side in the centre, the other in four groups around it."""
        for_groups, for_members, for_coin, for_scatter = rng.split(seed, 4)
        groups = rng.uniform([batch_size, len(_CORNERS), 1], for_groups, 0.0, 0.5) * _CORNERS
        outside = tf.gather(groups, rng.integers([batch_size, self.size], for_members, len(_CORNERS)), batch_dims=1)
        is_outside = tf.equal(_coin(batch_size, for_coin), np.repeat([[True], [False]], self.size, axis=0))
        scatter = rng.uniform([batch_size, 2 * self.size, 2], for_scatter, -_SCATTER, _SCATTER)
        return 0.5 + tf.where(is_outside, tf.tile(outside, [1, 2, 1]), 0.0) + scatter / extent


def _coin(batch_size: int, seed: tf.Tensor) -> tf.Tensor:
    return rng.uniform([batch_size, 1, 1], seed) < 0.5


def _army(**counts: int) -> list[str]:
    return [name for name, count in counts.items() for _ in range(count)]


SCENARIOS: dict[str, Lines | Mirrored] = {
    "3m": Lines(_army(marine=3), _army(marine=3)),
    "8m": Lines(_army(marine=8), _army(marine=8)),
    "25m": Lines(_army(marine=25), _army(marine=25)),
    "5m_vs_6m": Lines(_army(marine=5), _army(marine=6)),
    "10m_vs_11m": Lines(_army(marine=10), _army(marine=11)),
    "27m_vs_30m": Lines(_army(marine=27), _army(marine=30)),
    "2s3z": Lines(_army(stalker=2, zealot=3), _army(stalker=2, zealot=3)),
    "3s5z": Lines(_army(stalker=3, zealot=5), _army(stalker=3, zealot=5)),
    "3s5z_vs_3s6z": Lines(_army(stalker=3, zealot=5), _army(stalker=3, zealot=6)),
    "3s_vs_5z": Lines(_army(stalker=3), _army(zealot=5)),
    "6h_vs_8z": Lines(_army(hydralisk=6), _army(zealot=8)),
    "smacv2_5_units": Mirrored(5),
    "smacv2_10_units": Mirrored(10),
    "smacv2_20_units": Mirrored(20),
}


def as_scenario(scenario: str | Sequence[Sequence[str]]) -> Lines | Mirrored:
    if isinstance(scenario, str):
        require_choice("scenario", scenario, SCENARIOS)
        return SCENARIOS[scenario]
    is_pair = isinstance(scenario, list | tuple) and len(scenario) == 2
    if not (is_pair and all(isinstance(army, list | tuple) and army for army in scenario)):
        raise UsageError(
            "`scenario` must be a name such as '2s3z', or two lists of units such as "
            f"(['marine', 'marine'], ['zealot']), got {scenario!r}."
        )
    lines = Lines(*map(tuple, scenario))
    if sum(lines.sizes) > MOST_UNITS:
        raise UsageError(f"`scenario` has {sum(lines.sizes):,} units, and the limit is {MOST_UNITS}.")
    for name in (*lines.allies, *lines.enemies):
        require_choice("unit in `scenario`", name, KINDS)
    return lines
