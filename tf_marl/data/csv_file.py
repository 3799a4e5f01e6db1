"""Reads and writes a log as a CSV file, as spreadsheets and loggers save them."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tf_marl._errors import UsageError
from tf_marl._runtime.memory import require_memory
from tf_marl.data.cells import contents_of, table_of
from tf_marl.data.columns import EPISODE, TERMINATED, TRUNCATED, Contents, Log, is_episode, listed, sources_of

_ENCODING = "utf-8-sig"
_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 100
_BLOCK = 2**20
_BYTES_PER_CELL = 24  # Its number, and the copies that steps and frames make.
_WITH_COMMA = re.compile(r"\s*[-+−]?\d*,\d+([eE][-+]?\d+)?\s*")
_LIKE_THOUSANDS = re.compile(r"\s*[-+−]?[1-9]\d{0,2},\d{3}\s*")


class _Header(NamedTuple):
    """The row of names, its number as counted from 1, and the separator that it shows."""

    names: list[str]
    row: int
    separator: str


def read(path: Path, log: Log) -> Contents:
    try:
        header = _header(path, log)
        sources = sources_of(header.names, log, path)
        with path.open(encoding=_ENCODING) as file:
            cells = (1 + sum(text.count("\n") for text in iter(lambda: file.read(_BLOCK), ""))) * len(header.names)
        require_memory(f"The log {path}, with a size", cells, _BYTES_PER_CELL, "cells")
        ids = [header.names.index(own) for name, own in sources.items() if is_episode(name)]
        numbers = sorted({header.names.index(own) for name, own in sources.items() if not is_episode(name)})
        table, decimal = _table(path, header, ids, "."), "."
        if _has_decimal_commas(table, numbers, header, path):
            del table
            table, decimal = _table(path, header, ids, ","), ","
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise UsageError(f"{path} is not a table with a cell for each column in each row: {cause}.") from None
    if len(beyond := table.pop(len(header.names)).dropna()):
        raise UsageError(
            f"Row {beyond.index[0]:,} of {path} has more cells than its header, which is row {header.row}. A cell that "
            f"holds {header.separator!r} needs quotes around it."
        )
    _refuse_units(table, ids, path)
    _refuse_totals(table, ids, numbers, path)
    named = [index for index, name in enumerate(header.names) if name or table[index].notna().any()]
    names = [header.names[index] or f"column {index + 1}" for index in named]
    return contents_of(table[named], names, sources, path, decimal)


def _header(path: Path, log: Log) -> _Header:
    """Returns the row, near the top, that names the most of a log's columns. A title may stand above it."""
    wanted = {x.strip().casefold() for own in ({EPISODE: EPISODE} | log.columns).values() for x in listed(own)}
    with path.open(encoding=_ENCODING) as file:
        lines = list(itertools.islice(file, _LINES_SEARCHED))
    if not "".join(lines).strip():
        raise UsageError(f"{path} is empty.")

    def fit(header: _Header) -> tuple[int, int]:
        known = sum(name.casefold() in wanted or "__" in name for name in header.names)
        return known, sum(map(bool, header.names))

    def rows(separator: str) -> Iterable[_Header]:
        # Under a wrong separator a long line is one cell, which may be too long for `csv`.
        fitting = (line if separator in line else line[:1000] for line in lines)
        for row, cells in enumerate(csv.reader(fitting, delimiter=separator, skipinitialspace=True), 1):
            yield _Header([cell.strip() for cell in cells], row, separator)

    return max(itertools.chain(*map(rows, _SEPARATORS)), key=fit)


def _table(path: Path, header: _Header, ids: list[int], decimal: str) -> pd.DataFrame:
    """Returns the rows below the header by their numbers, with one more column for any cell beyond the header's."""
    # pandas warns of columns that mix text and numbers, and of rows that are too long. Both are checked later.
    with warnings.catch_warnings(action="ignore"), path.open(encoding=_ENCODING) as file:
        table = pd.read_csv(
            file,
            sep=header.separator,
            decimal=decimal,
            header=None,
            names=range(len(header.names) + 1),
            index_col=False,
            skiprows=header.row,
            skip_blank_lines=False,
            skipinitialspace=True,
            dtype=dict.fromkeys(ids, object),  # As numbers, long ids would be rounded, and 1.10 would be 1.1.
            keep_default_na=False,
            na_values=[""],
        )
    table.index += header.row + 1
    for index in ids:
        table[index] = pd.Categorical.from_codes(*pd.factorize(table[index]))
    return table


def _has_decimal_commas(table: pd.DataFrame, numbers: list[int], header: _Header, path: Path) -> bool:
    """Returns whether any number has a decimal comma, and refuses commas that may all mark thousands."""
    doubt = None
    for index in numbers:
        texts = table[index].dropna().items() if table[index].dtype.kind == "O" else ()
        for row, cell in texts:
            if isinstance(cell, str) and _WITH_COMMA.fullmatch(cell):
                if not _LIKE_THOUSANDS.fullmatch(cell):
                    return True
                doubt = doubt or f"The column `{header.names[index]}` of {path} holds {cell!r}, in row {row:,}."
    if doubt:
        raise UsageError(f"{doubt} Its comma may mark decimals or thousands. Write it as 1.234 or as 1234.")
    return False


def _refuse_units(table: pd.DataFrame, ids: list[int], path: Path) -> None:
    """Refuses a first row of text that belongs to no episode, as a row of units under the header is."""
    if not ids or (first := table.head(_LINES_SEARCHED).first_valid_index()) is None:
        return
    cells = table.loc[first]
    has_id = any(map(str.isalnum, "".join(cells[ids].dropna())))
    if not has_id and pd.to_numeric(cells, errors="coerce").isna().all():
        raise UsageError(f"Row {first:,} of {path} has no episode and no number. If it gives units, delete it.")


def _refuse_totals(table: pd.DataFrame, ids: list[int], numbers: list[int], path: Path) -> None:
    """Refuses a last row that is an episode of its own and sums the rows above, as in a spreadsheet."""
    if not ids or (last := table[ids[0]].last_valid_index()) is None or table[ids[0]].count() < 3:
        return
    if (table[ids[0]] == table[ids[0]][last]).sum() > 1:
        return
    columns = [table[index] for index in numbers if table[index].dtype.kind in "if" and table[index][last] != 0]
    if sum(np.isclose(column.sum() - column[last], column[last], rtol=1e-3, atol=0) for column in columns) >= 2:
        raise UsageError(f"Row {last:,} of {path} holds the totals of the rows above it. Delete it, as it is no step.")


def was_recorded(path: Path) -> bool:
    """Returns whether the file begins as `write` begins it."""
    if not path.is_file():
        return False
    mark = _separator(path).join([f'"{EPISODE}"', TERMINATED, TRUNCATED]).encode()
    with path.open("rb") as file:
        return file.read(len(mark)) == mark


def write(path: Path, columns: dict[str, np.ndarray]) -> None:
    table, separator = table_of(columns), _separator(path)
    with path.open("w", encoding="utf-8", newline="") as file:
        # CSV has no metadata, so the mark of a recording is that only its first name is quoted. Readers see no
        # difference, and a spreadsheet or pandas drops the quotes when it saves an edit.
        file.write(f'"{table.columns[0]}"{separator}')
        table.iloc[:0, 1:].to_csv(file, sep=separator, index=False)
        table.to_csv(file, sep=separator, index=False, header=False)


def _separator(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","
