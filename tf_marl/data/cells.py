"""Turns the cells of a table that pandas has read into numbers, dates and ids."""

import contextlib
import math
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tf_marl._errors import UsageError
from tf_marl.data.columns import STEP, TIMES, Contents, is_episode

_FLAGS = {"true": 1.0, "false": 0.0}
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*([AP]M)?", re.IGNORECASE)
# As spreadsheets write dates. pandas guesses no format for a year of two digits, or for some hours of a 12-hour clock.
_SHORT_DATE = re.compile(r"\d\d?([/.])\d\d?\1\d\d(\d\d)?( \d\d?:\d\d(:\d\d)?( [AP]M)?)?", re.IGNORECASE)


def contents_of(
    table: pd.DataFrame, names: list[str], sources: dict[str, str], path: Path, decimal: str = "."
) -> Contents:
    """Returns a table's columns, without its empty rows. Its index holds the rows' numbers, as the user sees them.

    A cell that is no number becomes a NaN. Whether that matters shows later, since an absent agent's may hold anything.
    """
    if (is_empty := table.isna().all(axis=1)).any():
        table = table[~is_empty]
    contents = Contents(names, sources, {}, row_numbers=table.index.to_numpy())
    for name in sorted(sources, key=lambda name: not is_episode(name)):
        cells = table.iloc[:, names.index(sources[name])].reset_index(drop=True)
        try:
            if is_episode(name) and isinstance(cells.dtype, pd.CategoricalDtype):
                # A Python object for each row would cost more than all the numbers do.
                contents.labels[name] = [*map(str, cells.cat.categories), ""]
                column = cells.cat.codes.to_numpy()
            else:
                column = _column(name, cells, decimal)
        except (TypeError, ValueError):
            raise UsageError(
                f"The column `{sources[name]}` of {path} must hold single values, or lists of numbers of one length."
            ) from None
        if name in (STEP, *TIMES) and column.dtype.kind == "f" and np.isnan(column).all():
            read_clock(contents, name, cells, path)
            continue
        contents.columns[name] = column
        if column.ndim == 1 and not is_episode(name):
            contents.non_numbers[name] = cells[pd.isna(column)].dropna()
    return contents


def read_clock(contents: Contents, name: str, texts: pd.Series | np.ndarray, path: Path) -> None:
    """Adds a `step` or a time that is written as text to `contents`, which already holds the episodes' ids."""
    cells = pd.Series(texts)
    cells = cells.mask(cells.isin([""]))
    ids = [x.reshape(len(x), math.prod(x.shape[1:])) for own, x in contents.columns.items() if is_episode(own)]
    episodes = [pd.factorize(part)[0] for x in ids for part in x.T]
    rows = np.arange(len(cells)) if contents.row_numbers is None else contents.row_numbers
    column = _dates(cells, episodes, f"The column `{contents.sources[name]}` of {path}", rows)
    if column is None:
        if name != STEP and not any(re.search(r"\d", str(cell)) for cell in cells.dropna().unique()):
            contents.columns.pop(name, None)
            return
        column = _column(name, cells, ".")
    contents.columns[name], contents.non_numbers[name] = column, cells[pd.isna(column)].dropna()


def _column(name: str, cells: pd.Series, decimal: str) -> np.ndarray:
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        cells = cells.dt.tz_convert(None)
    kinds = "biufMm" if name in (STEP, *TIMES) or is_episode(name) else "biuf"
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in kinds:
        return cells.to_numpy()
    if cells.dtype == object and isinstance(first := next(iter(cells.dropna()), None), np.ndarray):
        return np.stack([x if isinstance(x, np.ndarray) else np.full(first.shape, np.nan) for x in cells])
    if is_episode(name):
        return _each(cells, str, "", object)
    return _each(cells, lambda cell: _number(cell, decimal), math.nan, float)


def _each(cells: pd.Series, function: Callable[[Any], Any], empty: Any, dtype: type) -> np.ndarray:
    codes, distinct = pd.factorize(cells)
    return np.array([*map(function, distinct), empty], dtype)[codes]


def _number(cell: Any, decimal: str) -> float:
    if isinstance(cell, str):
        if decimal == "," and "." in cell:  # It may mark thousands.
            return math.nan
        cell = cell.strip().lower().replace("−", "-").replace(decimal, ".")
    try:
        return float(_FLAGS.get(cell, cell))
    except (TypeError, ValueError):
        return math.nan


def _dates(
    cells: pd.Series, episodes: Sequence[np.ndarray], subject: str, row_numbers: np.ndarray
) -> np.ndarray | None:
    """Returns text as dates or times of day, in the format of its first cell, or `None` if that is neither."""
    codes, distinct = pd.factorize(cells)
    texts = [str(cell).strip() for cell in distinct]
    if texts and _CLOCK.fullmatch(texts[0]):
        return _each(cells, _time_of_day, np.timedelta64("NaT"), np.timedelta64)
    readings = []
    for form in _date_formats(texts[0]) if texts else ():
        dates = pd.to_datetime([*texts, None], format=form, utc=True, errors="coerce")
        readings.append(dates.tz_convert(None).to_numpy()[codes])
    if not readings:
        return None
    best, *others = sorted(readings, key=lambda dates: np.isnat(dates).sum())
    for other in others:
        if np.isnat(other).sum() == np.isnat(best).sum():
            one, two = (np.lexsort([dates, *episodes]) for dates in (best, other))
            if (differs := one != two).any():
                row = one[differs][0]
                raise UsageError(
                    f"{subject} holds dates that may have the day or the month first, which changes the order of the "
                    f"steps. Write them as 2024-01-31: it holds {cells[row]!r}, in row {row_numbers[row]:,}."
                )
    return best


def _date_formats(text: str) -> list[str]:
    if match := _SHORT_DATE.fullmatch(text):
        mark, century, time, seconds, half = match.groups()
        clock = (" %I:%M" if half else " %H:%M") * bool(time) + ":%S" * bool(seconds) + " %p" * bool(half)
        return [mark.join([*order, "%Y" if century else "%y"]) + clock for order in (("%d", "%m"), ("%m", "%d"))]
    with contextlib.suppress(ValueError):
        if pd.notna(pd.to_datetime(text, format="ISO8601")):
            return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # pandas warns where only the other order fits.
        forms = {pd.tseries.api.guess_datetime_format(text, dayfirst=x) for x in (False, True)}
    return sorted(filter(None, forms))


def _time_of_day(cell: Any) -> np.timedelta64:
    if not (match := _CLOCK.fullmatch(str(cell).strip())):
        return np.timedelta64("NaT")
    hour = int(match[1]) % 12 + 12 * (match[4].upper() == "PM") if match[4] else int(match[1])
    return np.timedelta64(round(1e6 * (3600 * hour + 60 * int(match[2]) + float(match[3] or 0))), "us")


def table_of(columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Returns a log's columns as a table, with a column for each entry of a vector."""
    entries = {
        "__".join([name, *map(str, index)]): column[:, *index]
        for name, column in columns.items()
        for index in np.ndindex(column.shape[1:])
    }
    return pd.DataFrame(entries, copy=False)
