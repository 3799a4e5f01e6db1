"""Reads the arrays of Python objects that `numpy.savez` writes for a table's text, dates and mixed columns.

NumPy pickles those. Here every class in the pickle is replaced by an inert stand-in, so a file never runs any code.
"""

import pickle
from typing import IO, Any

import numpy as np

_DATES = {"date", "datetime", "time", "timedelta", "timezone", "_unpickle_timestamp"}


class _Stored:
    """The arguments and the state that a pickle gives for an array or a dtype."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _scalar(dtype: _Stored, data: bytes) -> Any:
    name = str(dtype.arguments[0])
    return np.frombuffer(data, dtype.state[1] + name).item() if name[0] in "biufU" else data


def _label(*fields: Any) -> str:
    """Returns text that tells one date from another."""
    return repr([field for field in fields if not isinstance(field, _Stored)])


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package == "numpy" and name in ("_reconstruct", "ndarray", "dtype", "scalar"):
            return _scalar if name == "scalar" else _Stored
        if package in ("datetime", "pandas") and name in _DATES:
            return _label
        raise ValueError(f"it holds a {module}.{name}")


def read_objects(file: IO[bytes]) -> np.ndarray:
    """Returns an `.npy` file's array of objects as numbers, or else as text.

    Raises:
      ValueError: It holds anything but numbers, text and dates.
    """
    is_short = np.lib.format.read_magic(file) == (1, 0)
    shape, *_ = (np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0)(file)
    try:
        values = list(_InertUnpickler(file).load().state[-1])
    except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, TypeError) as error:
        raise ValueError(f"it cannot be read: {error}") from None
    if not all(isinstance(value, int | float | str | bytes | None) for value in values):
        raise ValueError("its entries are not single values")
    return np.array([np.nan if value is None else value for value in values]).reshape(shape)
