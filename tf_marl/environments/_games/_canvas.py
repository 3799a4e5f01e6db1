"""Pictures of a game's map."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

Colour: TypeAlias = str | tuple[int, int, int]

_OVERSAMPLING = 2  # Pillow draws jagged edges, which shrinking the picture smooths.


class Canvas:
    """A white picture, on which a point is `(x, y)` in the map's own units from the top left corner.

    `pixels` is the length of its longer side.
    """

    def __init__(self, width: float, height: float, pixels: int = 512) -> None:
        self._scale = _OVERSAMPLING * pixels / max(width, height)
        self._image = Image.new("RGB", (round(width * self._scale) or 1, round(height * self._scale) or 1), "white")
        self._draw = ImageDraw.Draw(self._image)

    @classmethod
    def ruled(cls, rows: int, columns: int) -> "Canvas":
        """Returns a canvas with lines between the cells of a grid."""
        canvas = cls(columns, rows)
        for row in range(1, rows):
            canvas.line((0, row), (columns, row), 0.03, "lightgrey")
        for column in range(1, columns):
            canvas.line((column, 0), (column, rows), 0.03, "lightgrey")
        return canvas

    def disc(self, centre: ArrayLike, radius: float, colour: Colour) -> None:
        self._draw.ellipse(self._box(centre, radius), colour)

    def square(self, centre: ArrayLike, half_side: float, colour: Colour) -> None:
        self._draw.rectangle(self._box(centre, half_side), colour)

    def line(self, start: ArrayLike, end: ArrayLike, width: float, colour: Colour) -> None:
        self._draw.line([*self._pixel(start), *self._pixel(end)], colour, round(width * self._scale) or 1)

    def text(self, centre: ArrayLike, text: str, height: float, colour: Colour) -> None:
        self._draw.text(self._pixel(centre), text, colour, anchor="mm", font_size=max(height * self._scale, 1))

    def pixels(self) -> np.ndarray:
        """Returns the picture as uint8 `[height, width, 3]`."""
        return np.array(self._image.reduce(_OVERSAMPLING))

    def _pixel(self, point: ArrayLike) -> tuple[float, float]:
        x, y = np.multiply(point, self._scale).tolist()
        return x, y

    def _box(self, centre: ArrayLike, reach: float) -> Sequence[float]:
        return [*self._pixel(np.subtract(centre, reach)), *self._pixel(np.add(centre, reach))]
