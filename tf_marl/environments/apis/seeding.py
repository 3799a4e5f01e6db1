"""Describes how an environment must be seeded, and finds the random generators that it holds."""

import collections
import random
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_NOT_SEARCHED = type, types.ModuleType, types.FunctionType, gymnasium.Space
_DEEPEST, _MOST_PARTS, _MOST_ITEMS = 4, 5000, 256


class Seeding(NamedTuple):
    """What an environment needs beyond Gymnasium's advice, which is one seed and then `reset()` without one.

    Attributes:
      each_episode: Every `reset` needs a seed, since one without takes fresh entropy or fails.
      own_generators: It holds generators that its seed does not reach, so they are seeded directly.
      sequential: An episode depends on those before it, as when each is the next day of a table.
      rewinds: A seed starts that sequence again. Otherwise only a new environment does.
      skippable: `reset` alone moves that sequence on, with no steps in between.
    """

    each_episode: bool = False
    own_generators: bool = False
    sequential: bool = False
    rewinds: bool = True
    skippable: bool = True


def parts(env: Any) -> Iterator[tuple[str, Any]]:
    """Yields the path and the value of the attributes of `env`, of what it wraps, and of the objects that they hold."""
    pending, seen = collections.deque([("", env, 0)]), {id(env)}
    while pending and len(seen) < _MOST_PARTS:
        path, holder, depth = pending.popleft()
        if isinstance(holder, list | tuple):
            members: Any = enumerate(holder[:_MOST_ITEMS])
        else:
            named = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
            members = list(named.items())[:_MOST_ITEMS] if isinstance(named, Mapping) else ()
        for name, value in members:
            own = f"{path}/{name if isinstance(name, str | int) else ''}"
            yield own, value
            is_holder = isinstance(value, list | tuple | dict) or type(value).__dictoffset__ != 0
            if is_holder and depth < _DEEPEST and id(value) not in seen and not isinstance(value, _NOT_SEARCHED):
                seen.add(id(value))
                pending.append((own, value, depth + (name not in ("env", "aec_env"))))


def generators(env: Any) -> dict[str, Any]:
    """Finds the NumPy and Python random generators that `env` holds, by their paths."""
    found = {path: x for path, x in parts(env) if isinstance(x, _GENERATORS) and type(x) is not random.SystemRandom}
    return dict(sorted(found.items()))


def seed_generators(env: Any, seed: int) -> None:
    """Gives each generator that `env` holds a state of its own, which follows from `seed`."""
    for path, generator in generators(env).items():
        own = zlib.crc32(f"{seed}{path}".encode())
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            generator.seed(own)
