"""What reaches the terminal."""

import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def import_tensorflow_quietly() -> None:
    """Users who set `TF_CPP_MIN_LOG_LEVEL` themselves get TensorFlow's logs."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
        # Its libraries log while they load, before they read that level. A failed import still raises.
        with Path(os.devnull).open("wb") as nowhere, redirected(2, to=nowhere.fileno()):
            importlib.import_module("tensorflow")
        for name in "tensorflow", "absl":
            logging.getLogger(name).setLevel(logging.ERROR)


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
