"""Works out the record of a call of `train`, at a run's start and at each resume."""

import copy
import dataclasses
import inspect
import logging
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import gin

from tf_marl._errors import UsageError
from tf_marl._runtime import gin_state
from tf_marl._runtime.gin_state import MACRO, Key
from tf_marl.config import descriptions, gin_bindings, gin_files, gin_names, lookup, named_code, stored_config
from tf_marl.config.gin_names import is_ours
from tf_marl.config.gin_text import TOTAL_UPDATES, parse
from tf_marl.config.stored_config import CALLBACKS, UNSET, Record
from tf_marl.config.stored_text import is_incidental, own_names
from tf_marl.environments.making.factory import resolve
from tf_marl.runs import safe_files
from tf_marl.runs.directory import RunDirectory

_LOG = logging.getLogger("tf_marl")
# They say where a run happens, and are no part of its config.
UNRECORDED = "root_dir", "workers", "ray", "track"
HORIZON = Key(TOTAL_UPDATES, MACRO, "value")


def train_key(parameter: str) -> Key:
    return Key("", gin_names.TRAIN, parameter)


# Left at `None`, these are worked out when a run starts.
_CONCLUDED = train_key("sides"), train_key("share_learner")
# A resume need not give these again.
_INHERITED = HORIZON, *map(train_key, ("init_from", "data", "fixed", "limits")), *_CONCLUDED


def arguments_from_gin() -> set[str]:
    """Returns the arguments that the caller of `train` left to gin. Call it once for each call, before the sandbox."""
    return gin_state.take_left_to_gin(gin_names.TRAIN)


def chosen(arguments: dict[str, Any], signature: inspect.Signature, from_gin: Collection[str]) -> Record:
    """Returns the record of a call: gin's bindings, with the arguments that came from Python in their place."""
    bindings, defaults = gin_state.bound(), {}
    for name, value in arguments.items():
        key, default = train_key(name), signature.parameters[name].default
        if name in UNRECORDED or (key == CALLBACKS and not value):
            bindings.pop(key, None)
        elif (key not in bindings or key in _CONCLUDED) and type(value) is type(default) and value == default:
            bindings.pop(key, None)
            defaults[key] = default
        elif not (key in bindings and name in from_gin and _stands_for(bindings[key], value)):
            bindings[key] = (name == "env" and descriptions.importable_name(value)) or value
    for key, binding in gin_bindings.as_configured().items():
        if binding.location is None and key in bindings and stored_config.same(bindings[key], binding.value):
            defaults[key] = bindings.pop(key)
    # Gin has built these before the run, whose own calls show the other defaults.
    built = {x for name in arguments if train_key(name) != CALLBACKS for x in _built_by(bindings.get(train_key(name)))}
    keys = [Key("", selector, name) for selector in built for name in gin_names.parameters(selector)[0]]
    return Record.of(bindings, stored_config.defaults_of(keys) | defaults)


def _stands_for(binding: Any, value: Any) -> bool:
    """Returns whether the binding that gave an argument is to be recorded. A plain value is recorded as it is."""
    if isinstance(value, int | float | str | None):
        return False
    # To copy a reference is to evaluate it.
    return any(x.evaluate for x in gin.config.iterate_references(binding)) or copy.deepcopy(binding) == value


def _built_by(binding: Any) -> set[str]:
    """Returns the selectors of the references such as `@SelfPlay()` in a binding's value."""
    selectors = {x.configurable.selector for x in gin.config.iterate_references(binding) if x.evaluate}
    return {selector for selector in selectors if not selector.startswith("gin.")}


def pinned(record: Record, unread: Collection[Key], concluded: Mapping[str, Any] | None = None) -> Record:
    """Returns `record` with the defaults of all that has been called since, and with a note of what is `unread`.

    `concluded` has the arguments of `train` that the run has worked out for itself.
    """
    pins = stored_config.defaults_of(gin_state.left_to_gin()) | record.pins
    pins |= {train_key(name): value for name, value in (concluded or {}).items()}
    pins = {key: value for key, value in pins.items() if key not in record.chosen and key not in record.objects}
    return dataclasses.replace(record, pins=pins, unread=frozenset(record.chosen.keys() & unread))


