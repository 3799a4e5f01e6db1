"""Writes that a kill, a power cut or a full disk cannot leave half done."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tf_marl._runtime import replace


@contextlib.contextmanager
def replacing(target: Path, keep_others: bool = False) -> Iterator[Path]:
    """A hidden path to write a file or a folder to. It becomes `target` once it is whole and on disk.

    With `keep_others`, the files of the old folder that were not written again stay.
    """
    with writing(target):
        with replace.replacing(target, keep_others) as partial:
            yield partial
        # Windows cannot open a directory, and some file systems cannot flush one.
        with contextlib.suppress(OSError):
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
    return {x.relative_to(folder).as_posix(): digest(x) for x in sorted(folder.rglob("*")) if x.is_file()}


def is_intact(folder: Path, expected: dict[str, str]) -> bool:
    """Whether the files are as they were when `digests` saw them."""
    return bool(expected) and all((folder / x).is_file() and digest(folder / x) == expected[x] for x in expected)


def was_altered(folder: Path, expected: dict[str, str]) -> bool:
    """Whether one of the files holds something else than when `digests` saw it. A missing one does not count."""
    return any((folder / x).is_file() and digest(folder / x) != expected[x] for x in expected)


def set_aside(path: Path) -> Path:
    """Gives `path` a name that nothing else has, and returns it."""
    names = (path.with_name(f"{path.name}.kept_{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
