"""Format 2's descriptions of values from Python, which gave names and `repr`s, but no code and no contents."""

import dataclasses
import functools
import re
from typing import Any

from tf_marl._migrations import changes

_MARK, _INCOMPLETE = "by name only: ", " <undescribed: its contents>"


def marked(description: str) -> str:
    """Converts a format 2 description to the present format. One with an object or a lambda is marked incomplete."""
    return _MARK + description + _INCOMPLETE * ("<" in description)


def describes(stored: str, value: Any) -> bool:
    """Returns whether `stored` is such a description, and fits `value`."""
    if not stored.startswith(_MARK):
        return False
    stored = stored.removeprefix(_MARK).removesuffix(_INCOMPLETE)
    return _comparable(stored) == _comparable(_description(value, stored))


def _description(value: Any, stored: str) -> str:
    if isinstance(value, functools.partial):
        arguments = [_description(x, stored) for x in (value.func, *value.args)]
        arguments += [f"{name}={_description(x, stored)}" for name, x in sorted(value.keywords.items())]
        return f"partial({', '.join(arguments)})"
    return getattr(value, "__qualname__", None) or _repr(value, stored)


def _repr(value: Any, stored: str) -> str:
    """Returns the `repr`, without the fields that a dataclass has gained since `stored` was written."""
    if not (dataclasses.is_dataclass(value) and repr(value).startswith(f"{type(value).__qualname__}(")):
        return repr(value)
    own = stored.partition(f"{type(value).__qualname__}(")[2]
    names = [x.name for x in dataclasses.fields(value) if x.repr and re.search(rf"\b{x.name}=", own)]
    return f"{type(value).__qualname__}({', '.join(f'{x}={_repr(getattr(value, x), own)}' for x in names)})"


def _comparable(description: str) -> str:
    """Leaves out addresses, the library's modules, which have moved, and the fields that are gone."""
    gone = "|".join(name.rpartition(".")[2] for step in changes.since(2) for name in step.replaced)
    return " ".join(re.sub(rf" at 0x[0-9a-f]+|\btf_marl(\.\w+)*\.|, ({gone})=[\w.]+", "", description).split())
