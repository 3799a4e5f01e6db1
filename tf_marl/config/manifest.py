"""Reads `run.json`, the manifest that marks a directory as a run, and the `config.gin` beside it."""

import json
from pathlib import Path
from typing import Any

from tf_marl import __version__
from tf_marl._errors import UsageError
from tf_marl._migrations import configs, manifests
from tf_marl._migrations.changes import FORMAT
from tf_marl.config.gin_text import read_text

MANIFEST, CONFIG = "run.json", "config.gin"


def read_manifest(root: Path) -> dict[str, Any]:
    """Returns the manifest of the run in `root`, in the present format."""
    return manifests.migrated(stored_manifest(root), root)


def stored_manifest(root: Path) -> dict[str, Any]:
    """Returns the manifest as it is on disk."""
    if not (path := root / MANIFEST).is_file():
        raise UsageError(f"{root} is not a run directory. Name the `--root_dir` of a `tf-marl train`.")
    try:
        manifest = json.loads(path.read_text("utf-8"))
        if (format := manifest["format"]) < 1:
            raise ValueError
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{path} is damaged, or was not written by tf_marl.") from None
    if format > FORMAT:
        raise UsageError(
            f"{root} has format {format}, and tf_marl {__version__} reads up to format {FORMAT}. "
            "Upgrade tf_marl to open it."
        )
    return manifest


def is_config_of_run(path: Path) -> bool:
    """Returns whether `path` is the `config.gin` in a run directory."""
    return path.name == CONFIG and path.with_name(MANIFEST).is_file()


def read_config(path: Path) -> str:
    """Returns the text of a gin file. One that a run wrote is brought up to the present format."""
    untitled = manifests.config_format(stored_manifest(path.parent)) if is_config_of_run(path) else FORMAT
    return configs.migrated(read_text(path), untitled)


def was_written_by_run(path: Path, text: str) -> bool:
    """Returns whether the gin file is a run's `config.gin`, or a copy of one."""
    return is_config_of_run(path) or configs.format_of(text) is not None
