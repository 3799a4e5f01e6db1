"""A copy of a policy's weights, kept in memory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tf_marl.policies import Policy
from tf_marl.runs.checkpoint_parts import Part


class Snapshot:
    """The values that a policy's variables had at one moment, its normalisers included."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.take()

    def take(self) -> None:
        """Replaces the values with the policy's present ones."""
        self.values = [(variable, variable.numpy()) for variable in self.policy.variables]

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Gives the policy these values for the length of the block."""
        present = Snapshot(self.policy)
        try:
            self._assign()
            yield
        finally:
            present._assign()

    def _assign(self) -> None:
        for variable, value in self.values:
            variable.assign(value)


class SnapshotPart(Part):
    """Stores a snapshot through its policy, whose variables have names that last from one version to the next."""

    def __init__(self, name: str, snapshot: Snapshot) -> None:
        super().__init__(name, snapshot.policy)
        self._snapshot = snapshot

    def write(self, folder: Path) -> None:
        with self._snapshot.applied():
            super().write(folder)

    def _read(self, folder: Path, partly: bool) -> None:
        with self._snapshot.applied():
            super()._read(folder, partly)
            self._snapshot.take()
