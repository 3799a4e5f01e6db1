"""Checks that the tasks of a set have the same spaces. It needs no TensorFlow, so that it serves Python tasks too."""

from collections.abc import Mapping
from typing import Any

from tf_marl._errors import UsageError


def require_same_spaces(tasks: Mapping[Any, Mapping[str, Any]]) -> None:
    """Refuses tasks that differ. Each task is given as its spaces, under the names by which an error calls them."""
    (first, wanted), *others = tasks.items()
    for task, found in others:
        for part in {**wanted, **found}:
            if wanted.get(part) != found.get(part):
                raise UsageError(
                    f"Tasks must have the same spaces, but {first!r} and {task!r} differ in {part}: "
                    f"{wanted.get(part)} against {found.get(part)}."
                )
