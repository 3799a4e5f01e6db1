"""Puts a file or a directory in place, so that a kill at any moment leaves the old one or the new one."""

import contextlib
import ctypes
import glob
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_CANNOT_WRITE = "Cannot write"


@contextlib.contextmanager
def replacing(path: Path, keep_others: bool = False) -> Iterator[Path]:
    """Gives a hidden place to write a file or a directory to. It becomes `path` once it is whole and on disk.

    With `keep_others`, the new directory also gets each file of the old one that the block did not write.

    Raises:
      OSError: As from `writing`.
    """
    with writing(path), _staged(path, keep_others) as new:
        yield new
    # Windows cannot open a directory, and some file systems cannot flush one.
    with contextlib.suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failed write, TensorFlow's too, as an `OSError` of one line that names `path`."""
    try:
        yield
    except Exception as error:
        import tensorflow as tf  # Only now, so that a process which does not train can write without it.

        if not isinstance(error, OSError | tf.errors.OpError):
            raise
        # An inner block has named a hidden path, which means nothing to the user.
        cause = error.__cause__ if str(error).startswith(_CANNOT_WRITE) and error.__cause__ else error
        if isinstance(cause, tf.errors.OpError):
            reason = cause.message.rpartition("; ")[2].partition(" [Op:")[0].partition("\n")[0]
            raise OSError(f"{_CANNOT_WRITE} {path}: {reason}.") from cause
        reason = getattr(cause, "strerror", None) or str(cause).rstrip(".")
        raise type(cause)(f"{_CANNOT_WRITE} {path}: {reason}.") from cause


@contextlib.contextmanager
def _staged(path: Path, keep_others: bool) -> Iterator[Path]:
    path = path.resolve()  # A link stays, and what it points to is replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name}.partial-"
    for leftover in path.parent.glob(f"{glob.escape(prefix)}*"):
        owner = leftover.name.removeprefix(prefix)
        if owner.isdecimal() and (int(owner) == os.getpid() or not psutil.pid_exists(int(owner))):
            _clear(leftover, path)
    scratch = path.with_name(f"{prefix}{os.getpid()}")
    scratch.mkdir()
    try:
        new = scratch / f"new{path.suffix}"
        yield new
        for file in filter(Path.is_file, [new, *new.rglob("*")]):
            with file.open("rb+") as opened:
                os.fsync(opened.fileno())
        if keep_others and path.is_dir():
            _carry_over(path, new)
        if not (new.is_dir() and path.exists()):
            new.replace(path)
        elif not _exchanged(new, path):
            path.rename(scratch / "old")
            new.rename(path)
    finally:
        _clear(scratch, path)


def _clear(scratch: Path, path: Path) -> None:
    """Removes `scratch`. If the old directory was moved there and the new one never came, the old one goes back."""
    if (scratch / "old").exists() and not path.exists():
        (scratch / "old").rename(path)
    shutil.rmtree(scratch, ignore_errors=True)


def _carry_over(old: Path, new: Path) -> None:
    for source in old.iterdir():
        target = new / source.name
        if source.is_dir() and (target.is_dir() or not (source.is_symlink() or target.exists())):
            target.mkdir(exist_ok=True)
            _carry_over(source, target)
        elif not target.exists():
            shutil.copy2(source, target, follow_symlinks=False)


def _exchanged(one: Path, other: Path) -> bool:
    """Swaps two directories in one step, which only Linux can, and not on every file system.

    Python has no call for it. With two renames instead, a server may find no model, and a killed run no best policy.
    """
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0
