"""Checks that an allocation fits into memory before it is made."""

import contextlib
from pathlib import Path

import psutil

from tf_marl._errors import UsageError

_CGROUP = Path("/sys/fs/cgroup")
# The files of a container's limit, its use, and the statistics of that use, in cgroups 2 and 1.
_LIMITS = (
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)


def available_memory() -> int:
    """Returns the free bytes. Inside a container `psutil` alone would report the host's."""
    available = psutil.virtual_memory().available
    for names in _LIMITS:
        with contextlib.suppress(OSError, ValueError):  # There is no such file, or the limit is "max".
            limit, used, stats = ((_CGROUP / name).read_text("ascii") for name in names)
            cache = dict(line.split() for line in stats.splitlines()).get("inactive_file", 0)
            available = min(available, int(limit) - int(used) + int(cache))
    return max(available, 0)


def require_memory(what: str, count: int, each: int, unit: str) -> None:
    """Raises an error if `count` things of `each` bytes do not fit into memory."""
    if count * each > (available := available_memory()):
        raise UsageError(
            f"{what} of {count:,} {unit} needs {count * each / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB of memory "
            f"is available. At {each:,} bytes each, at most {available // each:,} {unit} fit."
        )
