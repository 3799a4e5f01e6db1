"""Seats as gin scopes, as in `prey/critic/Mlp.hidden`."""

import contextlib
import copy
import re
from collections.abc import Iterator
from typing import Any

import gin

from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import MACRO, Key
from tf_marl.config import gin_names
from tf_marl.teams import Team

AGENT_SCOPES = "actor", "critic"


def aliases(team: Team) -> dict[str, str]:
    """Returns the name of each group and agent by its scope, which has `_` for characters that gin does not take."""
    names = list(dict.fromkeys([*team.groups, *team.agents]))
    plain = [re.sub(r"\W", "_", name, flags=re.ASCII) for name in names]
    plain = [f"seat_{x}" if x in AGENT_SCOPES or not x.isidentifier() else x for x in plain]
    return {
        alias if plain.count(alias) == 1 or alias == name else f"{alias}_{index}": name
        for index, (alias, name) in enumerate(zip(plain, names, strict=True))
    }


def in_use() -> set[str]:
    """Returns the outermost scope of each binding, except those that a reference such as `@small/Mlp()` enters."""
    bindings = gin_state.bound()
    entered = {x.scopes[0] for x in gin.config.iterate_references(bindings) if x.scopes}
    return {key.scope.split("/")[0] for key in bindings if key.selector != MACRO} - entered


def has_own(seat: str, parameter: str) -> bool:
    return Key(seat, gin_names.TRAIN, parameter) in gin_state.bound()


def train_argument(seat: str, parameter: str, default: Any) -> Any:
    """Returns the seat's own value for an argument of `train`, if it has one."""
    if not has_own(seat, parameter):
        return default
    gin_state.note_read(key := Key(seat, gin_names.TRAIN, parameter))
    with gin.config_scope([seat]):
        return copy.deepcopy(gin_state.bound()[key])


@contextlib.contextmanager
def entered(seat: str) -> Iterator[None]:
    """Enters a seat's scope. `critic/Mlp.hidden`, which gin would pass over, holds unless the seat has its own."""
    bindings = gin_state.bound()
    inherited = {
        key._replace(scope=f"{seat}/{key.scope}"): key
        for key in bindings
        if seat and key.scope.split("/")[0] in AGENT_SCOPES and key._replace(scope=seat) not in bindings
    }
    inherited = {own: key for own, key in inherited.items() if own not in bindings}
    with (
        gin_state.overriding({own: bindings[key] for own, key in inherited.items()}),
        gin.config_scope([seat] if seat else []),
    ):
        yield
    for own in inherited.keys() & gin_state.left_to_gin():
        gin_state.note_read(inherited[own])
