"""Writes that a kill, a power cut or a full disk cannot leave half done."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tf_marl.serving import _replace


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A hidden path to write a file or a folder to. It becomes `target` once it is whole and on disk."""
    with writing(target):
        with _replace.replacing(target) as partial:
            yield partial
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failed write, TensorFlow's too, as an `OSError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror or str(error).rstrip('.')}.") from error
    except tf.errors.OpError as error:
        raise OSError(f"Cannot write {path}: {error.message.rpartition('; ')[2].partition(' [Op:')[0]}.") from error


def write_text(target: Path, text: str) -> None:
    with replacing(target) as partial:
        partial.write_text(text, "utf-8")


def digests(folder: Path) -> dict[str, str]:
    """A checksum of each file in `folder`."""
    return {x.relative_to(folder).as_posix(): _digest(x) for x in sorted(folder.rglob("*")) if x.is_file()}


def is_intact(folder: Path, expected: dict[str, str]) -> bool:
    """Whether the files are as they were when `digests` saw them."""
    return bool(expected) and all((folder / x).is_file() and _digest(folder / x) == expected[x] for x in expected)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
