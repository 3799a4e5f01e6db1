"""Finds wrappers that normalise by running statistics, which no checkpoint or export could hold."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tf_marl.environments.apis.layers import WRAPPED, layers
from tf_marl.environments.apis.vector import copies_have

Change: TypeAlias = tuple[Mapping[str, np.ndarray], Mapping[str, np.ndarray]]
"""An environment's attributes by path, before and after something."""

_GYMNASIUMS = (
    wrappers.NormalizeObservation,
    wrappers.NormalizeReward,
    wrappers.vector.NormalizeObservation,
    wrappers.vector.NormalizeReward,
)
_MEAN, _SPREAD, _COUNT = (
    re.compile(rf"(.*_)?({words})(_.*)?", re.IGNORECASE)
    for words in ("mean|mu|avg", "var|variance|std|sigma|m2", "count|n")
)


def known_normalizer(env: Any) -> str | None:
    """Returns the name of a wrapper of Gymnasium's whose statistics still move."""
    for layer in layers(env):
        if isinstance(layer, _GYMNASIUMS) and layer.update_running_mean:
            return f"`{type(layer).__name__}`"
        if isinstance(layer, SyncVectorEnv) and (name := known_normalizer(layer.envs[0])):
            return name
        is_remote = isinstance(layer, AsyncVectorEnv) and copies_have(layer, "update_running_mean")
        if is_remote and any(layer.call("update_running_mean")):
            return "`NormalizeObservation` or `NormalizeReward`"
    return None


def own_normalizer(between_plays: Change, over_steps: Change) -> str | None:
    """Names a mean and a spread that moved between two unequal plays of one seed, and over an episode's steps too.

    Steps do not move what a simulator draws for each episode, nor its count of the episodes.
    """
    stepped = dict(_moved_statistics(*over_steps))
    return next((name for holder, name in _moved_statistics(*between_plays) if holder in stepped), None)


def _moved_statistics(before: Mapping[str, np.ndarray], after: Mapping[str, np.ndarray]) -> Iterator[tuple[str, str]]:
    """Yields the holder and the names of each mean and spread that moved.

    A simulator may draw such numbers itself. So they must lie in a wrapper, or beside a count that has grown.
    """
    moved: dict[str, list[str]] = {}
    for path in before:
        if path in after and not np.array_equal(before[path], after[path]):
            holder, _, name = path.rpartition("/")
            moved.setdefault(holder, []).append(name)
    for holder, names in moved.items():
        means, spreads, counts = (list(filter(kind.fullmatch, names)) for kind in (_MEAN, _SPREAD, _COUNT))
        if not (means and spreads):
            continue
        parent, _, own_name = holder.rpartition("/")
        inner = tuple(f"{x}/{name}/" for x in (holder, holder if own_name in WRAPPED else parent) for name in WRAPPED)
        has_grown = any(np.sum(after[f"{holder}/{x}"]) > np.sum(before[f"{holder}/{x}"]) for x in counts)
        if has_grown or any(path.startswith(inner) for path in before):
            yield holder, " and ".join(f"`env{holder.replace('/', '.')}.{x[0]}`" for x in (means, spreads))


def refusal(name: str) -> str:
    """Returns the message for an environment that is normalised by `name`."""
    return (
        f"The environment is normalised by running statistics, in {name}. No checkpoint or export holds them, so the "
        "policy would fail on raw values, and scores would have no unit. Remove that, with any clipping after it: "
        "the agents normalise observations and returns themselves."
    )
