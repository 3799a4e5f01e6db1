"""Writes a log in the form that its path asks for."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
import tree

from tf_marl._errors import UsageError, require_local
from tf_marl.data import forms
from tf_marl.data.columns import ACTION, OBSERVATION
from tf_marl.runs import safe_files
from tf_marl.serving.interface import Names
from tf_marl.serving.team_json import team_to_json
from tf_marl.teams import Team


def require_writable(path: Path) -> None:
    """Refuses a form whose extra is missing, and a path that holds anything but what `record` wrote."""
    require_local(path)
    module = forms.module_of(path)
    # A log of the user's own may be their only copy, and has the same columns as a recording.
    is_free = not path.exists() or (forms.form_of(path) == forms.MINARI and not any(path.iterdir()))
    if not (is_free or module.was_recorded(path)):
        raise UsageError(f"{path} exists, and is not a log that `record` wrote. Give the name of a new file.")


def write(path: Path, columns: dict[str, np.ndarray], team: Team) -> None:
    form, module = forms.form_of(path), forms.module_of(path)
    with safe_files.replacing(path) as partial:
        if form == forms.CSV:
            module.write(partial, columns)
        elif form == forms.MINARI:
            module.write(partial, columns, team_to_json(team), _spaces(team), path.name)
        else:
            module.write(partial, columns, team_to_json(team))


def _spaces(team: Team) -> dict[str, dict[str, gymnasium.Space]]:
    """Returns the space of each column of the observations, and of the actions."""
    names = Names.of(team)
    return {
        field: {
            names(agent, field, *path): _space(leaf)
            for group in team.groups.values()
            for path, leaf in tree.flatten_with_path(getattr(group, field))
            for agent in group.agents
        }
        for field in (OBSERVATION, ACTION)
    }


def _space(spec: tf.TensorSpec) -> gymnasium.Space:
    dtype, shape = spec.dtype.as_numpy_dtype, spec.shape.as_list()
    widest: Any = (0, 1) if spec.dtype.is_bool else (spec.dtype.min, spec.dtype.max)
    low, high = (spec.minimum, spec.maximum) if hasattr(spec, "minimum") else widest
    if spec.dtype.is_integer and not shape and hasattr(spec, "minimum"):
        return gymnasium.spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    return gymnasium.spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
