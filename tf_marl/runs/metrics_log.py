"""`metrics.jsonl`, and when a row is due."""

import json
import logging
import math
import os
from pathlib import Path
from typing import BinaryIO

from tf_marl.runs import safe_files

_LOG = logging.getLogger("tf_marl")
_ROWS_PER_DOUBLING = 32


def row_is_due(iteration: int) -> bool:
    """Returns whether an iteration has a row. Rows thin out, but are never more than 1/32 of the run apart.

    The total of steps has no part in this, so a run that is extended has all the rows of one that was long at first.
    """
    stride = 1 << max((iteration // _ROWS_PER_DOUBLING).bit_length() - 1, 0)
    return iteration % stride == 0


class MetricsLog:
    """Appends rows to the file `path`, which it creates with the first."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    def roll_back(self, last_step: int, size: int) -> list[dict[str, float]]:
        """Drops the rows of work that was lost, and returns the others.

        Args:
          last_step: That of the last row before the checkpoint.
          size: The size that the file had then.
        """
        with safe_files.writing(self._path):
            return _rolled_back(self._path, last_step, size)

    def write(self, row: dict[str, float]) -> dict[str, float]:
        """Appends the finite numbers of `row`, and returns them."""
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        with safe_files.writing(self._path):
            line = memoryview(f"{json.dumps(row)}\n".encode())
            while line:  # A disk that fills up takes only a part.
                line = line[self._opened().write(line) :]
        return row

    def sync(self) -> int:
        """Puts the rows on disk, and returns their size."""
        with safe_files.writing(self._path):
            os.fsync(self._opened().fileno())
            return os.fstat(self._opened().fileno()).st_size

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _opened(self) -> BinaryIO:
        self._file = self._file or self._path.open("ab", buffering=0)
        return self._file


def _rolled_back(path: Path, last_step: int, size: int) -> list[dict[str, float]]:
    """Takes out the rows after `last_step` and blank lines, and returns the rows that stay. Other lines stay too."""
    content = path.read_bytes() if path.exists() else b""
    lines = [(line, parse_row(line)) for line in content.splitlines() if line.strip()]
    if lines and lines[-1][0].startswith(b"{") and lines[-1][1] is None and not content.endswith(b"\n"):
        lines.pop()  # A kill or a full disk tore it.
    lines = [(line, row) for line, row in lines if row is None or row["env_steps"] <= last_step]
    if (kept := b"".join(line + b"\n" for line, _ in lines)) != content:
        with safe_files.replacing(path) as partial:
            partial.write_bytes(kept)
    if strangers := [number for number, (_, row) in enumerate(lines, 1) if row is None]:
        _LOG.warning("Warning: line %s of %s is not a row of metrics. It stays as it is.", strangers[0], path)
    elif len(kept) < size:
        _LOG.warning("Warning: %s has lost rows since the checkpoint. TensorBoard's copy of them stays.", path)
    return [row for _, row in lines if row is not None]


def parse_row(line: bytes) -> dict[str, float] | None:
    """Returns the numbers in a line, if it is a row."""
    try:
        row = {name: value for name, value in json.loads(line).items() if isinstance(value, int | float)}
        return row | {"env_steps": int(row["env_steps"])}
    except (ValueError, LookupError, AttributeError, OverflowError):
        return None
