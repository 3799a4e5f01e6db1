"""Reads and writes a log's `.npz` file, which has a column for each name, and a row for each step."""

import contextlib
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_marl._errors import UsageError, require_local
from tf_marl._runtime.memory import require_memory
from tf_marl.config.gin_files import PathLike
from tf_marl.data.object_arrays import read_objects
from tf_marl.runs import safe_files
from tf_marl.serving.interface import STATE, TASK_ID
from tf_marl.serving.team_json import parse_team, team_to_json
from tf_marl.teams import Team

_LONGEST_COMMENT = 2**16 - 1
EPISODE, TERMINATED, TRUNCATED, NEXT_OBSERVATION = "episode", "terminated", "truncated", "next_observation"
ACTING, STEP = "acting", "step"
# These only tell whether the rows stand newest first, and are passed over unless they hold numbers or dates.
TIMES = "time", "timestamp"
_SHARED = EPISODE, STEP, TERMINATED, TRUNCATED, STATE, TASK_ID


class LogFile:
    """A log, whose columns are numbers and equally long.

    Attributes:
      team: The one that it was recorded from, if the file still says so.
      names: Those of all its columns.
      columns: Those whose names may mean something. Others, such as a comment, may hold anything.
    """

    def __init__(self, path: PathLike) -> None:
        require_local(path)
        self.path = Path(path).expanduser()
        if not self.path.is_file():
            raise UsageError(f"There is no log {self.path}.")
        try:
            with zipfile.ZipFile(self.path) as archive:
                size, comment = sum(member.file_size for member in archive.infolist()), archive.comment
            # Reading turns it into frames beside the columns.
            require_memory(f"The log {self.path}, with a size", size, 3, "bytes")
            with np.load(self.path, allow_pickle=False) as stored:
                self.names = sorted(stored)
                self.columns = {name: self._numbers(stored, name) for name in stored if "__" in name or name in _SHARED}
                for name in set(TIMES) & set(stored):
                    with contextlib.suppress(UsageError):
                        self.columns[name] = self._numbers(stored, name)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise UsageError(f"{self.path} is not a whole .npz file, as `numpy.savez` writes: {error}.") from None
        self.team = parse_team(comment, self.path) if comment.startswith(b'{\n "format_version"') else None
        if EPISODE not in self.columns:
            raise self.error(EPISODE, f"is missing. The file has {self.names}")
        self.rows = len(self.columns[EPISODE])
        if not self.rows:
            raise self.error(EPISODE, "has no rows")
        for name, column in self.columns.items():
            if len(column) != self.rows:
                raise self.error(name, f"has {len(column):,} rows, and `{EPISODE}` has {self.rows:,}")

    def error(self, column: str, problem: str, rows: np.ndarray | None = None) -> UsageError:
        """Returns an error that names a column. `rows` flags the entries that have the problem."""
        where = "" if rows is None else f", in row {np.argwhere(rows)[0, 0]:,}"
        return UsageError(f"The column `{column}` of {self.path} {problem}{where}.")

    def _numbers(self, stored: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
        try:
            column = np.asarray(stored[name])
        except ValueError:  # NumPy refuses to unpickle objects.
            try:
                assert stored.zip
                with stored.zip.open(f"{name}.npy") as file:
                    column = read_objects(file)
            except ValueError as error:
                raise self.error(name, f"holds Python objects, and {error}. Give it a numeric dtype") from None
        kinds = "biuf" + "Mm" * (name in (EPISODE, STEP, *TIMES)) + "SU" * (name == EPISODE)
        if not column.ndim or column.dtype.kind not in kinds:
            raise self.error(name, f"must hold numbers for each row, got {column.dtype} {list(column.shape)}")
        return column


def require_replaceable(path: Path) -> None:
    """Only an earlier log may be overwritten."""
    require_local(path)
    if path.exists():
        is_log = zipfile.is_zipfile(path) and f"{EPISODE}.npy" in _members(path)
        if not is_log:
            raise UsageError(f"{path} exists, and is not a log. Give the name of a new file.")


def write(path: Path, columns: Mapping[str, Any], team: Team) -> None:
    with safe_files.replacing(path) as partial:
        with partial.open("wb") as file:
            np.savez_compressed(file, **columns)
        # In the archive's comment, so that every member is a column.
        if len(comment := team_to_json(team).encode()) <= _LONGEST_COMMENT:
            with zipfile.ZipFile(partial, "a") as archive:
                archive.comment = comment


def _members(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()
