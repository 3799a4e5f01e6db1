"""The memory behind a replay buffer, and how checkpoints hold just its written part."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tf_marl._runtime.tf_internals import Converted, merge_renaming
from tf_marl.compilation import Compiled
from tf_marl.nest_utils import path_name
from tf_marl.trajectories import Trajectory

_PIECE_BYTES = 16_000_000


class Rings:
    """A ring of `length` frames for each of `count` environments.

    Attributes:
      variables: For each leaf, `[count * length, ...]`.
      written: `[count]`, the frames that each ring has been given so far.
      stored_frames: By name, each leaf's written part, `[count, steps, ...]`, as a checkpoint holds it.
      stored_written: `written` as a checkpoint holds it, with the length.
    """

    def __init__(self, spec: Trajectory, count: int, length: int) -> None:
        self._spec, self._count, self._length = spec, count, length
        self.variables = [_zeros([count * length, *leaf.shape], leaf.dtype) for leaf in tree.flatten(spec)]
        self.written = _zeros([count], tf.int64)
        self.names: dict[str, tf.Variable] = {}
        for (path, _), variable in zip(tree.flatten_with_path(spec), self.variables, strict=True):
            self.names |= merge_renaming(self.names, {path_name("", path).lstrip("."): variable})
        self.stored_frames = {
            name: Converted([x], functools.partial(self._written_part, x), functools.partial(self._fill, x))
            for name, x in self.names.items()
        }
        self.stored_written = Converted([self.written], self._written_and_length, self._load_written)
        self._piece = int(np.clip(_PIECE_BYTES // (count * frame_bytes(spec)), 1, length))
        # Compiled, since only then is a variable sure to be read and written in place.
        self._read, self._write = Compiled(self._gather), Compiled(self._scatter)

    def by_field(self) -> Trajectory:
        return tree.unflatten_as(self._spec, self.variables)

    def slots(self, environment: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        """Returns the index at which an environment's frame is stored. `time` counts the frames written before it."""
        return environment * self._length + tf.cast(time % self._length, tf.int32)

    def pieces(self) -> Iterator[dict[str, tf.Tensor]]:
        """Yields the written frames in consecutive stretches of time, each small enough to copy cheaply."""
        held = int(self._held())
        for start in range(0, max(held, 1), self._piece):
            values = self._read(tf.constant(start, tf.int64))
            yield {name: values[name][:, : held - start] for name in self.names}

    def restore(self, pieces: Iterator[dict[str, Any]]) -> None:
        """Writes the frames that `pieces` yielded back into the rings."""
        start = 0
        for piece in pieces:
            steps = next(iter(piece.values())).shape[1]
            for first in range(0, steps, self._piece):
                # The last step is repeated, so that one compiled call serves every piece.
                times = np.minimum(first + np.arange(self._piece), steps - 1)
                self._write(start + times, {name: np.take(piece[name], times, axis=1) for name in self.names})
            start += steps

    def _held(self) -> tf.Tensor:
        return tf.minimum(tf.reduce_max(self.written), self._length)

    def _at(self, times: tf.Tensor) -> tf.Tensor:
        return self.slots(tf.range(self._count)[:, None], times)

    def _gather(self, start: tf.Tensor) -> dict[str, tf.Tensor]:
        slots = self._at(start + tf.range(self._piece, dtype=tf.int64))
        return {name: tf.gather(variable, slots) for name, variable in self.names.items()}

    def _scatter(self, times: tf.Tensor, values: dict[str, tf.Tensor]) -> None:
        for name, variable in self.names.items():
            write(variable, self._at(times), tf.ensure_shape(values[name], [self._count, None, *variable.shape[1:]]))

    def _written_part(self, variable: tf.Variable) -> tf.Tensor:
        return tf.reshape(variable, [self._count, self._length, *variable.shape[1:]])[:, : self._held()]

    def _fill(self, variable: tf.Variable, part: tf.Tensor) -> None:
        if part.shape.rank > variable.shape.rank:  # Otherwise it is the whole variable already.
            rest = tf.zeros([self._count, max(self._length - part.shape[1], 0), *variable.shape[1:]], variable.dtype)
            part = tf.reshape(tf.concat([part, rest], axis=1), [-1, *variable.shape[1:]])
        variable.assign(part)

    def _written_and_length(self) -> tf.Tensor:
        return tf.stack([self.written, tf.fill([self._count], tf.constant(self._length, tf.int64))])

    def _load_written(self, stored: tf.Tensor) -> None:
        if stored.shape.rank > 1 and (capacity := int(tf.reduce_sum(stored[1]))) != self._count * self._length:
            raise ValueError(f"It holds a `capacity` of {capacity:,}, and not this buffer's.")
        self.written.assign(stored[0] if stored.shape.rank > 1 else stored)  # A vector holds no length.


def frame_bytes(spec: Trajectory) -> int:
    return sum(leaf.shape.num_elements() * leaf.dtype.size for leaf in tree.flatten(spec))


def write(variable: tf.Variable, slots: tf.Tensor, values: tf.Tensor) -> None:
    variable.scatter_update(tf.IndexedSlices(tf.cast(values, variable.dtype), slots))


def _zeros(shape: Sequence[int], dtype: tf.DType) -> tf.Variable:
    # TensorFlow keeps int32 variables on the host, where XLA on an accelerator cannot reach them.
    return tf.Variable(tf.zeros(shape, tf.uint32 if dtype == tf.int32 else dtype), trainable=False)
