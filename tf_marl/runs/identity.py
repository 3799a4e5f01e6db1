"""Which run a directory holds, and which experiment that run belongs to. Nothing is imported from the run."""

from pathlib import Path

from tf_marl.config import manifest
from tf_marl.config.stored_text import UNDESCRIBED, shared_settings


def run_id(root: Path) -> str | None:
    """Returns what the copies of one run share, and no other run has. A directory with no manifest has none."""
    return manifest.read_manifest(root).get("id") if (root / manifest.MANIFEST).is_file() else None


def settings_of(root: Path) -> dict[str, str] | None:
    """Returns the settings that the runs of one experiment share, as text, or `None` if the directory has no config.

    They are those that the run trained with and that affect learning, but for the seed. A value from Python that could
    not be described in full gets the run's id, so that it equals no other run's.
    """
    path = root / manifest.CONFIG
    noted = manifest.read_manifest(root) if (root / manifest.MANIFEST).is_file() else {}
    if not ("config" in noted or path.is_file()):
        return None
    text = "\n".join(noted["config"]) if "config" in noted else manifest.read_config(path)
    own = f" of the run {noted.get('id', root)}"
    return {name: x + own * (UNDESCRIBED in x) for name, x in shared_settings(text, str(path)).items()}
