"""What a sender needs of a tracker, and which trackers there are."""

import dataclasses
import importlib.util
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from tf_marl._errors import UsageError, require_choice
from tf_marl.runs import safe_files

# Each name is also that of a client's module and of an extra.
TRACKERS = {
    "mlflow": "tf_marl.training._tracking.mlflow_tracker:MlflowTracker",
    "wandb": "tf_marl.training._tracking.wandb_tracker:WandbTracker",
}

Row = Mapping[str, float]
Status = Literal["finished", "stopped", "failed"]


class Tracker(Protocol):
    """An open tracked run. It is made as `Tracker(files, settings)`, and made again after any of its calls fails."""

    def send(self, rows: Sequence[Row]) -> int:
        """Sends what the tracker lacks of `rows`, and returns how many of them it is now known to hold."""

    def close(self, status: Status, result: Mapping[str, float | str], env_steps: int) -> None:
        """Sends the result of the run as of `env_steps`, and returns once the tracker holds everything."""


@dataclasses.dataclass(frozen=True)
class Files:
    """The files that the tracker `name` has in the run directory `root`."""

    root: Path
    name: str

    @property
    def settings(self) -> Path:
        return self.root / "tracking" / "settings.json"

    @property
    def log(self) -> Path:
        return self.settings.with_name(f"{self.name}.log")

    @property
    def lock(self) -> Path:
        return self.settings.with_name(f".{self.name}.lock")

    def read_state(self) -> dict[str, Any]:
        """Returns the notes on the tracked run. No checkpoint holds them, since a tracker cannot be rolled back."""
        path = self.log.with_suffix(".json")
        return json.loads(path.read_text("utf-8")) if path.exists() else {}

    def write_state(self, state: Mapping[str, Any]) -> None:
        safe_files.write_text(self.log.with_suffix(".json"), json.dumps(state))


def installed_trackers(track: str | Sequence[str]) -> list[str]:
    """Returns the names in `train.track`, once each. Refuses one that is unknown, or whose client is missing."""
    names = [track] if isinstance(track, str) else track
    if not isinstance(names, list | tuple):
        raise UsageError(f"`train.track` must list trackers, as ['mlflow'] does, got {track!r}.")
    for name in names:
        require_choice("tracker", name, TRACKERS)
        # A folder such as `wandb/` in the working directory is found too, and has no origin.
        if not getattr(importlib.util.find_spec(name), "origin", None):
            raise UsageError(f'Tracking with {name} needs an extra. In the clone of tf_marl: pip install ".[{name}]"')
    return list(dict.fromkeys(names))
