"""A run's place on a node: its scratch folder and its process. This is a Ray actor, and imports no TensorFlow."""

import contextlib
import hashlib
import os
import queue
import shutil
import tempfile
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import filelock

from tf_marl.config import trust
from tf_marl.studies.processes import Child
from tf_marl.studies.remote.changes import ChangeFinder, Changes

# The most bytes of files that one call carries.
CHUNK = 1 << 23
_PREFIX = "tf_marl_run_"


class Piece(NamedTuple):
    """A part of a file, which follows the part before it. `path` is the file's at home."""

    path: str
    mode: int
    content: bytes


class Command(NamedTuple):
    """A `tf-marl train` for a node. Only its `arguments` have the node's paths.

    Attributes:
      arguments: Its words.
      threads: How many TensorFlow may use.
      folder: Its current directory.
      root: The run directory that it writes.
      imports: The folders to find the user's modules in.
      variables: Environment variables that override the node's.
      trusted: The user's record of trust.
    """

    arguments: list[str]
    threads: int
    folder: str
    root: str
    imports: list[str]
    variables: dict[str, str]
    trusted: list[str]


class News(NamedTuple):
    """What has happened since the last time. `code` is the run's exit code, if it ended before these `changes`."""

    lines: list[str]
    changes: Changes
    code: int | None


class Node:
    """Holds the files of one run in a temporary folder, and runs it there."""

    def __init__(self) -> None:
        _remove_abandoned()
        self._scratch = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self._lock = filelock.FileLock(self._scratch / "lock", thread_local=False)
        self._lock.acquire()
        self._files, self._held, self._state = (self._scratch / name for name in ("files", "held", "state"))
        self._files.mkdir()
        self._lines, self._ended = queue.SimpleQueue[str](), threading.Event()
        self._child: Child | None = None

    def prefix(self) -> str:
        """Returns what an absolute path from home is prefixed with here."""
        return str(self._files)

    def link(self, links: Mapping[str, str]) -> None:
        """Makes each path lead to its target, as it does at home."""
        for path, target in sorted(links.items()):
            if (link := self._here(path)) != self._here(target):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(self._here(target))

    def write(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            (path := self._here(piece.path)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(piece.content)
            path.chmod(piece.mode | 0o600)

    def start(self, command: Command) -> None:
        (folder := self._here(command.folder)).mkdir(parents=True, exist_ok=True)
        self._finder = ChangeFinder(self._here(command.root), self._held)
        trust.add_entries(command.trusted, self._state)
        search = [*(str(self._here(x)) for x in command.imports), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = command.variables | {trust.SETTING: str(self._state), "PYTHONPATH": os.pathsep.join(search)}
        self._child = Child(
            command.arguments, command.threads, self._lines.put, lambda _: self._ended.set(), folder, variables
        )

    def stop(self) -> None:
        """Asks the run to save and end."""
        assert self._child
        self._child.stop()

    def news(self, seconds: float) -> News:
        """Waits for the run's end, but at most `seconds`, and returns what has happened."""
        assert self._child
        code = self._child.process.returncode if self._ended.wait(seconds) else None
        return News([self._lines.get() for _ in range(self._lines.qsize())], self._finder.changes(), code)

    def read(self, name: str, offset: int) -> bytes:
        """Returns a part of a file of the latest changes. Only its last part is shorter than `CHUNK`."""
        with (self._held / name).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK)

    def digest(self, name: str, size: int) -> str:
        """Returns the checksum of the first `size` bytes of a file of the latest changes."""
        return digest_of_start(self._held / name, size)

    def trusted(self) -> list[str]:
        """Returns the record of trust, with what the run has added."""
        return trust.entries(self._state)

    def close(self) -> None:
        if self._child:
            self._child.process.kill()
            self._child.process.wait()
            self._child.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._lock.release()

    def _here(self, path: str) -> Path:
        return (self._files / path.lstrip("/")).resolve()


def digest_of_start(path: Path, size: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for offset in range(0, size, CHUNK):
            digest.update(file.read(min(CHUNK, size - offset)))
    return digest.hexdigest()


def _remove_abandoned() -> None:
    """Removes the scratch folders of actors that were killed. One gets its `files` only once it is locked."""
    for scratch in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # It is in use, or another user's.
            if (scratch / "files").is_dir():
                with filelock.FileLock(scratch / "lock", timeout=0):
                    shutil.rmtree(scratch)
