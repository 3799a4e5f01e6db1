"""Checks that the user trusts the code that a stored run names, and remembers what they have trusted.

The record lies outside every run, so nothing in a run's files can grant trust. It holds an empty file for each pair of
a subject, such as a run's id, and one piece of code that the subject names. The file's name is their checksum.
"""

import contextlib
import contextvars
import hashlib
import logging
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import platformdirs

from tf_marl._errors import UsageError

SETTING = "TF_MARL_STATE"

_LOG = logging.getLogger("tf_marl")
_GRANTING = contextvars.ContextVar("granting", default=False)
# The entries that could not be written, which hold until the process ends.
_UNSAVED: set[str] = set()


class UntrustedError(UsageError):
    """A stored run or export names code that this user has not agreed to run."""


def require(subject: str, code: Collection[str], place: Path) -> None:
    """Refuses the `code` that the files in `place` name, unless all of it is trusted for `subject`."""
    if is_granting():
        remember(subject, code)
    if missing := untrusted(subject, code):
        raise UntrustedError(
            f"{place} names code, and nothing shows that you made it as it is:\n"
            + "".join(f"  {line if line.isprintable() else ascii(line)}\n" for line in missing)
            + f"If you trust it, give `--trust` once, or call `tf_marl.training.trust({str(place)!r})`."
        )


def untrusted(subject: str, code: Collection[str]) -> list[str]:
    """Returns the part of `code` that is not trusted for `subject`."""
    return [line for line in dict.fromkeys(code) if not _is_remembered(_entry(subject, line))]


def remember(subject: str, code: Collection[str]) -> None:
    """Trusts `code` for `subject` from now on."""
    add_entries([_entry(subject, line) for line in untrusted(subject, code)])


def entries(state: Path | None = None) -> list[str]:
    """Returns this user's record, or the one in the folder `state`, so that their run on a cluster has the same."""
    with contextlib.suppress(OSError):
        return [*_UNSAVED, *(path.name for path in _folder(state).iterdir())]
    return list(_UNSAVED)


def add_entries(names: Collection[str], state: Path | None = None) -> None:
    """Adds to this user's record, or to the one in the folder `state`."""
    try:
        for entry in names:
            _folder(state).mkdir(0o700, parents=True, exist_ok=True)
            (_folder(state) / entry).touch()
    except OSError as error:
        _UNSAVED.update(names)
        _LOG.warning(
            "Note: later commands will need `--trust` for this run, since that cannot be remembered (%s). Set %s to a "
            "folder of your own.",
            *(error, SETTING),
        )


@contextlib.contextmanager
def granting(grants: bool = True) -> Iterator[None]:
    """Trusts whatever is opened in the block, as `--trust` does."""
    token = _GRANTING.set(grants)
    try:
        yield
    finally:
        _GRANTING.reset(token)


def is_granting() -> bool:
    return _GRANTING.get()


def _entry(subject: str, line: str) -> str:
    return hashlib.sha256(ascii((subject, line)).encode()).hexdigest()


def _is_remembered(entry: str) -> bool:
    try:
        return entry in _UNSAVED or (_folder() / entry).is_file()
    except OSError:
        return False


def _folder(state: Path | None = None) -> Path:
    setting = state or os.environ.get(SETTING)
    root = Path(setting).expanduser().absolute() if setting else platformdirs.user_state_path("tf_marl")
    if not root.is_absolute():  # It would lie in the current directory, which may have come with the run.
        raise FileNotFoundError("There is no home directory")
    return root / "trusted"
