"""Finds the bindings that had no effect on a run, and says why."""

import collections
import dataclasses
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

import gin

from tf_marl._errors import UsageError, unknown
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import MACRO, Key
from tf_marl.config import gin_bindings, gin_names, stored_config
from tf_marl.config.gin_files import is_shipped
from tf_marl.config.gin_names import is_ours
from tf_marl.config.gin_scopes import AGENT_SCOPES
from tf_marl.config.gin_text import place
from tf_marl.config.lookup import Binding

_LOG = logging.getLogger("tf_marl")
# `tf-marl evaluate` reads it from the run's config.
_READ_LATER = Key("", "tf_marl.evaluation.Evaluator", "max_steps")
# What may be built in a worker or a collector alone, besides the user's own configurables.
_REMOTE = "tf_marl.environments.", "tf_marl.drivers."


@dataclasses.dataclass(frozen=True)
class Calls:
    """The calls of configurables that gin has recorded.

    Attributes:
      made: The scope and the selector of each call.
      left_to_gin: The parameters that the callers did not give, under the scope of the call.
    """

    made: set[tuple[str, str]]
    left_to_gin: set[Key]

    @classmethod
    def so_far(cls) -> Self:
        return cls(gin_state.calls(), gin_state.left_to_gin())

    def __or__(self, other: "Calls") -> "Calls":
        return Calls(self.made | other.made, self.left_to_gin | other.left_to_gin)


def require_entered_scopes(calls: Calls, remote: bool, seats: Collection[str]) -> None:
    """Refuses a scope that nothing has entered, which gin would ignore. `remote` code may enter the user's own."""
    bindings = gin_state.bound()
    references = [x for x in gin.config.iterate_references(bindings) if x.configurable.selector != MACRO]
    entered = {*AGENT_SCOPES, *(scope for scope, selector in calls.made if selector != MACRO)}
    entered |= {"/".join(reference.scopes) for reference in references}
    for key in bindings:
        unseen = key.selector == MACRO or (remote and not is_ours(key.selector))
        if key.scope and not unseen and not any(_is_within(scope, key.scope) for scope in entered):
            error = unknown("scope", key.scope, sorted({*entered, *seats} - {""}))
            raise type(error)(f"{error} Nothing uses `{key}`.")


def unread(keys: Collection[Key], calls: Calls, remote: bool, idle: Mapping[Key, str]) -> dict[Key, str]:
    """Returns those of `keys` that had no effect, each with the reason.

    Args:
      keys: The bindings to look at.
      calls: Those of this process.
      remote: Whether other processes run the environment.
      idle: The reason for each setting that was passed on, but that this run has no use for.
    """
    bindings = gin_state.bound()
    read = {next((key for key in call.outwards() if key in bindings), None) for call in calls.left_to_gin}
    macros = {x.config_key for x in gin.config.iterate_references(bindings) if x.configurable.selector == MACRO}
    reasons = {}
    for key in keys:
        unseen = remote and (key.selector.startswith(_REMOTE) or not is_ours(key.selector))
        # An argument from Python is meant to override a binding of `train`.
        is_argument = key.selector == gin_names.TRAIN and not key.scope
        if key in idle:
            reasons[key] = idle[key]
        elif not (key in read or key == _READ_LATER or key[:2] in macros or unseen or is_argument):
            reasons[key] = _reason(key, calls)
    return reasons


def warn(reasons: Mapping[Key, str]) -> None:
    """Warns of each binding of the user's that had no effect, and of each shipped config of which nothing was used."""
    bindings = _in_force()
    shipped = collections.defaultdict(list)
    for key, (_, location, displaced, *_) in bindings.items():
        if location and is_shipped(location):
            shipped[name := Path(location.filename).stem].append(key)
            if displaced:
                _warn(f"`{key}`", f"the config `{name}` comes later, and sets it too. Put it first.{place(displaced)}")
    for name, keys in shipped.items():
        if all(key in reasons for key in keys):
            _warn(f"the config `{name}`", reasons[keys[0]])
    for key, reason in reasons.items():
        if key not in bindings:
            _warn(f"`{key}`", reason)
        elif (location := bindings[key].location) and not (is_shipped(location) or bindings[key].is_pinned):
            _warn(f"`{key}`", reason + place(location) * bool(location.filename))


def warn_of_replaced_add_ons() -> None:
    """Warns of each choice of an add-on that a later shipped config has replaced, but refuses two of opponents."""
    for key, binding in _in_force().items():
        if location := binding.location:
            later = Path(location.filename or "").stem
            reason = f"the config `{later}` comes later, and sets it too."
            for name in binding.replaced_add_ons:
                if key == Key("", gin_names.TRAIN, "opponents"):
                    raise UsageError(f"The configs `{name}` and `{later}` choose different opponents. Leave one out.")
                _warn(f"`{key}` of the add-on `{name}`", f"{reason} Put `{name}` last, or leave it out.")


def _in_force() -> dict[Key, Binding]:
    """Returns the bindings of the enclosing `configured` blocks that gin still holds."""
    bindings, bound = gin_bindings.as_configured(), gin_state.bound()
    return {key: x for key, x in bindings.items() if key in bound and stored_config.same(bound[key], x.value)}


def _warn(subject: str, reason: str) -> None:
    _LOG.warning("Warning: %s has no effect, since %s", subject, reason)


def _reason(key: Key, calls: Calls) -> str:
    if key.selector == MACRO:
        return f"nothing refers to %{key}. A setting is written `Name.parameter = value`."
    name = gin_state.short_name(key.selector)
    scopes = {scope for scope, selector in calls.made if selector == key.selector}
    if not scopes:
        is_optimizer = key.selector == f"keras.optimizers.{name}"
        return f"nothing in this run uses {name}." + f" `UpdateRule.optimizer = @{name}()` chooses it." * is_optimizer
    if not any(_is_within(scope, key.scope) for scope in scopes):
        choices = " or ".join(f"`{key._replace(scope=scope)}`" for scope in sorted(scopes))
        return f"this run builds no {name} in the scope `{key.scope}`. Write {choices}."
    if callers := [x for x in calls.left_to_gin if x[1:] == key[1:] and _is_within(x.scope, key.scope)]:
        winners = {next(str(outer) for outer in call.outwards() if outer in gin_state.bound()) for call in callers}
        return f"{' and '.join(f'`{winner}`' for winner in sorted(winners))} take{'s' * (len(winners) == 1)} its place."
    return "its caller gives that argument." + " `--seed` sets every seed." * (key.parameter == "seed")


def _is_within(scope: str, outer: str) -> bool:
    return not outer or f"{scope}/".startswith(f"{outer}/")
