"""Finds which row of a log follows which, from what its columns say."""

from typing import NamedTuple

import numpy as np

from tf_marl.data.log_file import ACTING, EPISODE, NEXT_OBSERVATION, STEP, TERMINATED, TIMES, TRUNCATED, LogFile
from tf_marl.serving.interface import ALIVE, OBSERVATION

_NUMBERS_AT_ONCE = 4_000_000


class Order(NamedTuple):
    """How a log's rows form runs of consecutive steps. The flags are in the file's own order.

    Attributes:
      rows: The numbers of the rows, one episode after another, each in the order of time.
      ends: Whether no row follows this one, since its episode ends or its next step is missing.
      gaps: Whether that is because its next step is missing.
    """

    rows: np.ndarray
    ends: np.ndarray
    gaps: np.ndarray


def find_order(log: LogFile, flagged: np.ndarray) -> Order:
    """Returns the order of a log's rows, of which the `flagged` ones end an episode."""
    labels = log.columns[EPISODE].reshape(log.rows, -1)
    if labels.dtype.kind in "fMm" and np.isnan(labels).any():
        raise log.error(EPISODE, "holds a NaN", np.isnan(labels))
    codes = np.stack([np.unique(column, return_inverse=True)[1] for column in labels.T], axis=1)
    _, first_rows, episode = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    episode = first_rows[episode.ravel()]

    step = log.columns[STEP].reshape(log.rows, -1)[:, 0] if STEP in log.columns else None
    rows = np.argsort(episode, kind="stable") if step is None else np.lexsort([step, episode])
    is_same = episode[rows[1:]] == episode[rows[:-1]]
    if step is not None and (repeats := is_same & ~(step[rows[1:]] > step[rows[:-1]])).any():
        where = np.isin(np.arange(log.rows), rows[1:][repeats])
        raise log.error(STEP, f"must differ between the rows of one `{EPISODE}`", where)
    if step is None and _is_newest_first(log, rows, is_same, flagged):
        rows, is_same = rows[::-1], is_same[::-1]

    follows, is_known = _follows(log, rows[:-1], rows[1:])
    if step is not None and step.dtype.kind in "iu" and is_same.any():
        strides = np.diff(step[rows].astype(np.int64))
        follows &= strides == strides[is_same].min()
    # An id may come again for a later episode. But within one block of rows, a flag contradicts it.
    early = is_same & flagged[rows[:-1]] & ~is_known & (np.abs(np.diff(rows)) == 1)
    if early.any():
        where = np.isin(np.arange(log.rows), rows[:-1][early])
        name = TERMINATED if TERMINATED in log.columns and log.columns[TERMINATED][where].any() else TRUNCATED
        raise log.error(name, f"ends an episode that `{EPISODE}` carries on", where)
    goes_on = is_same & ~flagged[rows[:-1]]
    ends, gaps = np.ones(log.rows, bool), np.zeros(log.rows, bool)
    ends[rows[:-1]], gaps[rows[:-1]] = ~(goes_on & follows), goes_on & ~follows
    return Order(rows, ends, gaps)


def _is_newest_first(log: LogFile, rows: np.ndarray, is_same: np.ndarray, flagged: np.ndarray) -> bool:
    """Asks the next observations, then the places of the flags, and then the times, until one of them tells."""
    upper, lower = rows[:-1][is_same], rows[1:][is_same]
    votes = [(_follows(log, upper, lower)[0], _follows(log, lower, upper)[0]), (flagged[lower], flagged[upper])]
    times = [log.columns[name].reshape(log.rows, -1)[:, 0] for name in TIMES if name in log.columns]
    votes += [(time[lower] > time[upper], time[lower] < time[upper]) for time in times]
    return next((bool(back.sum() > forth.sum()) for forth, back in votes if forth.sum() != back.sum()), False)


def _follows(log: LogFile, earlier: np.ndarray, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether each `later` row may show what the `earlier` one led to, and whether the log says so."""
    follows, is_known = np.ones(len(earlier), bool), np.zeros(len(earlier), bool)
    for name, column in log.columns.items():
        agent, found, leaf = name.partition(f"__{NEXT_OBSERVATION}")
        seen = log.columns.get(f"{agent}__{OBSERVATION}{leaf}")
        if not found or seen is None or seen.size != column.size or not column.size:
            continue
        # The rows of an agent that is absent, or waits, may hold anything.
        alive, acting = (log.columns.get(f"{agent}__{x}", np.ones(log.rows)).ravel() != 0 for x in (ALIVE, ACTING))
        counts = (alive[earlier] & alive[later] & acting[later])[:, None]
        parts = -(-column.size // _NUMBERS_AT_ONCE)
        for said, shown in zip(
            *(np.array_split(x.reshape(log.rows, -1), parts, 1) for x in (column, seen)), strict=True
        ):
            said, shown = said[earlier].astype(float), shown[later].astype(float)
            valid = counts & np.isfinite(said) & np.isfinite(shown)
            spread = shown.max(0, where=valid, initial=-np.inf) - shown.min(0, where=valid, initial=np.inf)
            # Either column may have been rounded on its way into the file.
            follows &= np.all(~valid | np.isclose(said, shown, rtol=1e-6, atol=1e-4 * spread.clip(0)), axis=1)
            is_known |= valid.any(axis=1)
    return follows, is_known
