"""The plan of a warehouse, and what stands in it."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_marl._errors import UsageError, require_count
from tf_marl.environments._games import _grids

EMPTY, SHELF, REQUESTED = 0, 1, 2


class Robots(NamedTuple):
    """The robots' state. Every field starts with `[batch, robots]`."""

    cell: tf.Tensor  # A row and a column.
    heading: tf.Tensor  # An index into `_grids.HEADINGS`.
    loaded: tf.Tensor  # Whether it carries the shelf in its cell.
    delivered: tf.Tensor  # Whether it has made a delivery since it last put a shelf down.
    message: tf.Tensor  # The bits of its last action.


class Plan(NamedTuple):
    """A warehouse's racks and goals. Shelves start on the racks, and can be put down nowhere else."""

    racks: np.ndarray  # bool [rows, columns]
    goals: np.ndarray  # [goals, 2]

    @classmethod
    def of_blocks(cls, shelf_rows: int, shelf_columns: int, column_height: int) -> "Plan":
        """Returns a plan of blocks two racks wide with aisles around them, less the block in front of the goals."""
        require_count(shelf_rows=shelf_rows, column_height=column_height)
        require_count(3, shelf_columns=shelf_columns)
        if shelf_columns % 2 == 0:
            raise UsageError(
                f"`shelf_columns` must be odd, as the goals are below the middle one, got {shelf_columns}."
            )
        rows, columns = shelf_rows * (column_height + 1) + 2, 3 * shelf_columns + 1
        _grids.require_room(rows, columns, "`shelf_rows` with `shelf_columns` and `column_height`")
        block = np.pad(np.ones([column_height, 2], bool), [(1, 0), (1, 0)])
        blocks = np.ones([shelf_rows, shelf_columns], bool)
        blocks[-1, shelf_columns // 2] = False
        goals = [[rows - 1, columns // 2 - 1], [rows - 1, columns // 2]]
        return cls(np.pad(np.kron(blocks, block), [(0, 2), (0, 1)]), np.array(goals, np.int32))

    @classmethod
    def of_text(cls, layout: str) -> "Plan":
        """Parses a line for each row, with `x` for a rack, `g` for a goal and `.` for an aisle. Spaces are ignored."""
        if not isinstance(layout, str):
            raise UsageError(f"`layout` must be a text with a line for each row, got {layout!r}.")
        lines = ["".join(line.lower().split()) for line in layout.strip().splitlines()]
        signs = set().union(*lines)
        if strange := signs - set("xg."):
            raise UsageError(f"`layout` takes x for a rack, g for a goal and . for an aisle, got {min(strange)!r}.")
        if not {"x", "g"} <= signs:
            raise UsageError("`layout` needs at least one rack, x, and one goal, g.")
        if len(lengths := {len(line) for line in lines}) > 1:
            raise UsageError(f"The lines of `layout` must be equally long, got lengths of {sorted(lengths)}.")
        _grids.require_room(len(lines), len(lines[0]), "`layout`")
        grid = np.array([list(line) for line in lines])
        return cls(grid == "x", np.argwhere(grid == "g").astype(np.int32))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.racks.shape

    def number(self, cell: tf.Tensor) -> tf.Tensor:
        """Returns the index of each cell among all cells, counted row by row."""
        return cell[..., 0] * self.shape[1] + cell[..., 1]

    def on_rack(self, cell: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.racks.ravel(), self.number(cell))

    def read(self, shelves: tf.Tensor, cell: tf.Tensor) -> tf.Tensor:
        """Returns what `[batch, cells]` shelves hold at `[batch, ..., 2]` cells, and `EMPTY` beyond the walls."""
        inside = _grids.inside(cell, self.shape)
        return tf.where(inside, tf.gather(shelves, tf.where(inside, self.number(cell), 0), batch_dims=1), EMPTY)
