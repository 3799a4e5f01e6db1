"""The names of a log's columns, and which columns of a file stand for them."""

import collections
import dataclasses
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import gin
import numpy as np

from tf_marl._errors import UsageError, require_range, unknown

EPISODE, STEP, TERMINATED, TRUNCATED, STATE, TASK_ID = "episode", "step", "terminated", "truncated", "state", "task_id"
OBSERVATION, NEXT_OBSERVATION, ACTION, ACTION_MASK = "observation", "next_observation", "action", "action_mask"
REWARD, ALIVE, ACTING = "reward", "alive", "acting"
# A number from the environment's `info` is in the column `info/<key>`. It is read only for a limit.
INFO = "info/"
# Without `step` these help to order the rows. They are passed over if they hold only words.
TIMES = "time", "timestamp"
MAPPING_HINT = "If it has another name, give that in `Log.columns`"
# The entry of a Parquet file's or a Minari dataset's metadata in which `record` notes the team.
TEAM_KEY = "tf_marl_team"

_SHARED = EPISODE, STEP, TERMINATED, TRUNCATED, STATE, TASK_ID, REWARD, *TIMES
_FIELDS = OBSERVATION, NEXT_OBSERVATION, ACTION, ACTION_MASK, REWARD, ALIVE, ACTING
_KEYWORD = re.compile(rf"^({'|'.join(_SHARED)})(?=(__\d+)*$)|(?<=__)({'|'.join(_FIELDS)})(?=__|$)", re.IGNORECASE)
_SINGLE = re.compile(
    "|".join([STEP, TERMINATED, TRUNCATED, TASK_ID, REWARD, *TIMES, f"{INFO}.+", f".+__({REWARD}|{ALIVE}|{ACTING})"])
)


@gin.configurable(module="tf_marl.training")
class Log:
    """How the log of `train.data` is read. Set it in gin.

    Args:
      columns: The file's own column for each of a log's names, or a list of them for a vector, as in
        `{'episode': 'day', 'pump__observation': ['level', 'demand']}`. Names that it leaves out are looked for as they
        are. An empty list hides the file's column of that name.
      held_out: The share of the episodes that `bc` and `offline` do not train on, but judge their policies by.
      strict: False reads an `.npz` file as the runs of version 0.2 did: its rows stay in their order, an episode ends
        wherever `episode` changes, and an observation may lie far outside its space.
    """

    def __init__(
        self, columns: Mapping[str, str | Sequence[str]] | None = None, *, held_out: float = 0.1, strict: bool = True
    ) -> None:
        require_range(0, 0.5, held_out=held_out)
        self.held_out, self.strict = held_out, strict
        self._costs: Sequence[str] = ()  # The keys of the run's limits.
        if not isinstance(columns, Mapping | None):
            raise UsageError(f"`Log.columns` must be a dict, such as {{'episode': 'day'}}, got {columns!r}.")
        self.columns = dict(columns or {})
        for name, own in self.columns.items():
            if not (isinstance(name, str) and (_has_meaning(name) or name.startswith(INFO))):
                error = unknown("name", name, [*_SHARED, *(f"<agent>__{field}" for field in _FIELDS)])
                raise UsageError(f"The keys of `Log.columns` are a log's names, and its values the file's. {error}")
            if not (isinstance(own, str | list | tuple) and all(isinstance(x, str) for x in own)):
                raise UsageError(f"`Log.columns` must give {name!r} a column's name, or a list of them, got {own!r}.")
            if len(listed(own)) > 1 and _SINGLE.fullmatch(name):
                raise UsageError(f"`Log.columns` must give {name!r} one column, got {own!r}.")


