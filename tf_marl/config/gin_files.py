"""Finding gin files, and following their includes. Nothing is imported or bound here."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from gin.config_parser import IncludeStatement, Location

from tf_marl._errors import UsageError, require_choice, unknown
from tf_marl._migrations import history
from tf_marl.config.gin_text import PINS, Statement, is_format_1, parse, read_text, stored_sections

PathLike: TypeAlias = str | os.PathLike[str]

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "gin_configs" if (_PACKAGE / "gin_configs").is_dir() else _PACKAGE.parent / "gin_configs"
_MAX_FILES = 200


@dataclasses.dataclass(frozen=True)
class Reading:
    """What some configs say.

    Attributes:
      statements: Those of the files and then of the bindings, with each `include` replaced by its file's.
      format: The format whose defaults lie under them. A stored `config.gin` brings its own.
      pinned: Where a stored `config.gin` among them lists the defaults that were in force.
    """

    statements: list[Statement]
    format: int
    pinned: set[Location]


def shipped_configs() -> dict[str, str]:
    """The name of each shipped config, and the comment on its first line."""
    return {path.stem: read_text(path).partition("\n")[0].lstrip("# ") for path in sorted(SHIPPED.glob("*.gin"))}


def shipped_text(name: str) -> str:
    """A shipped config, with the text of each file that it includes in place of that line."""
    require_choice("config", stem := name.removesuffix(".gin"), shipped_configs())
    text = read_text(SHIPPED / f"{stem}.gin").rstrip()
    return re.sub(r"^include '(.*)'$", lambda x: f"{shipped_text(x[1])}\n# The end of {x[1]}.", text, flags=re.M)


def is_shipped(location: Location) -> bool:
    return Path(location.filename or "").parent == SHIPPED


def read(configs: Sequence[PathLike], bindings: Sequence[str] = (), format: int = history.FORMAT) -> Reading:
    """Reads the files and then the bindings. A shipped config says what it said in `format`."""
    former = {SHIPPED / f"{name}.gin": text for name, text in history.format_1_configs().items() if format == 1}
    texts: list[str] = []
    pinned: set[Location] = set()

    def included(name: str, folders: Sequence[Path], chain: tuple[Path, ...]) -> Iterator[Statement]:
        path = _find(name, folders, chain[-1] if chain else None)
        if path.resolve() in chain:
            raise UsageError(f"Configs include each other: {' -> '.join(each.name for each in (*chain, path))}.")
        texts.append(former.get(path) or read_text(path))
        if len(texts) > _MAX_FILES:
            raise UsageError(f"A run can read at most {_MAX_FILES} gin files, counting each `include`.")
        if PINS in texts[-1]:
            pinned.update(statement.location for statement in stored_sections(texts[-1], str(path))[2])
        yield from expanded(texts[-1], str(path), path.parent, (*chain, path.resolve()))

    def expanded(text: str, origin: str, folder: Path, chain: tuple[Path, ...]) -> Iterator[Statement]:
        for statement in parse(text, origin):
            if isinstance(statement, IncludeStatement):
                # A config that came after format 1 must not take the place of a user's file.
                is_added = statement.filename.removesuffix(".gin") not in history.format_1_configs()
                others = [Path(), SHIPPED] if is_added else [SHIPPED, Path()]
                yield from included(statement.filename, [folder, *others], chain)
            else:
                yield statement

    statements = [each for config in configs for each in included(os.fspath(config), [Path(), SHIPPED], ())]
    statements += [each for binding in bindings for each in expanded(binding, "", Path(), ())]
    return Reading(statements, 1 if any(map(is_format_1, texts)) else format, pinned)


def _find(name: str, folders: Sequence[Path], including: Path | None) -> Path:
    paths = [folder / Path(name + suffix).expanduser() for folder in folders for suffix in ("", ".gin")]
    if found := [path for path in paths if path.exists() and not path.is_dir()]:
        # Itself last, so that a file can extend the shipped config of its own name.
        return min(found, key=lambda path: path.resolve() == including)
    if Path(name).name != name:
        near = [str(Path(name).with_name(path.name)) for path in paths[0].parent.glob("*.gin")]
        raise unknown("config", name, near) if near else UsageError(f"There is no config file {name!r}.")
    suffix = ".gin" if name.endswith(".gin") else ""
    raise unknown("config", name, sorted({path.stem + suffix for folder in folders for path in folder.glob("*.gin")}))
