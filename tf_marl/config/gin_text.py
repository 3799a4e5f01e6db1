"""Reads gin text as statements. Nothing is imported, looked up or bound here."""

import dataclasses
import io
import re
import tokenize
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from gin import config_parser
from gin.config_parser import BindingStatement, ImportStatement, IncludeStatement, Location

from tf_marl._errors import UsageError

Statement: TypeAlias = BindingStatement | ImportStatement

TOTAL_UPDATES = "total_updates"

_MAX_BYTES = 10_000_000
_SYNTAX = (
    "A binding is written `Name.parameter = value`. The value is a Python literal with no arithmetic, such as 0.5, "
    "1e6, 'text', True, None or (64, 64), or else @Name, @Name() or %macro."
)


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name` or `@name()`, before the name is looked up."""

    name: str
    evaluate: bool

    def __repr__(self) -> str:
        return f"@{self.name}{'()' * self.evaluate}"


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`."""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class _Delegate(config_parser.ParserDelegate):
    configurable_reference = staticmethod(Reference)
    macro = staticmethod(Macro)


def parse(text: str, origin: str) -> list[Statement | IncludeStatement]:
    """Returns the statements in `text`, which comes from the file `origin`, or if that is empty from a binding."""
    stream = io.StringIO(f"{text}\n")
    stream.name = origin
    try:
        statements = list(config_parser.ConfigParser(stream, _Delegate()))
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError) as error:
        line = getattr(error, "lineno", None) or 0
        content = getattr(error, "text", None) or ("" if origin else text)
        raise UsageError(f"{_problem(error, content)}{place(Location(origin, line, None, content))}") from None
    return [statement for statement in statements if not isinstance(statement, config_parser.BlockDeclaration)]


def _problem(error: Exception, line: str) -> str:
    if isinstance(error, tokenize.TokenError) and "EOF" in str(error):
        return "A bracket or a quote is never closed."
    # Showing the line would not reveal a no-break space or a typographic dash.
    bare = re.sub(r"""'[^']*'|"[^"]*"|#.*""", "", line)
    if foreign := next((x for x in bare if not (x.isascii() or x.isalpha())), None):
        return f"The line holds a {unicodedata.name(foreign, ascii(foreign))}. Type it again in plain characters."
    return f"Cannot read this. {_SYNTAX}"


def place(location: Location) -> str:
    """Returns a line for the end of an error, which shows the statement at fault."""
    where = f"{location.filename}, line {location.line_num}" if location.line_num else location.filename
    return f"\n  {where if location.filename else 'In the binding'}: {location.line_content.strip()[:200]}".rstrip(": ")


def read_text(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is too large for a gin file: the limit is {_MAX_BYTES // 10**6} MB.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None


def name_of(statement: BindingStatement) -> str:
    """Returns what the statement sets, as it spells it."""
    return f"{statement.scope}/{statement.selector}.{statement.arg_name}".strip("/.")


def bare_name(name: str) -> str:
    """Returns a setting's name as `Owner.parameter`, without its scope and its module."""
    return ".".join(name.rpartition("/")[2].split(".")[-2:])


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to each leaf of `value`, the keys of dicts included. Dicts keep their order."""
    if type(value) is dict:
        return dict(mapped(function, list(value.items())))
    return type(value)(mapped(function, x) for x in value) if type(value) in (list, tuple) else function(value)


def leaves(value: Any) -> list[Any]:
    """Returns the leaves of `value`, the keys of dicts included."""
    if type(value) is dict:
        return leaves(list(value.items()))
    return [leaf for x in value for leaf in leaves(x)] if type(value) in (list, tuple) else [value]


def macro_values(statements: Iterable[Any]) -> dict[str, Any]:
    """Returns the value that the statements last give each macro, by its name."""
    return {name_of(x): x.value for x in statements if isinstance(x, BindingStatement) and not x.arg_name}


def expanded(value: Any, macros: Mapping[str, Any], within: tuple[str, ...] = ()) -> Any:
    """Returns `value` with each of `macros` written out, at any depth. Other macros stay."""

    def leaf(x: Any) -> Any:
        if not (isinstance(x, Macro) and x.name in macros):
            return x
        if x.name in within:
            raise UsageError(f"The macro %{x.name} refers to itself.")
        return expanded(macros[x.name], macros, (*within, x.name))

    return mapped(leaf, value)
