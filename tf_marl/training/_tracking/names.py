"""Names that a tracker accepts, for metrics and settings that it would reject."""

import hashlib
import re
from collections.abc import Iterable

# MLflow's local store makes a file of each name, so these are the names that are safe as paths on every system.
_PATH = re.compile(r"(?:[\w. -]*[\w-]/)*[\w. -]*[\w-]")
_MOST_BYTES = 250


def substitute(name: str) -> str:
    """Returns a plain name that resembles `name`. It ends in a checksum, so that different names stay apart."""
    plain = re.sub(r"\W", "_", name).lstrip("_").encode()[:200].decode(errors="ignore")
    return f"{plain or 'x'}_{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:8]}"


def wandb_name(name: str) -> str:
    """Returns `name`, unless it is not plain text or starts with an underscore, as W&B's own columns do."""
    return name if name and name.isprintable() and not name.startswith("_") else substitute(name)


class MlflowNames:
    """Gives out the names of an MLflow run's metrics, or of its parameters. `taken` are those that it has.

    A store may keep them as files, where `a` cannot stand beside `a/b` or `A`. The first to come keeps its name, and
    `a/b` becomes `a.b`.
    """

    def __init__(self, taken: Iterable[str]) -> None:
        self._given: dict[str, str] = {}
        self._unclaimed = set(taken)
        self._files: set[str] = set()
        self._folders: set[str] = set()
        for name in self._unclaimed:
            self._take(name)

    def __call__(self, name: str) -> str:
        if name not in self._given:
            choices = (x for x in (name, name.replace("/", ".")) if x in self._unclaimed or self._is_free(x))
            self._given[name] = choice = next(choices, substitute(name))
            self._unclaimed.discard(choice)
            self._take(choice)
        return self._given[name]

    def _is_free(self, name: str) -> bool:
        if name.startswith("..") or not _PATH.fullmatch(name) or len(name.encode()) > _MOST_BYTES:
            return False
        key = name.casefold()
        return key not in self._folders and not any(path in self._files for path in (key, *_folders_of(key)))

    def _take(self, name: str) -> None:
        self._files.add(name.casefold())
        self._folders.update(_folders_of(name.casefold()))


def _folders_of(name: str) -> list[str]:
    return [name[:index] for index, character in enumerate(name) if character == "/"]
