"""Finds gin files, and follows their includes. Nothing is imported or bound here."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from gin.config_parser import BindingStatement, IncludeStatement, Location

from tf_marl._errors import UsageError, require_choice, unknown
from tf_marl.config import manifest
from tf_marl.config.gin_text import Statement, expanded, macro_values, parse, place, read_text
from tf_marl.config.stored_text import own_names, stored_sections

PathLike: TypeAlias = str | os.PathLike[str]

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "gin_configs" if (_PACKAGE / "gin_configs").is_dir() else _PACKAGE.parent / "gin_configs"
_MAX_FILES = 200
# How the first line of a shipped add-on begins.
_ADD_ON = "# Add-on"


@dataclasses.dataclass(frozen=True)
class Reading:
    """The contents of some configs.

    Attributes:
      statements: Those of the files and then of the bindings, with each `include` replaced by its file's.
      stored: For each file that a run wrote, the names in it that mean the user's configurables.
      pinned: Where those files list the defaults that were in force.
      shipped: The text of each shipped config that was read, by name.
      files: The name that each file was given by, and its path.
      add_ons: The path of each shipped add-on that the user named, or included from a file of their own.
    """

    statements: list[Statement]
    stored: dict[str, frozenset[str]] = dataclasses.field(default_factory=dict)
    pinned: set[Location] = dataclasses.field(default_factory=set)
    shipped: dict[str, str] = dataclasses.field(default_factory=dict)
    files: list[tuple[str, Path]] = dataclasses.field(default_factory=list)
    add_ons: set[str] = dataclasses.field(default_factory=set)

    def only(self, statements: Sequence[Statement]) -> "Reading":
        """Returns the same reading with just these statements."""
        return dataclasses.replace(self, statements=list(statements))

    @property
    def assignments(self) -> list[BindingStatement]:
        """The statements that bind a parameter or define a macro."""
        return [statement for statement in self.statements if isinstance(statement, BindingStatement)]

    def expanded(self, value: Any) -> Any:
        """Returns `value` with each macro that the configs define written out."""
        return expanded(value, macro_values(self.statements))

    def train_settings(self) -> dict[str, Any]:
        """Returns the arguments of `train` as they are written, without importing TensorFlow. A seat's are left out."""
        own = [x for x in self.assignments if x.arg_name and not x.scope and x.selector.rpartition(".")[2] == "train"]
        return {x.arg_name: self.expanded(x.value) for x in own}


def shipped_configs() -> dict[str, str]:
    """Returns the name of each shipped config, and the comment on its first line."""
    return {path.stem: read_text(path).partition("\n")[0].lstrip("# ") for path in sorted(SHIPPED.glob("*.gin"))}


def shipped_text(name: str) -> str:
    """Returns a shipped config, with the text of each file that it includes in place of that line."""
    require_choice("config", stem := name.removesuffix(".gin"), shipped_configs())
    text = read_text(SHIPPED / f"{stem}.gin").rstrip()
    return re.sub(r"^include '(.*)'$", lambda x: f"{shipped_text(x[1])}\n# The end of {x[1]}.", text, flags=re.M)


def is_shipped(location: Location) -> bool:
    return Path(location.filename or "").parent == SHIPPED


def read(
    configs: Sequence[PathLike], bindings: Sequence[str] = (), shipped: Mapping[str, str] | None = None
) -> Reading:
    """Reads the files and then the bindings. `shipped` has texts to use in place of the shipped configs', by name."""
    reading, count = Reading([]), itertools.count(1)

    def included(name: str, folders: Sequence[Path], chain: tuple[Path, ...]) -> Iterator[Statement]:
        path = _find(name, folders, chain[-1] if chain else None)
        if path.resolve() in chain:
            raise UsageError(f"Configs include each other: {' -> '.join(each.name for each in (*chain, path))}.")
        if next(count) > _MAX_FILES:
            raise UsageError(f"A run can read at most {_MAX_FILES} gin files, counting each `include`.")
        reading.files.append((name, path))
        text = manifest.read_config(path)
        if path.parent == SHIPPED:
            text = reading.shipped[path.stem] = (shipped or {}).get(path.stem, text)
            if text.startswith(_ADD_ON) and not (chain and chain[-1].parent == SHIPPED.resolve()):
                reading.add_ons.add(str(path))
        elif manifest.was_written_by_run(path, text):
            reading.stored[str(path)] = own_names(text)
            reading.pinned.update(statement.location for statement in stored_sections(text, str(path))[2])
        yield from statements_in(text, str(path), path.parent, (*chain, path.resolve()))

    def statements_in(text: str, origin: str, folder: Path, chain: tuple[Path, ...]) -> Iterator[Statement]:
        for statement in parse(text, origin):
            if not isinstance(statement, IncludeStatement):
                yield statement
            elif origin and manifest.is_config_of_run(Path(origin)):
                raise UsageError(
                    "A run's config.gin must hold every setting itself. Write the included lines into it."
                    + place(statement.location)
                )
            else:
                yield from included(statement.filename, [folder, Path(), SHIPPED], chain)

    statements = [each for config in configs for each in included(os.fspath(config), [Path(), SHIPPED], ())]
    return reading.only(statements + [each for binding in bindings for each in statements_in(binding, "", Path(), ())])


def read_stored(path: Path) -> Reading:
    """Reads a run's `config.gin`."""
    reading = read([path := path.absolute()])
    reading.stored.setdefault(str(path), frozenset())
    return reading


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
