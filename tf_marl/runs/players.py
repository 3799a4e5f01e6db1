"""Turns the SOURCE of a fixed seat or of a log into a player."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, cast

from tf_marl import serving
from tf_marl._errors import UsageError
from tf_marl.environments.making.names import names_file, resolve
from tf_marl.policies import Policy
from tf_marl.policies.introspection import unwrapped_policy
from tf_marl.runs import loading, safe_files
from tf_marl.runs.directory import RunDirectory
from tf_marl.runs.exports import load_export
from tf_marl.seats.fixed import Source


def resolved(source: Any) -> Source:
    """Returns the player that a name or a path stands for. Anything else is returned as it is."""
    if not isinstance(source, str | os.PathLike) or source == "random":
        return cast(Source, source)
    if path := _folder(source):
        return load_export(path) if (path / "saved_model.pb").exists() else loading.latest_policy(path)
    if ":" not in str(source) or not callable(function := resolve(str(source))):
        raise UsageError(f"{str(source)!r} is not a run directory, an export, `random` or MODULE:FUNCTION.")
    return function


def absolute(fixed: Any) -> dict[str, Any]:
    """Returns `train.fixed` with paths that a resume finds from anywhere."""
    if not isinstance(fixed, Mapping):
        raise UsageError(f"`fixed` must be a dict such as {{'player_1': 'random'}}, got {fixed!r}.")

    def of(source: Any) -> Any:
        if isinstance(source, str) and names_file(source):
            file, _, function = source.rpartition(":")
            return f"{Path(file).expanduser().resolve()}:{function}"
        return str(Path(source).expanduser().resolve()) if is_path(source) else source

    return {str(name): of(source) for name, source in sorted(fixed.items(), key=lambda item: str(item[0]))}


def by_agent(sources: Mapping[str, Source], seats: Any) -> dict[Any, Source]:
    """Returns `sources` with each seat's agents in place of the name that `train.seats` gave the seat."""
    named = seats if isinstance(seats, Mapping) else {}
    names = {name: named.get(name, name) for name in sources}
    return {x if isinstance(x, str) else tuple(x): sources[name] for name, x in names.items()}


class FixedSeats:
    """The sources of a run's fixed seats. A run or an export samples, and is copied into the run.

    Attributes:
      sources: By seat.
      exports: The folder of each that is an export.
    """

    def __init__(
        self,
        fixed: Mapping[str, Any],
        directory: RunDirectory | None,
        stack: contextlib.ExitStack,
        leave_out: Collection[str] = (),
    ) -> None:
        self.sources: dict[str, Source] = {}
        self.exports: dict[str, Path] = {}
        self._copies: dict[int, Path] = {}
        for index, (name, source) in enumerate(fixed.items()):
            if name in leave_out:
                continue
            if directory and directory.exists and is_path(source):
                if not (source := directory.fixed / str(index)).is_dir():
                    raise UsageError(f"{source} is missing, which held the policy of the seat {name!r}. Put it back.")
            elif path := _folder(source):
                # A copy at once, since a run that is still training would move on.
                source = self._copies[index] = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "policy"
                _copy(path, source)
            if export := _folder(source):
                self.exports[name] = export
            self.sources[name] = unwrapped_policy(cast(Policy, resolved(source))) if export else resolved(source)

    def copy_into(self, directory: RunDirectory) -> None:
        if self._copies:
            with safe_files.replacing(directory.fixed) as partial:
                for index, export in self._copies.items():
                    shutil.copytree(export, partial / str(index))


def _copy(source: Path, target: Path) -> None:
    run = RunDirectory(source)
    if run.exists and not loading.is_exported(run):
        serving.export(loading.latest_policy(source), target)
        return
    if not run.exists:
        load_export(source)  # Which refuses any other folder.
    shutil.copytree(run.policy if run.exists else source, target)


def is_path(source: Any) -> bool:
    """Returns whether a source is a path, and not "random" or the name of a function."""
    is_name = isinstance(source, str) and (source == "random" or (":" in source and not Path(source).is_dir()))
    return isinstance(source, str | os.PathLike) and not is_name


def _folder(source: Any) -> Path | None:
    return path if is_path(source) and (path := Path(source).expanduser()).is_dir() else None
