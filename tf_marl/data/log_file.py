"""Opens a log in any of its forms, as columns with a row for each step. It imports no TensorFlow."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_marl._errors import UsageError, require_local
from tf_marl._runtime.memory import require_memory
from tf_marl.data import forms
from tf_marl.data.columns import EPISODE, STEP, TIMES, Contents, Log, is_episode

_BYTES_PER_ID = 150  # To find the order of the rows.


class LogFile:
    """A log, whose columns are numbers and equally long.

    Args:
      path: Its file or folder.
      costs: The keys of the limits, for each of which it must have a column.

    Attributes:
      costs: As given.
      held_out: As in `Log`.
      strict: As in `Log`.
      form: One of those in `forms`.
      team: The JSON of the team that it was recorded from, if the file still says so.
      names: Those of all its columns, as the file has them.
      columns: Those that may mean something, by a log's names. `episode` numbers the ids in their sorted order.
      sources: The file's name for each of them.
      bounds: The least and the largest value of an action's column, where the file says so.
    """

    def __init__(self, path: str | os.PathLike[str], costs: Sequence[str] = ()) -> None:
        require_local(path)
        self.path = Path(path).expanduser()
        self.form = forms.form_of(self.path)
        if not (self.path.is_file() or (self.path.is_dir() and self.form != forms.CSV)):
            raise UsageError(f"There is no log {self.path}.")
        settings = Log()
        self.costs = settings._costs = tuple(costs)
        self.strict = settings.strict = settings.strict or self.form != forms.NPZ
        contents: Contents = forms.module_of(self.path).read(self.path, settings)
        self.held_out, self._labels = settings.held_out, contents.labels
        self.names, self.team, self.bounds = contents.names, contents.team, contents.bounds
        self._row_numbers, self._non_numbers = contents.row_numbers, contents.non_numbers
        self.columns = {name: x for name, x in contents.columns.items() if name not in TIMES or _can_be(name, x)}
        self.sources = {name: contents.sources[name] for name in self.columns}
        ids = list(filter(is_episode, self.columns))
        self._require_rows(ids[0])
        if STEP in self.columns and (gaps := np.isnan(self.columns[STEP])).any():
            raise self.gap(STEP, gaps)
        for name in filter(self.columns.__contains__, TIMES):
            if len(unread := self._non_numbers.get(name, {})):
                raise self.gap(name, np.arange(self.rows) == min(unread.keys()))
        parts = [(name, part) for name in ids for part in self.columns.pop(name).reshape(self.rows, -1).T]
        if self.strict:
            self.columns[EPISODE] = functools.reduce(_combined, itertools.starmap(self._codes, parts))
        else:
            self.columns[EPISODE] = np.append(0, np.any([x[1:] != x[:-1] for _, x in parts], axis=0).cumsum())

    def label(self, column: str) -> str:
        """Returns what the user calls a column, with the name that `Log.columns` has given it."""
        own = self.sources.get(column, column)
        return own if own.casefold() == column.casefold() else f"{own} (as {column})"

    def error(self, column: str, problem: str, rows: np.ndarray | None = None) -> UsageError:
        """Returns an error that names a column. `rows` flags the entries that have the problem."""
        where = "" if rows is None else f", in row {self.row_number(rows):,}"
        return UsageError(f"The column `{self.label(column)}` of {self.path} {problem}{where}.")

    def gap(self, column: str, rows: np.ndarray) -> UsageError:
        """Returns the error for the first of the flagged `rows`, in which a column has no finite number."""
        row = _first(rows)
        if column not in self._non_numbers or np.isinf(self.columns[column][row]):
            return self.error(column, "holds a NaN or an infinity", rows)
        if (cell := self._non_numbers[column].get(row)) is None:
            return self.error(column, "is empty", rows)
        if column in (STEP, *TIMES):
            expected = "numbers, or a date or a time in one format such as 2024-01-31 08:00"
            return self.error(column, f"must hold {expected}, got {str(cell)[:80]!r}", rows)
        has_marks = re.fullmatch(r"[-+−\d.,'\s]+\d", str(cell))
        hint = ", with the file's one decimal mark and none for thousands" if has_marks else ""
        return self.error(column, f"must hold a plain number{hint}, got {str(cell)[:80]!r}", rows)

    def row_number(self, rows: np.ndarray) -> int:
        """Returns the first of the flagged rows' number: as a spreadsheet shows it for a CSV file, and else from 0."""
        return _first(rows) if self._row_numbers is None else int(self._row_numbers[_first(rows)])

    def _require_rows(self, first: str) -> None:
        for name, column in self.columns.items():
            if not _can_be(name, column):
                raise self.error(name, f"must hold numbers for each row, got {column.dtype} {list(column.shape)}")
        self.rows = len(self.columns[first])
        if not self.rows:
            raise self.error(first, "has no rows")
        require_memory(f"The log {self.path}, with a size", self.columns[first].size, _BYTES_PER_ID, "rows")
        for name, column in self.columns.items():
            if len(column) != self.rows:
                raise self.error(name, f"has {len(column):,} rows, and `{self.label(first)}` has {self.rows:,}")

    def _codes(self, name: str, ids: np.ndarray) -> np.ndarray:
        """Returns each id's place among the sorted ids. In text, `day 9` comes before `day 10`."""
        if name not in self._labels and ids.dtype.kind not in "OSU":
            if (gaps := np.isnan(ids)).any():
                raise self.error(name, "is empty", gaps)
            return np.unique(ids, return_inverse=True)[1]
        if (labels := self._labels.get(name)) is None:
            numbers: dict[Any, int] = {}
            ids = np.array([numbers.setdefault(cell, len(numbers)) for cell in ids.tolist()])
            labels = ["" if cell is None or cell != cell else str(cell) for cell in numbers]
        texts = [label.strip() for label in labels]
        ordered = sorted(set(texts) - {""}, key=lambda x: (re.sub(r"\d+", lambda n: n[0].zfill(20), x), x))
        places = {text: place for place, text in enumerate(ordered)}
        codes = np.array([places.get(text, -1) for text in texts])[ids]
        if (gaps := codes < 0).any():
            raise self.error(name, "is empty", gaps)
        if self.form == forms.CSV:
            self._require_one_spelling(name, ordered, codes)
        return codes

    def _require_one_spelling(self, name: str, ids: list[str], codes: np.ndarray) -> None:
        """Refuses ids that differ only as typing does, since they may be one episode or two."""
        plain: dict[str, int] = {}
        alike = np.array([plain.setdefault(key, len(plain)) for key in map(_plain_spelling, ids)])[codes]
        _, first_rows, groups = np.unique(alike, return_index=True, return_inverse=True)
        first_spellings = codes[first_rows[groups]]
        if (doubts := codes != first_spellings).any():
            one, other = (ids[spellings[_first(doubts)]] for spellings in (first_spellings, codes))
            advice = "If they are one episode, spell them the same. If not, rename one, or save the log as Parquet"
            raise self.error(name, f"has two ids that look alike. {advice}: {one!a} is followed by {other!a}", doubts)


def _plain_spelling(text: str) -> str:
    """Returns an id without capitals, a final full stop, or the zeros that pad a whole number, as in 07 and 7.0."""
    text = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
    number = re.fullmatch(r"(\d+)(?:[.,]0+)?", text)
    return (number[1].lstrip("0") or "0") if number else text


def _can_be(name: str, column: np.ndarray) -> bool:
    """Returns whether an array has the dtype and the shape that the column `name` needs."""
    if is_episode(name) or name in (STEP, *TIMES):
        kinds = "biufMm" + "OSU" * is_episode(name)
        return bool(column.ndim) and column.dtype.kind in kinds and 0 not in (column.itemsize, *column.shape[1:])
    return bool(column.ndim) and column.dtype.kind in "biuf"


def _combined(codes: np.ndarray, more: np.ndarray) -> np.ndarray:
    return np.unique(codes * len(more) + more, return_inverse=True)[1]


def _first(rows: np.ndarray) -> int:
    return int(np.unravel_index(np.argmax(rows), rows.shape)[0])
