"""A battle from above."""

import numpy as np
import tree

from tf_marl.environments._games._battle._units import FIRST_ATTACK, KINDS, Side, Units
from tf_marl.environments._games._canvas import Canvas

_COLOURS = {"ally": "royalblue", "enemy": "crimson"}


def picture(units: Units, sides: tuple[Side, Side], extent: np.ndarray) -> np.ndarray:
    """Draws the first copy's living units, each with its kind's letter, its health, and a line to its target."""
    first = tree.map_structure(lambda leaf: np.asarray(leaf)[0], units)
    places = first.position * [1, -1] + [0, extent[1]]
    kinds = [list(KINDS.values())[index] for index in first.kind]
    living = [(unit, side) for side in sides for unit in np.arange(len(kinds))[side.members] if first.alive[unit]]
    canvas = Canvas(*extent)
    for unit, side in living:
        if (attack := first.orders.attack[unit]) >= FIRST_ATTACK:
            target = side.opponents[attack - FIRST_ATTACK]
            if first.alive[target] and np.linalg.norm(places[target] - places[unit]) < kinds[unit].reach:
                canvas.line(places[unit], places[target], 0.06, _COLOURS[side.name])
    for unit, side in living:
        canvas.disc(places[unit], kinds[unit].radius, _COLOURS[side.name])
        canvas.text(places[unit], kinds[unit].letter, 1.5 * kinds[unit].radius, "white")
    for unit, _ in living:
        radius, health = kinds[unit].radius, first.health[unit] / kinds[unit].health
        left = places[unit] - [radius, radius + 0.15]
        for share, colour in (1, "lightgrey"), (health, "forestgreen"):
            canvas.line(left, np.add(left, [2 * radius * share, 0]), 0.16, colour)
    return canvas.pixels()
