"""`metrics.jsonl`, its copy for TensorBoard, and when a row is due."""

import contextlib
import json
import logging
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_marl.runs import safe_files

_LOG = logging.getLogger("tf_marl")
_ROWS_PER_DOUBLING = 32
_Event = tf.compat.v1.Event


def row_is_due(iteration: int) -> bool:
    """Rows thin out as a run goes on, and are never more than 1/32 of its iterations apart.

    The total of steps has no part in this, so a run that is extended has all the rows of one that was long at first.
    """
    stride = 1 << max((iteration // _ROWS_PER_DOUBLING).bit_length() - 1, 0)
    return iteration % stride == 0


class MetricsLog:
    """Appends rows to `path`, and mirrors them for TensorBoard.

    Args:
      path: The file of rows.
      tensorboard: The folder of events.
      last_step: That of the last row before the checkpoint. Later rows are from work that was lost, and go.
      size: The size that the file had then.

    Attributes:
      rows: Every row so far.
      latest: The newest value of each key.
    """

    def __init__(self, path: Path, tensorboard: Path, last_step: int, size: int) -> None:
        self._path = path
        with safe_files.writing(path):
            self.rows = _rolled_back(path, last_step, size)
            self._file = path.open("ab", buffering=0)
        self.latest = {name: value for row in self.rows for name, value in row.items()}
        with safe_files.writing(tensorboard):
            tensorboard.mkdir(exist_ok=True)
            earlier = sorted(tensorboard.absolute().glob("events.out.tfevents.*.tf_marl"))
            # Either copy may have lost rows, and the other then stands in for it.
            history = {row["env_steps"]: _event(row) for row in self.rows}
            history |= {x.step: x for file in earlier for x in _events_in(file) if 0 < x.step <= last_step}
            events = tensorboard.absolute() / f"events.out.tfevents.{time.time():.6f}.tf_marl"
            # Events are written by hand, since `tf.summary` imports TensorBoard and takes a call for each number.
            self._events = tf.io.TFRecordWriter(str(events))
            self._send(_Event(wall_time=time.time(), file_version="brain.Event:2"), *map(history.get, sorted(history)))
            for file in set(earlier) - {events}:
                file.unlink()

    def write(self, row: dict[str, float]) -> None:
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        with safe_files.writing(self._path):
            line = memoryview(f"{json.dumps(row)}\n".encode())
            while line:  # A disk that fills up takes only a part.
                line = line[self._file.write(line) :]
            self._send(_event(row))
        self.rows.append(row)
        self.latest |= row

    def sync(self) -> int:
        """Puts the rows on disk, and returns their size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
        with safe_files.writing(self._path):
            self._events.close()

    def _send(self, *events: Any) -> None:
        for event in events:
            self._events.write(event.SerializeToString())
        self._events.flush()


def _rolled_back(path: Path, last_step: int, size: int) -> list[dict[str, float]]:
    """Takes out the rows after `last_step` and blank lines, and returns the rows that stay. Other lines stay too."""
    content = path.read_bytes() if path.exists() else b""
    lines = [(line, _row(line)) for line in content.splitlines() if line.strip()]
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


def _row(line: bytes) -> dict[str, float] | None:
    """The numbers in a line, if it is a row."""
    try:
        row = {name: value for name, value in json.loads(line).items() if isinstance(value, int | float)}
        return row | {"env_steps": int(row["env_steps"])}
    except (ValueError, LookupError, AttributeError, OverflowError):
        return None


def _event(row: dict[str, float]) -> Any:
    values = [{"tag": name, "simple_value": value} for name, value in row.items() if name != "env_steps"]
    return _Event(wall_time=time.time(), step=row["env_steps"], summary={"value": values})


def _events_in(file: Path) -> Iterator[Any]:
    """The events of a file, up to where it is damaged."""
    with contextlib.suppress(tf.errors.DataLossError):
        yield from map(_Event.FromString, tf.data.TFRecordDataset(str(file)).as_numpy_iterator())
