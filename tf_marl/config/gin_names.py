"""Which configurable a name means, and which parameters it has."""

import inspect
from typing import Literal, TypeAlias

import tf_marl
from tf_marl._errors import UsageError, unknown
from tf_marl._migrations.history import is_added, is_ours
from tf_marl._runtime import gin_state

# Who wrote a name: a user, this library in a shipped config, or `train` in a run's `config.gin`.
Author: TypeAlias = Literal["user", "library", "run"]

TRAIN = "tf_marl.training.train"


def register_all() -> None:
    """Gin knows a configurable only once its module is imported."""
    for name in tf_marl.__all__:
        package = getattr(tf_marl, name)
        for member in getattr(package, "__all__", ()):
            getattr(package, member)


def selector(name: str, author: Author) -> str:
    """The full name of the configurable that `author` means."""
    matches = gin_state.namesakes(name)
    if author == "run":
        # It wrote the added names in full, so a short one is the user's, even if their module is missing.
        matches = [match for match in matches if match == name or not _is_written_in_full(match)]
    if author != "user":
        # A user cannot edit a shipped config, and a stored one named all that clashed when it was written.
        matches = list(filter(is_ours, matches)) or matches
    matches = [match for match in matches if not is_added(match)] or matches
    if len(matches) > 1:
        raise UsageError(
            f"{name!r} could mean {' or '.join(map(gin_state.short_name, sorted(matches)))}. Name one of them."
        )
    if not matches:
        error = unknown("configurable", name, list(map(gin_state.short_name, gin_state.selectors())))
        hint = f"Unknown configurable {name!r}. If it is yours, `import` its module in the gin file."
        hint += " An environment that is not `@gin.configurable` takes its arguments from `Adapter.arguments`."
        raise error if "Did you mean" in str(error) else UsageError(hint)
    return matches[0]


def stored_name(selector: str) -> str:
    """The name for a `config.gin`, which no configurable of the user's can take over later."""
    return selector if _is_written_in_full(selector) else gin_state.short_name(selector)


def parameters(selector: str) -> tuple[dict[str, inspect.Parameter], bool]:
    """The parameters that can be bound, and whether any other name can be too."""
    configurable = gin_state.configurable(selector)
    target = configurable.wrapped
    chain = [vars(base)["__init__"] for base in getattr(target, "__mro__", ())[:-1] if "__init__" in vars(base)]
    found: dict[str, inspect.Parameter] = {}
    takes_any = False
    for function in chain or [target]:
        own = inspect.signature(function).parameters
        found = {name: x for name, x in own.items() if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)} | found
        if not (takes_any := any(x.kind is x.VAR_KEYWORD for x in own.values())):
            break
    allowed = set(configurable.allowlist or found) - {"self", *(configurable.denylist or ())}
    # Keras takes `**kwargs` only to refuse them.
    takes_any = takes_any and not configurable.allowlist and not is_ours(selector)
    return {name: x for name, x in found.items() if name in allowed}, takes_any


def parameter(key: gin_state.Key) -> inspect.Parameter | None:
    return parameters(key.selector)[0].get(key.parameter)


def default(key: gin_state.Key) -> object:
    """The parameter's default, or `inspect.Parameter.empty`."""
    return getattr(parameter(key), "default", inspect.Parameter.empty)


def _is_written_in_full(selector: str) -> bool:
    return selector.startswith("tf_marl.") and is_added(selector)
