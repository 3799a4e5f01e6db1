"""What format 1 had, so that its runs keep their meaning and its users keep their names."""

import functools
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

Configurable = TypeVar("Configurable")

FORMAT = 2

# By the configurable's full gin name, and then by parameter.
FORMAT_1: dict[str, dict[str, Any]] = {}


def in_format_1(name: str, /, **values: Any) -> Callable[[Configurable], Configurable]:
    """Marks the configurable `name`, whose settings `values` did not exist in format 1, with what they amounted to.

    The mark's module must be imported by one of the package's public names.
    """

    def mark(configurable: Configurable) -> Configurable:
        FORMAT_1.setdefault(name, {}).update(values)
        return configurable

    return mark


def format_1_defaults() -> str:
    """The defaults that format 1 had, as gin."""
    return _format_1()["defaults"]


def format_1_configs() -> dict[str, str]:
    """The text of each config that was shipped with format 1, by name."""
    return _format_1()["configs"]


def is_added(selector: str) -> bool:
    """Whether this library registers the configurable, and did not in format 1."""
    return is_ours(selector) and selector not in _format_1()["configurables"].split()


def is_ours(selector: str) -> bool:
    """Whether this library, or gin itself, registers the configurable."""
    return selector.startswith(("tf_marl.", "keras.", "gin."))


@functools.cache
def _format_1() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("format_1.toml").read_text("utf-8"))
