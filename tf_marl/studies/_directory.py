"""The directory of a search."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping

from tf_marl._errors import UsageError
from tf_marl.runs import safe_files
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.experiments import DEFAULTS, SEARCH
from tf_marl.runs.run_config import listed
from tf_marl.studies._supervisor import LOGS

_FORMAT = 1
_TRIALS = "trial_[0-9]*"


class SearchDirectory:
    """The files of a search. Its manifest, `search.json`, holds the settings that it must go on with."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._as_run = RunDirectory(root)
        self.root = root = self._as_run.root
        self.journal, self.best, self.result = root / "journal.jsonl", root / "best.gin", root / "result.json"
        self.table, self.picture, self._manifest = root / "trials.csv", root / "search.png", root / SEARCH

    @contextlib.contextmanager
    def opened(self, settings: Mapping[str, str]) -> Iterator[None]:
        """Locks the directory, and starts a search in it, or requires that its search has these settings."""
        if self._as_run.exists:
            raise UsageError(f"{self.root} is one run. Name a directory that is to hold a run for each trial.")
        if not self._manifest.exists():
            self._as_run.require_unused()
        elif not self.journal.exists() and any(self.root.glob(_TRIALS)):
            raise UsageError(f"{self.journal} is missing. Put it back, or use a new directory.")
        with self._as_run.locked("searching"):
            if self._manifest.exists():
                self.require_same(self._stored_settings(), settings)
            else:
                safe_files.write_text(self._manifest, json.dumps({"format": _FORMAT, "settings": settings}, indent=1))
            yield

    def require_same(self, before: Mapping[str, str], now: Mapping[str, str]) -> None:
        if changes := {x: (before.get(x), now.get(x)) for x in sorted({*before, *now}) if before.get(x) != now.get(x)}:
            raise UsageError(
                f"{self.root} holds a search with other settings:\n{listed(changes)}"
                "Its trials could not be compared with new ones. Give the earlier settings, or use a new directory."
            )

    def discard(self) -> None:
        """Removes a search that has turned out to be a mistake as it began, so that the mended command can start."""
        for folder in self.root / LOGS, self.root / DEFAULTS, *self.root.glob(_TRIALS):
            shutil.rmtree(folder, ignore_errors=True)
        self.journal.unlink()
        self._manifest.unlink()

    def _stored_settings(self) -> dict[str, str]:
        try:
            manifest = json.loads(self._manifest.read_text("utf-8"))
            is_newer, settings = manifest["format"] > _FORMAT, dict(manifest["settings"])
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{self._manifest} is damaged, or was not written by tf_marl.") from None
        if is_newer:
            raise UsageError(f"{self.root} was written by a later tf_marl. Upgrade tf_marl to go on with it.")
        return settings
