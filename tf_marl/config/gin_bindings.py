"""Putting configs in force, and remembering where each binding came from."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tf_marl._errors import require_choice
from tf_marl._migrations import history
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import Key
from tf_marl.config import gin_files, gin_names
from tf_marl.config.gin_files import PathLike, Reading
from tf_marl.config.gin_text import parse
from tf_marl.config.lookup import Binding, looked_up, values


@dataclasses.dataclass(frozen=True)
class _Block:
    """One `configured` block: what it bound, and how to read its configs again under another format."""

    bindings: dict[Key, Binding]
    read: Callable[[int], Reading]


_BLOCKS: contextvars.ContextVar[tuple[_Block, ...]] = contextvars.ContextVar("blocks", default=())


@contextlib.contextmanager
def configured(*configs: PathLike, bindings: Sequence[str] = (), format: int = history.FORMAT) -> Iterator[None]:
    """Puts gin configs in force, as `tf-marl train` reads them, and afterwards restores gin to what it was.

    Args:
      *configs: Paths or shipped names. Later ones override earlier ones.
      bindings: Lines of gin, which override the files.
      format: With 1, the defaults and the shipped configs are those of version 0.1, and each later setting has the
        value that gives that version's behaviour. Build under it to restore a checkpoint of that version.
    """
    require_choice("format", format, range(1, history.FORMAT + 1))
    read = functools.partial(gin_files.read, configs, [bindings] if isinstance(bindings, str) else bindings)
    reading = read(format)
    with sandbox():
        block = _Block(_bindings_of(reading), read)
        gin_state.bind(values(block.bindings))
        token = _BLOCKS.set((*_BLOCKS.get(), block))
        try:
            yield
        finally:
            _BLOCKS.reset(token)


def _bindings_of(reading: Reading) -> dict[Key, Binding]:
    former = former_defaults(reading.format)
    bindings = {key: Binding(value, None) for key, value in former.items()}
    for key, binding in looked_up(reading.statements, was_accepted=reading.format == 1).items():
        if binding.location in reading.pinned and binding.value == former.get(key, gin_names.default(key)):
            binding = Binding(binding.value, None)
        bindings[key] = binding._replace(displaced=None) if binding.displaced in reading.pinned else binding
    return bindings


@contextlib.contextmanager
def sandbox() -> Iterator[None]:
    """Registers the library's configurables, and afterwards restores gin's bindings."""
    with gin_state.sandbox():
        gin_names.register_all()
        yield


def former_defaults(format: int) -> dict[Key, Any]:
    """The bindings under which today's code behaves as it did in `format`."""
    if format == history.FORMAT:
        return {}
    defaults = {Key("", x.selector, x.arg_name): x.value for x in parse(history.format_1_defaults(), "")}
    changed = {key: value for key, value in defaults.items() if value != gin_names.default(key)}
    for name, settings in history.FORMAT_1.items():
        scope, _, selector = name.rpartition("/")
        changed |= {Key(scope, selector, parameter): value for parameter, value in settings.items()}
    return changed


def as_configured() -> dict[Key, Binding]:
    """What the enclosing `configured` blocks bound."""
    return {key: binding for block in _BLOCKS.get() for key, binding in block.bindings.items()}


def as_configured_in(format: int) -> dict[Key, Any]:
    """What they would have bound, with the configs that were shipped in `format`."""
    readings = [looked_up(block.read(format).statements, was_accepted=True) for block in _BLOCKS.get()]
    return {key: binding.value for bindings in readings for key, binding in bindings.items()}
