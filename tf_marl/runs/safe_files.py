"""Writes that a kill, a power cut or a full disk cannot leave half done."""

import itertools
import os
from pathlib import Path

from tf_marl._runtime.files import digest
from tf_marl._runtime.replace import replacing, writing

__all__ = [
    "digest",
    "digests",
    "digests_of",
    "is_intact",
    "replacing",
    "set_aside",
    "was_altered",
    "write_text",
    "writing",
]


def write_text(target: Path, text: str) -> None:
    with replacing(target) as partial:
        partial.write_text(text, "utf-8")


def digests(folder: Path) -> dict[str, str]:
    """Returns a checksum of each file in `folder`."""
    return {x.relative_to(folder).as_posix(): digest(x) for x in sorted(folder.rglob("*")) if x.is_file()}


def digests_of(path: Path) -> dict[str, str]:
    """Returns the checksums of a folder's files, or that of one file, whatever its name."""
    return digests(path) if path.is_dir() else {".": digest(path)}


def is_intact(folder: Path, expected: dict[str, str]) -> bool:
    """Returns whether the files are as they were when `digests` saw them."""
    return bool(expected) and all((folder / x).is_file() and digest(folder / x) == expected[x] for x in expected)


def was_altered(folder: Path, expected: dict[str, str]) -> bool:
    """Returns whether a file holds something else than when `digests` saw it. A missing one does not count."""
    return any((folder / x).is_file() and digest(folder / x) != expected[x] for x in expected)


def set_aside(path: Path) -> Path:
    """Gives `path` a name that nothing else has, and returns it."""
    names = (path.with_name(f"{path.name}.kept_{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))
