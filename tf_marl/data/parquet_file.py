"""Reads and writes a log as a Parquet file."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tf_marl._errors import UsageError
from tf_marl._runtime.memory import require_memory
from tf_marl.data.cells import contents_of, table_of
from tf_marl.data.columns import TEAM_KEY, Contents, Log, sources_of

_BYTES_PER_CELL = 24  # Its number, and the copies that steps and frames make.


def read(path: Path, log: Log) -> Contents:
    try:
        dataset = pq.ParquetDataset(path)
        names = dataset.schema.names
        # pandas stores an index that has no name under this one.
        names = [name for name in names if not name.startswith("__index_level_")]
        sources = sources_of(names, log, path)
        groups = [group.metadata for fragment in dataset.fragments for group in fragment.row_groups]
        cells = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        require_memory(f"The log {path}, with a size", cells, _BYTES_PER_CELL, "cells")
        used = list(dict.fromkeys(sources.values()))
        table = dataset.read(used).to_pandas(ignore_metadata=True, split_blocks=True, strings_to_categorical=True)
    except (pa.ArrowException, OSError) as error:
        raise UsageError(f"{path} is not a whole Parquet file: {error}") from None
    contents = contents_of(table, used, sources, path)
    contents.names, contents.team = names, (dataset.schema.metadata or {}).get(TEAM_KEY.encode())
    return contents


def was_recorded(path: Path) -> bool:
    """Returns whether the file has the metadata that `write` gives it."""
    try:
        return TEAM_KEY.encode() in (pq.read_schema(path).metadata or {})
    except (pa.ArrowException, OSError):
        return False


def write(path: Path, columns: dict[str, np.ndarray], team: str) -> None:
    # pandas drops this metadata, as it should: a table that has been edited may no longer fit the team.
    table = pa.Table.from_pandas(table_of(columns), preserve_index=False)
    pq.write_table(table.replace_schema_metadata({TEAM_KEY: team}), path)
