"""Gives each copy of an environment its own arguments, without multiplying a data set."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

_CONTAINERS = dict, list, set, tuple
_MOST_ENTRIES = 10_000
_MOST_ARRAY_BYTES = 2**20


def own_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copies the plain containers and the small arrays in `arguments`, at any depth. All else is shared."""
    given = dict(arguments)
    shared: dict[int, Any] = {}
    pending, opened = list(given.values()), set[int]()
    while pending:
        value = pending.pop()
        if type(value) not in _CONTAINERS or len(value) > _MOST_ENTRIES:
            shared[id(value)] = value
        elif id(value) not in opened:
            opened.add(id(value))
            pending += [*value, *value.values()] if isinstance(value, dict) else value
    arrays = [x for x in shared.values() if type(x) is np.ndarray and x.flags.writeable]
    room = _MOST_ARRAY_BYTES  # For all together, since a data set may come as many small arrays.
    for array in sorted(arrays, key=lambda x: x.nbytes):
        if (room := room - array.nbytes) >= 0:
            shared[id(array)] = array.copy("K")
    return copy.deepcopy(given, shared)  # It takes what its memo holds as already copied.
