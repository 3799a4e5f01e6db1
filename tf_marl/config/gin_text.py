"""Gin text as statements, and the layout of a run's `config.gin`. Nothing is imported, looked up or bound here."""

import contextlib
import dataclasses
import io
import re
import tokenize
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from gin import config_parser
from gin.config_parser import BindingStatement, ImportStatement, IncludeStatement, Location

from tf_marl import __version__
from tf_marl._errors import UsageError
from tf_marl._migrations.history import FORMAT

Statement: TypeAlias = BindingStatement | ImportStatement

TITLE = (
    f"# Written by tf_marl {__version__}, format {FORMAT}. To repeat the run: tf-marl train config.gin --root_dir NEW"
)
UNREAD = "# Given, but read by nothing in this run."
PINS = "# The defaults that were in force."
OPAQUE = "# Given from Python, and beyond gin: "
TOTAL_UPDATES = "total_updates"

_FORMAT_1_TITLE = re.compile(r"# Written by tf_marl [\d.]+\. To repeat the run")
_MAX_BYTES = 10_000_000

_NUMBER = r"[-+]?\d[\d_.e+-]*"
# What is typed in place of gin, as patterns for a line without its strings and its comment. The first match counts.
_SLIPS = (
    (r"[\u2018\u2019\u201c\u201d]", "Gin takes only straight quotes, ' or \""),
    (r"[\u00a0\u200b\u202f\u2013\u2212\ufeff]", "The line holds a typographic space or dash. Type it again"),
    (
        r"(?i)[=(\[{,:]\s*(?-i:(?!True|False))(true|false|yes|no|on|off)\s*($|[)\]},])",
        "Write True or False, with a capital",
    ),
    (r"(?i)[=(\[{,:]\s*(?-i:(?!None))(none|null|nil)\s*($|[)\]},])", "Write None, with a capital"),
    (r"(?i)=\s*-?(inf|infinity|float\(''\)|(math|np)\.inf)$", "Write infinity as 1e999"),
    (r"^[^=]*=[^([{]*[,;]$|^[^=]*=.*[)\]}]\s*[,;]$", "Remove the comma or the semicolon at the end of the line"),
    (r"=\s*\d{1,3}([, ]\d{3})+$", "Write thousands as 1_000_000 or 1e6, and several values in brackets, as (128, 128)"),
    (r"=\s*-?\d+,\d+(e-?\d+)?$", "Write decimals with a point, as 0.5, and several values in brackets, as (64, 64)"),
    (r"^[^=]*=[^([{]*,", "Put several values in brackets, as (64, 64), and each binding on a line of its own"),
    (r"=.*(\d|%\w+|\))\s*[-+*/^]", "Gin does no arithmetic. Write the result, as 1e9 for 10**9"),
    (rf"=\s*{_NUMBER}\s*[kKmM%]$", "Write the number without a suffix, as 2e6 for 2M, or 0.5 for 50%"),
    (
        r"=\s*@[\w./]+\([^)]",
        "A reference takes no arguments. Write `@Name()`, and `Name.argument = value` on its own line",
    ),
    (r"^[\w./]+\s*(==|:\s*\S|\s[^=]*$)", "A binding is written `Name.parameter = value`"),
)

