"""How a Ray collector builds its copy of the policy that collects."""

import dataclasses
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from tf_marl import serving
from tf_marl._errors import UsageError
from tf_marl.policies import Policy
from tf_marl.policies.introspection import unwrapped_policy
from tf_marl.runs.players import FixedSeats
from tf_marl.seats.assignment import SeatAssignment
from tf_marl.teams import Team


@dataclasses.dataclass(frozen=True)
class RemotePolicy:
    """Builds the collect policy for a team, in a process that may not see the learner's files.

    Attributes:
      assignment: The run's.
      players: Those of the fixed seats. An export is the bytes of its archive.
      env_runs_scripts: As in `SeatAssignment.build`.
    """

    assignment: SeatAssignment
    players: Mapping[str, Any]
    env_runs_scripts: bool

    @classmethod
    def of(cls, assignment: SeatAssignment, fixed: FixedSeats, env_runs_scripts: bool) -> Self:
        players: dict[str, Any] = fixed.sources | {name: _archived(x) for name, x in fixed.exports.items()}
        if live := [name for name, player in players.items() if isinstance(player, Policy)]:
            raise UsageError(
                f"The Policy in the seat {live[0]!r} cannot be sent to Ray's collectors. Write it with "
                "`serving.export`, and name that folder in its place."
            )
        return cls(dataclasses.replace(assignment, fixed=list(players)), players, env_runs_scripts)

    def __call__(self, team: Team) -> Policy:
        players = {name: _opened(x) if isinstance(x, bytes) else x for name, x in self.players.items()}
        return self.assignment.build(team, players, self.env_runs_scripts).collect_policy


def _archived(export: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return Path(shutil.make_archive(f"{folder}/policy", "zip", export)).read_bytes()


def _opened(archive: bytes) -> Policy:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "policy.zip")).write_bytes(archive)
        shutil.unpack_archive(file, export := Path(folder, "policy"))
        return unwrapped_policy(serving.load(export))
