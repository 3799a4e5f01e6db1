"""Writes that a kill, a power cut or a full disk cannot leave half done."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A hidden path to write a file or a folder to. It becomes `target` once it is whole and on disk."""
    partial = target.with_name(f".{target.name}.partial")
    remove(partial)
    try:
        with writing(target):
            yield partial
            for path in [*partial.rglob("*"), partial]:
                _sync(path)
        if target.is_dir():
            discard(target)
        partial.replace(target)
        _sync(target.parent)
    finally:
        remove(partial)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failed write, TensorFlow's too, as an `OSError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}.") from error
    except tf.errors.OpError as error:
        raise OSError(f"Cannot write {path}: {error.message.rpartition('; ')[2].partition(' [Op:')[0]}.") from error


def write_text(target: Path, text: str) -> None:
    with replacing(target) as partial:
        partial.write_text(text, "utf-8")


def discard(folder: Path) -> None:
    """Hides a folder first, so that nobody finds half of it."""
    hidden = folder.with_name(f".{folder.name}.old")
    remove(hidden)
    remove(folder.rename(hidden))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def digests(folder: Path) -> dict[str, str]:
    """A checksum of each file in `folder`."""
    return {x.relative_to(folder).as_posix(): _digest(x) for x in sorted(folder.rglob("*")) if x.is_file()}


def is_intact(folder: Path, expected: dict[str, str]) -> bool:
    """Whether the files are as they were when `digests` saw them."""
    return bool(expected) and all((folder / x).is_file() and _digest(folder / x) == expected[x] for x in expected)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
