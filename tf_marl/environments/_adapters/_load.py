"""From a callable to a batched environment."""

import dataclasses
import functools
from typing import Any, cast

from tf_marl import environments
from tf_marl._errors import UsageError, require_choice, require_count
from tf_marl.environments._environment import Environment, PythonEnvironment

from ._adapted import Adapted
from ._host import Host
from ._layout import unified
from ._options import Adapter
from ._source import MakeEnv, Source
from ._workers import Workers

MAX_WORKERS = 1024


def load(make_env: MakeEnv, batch_size: int = 1, workers: int = 0, **options: Any) -> Environment:
    """Copies of any environment that `--env` takes.

    Args:
      make_env: A callable, or its name as "module:callable". It returns a PettingZoo environment, a Gymnasium
        environment or vector environment, a native one, or a dict from task names to such callables.
      batch_size: The number of copies. It is rounded up to whole vector environments, and to an equal block for each
        task, so read `batch_size` from the result.
      workers: How many processes step the copies, or 0 for this one. Native environments need none.
      **options: Any of `Adapter`'s settings.
    """
    return _load(make_env, batch_size, workers, options)


def from_pettingzoo(make_env: MakeEnv, batch_size: int = 1, workers: int = 0, **options: Any) -> PythonEnvironment:
    """`load` for a PettingZoo parallel environment, or an AEC one that PettingZoo can convert."""
    return cast(PythonEnvironment, _load(make_env, batch_size, workers, options, only="PettingZoo"))


def from_gymnasium(make_env: MakeEnv, batch_size: int = 1, workers: int = 0, **options: Any) -> PythonEnvironment:
    """`load` for a Gymnasium environment: with one agent, with a tuple of agents, or a vector of copies."""
    return cast(PythonEnvironment, _load(make_env, batch_size, workers, options, only="Gymnasium"))


def _load(make_env: MakeEnv, batch_size: int, workers: int, options: dict[str, Any], only: str = "") -> Environment:
    require_count(batch_size=batch_size)
    require_count(0, workers=workers)
    if workers > MAX_WORKERS:
        raise UsageError(f"`workers` must be at most {MAX_WORKERS}, got {workers}.")
    for name in options:
        require_choice("option", name, [field.name for field in dataclasses.fields(Adapter)])
    source = Source(make_env, Adapter(**options))
    host: Host | Workers
    if workers:
        host = Workers(make_env, source.adapter, workers, at_least=batch_size)
        memory: Any = host.memory
    else:
        memory = functools.cache(bytearray)
        host = Host(source, memory)
    try:
        layouts = host.survey()
        libraries = {task: layout.library if layout else "native" for task, layout in layouts.items()}
        if only and (others := sorted(set(libraries.values()) - {only})):
            raise UsageError(f"Expected a {only} environment, got a {others[0]} one. `load` takes any kind.")
        python = {task: layout for task, layout in layouts.items() if layout}
        if python and len(python) < len(layouts):
            raise UsageError(f"Tasks must be all native or all in Python, got {libraries}.")
        if python:
            return Adapted(host, memory, unified(python), batch_size)
    except BaseException:
        host.close()
        raise
    host.close()
    native: dict[Any, Any] = dict(source.first_copies())
    if None in native:
        return native[None].with_batch_size(batch_size)
    return environments.TaskSet(native, -(-batch_size // len(native)) * len(native))
