"""The callback that copies the rows of metrics to TensorBoard."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_marl.runs import safe_files
from tf_marl.training._callbacks import Callback, Run

_SUFFIX = ".tf_marl"


class TensorBoard(Callback):
    """Writes each row of metrics as an event in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last_step = folder.absolute(), 0
        self._writer: Any = None

    def get_state(self) -> int:
        return self._last_step

    def set_state(self, state: int) -> None:
        self._last_step = state

    def on_metrics(self, run: Run, row: Mapping[str, float]) -> None:
        with safe_files.writing(self._folder):
            if self._writer is None:
                self._open(run.rows[:-1])
            self._write({int(row["env_steps"]): _summary(row)})

    def on_train_end(self, run: Run) -> None:
        if self._writer is not None:
            with safe_files.writing(self._folder):
                self._writer.close()

    def _open(self, rows: list[dict[str, float]]) -> None:
        """Starts a file of events. The earlier ones are rewritten if they lack rows, or have some of lost work."""
        earlier = sorted(self._folder.glob(f"events.out.tfevents.*{_SUFFIX}"))
        events = [x for file in earlier for x in _events_in(file) if x.HasField("summary")]
        history = {int(row["env_steps"]): _summary(row) for row in rows}
        last_step = max([self._last_step, *history])
        history |= {x.step: x.summary for x in events if x.step <= last_step}
        self._writer = tf.summary.create_file_writer(str(self._folder), filename_suffix=_SUFFIX)
        if sorted(history) != [x.step for x in events]:
            self._write(history)
            for file in earlier:
                file.unlink()

    def _write(self, summaries: Mapping[int, Any]) -> None:
        with self._writer.as_default():
            for self._last_step in sorted(summaries):
                # One call for a whole row, where `tf.summary.scalar` would take one for each number.
                tf.summary.experimental.write_raw_pb(summaries[self._last_step].SerializeToString(), self._last_step)
        self._writer.flush()


def _summary(row: Mapping[str, float]) -> Any:
    return tf.compat.v1.Summary(value=[{"tag": k, "simple_value": x} for k, x in row.items() if k != "env_steps"])


def _events_in(file: Path) -> Iterator[Any]:
    """Yields the events of a file, up to where it is damaged."""
    with contextlib.suppress(tf.errors.DataLossError):
        yield from map(tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(str(file)).as_numpy_iterator())
