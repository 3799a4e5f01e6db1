"""What reaches the terminal."""

import atexit
import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

# Keras imports these if it can, for audio, pictures and tables. They take a third of TensorFlow's import.
_KERAS_EXTRAS = "scipy.signal", "matplotlib", "pandas", "sklearn"


def import_tensorflow_quietly() -> None:
    """Imports TensorFlow without its logs, unless the user has set `TF_CPP_MIN_LOG_LEVEL` to show them."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if "tensorflow" not in sys.modules and sys.stderr.isatty():
        print("Loading TensorFlow.", file=sys.stderr)
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        # Its libraries log while they load, before they read that level. A failed import still raises.
        with Path(os.devnull).open("wb") as nowhere, redirected(2, to=nowhere.fileno()), _hidden(_KERAS_EXTRAS):
            importlib.import_module("tensorflow")
            importlib.import_module("keras")
        for name in "tensorflow", "absl":
            logging.getLogger(name).setLevel(logging.ERROR)


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Makes the garbage collector run rarely in the block.

    Importing and tracing make millions of objects that stay. Looking through them takes a sixth of a short run.
    """
    before = gc.get_threshold()
    gc.set_threshold(200_000, *before[1:])
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextlib.contextmanager
def _hidden(modules: Sequence[str]) -> Iterator[None]:
    absent: dict[str, Any] = {name: None for name in modules if name not in sys.modules}
    sys.modules.update(absent)
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


@contextlib.contextmanager
def redirected(descriptor: int, to: int) -> Iterator[None]:
    saved = os.dup(descriptor)
    os.dup2(to, descriptor)
    try:
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Prints the library's news on stdout, and its warnings on stderr."""
    logger, news, warnings = logging.getLogger("tf_marl"), logging.StreamHandler(sys.stdout), logging.StreamHandler()
    news.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings.setLevel(logging.WARNING)
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [news, warnings], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
