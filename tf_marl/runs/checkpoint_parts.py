"""Writes and reads one object of a checkpoint."""

import glob
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_marl._runtime.files import plainly_named
from tf_marl.replay import ReplayBuffer


class Part:
    """An object, as the TensorFlow checkpoint `name` in a folder."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self._checkpoint = name, tf.train.Checkpoint(value=value)

    def is_in(self, folder: Path) -> bool:
        return (folder / f"{self.name}.index").exists()

    def write(self, folder: Path) -> None:
        self._checkpoint.write(str(folder.absolute() / self.name))

    def read(self, folder: Path, partly: bool) -> str | None:
        """Returns what does not match, if anything. With `partly`, the object may lack some of the saved variables."""
        try:
            with plainly_named(folder.absolute()) as plain:
                self._read(plain, partly)
        except (AssertionError, ValueError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError) as error:
            return f"{self.name}: {str(error).splitlines()[0][:300]}"
        return None

    def _read(self, folder: Path, partly: bool) -> None:
        status = self._checkpoint.read(str(folder / self.name)).expect_partial()
        status.assert_existing_objects_matched() if partly else status.assert_consumed()


class ReplayPart(Part):
    """A replay buffer, with its frames in many small files, since TensorFlow reads a checkpoint whole into memory."""

    def __init__(self, name: str, buffer: ReplayBuffer) -> None:
        super().__init__(name, buffer._without_frames())
        self._rings, self._whole = buffer._rings, Part(name, buffer)

    def write(self, folder: Path) -> None:
        super().write(folder)
        for index, piece in enumerate(self._rings.pieces()):
            tf.raw_ops.SaveV2(
                prefix=str(folder.absolute() / f"{self.name}.frames-{index:06d}"),
                tensor_names=list(piece),
                shape_and_slices=[""] * len(piece),
                tensors=list(piece.values()),
            )

    def _read(self, folder: Path, partly: bool) -> None:
        if not (files := sorted(folder.glob(f"{glob.escape(self.name)}.frames-*.index"))):
            return self._whole._read(folder, partly)  # The frames are in the same file as the rest.
        super()._read(folder, partly)
        self._rings.restore(self._piece(folder, file.stem) for file in files)

    def _piece(self, folder: Path, stem: str) -> dict[str, Any]:
        reader = tf.train.load_checkpoint(str(folder / stem))
        return {name: reader.get_tensor(name) for name in self._rings.names}


def part_for(name: str, value: Any) -> Part:
    if isinstance(value, Part):
        return value
    # A subclass may have state of its own, which only a plain checkpoint finds.
    return ReplayPart(name, value) if type(value) is ReplayBuffer else Part(name, value)
