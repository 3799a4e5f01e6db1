"""Checkpoints that are written whole or not at all, and checked before they are read."""

import dataclasses
import json
import logging
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import gin
import numpy as np

from tf_marl._errors import NonFiniteError, UsageError, require_count, require_local, require_range
from tf_marl.agents import Agent
from tf_marl.config.gin_files import PathLike
from tf_marl.policies import Policy
from tf_marl.runs import safe_files
from tf_marl.runs.checkpoint_parts import Part, part_for

_LOG = logging.getLogger("tf_marl")
_STATE, _CHECKSUMS = "state.json", "checksums.json"
_OWN_FILE = re.compile(r"(state|checksums)\.json|.+\.(index|data-\d{5}-of-\d{5})")
_NUMBERED = "[0-9]" * 12


@gin.configurable(module="tf_marl.training")
@dataclasses.dataclass(frozen=True)
class Checkpointing:
    """When `train` saves.

    Attributes:
      seconds: The time from one checkpoint to the next. With 0 it saves after every iteration.
      keep: How many checkpoints stay on disk.
    """

    seconds: float = 60.0
    keep: int = 2

    def __post_init__(self) -> None:
        require_range(seconds=self.seconds)
        require_count(keep=self.keep)


class Checkpoints:
    """Saves and restores the state of a training loop.

    Args:
      directory: Gets a folder for each checkpoint, named after its step.
      keep: How many checkpoints stay on disk.
      **objects: What to save, by name: agents, drivers, replay buffers, or anything that `tf.train.Checkpoint` takes.
    """

    def __init__(self, directory: PathLike, keep: int = 2, **objects: Any) -> None:
        require_count(keep=keep)
        require_local(directory)
        self.directory, self._keep, self._objects = Path(directory), keep, objects
        self._parts = [part_for(name, value) for name, value in objects.items()]
        self._damaged: set[Path] = set()

    @property
    def steps(self) -> list[int]:
        """The steps of the checkpoints on disk, oldest first."""
        return [int(folder.name) for folder in self._folders()]

    def save(self, step: int, state: Mapping[str, Any] | None = None) -> None:
        """Saves the objects, and any `state` that JSON can hold. Checkpoints of later steps are removed.

        Raises:
          NonFiniteError: A weight is not finite. Nothing is written then.
        """
        require_count(0, step=step)
        for name, value in self._objects.items():
            _require_finite(name, value)
        self._remove_old()
        self._keep_others(target := self.directory / f"{step:012d}")
        with safe_files.replacing(target) as folder:
            folder.mkdir()
            for part in self._parts:
                part.write(folder)
            (folder / _STATE).write_text(json.dumps({**(state or {}), "step": int(step)}))
            (folder / _CHECKSUMS).write_text(json.dumps(safe_files.digests(folder), indent=1))
        earlier = [x for x in self._folders() if int(x.name) == step or (int(x.name) < step and x not in self._damaged)]
        for stale in set(self._folders()) - set(earlier[-self._keep :]):
            self._keep_others(stale)
            stale.rename(stale.with_name(f".{stale.name}.old"))  # So that nobody finds half of it.
        self._remove_old()
        self._damaged.clear()

    def restore(self) -> dict[str, Any] | None:
        """Reads the newest checkpoint that is whole into the objects, with a warning for each damaged one.

        Returns:
          The saved `state`, with its `"step"`, or `None` if nothing was ever saved.

        Raises:
          UsageError: Every checkpoint is damaged, or the objects have other variables than were saved.
        """
        return self._restore()

    def _restore(
        self, optional: Collection[str] = (), build: Callable[[], None] | None = None, partly: bool = False
    ) -> dict[str, Any] | None:
        """Restores the newest whole checkpoint, which may lack the `optional` objects.

        `build` makes the variables that the objects still lack.
        """
        if (folder := self._newest()) is None:
            return None
        parts = [part for part in self._parts if part.is_in(folder)]
        if missing := sorted(part.name for part in self._parts if part not in parts and part.name not in optional):
            raise UsageError(f"The checkpoint {folder} holds no {missing[0]!r}.")
        if (mismatch := _read(parts, folder, partly)) and build:
            build()
            mismatch = _read(parts, folder, partly)
        if mismatch:
            raise UsageError(
                f"The checkpoint {folder} holds other variables. The code has changed, or it makes variables on first "
                f"use, and must be built first.\n  {mismatch}"
            )
        return json.loads((folder / _STATE).read_text())

    def _folders(self) -> list[Path]:
        return sorted(
            (x for x in self.directory.glob(f"{_NUMBERED}*") if x.name.isdecimal()), key=lambda x: int(x.name)
        )

    def _keep_others(self, folder: Path) -> None:
        """Moves what the user has put into a checkpoint that is about to go, to a folder beside it."""
        for path in sorted(folder.glob("*")):
            if not _OWN_FILE.fullmatch(path.name):
                (kept := self.directory / f"kept_from_{folder.name}").mkdir(exist_ok=True)
                if (kept / path.name).exists():
                    safe_files.set_aside(kept / path.name)
                path.rename(kept / path.name)
                _LOG.warning("Warning: the checkpoint %s is removed, so its %s is now in %s.", folder, path.name, kept)

    def _remove_old(self) -> None:
        """Removes old checkpoints, and those that a kill cut short."""
        for hidden in list(self.directory.glob(f".{_NUMBERED}*")):
            shutil.rmtree(hidden, ignore_errors=True)

    def _newest(self) -> Path | None:
        folders = self._folders()
        for folder in reversed(folders):
            if _is_whole(folder):
                for damaged in folders[folders.index(folder) + 1 :]:
                    _LOG.warning("Warning: the checkpoint %s is damaged. Falling back to %s.", damaged, folder.name)
                return folder
            self._damaged.add(folder)
        if folders:
            raise UsageError(
                f"Every checkpoint in {self.directory} is damaged. Restore one from a backup, or use a new directory."
            )
        return None


def _read(parts: list[Part], folder: Path, partly: bool) -> str | None:
    """Reads the parts from `folder`, and returns the first mismatch, if there is one."""
    return next(filter(None, (part.read(folder, partly) for part in parts)), None)


def _is_whole(folder: Path) -> bool:
    try:
        expected = json.loads((folder / _CHECKSUMS).read_text())
        return isinstance(expected, dict) and safe_files.is_intact(folder, expected)
    except (OSError, ValueError):
        return False


def _require_finite(name: str, value: Any) -> None:
    """Refuses a NaN in any weight, and an infinity in a trained one.

    Others, such as a running minimum, may be infinite.
    """
    for variable in value.variables if isinstance(value, Agent | Policy) else getattr(value, "trainable_variables", ()):
        values = variable.numpy()
        is_float = np.asarray(values).dtype.kind == "f"
        if is_float and (np.isnan(values).any() or (variable.trainable and np.isinf(values).any())):
            raise NonFiniteError(f"Training put a NaN or an infinity into the {name}'s weights ({variable.name}).")
