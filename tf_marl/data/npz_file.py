"""Reads and writes a log as an `.npz` file, which has an array for each column."""

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_marl._errors import UsageError, missing_extra
from tf_marl._runtime.memory import require_memory
from tf_marl.data.columns import STEP, TIMES, Contents, Log, sources_of
from tf_marl.data.object_arrays import read_objects

_LONGEST_COMMENT = 2**16 - 1
# A recording's comment is its team's JSON, or else, if that is too long, a plain mark.
_TEAM_START, _WITHOUT_TEAM = b'{\n "format_version"', b"Recorded by tf_marl"
# `zipfile` unpacks the other methods without a limit, whatever size the archive states.
_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED


def read(path: Path, log: Log) -> Contents:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            sources, columns = sources_of(sorted(members), log, path), {}
            # Reading turns it into frames beside the columns.
            size = sum(members[own].file_size for own in sources.values())
            require_memory(f"The log {path}, with a size", size, 3, "bytes")
            for name, own in sources.items():
                with contextlib.suppress(UsageError) if name in TIMES else contextlib.nullcontext():
                    columns[name] = _array(archive, members[own], f"The column `{own}` of {path}")
            team = archive.comment if archive.comment.startswith(_TEAM_START) else None
    except UsageError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        tokenize.TokenError,
        EOFError,
        OverflowError,
        RuntimeError,
        ValueError,
    ) as error:
        raise UsageError(
            f"{path} is not a whole .npz file, as `numpy.savez` writes: {error}. A table's name must end in .csv or "
            ".parquet."
        ) from None
    contents = Contents(sorted(members), sources, columns, team)
    # Columns of unequal lengths are refused later.
    if len({column.shape[:1] for column in columns.values()}) == 1:
        for name in STEP, *TIMES:
            if name in columns and columns[name].dtype.kind in "OSU" and columns[name].shape == (columns[name].size,):
                _read_clock(contents, name, path)
    return contents


def _read_clock(contents: Contents, name: str, path: Path) -> None:
    """Reads dates or times from text, as those of a table are read."""
    try:
        from tf_marl.data.cells import read_clock
    except ImportError as error:
        raise missing_extra(f"The text in the column `{contents.sources[name]}` of {path}", "tables", error) from error
    texts = contents.columns[name]
    read_clock(contents, name, texts.astype(str) if texts.dtype.kind == "S" else texts, path)


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, subject: str) -> np.ndarray:
    if member.compress_type not in _METHODS:
        raise ValueError(f"{member.filename} is compressed by another method")
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):  # Only arrays of records need a later one, which may be 4 GB long.
            raise ValueError(f"{member.filename} has the header of no plain array")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject:
            try:
                return read_objects(file.read(member.file_size), shape)
            except ValueError as error:
                raise UsageError(f"{subject} holds Python objects, and {error}. Give it a numeric dtype.") from None
        # NumPy makes room for what the header states before it reads.
        if not 0 <= math.prod(shape) * dtype.itemsize <= member.file_size:
            raise ValueError(f"{member.filename} is shorter than its header says")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def was_recorded(path: Path) -> bool:
    """Returns whether the file has the comment that `write` gives it, which NumPy never writes."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment.startswith((_TEAM_START, _WITHOUT_TEAM))
    except (zipfile.BadZipFile, OSError):
        return False


def write(path: Path, columns: Mapping[str, Any], team: str) -> None:
    with path.open("wb") as file:
        np.savez_compressed(file, **columns)
    # In the archive's comment, so that every member is a column.
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = comment if len(comment := team.encode()) <= _LONGEST_COMMENT else _WITHOUT_TEAM