def continued(directory: RunDirectory, record: Record) -> Record:
    """Returns `record` with the defaults and the shipped configs that the run began with, or refuses another config."""
    if lost := {name: values for name, values in directory.edits().items() if values[1] is None}:
        raise UsageError(f"{directory.config} has lost settings of the run:\n{listed(lost)}Put them back.")
    stored, text = gin_files.read_stored(directory.config), record.text()
    own = gin_files.Reading(parse(text, "the command"), stored={"the command": own_names(text)})
    named_code.require_trust(directory.root, stored, stored.statements, given=own)
    before = Record.read(directory.config)
    record = _with_shipped_configs(record, before, directory.manifest().get("shipped_configs", {}))
    given = {*map(str, record.chosen), *record.described}
    inherited = {key: before.chosen[key] for key in _INHERITED if key in before.chosen}
    pins = {key: value for key, value in (record.pins | before.pins | inherited).items() if str(key) not in given}
    resumed = dataclasses.replace(record, pins=pins)
    # What had no effect may be taken back. A user's own configurable may yet be called later in the run.
    idle = {str(key) for key in before.unread if is_ours(key.selector)}
    changes = before.changes(resumed)
    if refused := [name for name in changes if name not in idle | _free_to_change(before, resumed)]:
        hint = " If a value from Python is meant to change, replace its description in that file with the new one."
        raise UsageError(
            f"{directory.root} holds a run with another config:\n"
            + "".join(f"  {name}: {changes[name]}\n" for name in refused)
            + f"Only what does not affect learning may change. Resume with {directory.config}, or use a new directory."
            + hint * any(name in before.described for name in refused)
        )
    return resumed


def _free_to_change(*records: Record) -> set[str]:
    """Returns the names of the settings in `records` that a resume may change: incidental ones, and callbacks'."""
    keys = {key for record in records for key in (*record.chosen, *record.pins, *record.objects)}
    callbacks = {x for record in records for x in _built_by(record.chosen.get(CALLBACKS))}
    callbacks |= {x.selector for x in keys if stored_config.is_callback(gin_state.configurable(x.selector).wrapped)}
    names = {*map(str, keys), *(name for record in records for name in record.described)}
    return {str(CALLBACKS), *(str(key) for key in keys if key.selector in callbacks), *filter(is_incidental, names)}


def _with_shipped_configs(record: Record, before: Record, shipped: Mapping[str, str]) -> Record:
    """Returns `record` with what the shipped configs said when the run began, in place of what they say now."""
    now, then = lookup.values(gin_bindings.as_configured()), gin_bindings.as_configured_with(shipped)
    chosen = dict(record.chosen)
    for key in {*now, *then}:

        def agree(one: dict[Key, Any], other: dict[Key, Any], key: Key = key) -> bool:
            return (key in one) == (key in other) and stored_config.same(one.get(key), other.get(key))

        if agree(record.chosen, now) and not (agree(before.chosen, now) or agree(now, then)):
            chosen.pop(key, None)
            chosen |= {key: then[key]} if key in then else {}
    return dataclasses.replace(record, chosen=chosen)


def put_in_force(resumed: Record, given: Record, arguments: dict[str, Any]) -> dict[str, Any]:
    """Binds what `resumed` has in place of the `given` config, and returns `train`'s arguments under it."""
    dropped = given.chosen.keys() - resumed.chosen.keys()
    differing = {key: x for key, x in resumed.chosen.items() if key not in given.chosen or given.chosen[key] is not x}
    changed = {key: gin_names.default(key) for key in dropped} | resumed.pins | differing
    bound = gin_state.bound()
    stale = {x.selector for x in changed if not stored_config.same(changed[x], bound.get(x, gin_names.default(x)))}
    gin_state.unbind(dropped)
    gin_state.bind(resumed.pins | differing)
    # Gin built these arguments before the run's own values were in force.
    changed |= {key: x for key, x in resumed.chosen.items() if key.selector == gin_names.TRAIN and _built_by(x) & stale}
    return {
        name: copy.deepcopy(changed[key]) if (key := train_key(name)) in changed else x for name, x in arguments.items()
    }


def note_changes(directory: RunDirectory, resumed: Record, steps: int, env_steps: int) -> None:
    """Writes what this resume changes into `config.gin`, and accepts the user's edits of that file."""
    if edits := directory.edits():
        _LOG.warning("Warning: the run goes on with these edits of %s:\n%s", directory.config, listed(edits).rstrip())
    before, key = Record.read(directory.config), train_key("steps")
    planned = (before.pins | before.chosen).get(key, 0)
    now = dataclasses.replace(resumed, chosen=resumed.chosen | {key: max(steps, env_steps)})
    # A finished run is left as it is.
    names = before.changes(now).keys() & _free_to_change(before, now) if max(steps, planned) > env_steps else set()
    directory.write_config(now.written_over(directory.config, names))


def note_code(directory: RunDirectory, record: Record, env: Any) -> None:
    """Warns if a module that the config names has changed since the run last trained."""
    homes = [*record.modules(), getattr(resolve(env), "__module__", None) if env else None]
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in homes if name and not is_ours(name)}
    digests = {name: safe_files.digest(Path(file)) for name, file in files.items() if file and Path(file).is_file()}
    if changed := directory.changed_code(digests):
        _LOG.warning("Warning: the run goes on with changed code, in %s.", ", ".join(map(str, map(files.get, changed))))


def listed(edits: Mapping[str, tuple[str | None, str | None]]) -> str:
    """Returns a line for each edited setting, with its old and its new value."""
    return "".join(f"  {name}: {old or UNSET} -> {new or UNSET}\n" for name, (old, new) in edits.items())
