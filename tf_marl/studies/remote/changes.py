"""Finds what has changed in the directory of a run that is training, and holds it still while it is copied."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tf_marl.config.manifest import CONFIG

# The run's lock, and what it has yet to put in place or to delete.
_UNFINISHED = re.compile(r"\.lock|\..+\.(partial-\d+|old)")
# A folder with such a file is a checkpoint or an export, whose files are valid only together.
_MARKS_OF_UNITS = "checksums.json", "saved_model.pb"
_ATTEMPTS = 1000


class _Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


class Changes(NamedTuple):
    """What differs from the last time, by paths within the run.

    Attributes:
      written: The files to copy, by their unit: the checkpoint or export that they are part of, or else themselves.
      grown: The files that may only have been appended to.
      removed: The files that are gone.
    """

    written: dict[str, list[str]]
    grown: list[str]
    removed: list[str]


class ChangeFinder:
    """Watches the run in `root` from now on. The folder `held` gets a hard link to each file of the latest changes.

    A run replaces its files or appends to them, so a link keeps a checkpoint whole even once the run has deleted it.
    """

    def __init__(self, root: Path, held: Path) -> None:
        self._root, self._held = root, held
        self._known = _stamps(root)

    def changes(self) -> Changes:
        """Returns the changes up to one moment, at which a kill would have left just these files."""
        for _ in range(_ATTEMPTS):
            stamps = _stamps(self._root)
            if CONFIG not in stamps:  # A new run writes it last.
                return Changes({}, [], [])
            changes = self._since_known(stamps)
            with contextlib.suppress(FileNotFoundError):
                self._hold([name for names in changes.written.values() for name in names])
                if _state(stamps) == _state(_stamps(self._root)):
                    self._known = stamps
                    return changes
        raise OSError(f"The files in {self._root} are replaced faster than they can be listed.")

    def _since_known(self, stamps: dict[str, _Stamp]) -> Changes:
        units, known = _units(stamps), self._known
        changed = {units[name] for name, stamp in stamps.items() if stamp != known.get(name)}
        written: dict[str, list[str]] = {}
        for name in stamps:
            if units[name] in changed:
                written.setdefault(units[name], []).append(name)
        kept = [name for name in written if name in known and name in stamps]
        grown = [x for x in kept if stamps[x].inode == known[x].inode and stamps[x].size > known[x].size]
        return Changes(written, grown, sorted(known.keys() - stamps.keys()))

    def _hold(self, names: list[str]) -> None:
        shutil.rmtree(self._held, ignore_errors=True)
        for name in names:
            (self._held / name).parent.mkdir(parents=True, exist_ok=True)
            (self._held / name).hardlink_to(self._root / name)


def files_of_run(root: Path) -> Iterator[Path]:
    """Yields the files in a run's directory, without its lock and its unfinished writes."""
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not _UNFINISHED.fullmatch(name)]
        paths = (Path(folder, name) for name in files if not _UNFINISHED.fullmatch(name))
        yield from filter(Path.is_file, paths)


def _stamps(root: Path) -> dict[str, _Stamp]:
    stamps = {}
    for path in files_of_run(root):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            stamps[path.relative_to(root).as_posix()] = _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)
    return stamps


def _units(stamps: dict[str, _Stamp]) -> dict[str, str]:
    """Returns each file's outermost checkpoint or export, or else the file itself."""
    paths = {name: PurePosixPath(name) for name in stamps}
    marked = {path.parent for path in paths.values() if path.name in _MARKS_OF_UNITS}
    return {name: str(next((x for x in path.parents[-2::-1] if x in marked), path)) for name, path in paths.items()}


def _state(stamps: dict[str, _Stamp]) -> dict[str, int]:
    """Returns which files make up the run's state. Others, such as a callback's pictures, may come at any rate."""
    return {name: stamps[name].inode for name, unit in _units(stamps).items() if unit != name or "/" not in name}
