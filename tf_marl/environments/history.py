"""Keeps the changes to an environment that a new copy of it must repeat."""

from collections.abc import Iterator
from typing import Generic, TypeVar

Change = TypeVar("Change")


class History(Generic[Change]):
    """Lists uses of `set_attr` and `call` in order. An attribute's earlier value is kept only if a call has seen it."""

    def __init__(self) -> None:
        self._calls = 0
        self._changes: dict[tuple[int, str | None], Change] = {}

    def add(self, change: Change, sets: str | None) -> None:
        """Adds a change that `sets` an attribute, or else is a call."""
        self._calls += sets is None
        self._changes.pop((self._calls, sets), None)
        self._changes[self._calls, sets] = change

    def __iter__(self) -> Iterator[Change]:
        return iter(self._changes.values())
