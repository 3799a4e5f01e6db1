"""Gives a file's checksum, and a path that TensorFlow can read."""

import contextlib
import glob
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


def digest(path: Path) -> str:
    """Returns the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def plainly_named(folder: Path) -> Iterator[Path]:
    """Gives a path to `folder` without brackets or stars, which TensorFlow would read as a pattern."""
    if glob.escape(name := folder.absolute().as_posix()) == name and "\\" not in name:
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        # On Windows a link needs special rights.
        (os.symlink if os.name == "posix" else shutil.copytree)(folder.absolute(), plain := Path(scratch, "folder"))
        yield plain
