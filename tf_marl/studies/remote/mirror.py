"""Keeps a run's directory at home up to date with the one on its node."""

import contextlib
import os
import shutil
import threading
from pathlib import Path
from typing import BinaryIO, Self

from tf_marl.config import named_code, trust
from tf_marl.config.manifest import CONFIG, MANIFEST
from tf_marl.runs import safe_files
from tf_marl.runs.directory import RunDirectory
from tf_marl.studies.remote import node
from tf_marl.studies.remote.changes import Changes
from tf_marl.studies.remote.paths import Relocation, rewritten

_RECORD = CONFIG, MANIFEST
_USING_GIN = threading.Lock()


class Mirror:
    """The run in `root`, which this process holds the lock of within a `with` block.

    Changes are put in place only once all of them have come. So if the node or this process dies, `root` is a run that
    can be resumed.
    """

    def __init__(self, root: Path) -> None:
        self._root, self._stack, self._is_locked = root, contextlib.ExitStack(), False

    def __enter__(self) -> Self:
        self._lock_if_there()
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def update(self, changes: Changes, source: node.Node, relocation: Relocation) -> None:
        """Fetches the latest `changes` from `source`."""
        self._lock_if_there()
        if self._is_locked:
            self._replace_units(changes, source, relocation)
            self._remove(changes.removed)
        elif changes.written:
            with safe_files.replacing(self._root) as new:
                for name in (name for names in changes.written.values() for name in names):
                    _fetch(source, name, new / name, relocation)
            self._lock_if_there()
        if not changes.written.keys().isdisjoint(_RECORD):
            trust.add_entries({*source.trusted()} - {*trust.entries()})
        if CONFIG in changes.written:  # The node's run has trusted it too, but with the node's paths.
            with _USING_GIN:
                named_code.trust_config(self._root)

    def _lock_if_there(self) -> None:
        if not self._is_locked and self._root.exists():
            self._stack.enter_context(RunDirectory(self._root).locked())
            self._is_locked = True

    def _replace_units(self, changes: Changes, source: node.Node, relocation: Relocation) -> None:
        appended = [name for name in changes.grown if name not in _RECORD and self._append(source, name)]
        # As the run itself does: the metrics before their checkpoint, and that before the record that tells of it.
        order = sorted(changes.written.keys() - appended, key=lambda x: (x == MANIFEST, x == CONFIG, "/" in x, x))
        with contextlib.ExitStack() as stack:
            for unit in reversed(order):
                new = stack.enter_context(safe_files.replacing(self._root / unit, keep_others=True))
                for name in changes.written[unit]:
                    _fetch(source, name, new / Path(name).relative_to(unit), relocation)

    def _append(self, source: node.Node, name: str) -> bool:
        """Fetches the end of a file, and returns true, if its start is what is here."""
        if not (path := self._root / name).is_file():
            return False
        if source.digest(name, size := path.stat().st_size) != node.digest_of_start(path, size):
            return False
        with safe_files.writing(path), path.open("ab") as file:
            _copy(source, name, size, file)
            file.flush()
            os.fsync(file.fileno())
        return True

    def _remove(self, names: list[str]) -> None:
        """Removes files, but none that the user has put here. A folder that loses all of them goes in one step."""
        gone = {self._root / name for name in names}
        for folder in sorted({self._root / parent for name in names for parent in Path(name).parents[:-1]}):
            if folder.is_dir() and all(x in gone for x in folder.rglob("*") if not x.is_dir()):
                shutil.rmtree(hidden := folder.with_name(f".{folder.name}.old"), ignore_errors=True)
                shutil.rmtree(folder.rename(hidden))
        for path in gone:
            path.unlink(missing_ok=True)


def _fetch(source: node.Node, name: str, target: Path, relocation: Relocation) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:
        _copy(source, name, 0, file)
    if name in _RECORD:
        target.write_bytes(rewritten(target, name, relocation.at_home))


def _copy(source: node.Node, name: str, offset: int, file: BinaryIO) -> None:
    while file.write(source.read(name, offset)) == node.CHUNK:
        offset += node.CHUNK
