"""Turns a callable into a batched environment."""

import dataclasses
import functools
import logging
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, cast

from tf_marl import environments
from tf_marl._errors import UsageError, require_choice, require_count
from tf_marl.environments._environment import Environment, NativeEnvironment, PythonEnvironment
from tf_marl.environments._options import Adapter
from tf_marl.environments.batching.adapted import Adapted
from tf_marl.environments.batching.copies import LocalCopies
from tf_marl.environments.batching.sharing import Simulators
from tf_marl.environments.batching.side_by_side import SideBySide
from tf_marl.environments.batching.workers import Workers
from tf_marl.environments.making.factory import Factory, MakeEnv
from tf_marl.environments.native.info import Reduced
from tf_marl.environments.survey.layout import unified
from tf_marl.environments.survey.reuse import Survey, remembered

MAX_WORKERS = 1024
_FOR_ANY_ENVIRONMENT = "arguments", "render", "timeout", "strict", "costs"
# Stored runs bind these whatever their environment, so that they have no effect is not worth a warning.
_WAYS_OF_READING = "seed_each_episode", "infer_readings", "search_masks", "track_absences", "track_rejoining"
_LOG = logging.getLogger("tf_marl")


def load(
    make_env: MakeEnv, batch_size: int = 1, workers: int = 0, *, _random_steps: int = 0, **options: Any
) -> Environment:
    """Makes copies of any environment that `--env` takes. What it returns and nothing uses is logged as a warning.

    Args:
      make_env: A callable, its name as "module:callable" or "path/to/file.py:callable", a Gymnasium id, or one of
        OpenSpiel's games as "open_spiel:leduc_poker". The callable returns a PettingZoo environment, a Gymnasium
        environment or vector environment, a `PyEnvironment`, a `PythonEnvironment`, a native one, or a dict from task
        names to such callables.
      batch_size: The number of copies. It is rounded up to whole vector environments, and to an equal block for each
        task, so read `batch_size` from the result.
      workers: How many processes step the copies, or 0 for this one. Native environments need none.
      **options: Any of `Adapter`'s settings.
    """
    return load_with_notes(_logging(), make_env, batch_size, workers, options, random_steps=_random_steps)


def from_pettingzoo(make_env: MakeEnv, batch_size: int = 1, workers: int = 0, **options: Any) -> PythonEnvironment:
    """Loads a PettingZoo parallel environment, or an AEC one, as `load` does."""
    return cast(
        PythonEnvironment, load_with_notes(_logging(), make_env, batch_size, workers, options, only="PettingZoo")
    )


def from_gymnasium(make_env: MakeEnv, batch_size: int = 1, workers: int = 0, **options: Any) -> PythonEnvironment:
    """Loads a Gymnasium environment as `load` does: with one agent, a tuple of agents, or a vector of copies."""
    return cast(
        PythonEnvironment, load_with_notes(_logging(), make_env, batch_size, workers, options, only="Gymnasium")
    )


def _logging() -> Callable[[str, str], None]:
    logged: set[str] = set()

    def on_note(kind: str, text: str) -> None:
        if kind not in logged:
            logged.add(kind)
            _LOG.warning("Warning: %s", text)

    return on_note


def load_with_notes(
    on_note: Callable[[str, str], None],
    make_env: MakeEnv,
    batch_size: int,
    workers: int,
    options: dict[str, Any],
    only: str = "",
    random_steps: int = 0,
) -> Environment:
    """Loads as `load` does, and gives `on_note` the kind and the text of each note, now or during play."""
    require_count(batch_size=batch_size)
    require_count(0, workers=workers)
    if workers > MAX_WORKERS:
        raise UsageError(f"`workers` must be at most {MAX_WORKERS}, got {workers}.")
    if workers and os.name != "posix":
        raise UsageError("Worker processes need a POSIX system, such as Linux, macOS or WSL. Set `workers` to 0.")
    for name in options:
        require_choice("option", name, [field.name for field in dataclasses.fields(Adapter)])
    factory = Factory(make_env, Adapter(**options))
    copies: LocalCopies | Workers
    if workers:
        copies = Workers(make_env, factory.adapter, workers, at_least=batch_size)
        memory: Any = copies.memory
    else:
        memory = functools.cache(bytearray)
        copies = LocalCopies(factory, memory)
    try:
        layouts, on_note = remembered(make_env, factory.adapter, lambda: Survey(copies.survey(random_steps), on_note))
        libraries = {task: layout.library if layout else "native" for task, layout in layouts.items()}
        if only and (others := sorted(set(libraries.values()) - {only})):
            raise UsageError(f"Expected a {only} environment, got a {others[0]} one. `load` takes any kind.")
        python = {task: layout for task, layout in layouts.items() if layout}
        if python and len(python) < len(layouts):
            raise UsageError(f"Tasks must be all native or all in Python, got {libraries}.")
        if python:
            return Adapted(copies, memory, unified(python), batch_size, on_note, factory.adapter)
    except BaseException:
        copies.close()
        raise
    copies.close()
    env = _unadapted(factory, list(layouts), batch_size, workers, on_note)
    env._strict = factory.adapter.strict
    return env


def _unadapted(
    factory: Factory, tasks: list[str | None], batch_size: int, workers: int, on_note: Callable[[str, str], None]
) -> Environment:
    """Makes the environments that have this library's own interfaces."""
    block, adapter = -(-batch_size // len(tasks)), factory.adapter
    made: dict[Any, Any] = {task: factory.make(task) for task in tasks}
    native = [isinstance(env, NativeEnvironment) for env in made.values()]
    if any(native) and not all(native):
        raise UsageError("Tasks must be all native or all in Python.")
    changed = [x.name for x in dataclasses.fields(Adapter) if getattr(adapter, x.name) != x.default]
    # The numbers that a PythonEnvironment gives at an episode's end count as its sums.
    takes_info = all(native) or adapter.info == {"*": "sum"}
    used = (*_FOR_ANY_ENVIRONMENT, "info") if takes_info else _FOR_ANY_ENVIRONMENT
    for name in [name for name in changed if name not in (*used, *_WAYS_OF_READING)]:
        on_note(name, f"`Adapter.{name}` has no effect, since the environment needs no adapter.")
    if workers and not all(native):
        on_note("workers", "`workers` has no effect, since a PythonEnvironment steps its own copies.")
    if not all(native):
        for env in made.values():
            env.close()
        return _in_python(factory, tasks, block)
    env = made[None].with_batch_size(batch_size) if None in made else environments.TaskSet(made, block * len(made))
    return env if adapter.info is True and not adapter.costs else Reduced(env, adapter._reductions, adapter.costs)


def _in_python(factory: Factory, tasks: list[str | None], block: int) -> PythonEnvironment:
    """Makes at least `block` copies of each task, from as many objects as that takes."""
    parts: Mapping[str | None, list[Any]] = {task: [factory.make(task, block)] for task in tasks}
    unit, simulators = math.lcm(*(own[0].batch_size for own in parts.values())), Simulators()
    for task, own in parts.items():
        own += [factory.make(task, block) for _ in range(-(-block // unit) * unit // own[0].batch_size - 1)]
        for part in own:
            simulators.claim(part)
    costs = factory.adapter.costs
    return parts[None][0] if None in parts and len(parts[None]) == 1 and not costs else SideBySide(parts, costs)