@dataclasses.dataclass
class Contents:
    """What has been read from a log's file.

    Attributes:
      names: Those of all its columns, as the file has them.
      sources: The file's name for each of `columns`.
      columns: Those that may mean something, by a log's names. Others, such as a comment, may hold anything.
      team: The JSON of the team that `record` noted, if it did.
      row_numbers: Each row's number as the user sees it, where that is not its index.
      non_numbers: For a table's columns, the text of each cell that is a NaN in `columns` and is not empty, by row.
      labels: For an id's column that holds places in a list of texts, that list.
      bounds: The least and the largest value of an action's column, where the file says so.
    """

    names: list[str]
    sources: dict[str, str]
    columns: dict[str, np.ndarray]
    team: bytes | None = None
    row_numbers: np.ndarray | None = None
    non_numbers: dict[str, Mapping[int, object]] = dataclasses.field(default_factory=dict)
    labels: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    bounds: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


class Vector(NamedTuple):
    """The shape of a value that has a column for each entry, and the names of those, in order."""

    shape: tuple[int, ...]
    entries: list[str]


def listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def is_episode(name: str) -> bool:
    """Returns whether a column holds the episode's id, or a part of it."""
    return bool(re.fullmatch(rf"{EPISODE}(__\d+)?", name))


def sources_of(names: Sequence[str], log: Log, path: object) -> dict[str, str]:
    """Returns, for each of a log's names that the file at `path` has a column for, which of its `names` that is."""
    sources: dict[str, str] = {}
    for name, own in log.columns.items():
        found = [_found(x, names, path) for x in listed(own)]
        is_whole = isinstance(own, str) or _SINGLE.fullmatch(name)
        sources |= {name if is_whole else f"{name}__{index}": x for index, x in enumerate(found)}
    replaced = tuple(f"{name}__" for name in log.columns)
    for own in names:
        if not log.strict and own.lower() in (STEP, REWARD, *TIMES):
            continue
        name = _KEYWORD.sub(lambda match: match[0].lower(), own)
        if _has_meaning(name) and not f"{name}__".startswith(replaced):
            if name in sources:
                raise UsageError(f"{path} has two columns for `{name}`. Rename one of them.")
            sources[name] = own
    if not any(map(is_episode, sources)):
        raise UsageError(f"The column `{EPISODE}` of {path} is missing. {MAPPING_HINT}. The file has {list(names)}.")
    sources |= {INFO + key: _cost(key, names, path) for key in log._costs if INFO + key not in sources}
    return {name: own for name, own in sources.items() if not (name in TIMES and STEP in sources)}


def vectors_of(names: Iterable[str]) -> dict[str, Vector]:
    """Returns each `x` for which `names` has all of `x__0`, `x__1`, ..., or for a matrix `x__0__0` and so on."""
    entries: dict[str, dict[tuple[int, ...], str]] = collections.defaultdict(dict)
    for name in names:
        prefix, index = name, list[int]()
        while match := re.fullmatch(r"(.+)__(\d{1,9})", prefix):
            prefix, index = match[1], [int(match[2]), *index]
            entries[prefix][tuple(index)] = name
    vectors = {}
    for prefix, own in entries.items():
        shape = tuple(max(axis) + 1 for axis in zip(*own, strict=False))
        if len(set(map(len, own))) == 1 and math.prod(shape) == len(own):
            vectors[prefix] = Vector(shape, [own[index] for index in sorted(own)])
    return vectors


def _has_meaning(name: str) -> bool:
    return ("__" in name and not name.lower().startswith(INFO)) or name in _SHARED


def _cost(key: str, names: Collection[str], path: object) -> str:
    """Returns the file's column for the limit on `key`."""
    for name in INFO + key, key:
        if name.casefold() in map(str.casefold, names):
            return _found(name, names, path)
    raise UsageError(
        f"The limit on {key!r} needs each step's cost, in a column `{key}` or `{INFO}{key}` of {path}. {MAPPING_HINT}, "
        f"as in {{'{INFO}{key}': 'my column'}}. The file has {list(names)}."
    )


def _found(name: str, names: Collection[str], path: object) -> str:
    """Returns the file's column `name`, which it may write in another letter case."""
    matches = [x for x in names if x == name] or [x for x in names if x.casefold() == name.strip().casefold()]
    if not matches:
        raise UsageError(f"`Log.columns` names a column that {path} lacks. {unknown('column', name, names)}")
    if len(matches) > 1:
        raise UsageError(f"{path} has two columns named {name!r}. Rename one of them.")
    return matches[0]
