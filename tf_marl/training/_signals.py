"""Ctrl-C and SIGTERM as requests to stop between iterations."""

import signal
import threading
from typing import Any, NoReturn, Self

_SIGNALS = signal.SIGINT, signal.SIGTERM


class StopRequest:
    """Holds back the first signal until the end of the block. A second one ends the block at once."""

    def __init__(self) -> None:
        self._signal: int | None = None
        self._handlers: dict[int, Any] = {}

    def has_come(self) -> bool:
        return self._signal is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._receive) for number in _SIGNALS}
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._signal is not None and failure is None:
            _raise_for(self._signal)

    def _receive(self, number: int, frame: object) -> None:
        if self._signal is not None:
            _raise_for(number)
        self._signal = number


def _raise_for(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
