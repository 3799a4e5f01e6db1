"""The forms in which a log is kept, and the module that reads and writes each."""

import importlib
from pathlib import Path
from types import ModuleType

from tf_marl._errors import missing_extra

NPZ, CSV, PARQUET, MINARI = "npz_file", "csv_file", "parquet_file", "minari_dataset"
_BY_SUFFIX = {".csv": CSV, ".tsv": CSV, ".parquet": PARQUET, ".pq": PARQUET}
_EXTRAS = {CSV: "tables", PARQUET: "tables", MINARI: "minari"}


def form_of(path: Path) -> str:
    """Returns the form of the log at `path`, or of a new one, where a name without a suffix is a folder's."""
    is_folder = path.is_dir() if path.exists() else not path.suffix
    return _BY_SUFFIX.get(path.suffix.lower(), MINARI if is_folder else NPZ)


def module_of(path: Path) -> ModuleType:
    """Imports the module for a log's form, which may need an extra."""
    form = form_of(path)
    try:
        return importlib.import_module(f"tf_marl.data.{form}")
    except ImportError as error:
        raise missing_extra(f"The log {path}, which is no .npz file,", _EXTRAS[form], error) from error
