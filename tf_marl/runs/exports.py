"""Loads a stored export. A SavedModel is a program, so one that may touch files or call Python needs trust."""

from pathlib import Path

from tf_marl import serving
from tf_marl.config import trust
from tf_marl.policies import Policy
from tf_marl.runs import safe_files
from tf_marl.serving.inspection import unsafe_operations

_SUBJECT = "SavedModel"


def load_export(path: Path) -> Policy:
    """Returns the policy in the SavedModel at `path`."""
    trust.require(_SUBJECT, _unsafe_code(path), path)
    return serving.load(path)


def trust_export(path: Path) -> None:
    """Trusts the SavedModel at `path`, and every copy of it."""
    trust.remember(_SUBJECT, _unsafe_code(path))


def _unsafe_code(path: Path) -> list[str]:
    if not (any(path.glob("saved_model.*")) and (operations := unsafe_operations(path))):
        return []
    checksum = safe_files.digest(path / "saved_model.pb")
    return [f"the operations {', '.join(operations)}, in a saved_model.pb with the SHA-256 {checksum}"]
