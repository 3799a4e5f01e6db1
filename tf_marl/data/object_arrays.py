"""Reads the arrays of Python objects that `numpy.savez` writes for a table's text, dates and mixed columns.

NumPy pickles those, and nothing here unpickles them. `pickletools` lists a pickle's instructions, and the few that such
an array needs are followed on plain data. A call is only noted, so a file cannot import or run anything.
"""

import dataclasses
import datetime
import pickletools
import re
from typing import Any

import numpy as np

from tf_marl._runtime.memory import require_memory

_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"}
_TEXTS = {"BINUNICODE", "SHORT_BINUNICODE", "BINBYTES", "SHORT_BINBYTES"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_TIMESTAMP_UNITS = {7: "s", 8: "ms", 9: "us", 10: "ns"}
_LONGEST_TEXT = 1000
_BYTES_PER_INSTRUCTION = 150  # No instruction keeps more, apart from its own text.
_FIRST_CHECK = 2**16


@dataclasses.dataclass(slots=True, eq=False)
class _Object:
    """A name in a pickle, or what calling it with `arguments` and setting its `state` would give."""

    name: str
    arguments: Any = None
    state: Any = None


def read_objects(pickled: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a pickled array as numbers or dates. One that holds text stays an array of objects.

    Raises:
      ValueError: It holds anything else, or is damaged.
    """
    try:
        entries = _parsed(pickled).state[-1]
        if not isinstance(entries, list):
            raise TypeError
        # Each is read once, however often the pickle refers to it.
        by_id = {key: _value(entry) for key, entry in {id(entry): entry for entry in entries}.items()}
        values = [by_id[id(entry)] for entry in entries]
        kinds = {type(value) for value in by_id.values() if value is not None}
        if kinds <= {bool, int, float}:
            return np.array([np.nan if value is None else value for value in values]).reshape(shape)
        return np.array(values, kinds.pop() if kinds in ({np.datetime64}, {np.timedelta64}) else object).reshape(shape)
    except (AttributeError, LookupError, OverflowError, TypeError):
        raise ValueError("it is damaged") from None


def _parsed(pickled: bytes) -> Any:
    """Returns what a pickle describes. Its parts may nest without end, so none is ever hashed, compared or printed."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def popped(start: int) -> list[Any]:
        top, stack[start:] = stack[start:], []
        return top

    for count, (instruction, argument, _) in enumerate(pickletools.genops(pickled)):
        if count >= _FIRST_CHECK and count.bit_count() == 1:  # There must be room for as many again.
            require_memory("A column of Python objects, with a size", count, _BYTES_PER_INSTRUCTION, "parts")
        match instruction.name, argument:
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT", _:
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET", int(index):
                stack.append(memo[index])
            case name, str(text) | bytes(text) if name in _TEXTS:
                if len(text) > _LONGEST_TEXT:
                    raise ValueError(f"it holds a text of over {_LONGEST_TEXT:,} characters")
                stack.append(text)
            case name, _ if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            case name, _ if name == "TUPLE" or name in _TUPLE_SIZES:
                stack.append(tuple(popped(marks.pop() if name == "TUPLE" else -_TUPLE_SIZES[name])))
            case "MARK", _:
                marks.append(len(stack))
            case "EMPTY_LIST", _:
                stack.append([])
            case "APPEND" | "APPENDS" as name, _:
                items = popped(marks.pop() if name == "APPENDS" else -1)
                stack[-1].extend(items)
            case "GLOBAL", str(path):
                stack.append(_Object(path.rpartition(" ")[2]))
            case "STACK_GLOBAL", _ if isinstance(stack[-1], str):
                stack.append(_Object(popped(-2)[1]))
            case "REDUCE", _:
                function, arguments = popped(-2)
                stack.append(_Object(function.name, arguments))
            case "BUILD", _:
                state = stack.pop()
                stack[-1].state = state
            case "PROTO" | "FRAME" | "STOP", _:
                pass
            case _:
                raise ValueError("its entries are not numbers, text or dates")
    return stack.pop()


def _value(entry: Any) -> Any:
    match entry:
        case int() | float() | str() | bytes() | None:
            return entry
        case _Object("NA" | "_nat_unpickle" | "__nat_unpickle"):
            return None
        case _Object("scalar", (_Object("dtype", (str(code), *_), (_, "<" | ">" | "|" as order, *_)), bytes(data))):
            if re.fullmatch(r"[biuf][1248]|U\d{1,3}", code):
                return np.frombuffer(data, order + code).item()
        case _Object("_unpickle_timestamp", (int(count), _, _, *unit)) if all(isinstance(x, int) for x in unit):
            return np.datetime64(count, _TIMESTAMP_UNITS[unit[0]] if unit else "ns")  # type: ignore[call-overload]
        case _Object("date" | "datetime", (bytes(data), *_)):
            day = datetime.date(int.from_bytes(data[:2]), data[2] & 127, data[3])
            return np.datetime64(day) + _time_of_day(data[4:])
        case _Object("time", (bytes(data), *_)):
            return _time_of_day(data)
        case _Object("timedelta", (int(days), int(seconds), int(microseconds))):
            return np.timedelta64(datetime.timedelta(days, seconds, microseconds))
    raise ValueError("its entries are not numbers, text or dates")


def _time_of_day(data: bytes) -> np.timedelta64:
    """Reads the bytes of a pickled `datetime.time`. The hour's top bit only marks an hour that the clock repeats."""
    hour, minute, second = data[:3] or bytes(3)
    return np.timedelta64((((hour & 127) * 60 + minute) * 60 + second) * 10**6 + int.from_bytes(data[3:6]), "us")
