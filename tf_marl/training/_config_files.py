"""Finding gin files, and reading them into statements. Nothing is imported or bound here."""

import dataclasses
import io
import os
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from gin import config_parser

from tf_marl._errors import UsageError, unknown

Statement: TypeAlias = config_parser.BindingStatement | config_parser.ImportStatement
PathLike: TypeAlias = str | os.PathLike[str]

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "gin_configs" if (_PACKAGE / "gin_configs").is_dir() else _PACKAGE.parent / "gin_configs"
_MAX_BYTES = 10_000_000
_MAX_FILES = 200


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name` or `@name()`, before the name is looked up."""

    name: str
    evaluate: bool


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`."""

    name: str


class _Delegate(config_parser.ParserDelegate):
    configurable_reference = staticmethod(Reference)
    macro = staticmethod(Macro)


def shipped_configs() -> dict[str, str]:
    """The name of each shipped config, and the comment on its first line."""
    return {path.stem: read_text(path).partition("\n")[0].lstrip("# ") for path in sorted(SHIPPED.glob("*.gin"))}


def read(configs: Sequence[PathLike], bindings: Sequence[str] = ()) -> list[Statement]:
    """The statements of the files and then of the bindings, with each `include` replaced by its file's."""
    opened: list[Path] = []

    def included(name: str, folders: Sequence[Path], chain: tuple[Path, ...]) -> Iterator[Statement]:
        path = _find(name, folders, chain[-1] if chain else None)
        if path.resolve() in chain:
            raise UsageError(f"Configs include each other: {' -> '.join(each.name for each in (*chain, path))}.")
        opened.append(path)
        if len(opened) > _MAX_FILES:
            raise UsageError(f"A run can read at most {_MAX_FILES} gin files, counting each `include`.")
        yield from expanded(read_text(path), str(path), path.parent, (*chain, path.resolve()))

    def expanded(text: str, origin: str, folder: Path, chain: tuple[Path, ...]) -> Iterator[Statement]:
        for statement in parse(text, origin):
            if isinstance(statement, config_parser.IncludeStatement):
                yield from included(statement.filename, [folder, SHIPPED, Path()], chain)
            else:
                yield statement

    statements = [each for config in configs for each in included(os.fspath(config), [Path(), SHIPPED], ())]
    return statements + [each for binding in bindings for each in expanded(binding, "", Path(), ())]


def parse(text: str, origin: str) -> list[Statement | config_parser.IncludeStatement]:
    """The statements in `text`, which comes from the file `origin`, or from the command line if that is empty."""
    stream = io.StringIO(f"{text}\n")
    stream.name = origin
    try:
        statements = list(config_parser.ConfigParser(stream, _Delegate()))
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError) as error:
        problem = str(error.args[0]).splitlines()[0].rstrip(".")
        if "Unable to parse value" in problem or "malformed node" in problem:
            problem = "Cannot read the value. Put quotes around text, and @ before the name of a configurable"
        elif isinstance(error, tokenize.TokenError):
            problem = "A bracket or a quote is never closed"
        line = getattr(error, "lineno", None) or 0
        content = getattr(error, "text", None) or ("" if origin else text)
        raise UsageError(f"{problem}.{place(config_parser.Location(origin, line, None, content))}") from None
    return [statement for statement in statements if not isinstance(statement, config_parser.BlockDeclaration)]


def place(location: config_parser.Location) -> str:
    """A line for the end of an error, which shows the statement at fault."""
    where = f"{location.filename}, line {location.line_num}" if location.line_num else location.filename
    return f"\n  {where if location.filename else 'In the binding'}: {location.line_content.strip()[:200]}".rstrip(": ")


def read_text(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is too large for a gin file: the limit is {_MAX_BYTES // 10**6} MB.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None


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
