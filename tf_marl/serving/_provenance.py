"""The record in an export of where it came from."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tf_marl
from tf_marl._errors import UsageError, require_local
from tf_marl._runtime.replace import replacing
from tf_marl.serving._metadata import litert_metadata, onnx_metadata
from tf_marl.serving.interface import GREEDY, PROVENANCE_FILE, TEAM_FILE

# An export that records nothing acts greedily.
_UNKNOWN = {"tf_marl_version": None, "run": None, "env_steps": None, "act": GREEDY, "score": None}


def provenance(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns what an export records about its origin, without running it.

    The keys are `tf_marl_version`, `run`, `env_steps`, `act`, `score`, and any others that `export` was given. A value
    that is not known is `None`.

    Args:
      path: A SavedModel's directory, or a LiteRT or ONNX file.
    """
    require_local(path)
    path = Path(path).expanduser()
    if (text := _stored(path)) is None:
        raise UsageError(f"{path} is not an export of tf_marl.")
    try:
        return _UNKNOWN | json.loads(text or "{}")
    except (ValueError, TypeError) as error:
        raise UsageError(f"The provenance of {path} is damaged. Export it again. ({error})") from error


def update_provenance(path: str | os.PathLike[str], values: Mapping[str, Any]) -> None:
    """Sets keys in a SavedModel's provenance, such as a score that was measured by playing it.

    Raises:
      UsageError: `values` would change `act`, which takes a new export.
    """
    known, directory = provenance(path), Path(path).expanduser()
    if not directory.is_dir():
        raise UsageError(f"Only a SavedModel's provenance can be changed. Export {path} again.")
    if values.get("act", known["act"]) != known["act"]:
        raise UsageError(f"To change how {path} acts, export it again with `act={values['act']!r}`.")
    with replacing(directory / PROVENANCE_FILE) as new:
        new.write_text(_to_json(known | dict(values)), encoding="utf-8")


def provenance_to_json(given: Mapping[str, Any], act: str) -> str:
    """Returns the text to store in a new export."""
    return _to_json(_UNKNOWN | dict(given) | {"tf_marl_version": tf_marl.__version__, "act": act})


def _stored(path: Path) -> bytes | None:
    if path.is_file():
        return onnx_metadata(path) if (text := litert_metadata(path)) is None else text
    if not (path / TEAM_FILE).is_file():
        return None
    return (path / PROVENANCE_FILE).read_bytes() if (path / PROVENANCE_FILE).is_file() else b""


def _to_json(values: Mapping[str, Any]) -> str:
    """Writes strict JSON, with NumPy's values as plain ones, and null for a NaN or an infinity."""

    def plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise UsageError(f"A provenance holds only what JSON does, got {value!r:.80}.")
        return value.tolist()

    return json.dumps(json.loads(json.dumps(values, default=plain), parse_constant=lambda _: None), indent=1) + "\n"
