"""Reads and edits the text of a run's `config.gin`. Nothing is imported, looked up or bound here."""

import contextlib
import io
import re
import tokenize
from collections.abc import Collection, Sequence
from typing import Any

from gin.config_parser import BindingStatement

from tf_marl import __version__
from tf_marl._errors import UsageError
from tf_marl._migrations.changes import FORMAT
from tf_marl.config.gin_text import TOTAL_UPDATES, Reference, expanded, leaves, macro_values, name_of, parse

TITLE = (
    f"# Written by tf_marl {__version__}, format {FORMAT}. To repeat the run: tf-marl train config.gin --root_dir NEW"
)
UNREAD = "# Given, but read by nothing in this run."
PINS = "# The defaults that were in force."
OWN_NAMES = "# From your own code: "
FROM_PYTHON = "# Given from Python, and beyond gin: "
UNDESCRIBED = " <undescribed: "
CALLBACKS = "tf_marl.training.train.callbacks"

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
    "tf_marl.training.train.track",
    "tf_marl.training.train.workers",
)


def own_names(text: str) -> frozenset[str]:
    """Returns the names that mean the user's configurables in a `config.gin`. All others mean the library's."""
    return frozenset(x.strip() for line in re.findall(f"^{OWN_NAMES}(.*)$", text, re.M) for x in line.split(","))


def is_incidental(name: str) -> bool:
    """Returns whether the setting `name`, such as "Checkpointing.keep", has no effect on what is learned."""
    setting = name.rpartition("/")[2]
    return "." in setting and any(
        _names(x, full) for x in (setting, setting.rpartition(".")[0]) for full in _INCIDENTAL
    )


def stored_sections(text: str, origin: str) -> tuple[list[Any], list[Any], list[Any]]:
    """Splits a `config.gin` into the statements that were chosen, those that nothing read, and the defaults."""
    lines = [line.strip() for line in text.split("\n")]
    pins = lines.index(PINS) if PINS in lines else len(lines)
    unread = lines.index(UNREAD) if UNREAD in lines else pins
    statements = parse(text, origin)
    spans = (0, unread), (unread, pins), (pins, len(lines))
    chosen, ignored, pinned = ([x for x in statements if a < x.location.line_num <= b] for a, b in spans)
    return chosen, ignored, pinned


def python_values(text: str) -> dict[str, str]:
    """Returns the description of each value in a `config.gin` that gin could not write, by its setting's name."""
    return dict(re.findall(f"^{FROM_PYTHON}(.*?) = (.*)$", text, re.MULTILINE))


def shared_settings(text: str, origin: str) -> dict[str, str]:
    """Returns the settings of a `config.gin` that affect learning, but for the seed.

    The values are text, such as "(64, 64)" or "@Happo", with macros written out.
    """
    settings = _settings(text, origin, written_out=True)
    return {name: value for name, value in settings.items() if not _names(name, "tf_marl.training.train.seed")}


def differences(before: str, after: str, origin: str) -> dict[str, tuple[str | None, str | None]]:
    """Returns the two values of each setting of learning in which two texts of a `config.gin` differ."""
    old, new = (_settings(text, origin, written_out=False) for text in (before, after))
    callbacks = _callback_names(before, origin) | _callback_names(after, origin)
    names = [x for x in sorted({*old, *new}) if not (_names(x, CALLBACKS) or _selector_in(x) in callbacks)]
    return {name: (old.get(name), new.get(name)) for name in names if old.get(name) != new.get(name)}


def _callback_names(text: str, origin: str) -> set[str]:
    lists = [x.value for x in parse(text, origin) if isinstance(x, BindingStatement) and _names(name_of(x), CALLBACKS)]
    return {x.name.rpartition("/")[2] for x in leaves(lists) if isinstance(x, Reference)}


def _selector_in(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def _settings(text: str, origin: str, written_out: bool) -> dict[str, str]:
    chosen, _, pins = stored_sections(text, origin)
    bindings = [statement for statement in (*pins, *chosen) if isinstance(statement, BindingStatement)]
    macros = macro_values(bindings) if written_out else {}
    macros.pop(TOTAL_UPDATES, None)  # It follows from the steps.
    settings = {name_of(x): repr(expanded(x.value, macros)) for x in bindings if x.arg_name or not written_out}
    return {name: value for name, value in sorted((settings | python_values(text)).items()) if not is_incidental(name)}


def edited(text: str, dropped: Collection[int], added: Sequence[str]) -> str:
    """Removes the statements on the lines `dropped` from a `config.gin`, and adds lines to those chosen.

    All else stays as it is, the comments on those lines too.
    """
    lines: list[str | None] = list(text.split("\n"))
    for number in dropped:
        line = lines[number - 1] or ""
        # A statement that the user has spread over several lines stays, and the added one overrides it.
        with contextlib.suppress(UsageError):
            parse(line, "")
            tokens = tokenize.generate_tokens(io.StringIO(line).readline)
            comments = (x.string for x in tokens if x.type == tokenize.COMMENT and not line.startswith(FROM_PYTHON))
            lines[number - 1] = next(comments, None)
    kept = [line for line in lines if line is not None]
    end = next((number for number, line in enumerate(kept) if line.strip() in (UNREAD, PINS)), len(kept))
    end -= end > 0 and not kept[end - 1].strip()
    return "\n".join([*kept[:end], *added, *kept[end:]])


def _names(name: str, full_name: str) -> bool:
    return f".{full_name}".endswith(f".{name}")
