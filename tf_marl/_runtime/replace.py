"""Putting a file or a directory in place, so that a kill at any moment leaves the old one or the new one."""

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


@contextlib.contextmanager
def replacing(path: Path, keep_others: bool = False) -> Iterator[Path]:
    """Gives a place beside `path` to write to. What the block leaves there replaces `path`, unless it raises.

    With `keep_others`, the new directory also gets each file of the old one that the block did not write.
    """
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
    """Swaps two directories in one step, which only Linux can, and not on every file system."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return swap is not None and swap(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0
