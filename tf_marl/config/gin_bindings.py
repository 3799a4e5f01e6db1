"""Puts configs in force, and remembers where each binding came from."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_marl._errors import require_choice
from tf_marl._migrations import configs as old_configs
from tf_marl._migrations.changes import FORMAT
from tf_marl._runtime import gin_state, gin_turns
from tf_marl._runtime.gin_state import Key
from tf_marl.config import gin_files, gin_names, lookup, manifest, named_code
from tf_marl.config.gin_files import PathLike, Reading
from tf_marl.config.lookup import Binding


@dataclasses.dataclass(frozen=True)
class _Block:
    """One `configured` block: its bindings, its shipped configs, and how to read it with other shipped configs."""

    bindings: dict[Key, Binding]
    shipped: dict[str, str]
    read: Callable[[Mapping[str, str]], Reading]


# Like gin's bindings, they belong to the process.
_BLOCKS: list[_Block] = []


@contextlib.contextmanager
def configured(*configs: PathLike, bindings: Sequence[str] = (), format: int = FORMAT) -> Iterator[None]:
    """Puts gin configs in force, as `tf-marl train` reads them, and afterwards restores gin to what it was.

    Gin's bindings belong to the process, so threads that enter such a block take turns.

    Args:
      *configs: Paths or shipped names. Later ones override earlier ones.
      bindings: Lines of gin, which override the files.
      format: With 1 or 2, the defaults and the shipped configs are those of version 0.1 or 0.2, and each later setting
        has the value that gives that version's behaviour. Build under it to restore a checkpoint of that version.
    """
    require_choice("format", format, range(1, FORMAT + 1))
    read = functools.partial(gin_files.read, configs, [bindings] if isinstance(bindings, str) else bindings)
    reading = read(old_configs.shipped_configs(format))
    with sandbox():
        for path in filter(manifest.is_config_of_run, map(Path, reading.stored)):
            stored = gin_files.read_stored(path)
            named_code.require_trust(path.parent, stored, stored.statements)
        defaults = lookup.bindings_of(gin_files.read([], [old_configs.old_defaults(format)]), lenient=False)
        made = {key: Binding(x.value, None) for key, x in defaults.items()} | _bindings_of(reading)
        gin_state.bind(lookup.values(made))
        _BLOCKS.append(_Block(made, reading.shipped, read))
        try:
            with gin_turns.shared_with_new_threads():
                yield
        finally:
            _BLOCKS.pop()


def _bindings_of(reading: Reading) -> dict[Key, Binding]:
    bindings = {}
    for key, binding in lookup.looked_up(reading).items():
        if binding.location in reading.pinned:
            is_default = binding.value == gin_names.default(key)
            binding = Binding(binding.value, None if is_default else binding.location, is_pinned=True)
        bindings[key] = binding._replace(displaced=None) if binding.displaced in reading.pinned else binding
    return bindings


@contextlib.contextmanager
def sandbox() -> Iterator[None]:
    """Registers the library's configurables, and afterwards restores gin's bindings."""
    with gin_state.sandbox():
        gin_names.register_all()
        yield


def as_configured() -> dict[Key, Binding]:
    """Returns what the enclosing `configured` blocks bound."""
    return {key: binding for block in _BLOCKS for key, binding in block.bindings.items()}


def as_configured_with(shipped: Mapping[str, str]) -> dict[Key, Any]:
    """Returns what they would have bound, had the shipped configs had these texts."""
    bindings: dict[Key, Binding] = {}
    for block in _BLOCKS:
        is_same = all(shipped.get(name, text) == text for name, text in block.shipped.items())
        bindings |= block.bindings if is_same else lookup.bindings_of(block.read(shipped), lenient=True)
    return lookup.values(bindings)


def shipped_texts() -> dict[str, str]:
    """Returns the text of each shipped config that those blocks read, by name."""
    return {name: text for block in _BLOCKS for name, text in block.shipped.items()}
