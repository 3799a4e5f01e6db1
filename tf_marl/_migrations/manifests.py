"""Fills in what the `run.json` of an earlier format lacks."""

import hashlib
from pathlib import Path
from typing import Any

from tf_marl._migrations import configs
from tf_marl._migrations.changes import FORMAT


def migrated(manifest: dict[str, Any], root: Path) -> dict[str, Any]:
    """Returns the manifest of the run in `root` in the present format."""
    if manifest["format"] >= FORMAT:
        return manifest
    first = config_format(manifest)
    first_row = _first_line(root / "metrics.jsonl")
    news = {"format": FORMAT, "first_format": first, "shipped_configs": configs.shipped_configs(first)}
    # The row has the clock to a tenth of a millisecond, so only copies of one run share it.
    news["id"] = hashlib.sha256(first_row or bytes(root.resolve())).hexdigest()[:32]
    if "config" in manifest:
        news["config"] = configs.migrated("\n".join(manifest["config"]), first).splitlines()
    if manifest["format"] == 1 and first_row:  # It took no note of its checkpoints.
        news["checkpointed"] = True
    return manifest | news


def config_format(manifest: dict[str, Any]) -> int:
    """Returns the format of the `config.gin` beside a manifest that has not been migrated."""
    return int(manifest.get("first_format", manifest["format"])) if manifest["format"] < FORMAT else FORMAT


def _first_line(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.readline().strip()
