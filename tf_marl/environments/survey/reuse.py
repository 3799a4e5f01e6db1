"""Remembers surveys, so that all the loads of an environment within a run agree."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import NamedTuple

import gin

from tf_marl.environments._options import Adapter
from tf_marl.environments.making.factory import MakeEnv
from tf_marl.environments.survey.layout import Layout


class Survey(NamedTuple):
    """The layout of each task, and the function that has received their notes."""

    layouts: dict[str | None, Layout | None]
    on_note: Callable[[str, str], None]


_KNOWN = contextvars.ContextVar[list[tuple[MakeEnv, str, Survey]] | None]("surveys", default=None)


@contextlib.contextmanager
def surveying_once() -> Iterator[None]:
    """Makes later loads of an environment in the block reuse the first's survey, and so take no steps."""
    token = _KNOWN.set([])
    try:
        yield
    finally:
        _KNOWN.reset(token)


def remembered(make_env: MakeEnv, adapter: Adapter, survey: Callable[[], Survey]) -> Survey:
    """Returns the result of `survey`, or an earlier one for the same callable and settings."""
    if (known := _KNOWN.get()) is None:
        return survey()
    settings = f"{adapter!r} {gin.current_scope()}"
    for other, other_settings, found in known:
        if other_settings == settings and other == make_env:
            return found
    known.append((make_env, settings, found := survey()))
    return found
