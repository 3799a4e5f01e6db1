"""Finds the statements of a run's `config.gin` that would run code from outside this library, and asks for trust."""

import contextlib
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from gin.config_parser import BindingStatement, ImportStatement

from tf_marl import environments
from tf_marl._errors import UsageError
from tf_marl._runtime.files import digest
from tf_marl.config import gin_files, gin_names, lookup, manifest, trust
from tf_marl.config.gin_files import Reading
from tf_marl.config.gin_text import TOTAL_UPDATES, Macro, Reference, Statement, leaves, mapped

# What a reference may build or call. The rest, such as `train` and gin's own, can be made to run anything.
_HARMLESS = (
    *(f"tf_marl.{x}." for x in ("agents", "distributions", "environments", "networks", "optim", "policies", "replay")),
    *(f"tf_marl.training.{x}" for x in ("Checkpointing", "EarlyStopping", "PeriodicEvaluation", "Psro", "SelfPlay")),
    "tf_marl.training.Lagrangian",
    "tf_marl.training.Log",
    "keras.activations.",
    "keras.optimizers.",
)
_TASK_SETS = "conflicting_tasks", "metaworld_mt10", "metaworld_mt50", "metaworld_tasks", "steering_tasks", "team_tasks"
_CODE_FILES = ".py", ".pyc", ".pyd", ".so"


def require_trust(
    root: Path, reading: Reading, statements: Collection[Statement], given: Reading | None = None
) -> None:
    """Refuses to go on if `statements`, of the `reading` of the run in `root`, name code that is not trusted.

    Code that the user's own config, `given`, names too needs no trust.
    """
    if trust.is_granting():
        trust_config(root)
    new = [x for x in statements if not _changes_nothing(x, reading)]
    own = _code(root, given, given.statements) if given else ()
    if trust.untrusted(_subject(root), [line for line in _code(root, reading, new) if line not in own]):
        # The refusal lists all that `--trust` would allow, and not only what is needed now.
        trust.require(_subject(root), _code(root, reading, reading.statements), root)


def trust_config(root: Path) -> None:
    """Trusts all that the `config.gin` of the run in `root` names now."""
    gin_names.register_all()
    reading = gin_files.read_stored(root / manifest.CONFIG)
    trust.remember(_subject(root), _code(root, reading, reading.statements))


def names_code(statement: BindingStatement, reading: Reading) -> bool:
    """Returns whether using the statement's value may import or run code from outside this library."""
    value = reading.expanded(statement.value)
    parts = leaves(value)
    texts = _texts(value)
    if any(isinstance(x, Reference) and not _is_harmless(x, statement, reading) for x in parts):
        return True
    # Another module defines such a macro, and Keras imports what a dict with that key names.
    if any(isinstance(x, Macro) and x.name != TOTAL_UPDATES for x in parts) or "class_name" in parts:
        return True
    if not statement.arg_name:  # A macro's text counts where it is used.
        return False
    selector = _selector(statement.selector, statement, reading)
    if not selector.startswith(("tf_marl.", "keras.")):
        return bool(texts) or selector.startswith("gin.")
    match statement.arg_name:
        case "env":
            sources = value.values() if isinstance(value, dict) else [value]
            return not all(_is_library_env(x, statement, reading) or _is_plain_id(x) for x in sources)
        case "fixed":
            sources = value.values() if isinstance(value, dict) else [value or ""]
            return not all(isinstance(x, str) and ":" not in x for x in sources)
        case "arguments":  # `gymnasium.make` and its like import what their text names.
            envs = [x for x in reading.assignments if x.arg_name == "env"]
            is_library = envs and all(_is_library_env(reading.expanded(x.value), x, reading) for x in envs)
            return bool(texts) and not is_library
        case "activation":  # The name of one that a module has registered with Keras.
            return any(isinstance(x, str) and not x.isidentifier() for x in texts)
        case "ray" | "actor_options":
            return value is not None
    return False


