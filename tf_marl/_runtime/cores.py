"""The cores that this process may use."""

import os

import psutil


def usable_cores() -> list[int]:
    """Returns the numbers of the cores that this process may run on. On macOS, which has no affinity, that is all."""
    process = psutil.Process()
    return list(process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(os.cpu_count() or 1))
