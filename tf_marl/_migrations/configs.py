"""Rewrites the gin text of an earlier format as that of the present one."""

import ast
import contextlib
import functools
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from tf_marl._migrations import changes
from tf_marl._migrations.changes import FORMAT
from tf_marl._migrations.descriptions import marked

_TITLE = re.compile(r"# Written by tf_marl (?P<version>\S+?)(, format (?P<format>\d+))?\. To repeat the run")
_BINDING = re.compile(r"(?P<scope>(\w+/)*)(?P<selector>[\w.]+)\.(?P<parameter>\w+)\s*=(?P<value>.*)")
_TEXT_OR_COMMENT = re.compile(r"""'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|#.*""")
_DESCRIPTION = re.compile(r"^(# Given from Python, and beyond gin: .*? = )(.*)$", re.MULTILINE)
# Headings of a `config.gin` in format 3.
_DEFAULTS, _OWN_NAMES = "# The defaults that were in force.", "# From your own code: "


def format_of(text: str) -> int | None:
    """Returns the format that the title of a run's `config.gin` gives, or `None` for any other gin text."""
    title = _TITLE.match(text)
    return int(title["format"] or 1) if title else None


def migrated(text: str, untitled: int = FORMAT) -> str:
    """Returns a run's `config.gin` in the present format. `untitled` is its format if it has lost its title."""
    if (format := format_of(text) or untitled) >= FORMAT:
        return text
    own = _own_names(text)
    lines = list(_with_replaced_settings(text, format, own))
    bindings = [x for x in map(_BINDING.match, lines) if x and not x["scope"]]
    added = [
        f"{name} = {value!r}" for name, value in _old_values(format) if not any(_sets(x, name, own) for x in bindings)
    ]
    lines += [] if _DEFAULTS in text else [_DEFAULTS]
    lines += [*added, *(["", _OWN_NAMES + ", ".join(own)] if own else [])]
    text = _DESCRIPTION.sub(lambda x: x[1] + marked(x[2]), "\n".join(lines) + "\n")
    version = title["version"] if (title := _TITLE.match(text)) else "0"
    rest = text[title.end() :] if title else f"\n{text}"
    return f"# Written by tf_marl {version}, format {FORMAT}. To repeat the run{rest}"


def old_defaults(format: int) -> str:
    """Returns the bindings under which the present code behaves as that of `format` did."""
    return "\n".join(f"{name} = {value!r}" for name, value in _old_values(format))


def shipped_configs(format: int) -> dict[str, str]:
    """Returns the configs that were shipped with an earlier format, by name, in the present format's settings."""
    texts: dict[str, str] = {}
    for number in range(2, format - 1, -1):
        texts |= _snapshot(number)["configs"]
    return {name: "\n".join(_with_replaced_settings(text, format, ())) for name, text in texts.items()}


def _old_values(format: int) -> list[tuple[str, Any]]:
    return sorted({name: x for step in changes.since(format)[::-1] for name, x in step.old_values.items()}.items())


def _with_replaced_settings(text: str, format: int, own: Collection[str]) -> Iterator[str]:
    lines = text.rstrip().split("\n")
    for step in changes.since(format):
        lines = [new for line in lines for new in _replaced(line, step, own)]
    yield from lines


def _replaced(line: str, step: changes.Changes, own: Collection[str]) -> list[str]:
    if binding := _BINDING.match(line):
        for old, new in step.replaced.items():
            if not _sets(binding, old, own):
                continue
            if new is None:
                return []
            # A value that is no literal stays, and is then reported as that of an unknown parameter.
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                values = new(ast.literal_eval(binding["value"].strip()))
                return [f"{binding['scope']}{name} = {value!r}" for name, value in values.items()]
    return [line]


def _sets(binding: re.Match[str], setting: str, own: Collection[str]) -> bool:
    return binding["selector"] not in own and f".{setting}".endswith(f".{binding['selector']}.{binding['parameter']}")


def _own_names(text: str) -> list[str]:
    """Returns the names that meant the user's code. Format 2 wrote the library's in full, if format 1 lacked them."""
    lines = [_TEXT_OR_COMMENT.sub("", line) for line in text.split("\n")]
    names = {x["selector"] for x in map(_BINDING.match, lines) if x}
    names |= set(re.findall(r"@(?:\w+/)*([\w.]+)", "\n".join(lines)))
    library = [f".{selector}" for selector in _snapshot(1)["configurables"].split()]
    return sorted(x for x in names if not (x.startswith("tf_marl.") or any(full.endswith(f".{x}") for full in library)))


@functools.cache
def _snapshot(format: int) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"format_{format}.toml").read_text("utf-8"))
