"""A run's settings as they may leave the machine: without paths, and without text that could be a secret."""

import math
import re
from typing import Any

from gin.config_parser import BindingStatement

from tf_marl._errors import UsageError
from tf_marl.config import gin_names, gin_text, stored_text

HIDDEN = "<hidden>"

# Of these nothing is sent, not even keys or numbers.
_PRIVATE = (
    *("Adapter.arguments", "PeriodicEvaluation.arguments", "RayDriver.actor_options"),
    *("train.data", "train.init_from"),
)
_WORD = re.compile(r"-?\w+")
# MODULE:CALLABLE, or a Gymnasium id.
_ENVIRONMENT = re.compile(r"([\w.]+(?<!\.py):)?([\w.]+(?<!\.py)|([\w-]+/)?[\w.-]+-v\d+)")


def redacted_settings(config: str) -> dict[str, Any]:
    """Returns each setting in the text of a `config.gin` that the run read, as a number, a flag, `None` or text.

    Text is hidden unless it is known to be harmless: the name of an environment, or a single word given to the
    library's own code, such as "relu".
    """
    chosen, _, pins = stored_text.stored_sections(config, "config.gin")
    bindings = [x for x in (*pins, *chosen) if isinstance(x, BindingStatement)]
    macros = gin_text.macro_values(bindings)
    own_names, settings = stored_text.own_names(config), {}
    for binding in (x for x in bindings if x.arg_name):
        name = gin_text.name_of(binding)
        is_library = binding.selector not in own_names and _is_library(binding.selector)
        harmless = (_ENVIRONMENT if gin_text.bare_name(name) == "train.env" else _WORD) if is_library else None
        value = _redacted(gin_text.expanded(binding.value, macros), harmless)
        is_plain = isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value))
        settings[name] = value if is_plain else repr(value)
    settings |= {name: _without_text(description) for name, description in stored_text.python_values(config).items()}
    private = [name for name, x in settings.items() if gin_text.bare_name(name) in _PRIVATE and x is not None]
    return dict(sorted((settings | dict.fromkeys(private, HIDDEN)).items()))


def _redacted(value: Any, harmless: re.Pattern[str] | None) -> Any:
    """Returns `value` with only the text that matches `harmless`."""
    if isinstance(value, dict):  # It becomes a list of pairs if several of its keys are hidden.
        pairs = [(_redacted(key, harmless), _redacted(x, harmless)) for key, x in value.items()]
        return dict(pairs) if len({repr(key) for key, _ in pairs}) == len(pairs) else pairs
    if isinstance(value, list | tuple):
        return type(value)(_redacted(x, harmless) for x in value)
    is_harmless = isinstance(value, str) and harmless and harmless.fullmatch(value)
    return HIDDEN if isinstance(value, str | bytes) and not is_harmless else value


def _without_text(description: str) -> str:
    """Cuts the description of a value from Python at its first text, and drops checksums, which a guess can match."""
    start, *rest = re.split("['\"]", description, maxsplit=1)
    return re.sub(r"#[0-9a-f]*", "", start) + HIDDEN * bool(rest)


def _is_library(selector: str) -> bool:
    try:
        return gin_names.is_ours(gin_names.selector(selector, "either"))
    except UsageError:
        return False