# The settings that do not affect what is learned. A name without a parameter stands for all of its parameters.
_INCIDENTAL = (
    "tf_marl.distributed.RayDriver.actor_options",
    "tf_marl.distributed.RayDriver.timeout",
    "tf_marl.environments.Adapter.render",
    "tf_marl.environments.Adapter.timeout",
    "tf_marl.evaluation.Evaluator",
    "tf_marl.training.Checkpointing",
    "tf_marl.training.PeriodicEvaluation",
    "tf_marl.training.train.checkpointing",
    "tf_marl.training.train.evaluation",
    "tf_marl.training.train.mode",
    "tf_marl.training.train.ray",
    "tf_marl.training.train.steps",
    "tf_marl.training.train.workers",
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
    """The statements in `text`, which comes from the file `origin`, or from the command line if that is empty."""
    stream = io.StringIO(f"{text}\n")
    stream.name = origin
    try:
        statements = list(config_parser.ConfigParser(stream, _Delegate()))
    except (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError) as error:
        line = getattr(error, "lineno", None) or 0
        content = getattr(error, "text", None) or ("" if origin else text)
        raise UsageError(f"{_problem(error, content)}.{place(Location(origin, line, None, content))}") from None
    return [statement for statement in statements if not isinstance(statement, config_parser.BlockDeclaration)]


def _problem(error: Exception, line: str) -> str:
    problem = str(error.args[0]).splitlines()[0].rstrip(".")
    if isinstance(error, tokenize.TokenError):
        return "A bracket or a quote is never closed"
    bare = re.sub(r"""'[^']*'|"[^"]*"|#.*""", lambda x: "" if x[0][0] == "#" else "''", line).strip()
    if advice := next((advice for pattern, advice in _SLIPS if re.search(pattern, bare)), None):
        return advice
    if "Unable to parse value" in problem or "malformed node" in problem:
        return "Cannot read the value. Put quotes around text, and @ before the name of a configurable"
    return problem


def place(location: Location) -> str:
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


def name_of(statement: BindingStatement) -> str:
    """What the statement sets, as it spells it."""
    return f"{statement.scope}/{statement.selector}.{statement.arg_name}".strip("/.")


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each leaf, the keys of dicts included. Dicts keep their order."""
    if type(value) is dict:
        return dict(mapped(function, list(value.items())))
    return type(value)(mapped(function, x) for x in value) if type(value) in (list, tuple) else function(value)


def is_format_1(text: str) -> bool:
    """Whether `text` is the `config.gin` of a run that began in format 1."""
    return bool(_FORMAT_1_TITLE.match(text))


def is_incidental(name: str) -> bool:
    """Whether the setting `name`, such as "Checkpointing.keep", leaves what is learned as it is."""
    setting = name.rpartition("/")[2]
    return "." in setting and any(
        _names(x, full) for x in (setting, setting.rpartition(".")[0]) for full in _INCIDENTAL
    )


def stored_sections(text: str, origin: str) -> tuple[list[Any], list[Any], list[Any]]:
    """The statements of a `config.gin`: those that were chosen, those that nothing read, and the pinned defaults."""
    lines = [line.strip() for line in text.split("\n")]
    pins = lines.index(PINS) if PINS in lines else len(lines)
    unread = lines.index(UNREAD) if UNREAD in lines else pins
    statements = parse(text, origin)
    spans = (0, unread), (unread, pins), (pins, len(lines))
    chosen, ignored, pinned = ([x for x in statements if a < x.location.line_num <= b] for a, b in spans)
    return chosen, ignored, pinned


def opaque_values(text: str) -> dict[str, str]:
    """The description of each value in a `config.gin` that gin could not write, by its setting's name."""
    return dict(re.findall(f"^{OPAQUE}(.*?) = (.*)$", text, re.MULTILINE))


def experiment_settings(path: Path) -> dict[str, str]:
    """What the runs of one experiment share: each setting of a `config.gin` that affects learning, but for the seed.

    The values are text, such as "(64, 64)" or "@Happo", with macros written out.
    """
    settings = _settings(read_text(path), str(path), written_out=True)
    return {name: value for name, value in settings.items() if not _names(name, "tf_marl.training.train.seed")}


def differences(before: str, after: str, origin: str) -> dict[str, tuple[str | None, str | None]]:
    """The two values of each setting of learning in which two texts of a `config.gin` differ."""
    old, new = (_settings(text, origin, written_out=False) for text in (before, after))
    return {name: (old.get(name), new.get(name)) for name in sorted({*old, *new}) if old.get(name) != new.get(name)}


def _settings(text: str, origin: str, written_out: bool) -> dict[str, str]:
    chosen, _, pins = stored_sections(text, origin)
    bindings = [statement for statement in (*pins, *chosen) if isinstance(statement, BindingStatement)]
    # `total_updates` follows from the steps.
    macros = {Macro(name_of(x)): x.value for x in bindings if not x.arg_name and x.selector != TOTAL_UPDATES}

    def leaf(value: Any) -> Any:
        return macros.get(value, value) if written_out and isinstance(value, Macro) else value

    settings = {name_of(x): repr(mapped(leaf, x.value)) for x in bindings if x.arg_name or not written_out}
    return {name: value for name, value in sorted((settings | opaque_values(text)).items()) if not is_incidental(name)}


def edited(text: str, dropped: Collection[int], added: Sequence[str]) -> str:
    """A `config.gin` without the statements on the lines `dropped`, and with lines `added` to those chosen.

    All else stays as it is, the comments on those lines too.
    """
    lines: list[str | None] = list(text.split("\n"))
    for number in dropped:
        line = lines[number - 1] or ""
        # A statement that the user has spread over several lines stays, and the added one overrides it.
        with contextlib.suppress(UsageError):
            parse(line, "")
            tokens = tokenize.generate_tokens(io.StringIO(line).readline)
            comments = (x.string for x in tokens if x.type == tokenize.COMMENT and not line.startswith(OPAQUE))
            lines[number - 1] = next(comments, None)
    kept = [line for line in lines if line is not None]
    end = next((number for number, line in enumerate(kept) if line.strip() in (UNREAD, PINS)), len(kept))
    end -= end > 0 and not kept[end - 1].strip()
    return "\n".join([*kept[:end], *added, *kept[end:]])


def _names(name: str, full_name: str) -> bool:
    return f".{full_name}".endswith(f".{name}")
