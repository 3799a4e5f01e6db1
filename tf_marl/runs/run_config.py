"""The config that a call of `train` amounts to, at a run's start and at each resume."""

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
from tf_marl.config import gin_bindings, gin_names, lookup, stored_config
from tf_marl.config.gin_names import is_ours
from tf_marl.config.gin_text import TOTAL_UPDATES, is_incidental
from tf_marl.config.stored_config import UNSET, Record
from tf_marl.environments.making.factory import resolve
from tf_marl.runs import safe_files
from tf_marl.runs.directory import RunDirectory

_LOG = logging.getLogger("tf_marl")
# They say where a run happens, and are no part of its config.
_UNRECORDED = "root_dir", "workers", "ray", "callbacks"
HORIZON = Key(TOTAL_UPDATES, MACRO, "value")


def train_key(parameter: str) -> Key:
    return Key("", gin_names.TRAIN, parameter)


# A resume need not give these again.
_INHERITED = HORIZON, train_key("init_from"), train_key("data"), train_key("fixed")


def chosen(arguments: dict[str, Any], signature: inspect.Signature) -> Record:
    """The config of a call: gin's bindings, with the arguments that came from Python in their place."""
    bindings, defaults = gin_state.bound(), {}
    for name, value in arguments.items():
        key, default = train_key(name), signature.parameters[name].default
        if name in _UNRECORDED:
            bindings.pop(key, None)
        elif key not in bindings and type(value) is type(default) and value == default:
            defaults[key] = default
        elif key not in bindings or not _came_from(bindings[key], value):
            bindings[key] = (name == "env" and stored_config.importable_name(value)) or value
    for key, binding in gin_bindings.as_configured().items():
        if binding.location is None and key in bindings and stored_config.same(bindings[key], binding.value):
            defaults[key] = bindings.pop(key)
    return Record.of(bindings, defaults)


def _came_from(binding: Any, value: Any) -> bool:
    """Whether a binding, and not the caller, gave an argument. A plain value is recorded as it is."""
    if isinstance(value, int | float | str | None):
        return False
    # To copy a reference is to evaluate it.
    return any(x.evaluate for x in gin.config.iterate_references(binding)) or copy.deepcopy(binding) == value


def pinned(record: Record, unread: Collection[Key]) -> Record:
    """`record` with the defaults of everything that has been called since, and with a note of what is `unread`."""
    pins = stored_config.defaults_in_force() | record.pins
    if any(key.scope == TOTAL_UPDATES for key in gin_state.left_to_gin()):
        pins[HORIZON] = gin_state.bound()[HORIZON]
    pins = {key: value for key, value in pins.items() if key not in record.chosen}
    return dataclasses.replace(record, pins=pins, unread=frozenset(record.chosen.keys() & unread))


def continued(directory: RunDirectory, record: Record) -> Record:
    """`record` with the defaults and the shipped configs that the run began with, if it is the same config."""
    if lost := {name: values for name, values in directory.edits().items() if values[1] is None}:
        raise UsageError(f"{directory.config} has lost settings of the run:\n{listed(lost)}Put them back.")
    before = Record.read(directory.config)
    record = _with_shipped_configs(record, before, directory.manifest().get("shipped_configs", {}))
    defaults = before.pins
    given = {*map(str, record.chosen), *record.described}
    pins = {key: value for key, value in (record.pins | defaults).items() if str(key) not in given}
    pins |= {key: before.chosen[key] for key in _INHERITED if key in before.chosen and key not in record.chosen}
    resumed = dataclasses.replace(record, pins=pins)
    # What had no effect may be taken back. A user's own configurable may yet be called later in the run.
    idle = {str(key) for key in before.unread if is_ours(key.selector)}
    if changes := {name: x for name, x in before.changes(resumed).items() if not (is_incidental(name) or name in idle)}:
        raise UsageError(
            f"{directory.root} holds a run with another config:\n"
            + "".join(f"  {name}: {change}\n" for name, change in changes.items())
            + f"Only what does not affect learning may change. Resume with {directory.config}, or use a new directory."
        )
    return resumed


def _with_shipped_configs(record: Record, before: Record, shipped: Mapping[str, str]) -> Record:
    """`record` without those differences from the run that are due to changes in the shipped configs."""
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
    gin_state.unbind(dropped)
    gin_state.bind(resumed.pins | differing)
    changed = {key: gin_names.default(key) for key in dropped} | resumed.pins | differing
    return {
        name: copy.deepcopy(changed[key]) if (key := train_key(name)) in changed else x for name, x in arguments.items()
    }


def note_changes(directory: RunDirectory, resumed: Record, steps: int, env_steps: int) -> None:
    """Keeps `config.gin` true to the run, whose end cannot be before where it is, and takes up the user's edits."""
    if edits := directory.edits():
        _LOG.warning("Warning: the run goes on with these edits of %s:\n%s", directory.config, listed(edits).rstrip())
    before, key = Record.read(directory.config), train_key("steps")
    planned = (before.pins | before.chosen).get(key, 0)
    now = dataclasses.replace(resumed, chosen=resumed.chosen | {key: max(steps, env_steps)})
    # A finished run is left as it is.
    names = filter(is_incidental, before.changes(now)) if max(steps, planned) > env_steps else ()
    directory.write_config(now.written_over(directory.config, set(names)))


def note_code(directory: RunDirectory, record: Record, env: Any) -> None:
    """Warns if a module that the config names has changed since the run last trained."""
    homes = [*record.modules(), getattr(resolve(env), "__module__", None) if env else None]
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in homes if name and not is_ours(name)}
    digests = {name: safe_files.digest(Path(file)) for name, file in files.items() if file and Path(file).is_file()}
    if changed := directory.changed_code(digests):
        _LOG.warning("Warning: the run goes on with changed code, in %s.", ", ".join(map(str, map(files.get, changed))))


def listed(edits: Mapping[str, tuple[str | None, str | None]]) -> str:
    return "".join(f"  {name}: {old or UNSET} -> {new or UNSET}\n" for name, (old, new) in edits.items())