def _texts(value: Any) -> list[str | bytes]:
    """Returns the text in `value`, without the keys of dicts."""
    if isinstance(value, dict | list | tuple):
        return [text for x in (value.values() if isinstance(value, dict) else value) for text in _texts(x)]
    return [value] if isinstance(value, str | bytes) else []


def _subject(root: Path) -> str:
    return f"run {manifest.read_manifest(root).get('id') or root.resolve()}"


def _code(root: Path, reading: Reading, statements: Collection[Statement]) -> list[str]:
    """Returns a line for each piece of code that `statements` name. Trust is remembered by these lines."""
    modules = [x.module for x in statements if isinstance(x, ImportStatement)]
    lines = [f"import {module}" for module in modules]
    for statement in statements:
        if isinstance(statement, BindingStatement) and names_code(statement, reading):
            name, value = statement.selector.rpartition(".")[2], reading.expanded(statement.value)
            lines.append(f"{name}.{statement.arg_name}".rstrip(".") + f" = {mapped(_without_module, value)!r}")
            modules += [x.rpartition(":")[0] for x in leaves(value) if isinstance(x, str) and ":" in x]
    return lines + (list(_code_files(root)) if any(_may_lie_in(root, module) for module in modules) else [])


def _without_module(leaf: Any) -> Any:
    """Shortens a reference, whose spelling depends on which other names are registered."""
    return Reference(leaf.name.rpartition(".")[2], leaf.evaluate) if isinstance(leaf, Reference) else leaf


def _may_lie_in(root: Path, module: str) -> bool:
    """Returns whether the module or file may be found in the run. No run is made with code in it."""
    parts = module.split(".")
    paths = [Path(x, *parts[:depth]) for x in ("", *sys.path) for depth in range(1, len(parts) + 1)]
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # The text is no path.
        return any(path.expanduser().resolve().is_relative_to(root.resolve()) for path in (*paths, Path(module)))
    return True


def _code_files(root: Path) -> Iterator[str]:
    for path in sorted(root.rglob("*")):
        if path.suffix in _CODE_FILES and path.is_file() and path.parent.name != "__pycache__":
            yield f"its own file {path.relative_to(root).as_posix()}, with the SHA-256 {digest(path)}"


def _changes_nothing(statement: Statement, reading: Reading) -> bool:
    """Returns whether it imports a module that is already imported, or binds a parameter to its default."""
    if isinstance(statement, ImportStatement):
        return statement.module in sys.modules
    with contextlib.suppress(UsageError):
        key = lookup.key_of(statement, reading)
        return bool(statement.arg_name) and repr(gin_names.default(key)) == repr(statement.value)
    return False


def _selector(name: str, statement: BindingStatement, reading: Reading) -> str:
    """Returns the configurable's full name, or nothing if it is not registered."""
    with contextlib.suppress(UsageError):
        return lookup.selector_of(name.rpartition("/")[2], statement, reading)
    return ""


def _is_harmless(reference: Reference, statement: BindingStatement, reading: Reading) -> bool:
    selector = _selector(reference.name, statement, reading)
    # An activation that is called may hand back its argument, such as a name, unchanged.
    return selector.startswith(_HARMLESS) and not (reference.evaluate and selector.startswith("keras.activations."))


def _is_library_env(value: Any, statement: BindingStatement, reading: Reading) -> bool:
    if isinstance(value, Reference):
        home, _, name = _selector(value.name, statement, reading).rpartition(".")
    else:
        home, _, name = str(value).rpartition(":")
    if home != "tf_marl.environments" or name not in environments.__all__:
        return False
    member = getattr(environments, name)
    return name in _TASK_SETS or (isinstance(member, type) and issubclass(member, environments.NativeEnvironment))


def _is_plain_id(value: Any) -> bool:
    """Returns whether it is no environment, a Gymnasium id without a module, or one of OpenSpiel's games."""
    return value is None or (isinstance(value, str) and (":" not in value or value.startswith("open_spiel:")))
