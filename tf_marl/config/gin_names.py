"""Which configurable a name means, and which parameters it has."""

import inspect
from typing import Literal, TypeAlias

import tf_marl
from tf_marl._errors import UsageError, unknown
from tf_marl._runtime import gin_state

# Whose configurable a name means: the user's, the library's, or the user's if they have one of that name.
Owner: TypeAlias = Literal["user", "library", "either"]

TRAIN = "tf_marl.training.train"


def register_all() -> None:
    """Imports the library's public names, since gin knows a configurable only once its module is imported."""
    for name in tf_marl.__all__:
        package = getattr(tf_marl, name)
        for member in getattr(package, "__all__", ()):
            getattr(package, member)


def is_ours(selector: str) -> bool:
    """Returns whether this library, or gin itself, registers the configurable."""
    return selector.startswith(("tf_marl.", "keras.", "gin."))


def selector(name: str, owner: Owner) -> str:
    """Returns the full name of the configurable that `name` means."""
    ours = [match for match in gin_state.namesakes(name) if is_ours(match)]
    theirs = [match for match in gin_state.namesakes(name) if not is_ours(match)]
    matches = {"user": theirs, "library": ours or theirs, "either": theirs or ours}[owner]
    if len(matches) > 1:
        raise UsageError(
            f"{name!r} could mean {' or '.join(map(gin_state.short_name, sorted(matches)))}. Name one of them."
        )
    if ours and not matches:
        raise UsageError(f"In this run {name!r} is from your own code. `import` its module, or write {ours[0]}.")
    if not matches:
        error = unknown("configurable", name, list(map(gin_state.short_name, gin_state.selectors())))
        hint = f"Unknown configurable {name!r}. If it is yours, `import` its module in the gin file."
        hint += " An environment that is not `@gin.configurable` takes its arguments from `Adapter.arguments`."
        raise error if "Did you mean" in str(error) else UsageError(hint)
    return matches[0]


def parameters(selector: str) -> tuple[dict[str, inspect.Parameter], bool]:
    """Returns the parameters that can be bound, and whether any other name can be too."""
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
    """Returns the parameter's default, or `inspect.Parameter.empty`."""
    return getattr(parameter(key), "default", inspect.Parameter.empty)
