"""Fills in what a checkpoint's `state.json` of an earlier format lacks."""

from collections.abc import Mapping
from typing import Any


def migrated(state: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the state of the training loop in the present format."""
    return {"critic_steps": 0, "logged": {}, "wants_row": False, "stopped_total": 0, "callbacks": {}, **state}
