"""`metrics.jsonl`, its copy for TensorBoard, and when a row is due."""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_marl.training import _files

_ROWS_PER_DOUBLING = 32


def row_is_due(iteration: int) -> bool:
    """Rows thin out as a run goes on, and are never more than 1/32 of its iterations apart.

    The total of steps has no part in this, so a run that is extended has all the rows of one that was long at first.
    """
    stride = 1 << max((iteration // _ROWS_PER_DOUBLING).bit_length() - 1, 0)
    return iteration % stride == 0


class MetricsLog:
    """Appends rows after the first `size` bytes of `path`. Later ones are from work that was lost, and go.

    Attributes:
      latest: The newest value of each key.
    """

    def __init__(self, path: Path, tensorboard: Path, size: int) -> None:
        self._path, self.latest = path, dict[str, Any]()
        with _files.writing(path):
            self._file = path.open("a+b", buffering=0)
            self._file.seek(0)
            kept = self._file.readall()[:size].rpartition(b"\n")
            self._file.truncate(len(kept[0] + kept[1]))
            tensorboard.mkdir(exist_ok=True)
            for old in tensorboard.glob("events.out.tfevents.*.tf_marl"):
                old.unlink()
            events = tensorboard.absolute() / f"events.out.tfevents.{time.time():.0f}.tf_marl"
            # Events are written by hand, since `tf.summary` imports TensorBoard and takes a call for each number.
            self._events = tf.io.TFRecordWriter(str(events))
            self._send(file_version="brain.Event:2")
            for line in kept[0].splitlines():
                self._mirror(json.loads(line))

    def write(self, row: dict[str, float]) -> None:
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        with _files.writing(self._path):
            line = memoryview(f"{json.dumps(row)}\n".encode())
            while line:  # A disk that fills up takes only a part.
                line = line[self._file.write(line) :]
            self._mirror(row)

    def sync(self) -> int:
        """Puts the rows on disk, and returns their size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
        with _files.writing(self._path):
            self._events.close()

    def _mirror(self, row: dict[str, float]) -> None:
        self.latest |= row
        values = [{"tag": name, "simple_value": value} for name, value in row.items() if name != "env_steps"]
        self._send(step=row["env_steps"], summary={"value": values})

    def _send(self, **fields: Any) -> None:
        self._events.write(tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()
