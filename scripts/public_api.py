"""Writes tests/public_api.txt, which lists every name, parameter and default that is a promise to users.

Run it as `python scripts/public_api.py`. The listing leaves out annotations, whose text differs between versions of
Python. The API reference shows the names that it lists.
"""

import argparse
import importlib
import inspect
import re
from pathlib import Path
from typing import Any

import tf_marl
from tf_marl._runtime import gin_state
from tf_marl.cli._parser import build_parser
from tf_marl.config import gin_names

LISTING = Path(__file__).parents[1] / "tests" / "public_api.txt"
COMMAND = "python scripts/public_api.py"

# What subclasses override, in spite of the underscore.
HOOKS = {
    "Agent": {"_train", "_loss"},
    "Happo": {"_rows", "_surrogate_loss"},
    "Policy": {"_action", "_distribution", "_greedy", "_get_initial_state"},
    "QLearner": {"_td_loss"},
    "Sac": {"_actor_loss"},
}
# The library makes these and hands them to users. Their constructors, and the order of their fields, are no promise.
HANDED_OVER = {
    *("Actor", "Choice", "Estimate", "Learner", "Moves", "QValues", "Rows", "Sample", "SlowCopy", "Window"),
    *("Comparison", "Match", "MeanInterval", "Tournament", "Entities", "Inputs", "Replaying", "Rollouts", "Run"),
}
OPERATORS = {"__call__", "__getitem__", "__enter__"}


def surface() -> dict[str, dict[str, Any]]:
    """Returns each public module's public objects, by name."""
    children = [getattr(tf_marl, name) for name in tf_marl.__all__]
    modules = [tf_marl, *filter(inspect.ismodule, children), importlib.import_module("tf_marl.cli")]
    return {
        module.__name__: {x: value for x in sorted(module.__all__) if not inspect.ismodule(value := getattr(module, x))}
        for module in modules
    }


def configurables() -> dict[str, list[str]]:
    """Returns the parameters of each of the library's gin names. Keras's vary with its version."""
    gin_names.register_all()
    names = sorted(name for name in gin_state.selectors() if name.startswith("tf_marl."))
    return {name: list(gin_names.parameters(name)[0]) for name in names}


def listing() -> str:
    lines, modules = [f"# Every line is a promise to users. To rewrite this file: {COMMAND}"], surface()
    classes = {value for named in modules.values() for value in named.values() if inspect.isclass(value)}
    for module, named in modules.items():
        lines += ["", f"[{module}]"]
        for name, value in named.items():
            is_ours = inspect.isclass(value) and value.__module__.startswith("tf_marl")
            lines += _class(name, value, classes) if is_ours else [_declaration(name, value)]
    lines += ["", "[gin]", *(f"{name}: {' '.join(names)}".rstrip() for name, names in configurables().items())]
    lines += ["", "[configs]", *tf_marl.training.shipped_configs()]
    parser, commands = build_parser()
    for each in parser, *commands.values():
        lines += ["", f"[{each.prog}]", *(_flag(action) for action in each._actions if action.dest != "help")]
    return "\n".join(lines) + "\n"


def _class(name: str, kind: type, public: set[type]) -> list[str]:
    # A private base class shows through its subclasses, up to the first base that is listed for itself.
    ours = [base for base in kind.__mro__ if base.__module__.startswith("tf_marl.")]
    parent = next((base for base in ours[1:] if base in public), None)
    own = ours[: ours.index(parent)] if parent else ours
    names = {key for base in own for key in vars(base) if key[0] != "_" or key in OPERATORS | HOOKS.get(name, set())}
    names -= {*getattr(kind, "_fields", ()), *getattr(kind, "__dataclass_fields__", ()), *dir(parent or object)}
    members = {_declaration(key, getattr(kind, key)) for key in names}
    members |= {key for base in own for key in _documented_attributes(base)}
    if issubclass(kind, Exception):
        parent = parent or kind.__base__
    elif name not in HANDED_OVER:
        constructor = kind if issubclass(kind, tuple) else kind.__init__
        name += "()" if inspect.unwrap(constructor) is object.__init__ else _parameters(constructor)
    return [name + (f" extends {parent.__name__}" if parent else ""), *(f"  .{member}" for member in sorted(members))]


def _documented_attributes(kind: type) -> list[str]:
    section = re.search(r"^Attributes:\n((?: +.*\n?)+)", inspect.cleandoc(kind.__doc__ or ""), re.MULTILINE)
    return re.findall(r"^  (\w+):", section[1], re.MULTILINE) if section else []


def _declaration(name: str, value: Any) -> str:
    if isinstance(value, int | float):
        return f"{name} = {value}"
    return name + _parameters(value) if callable(value) and inspect.isroutine(value) else name


def _parameters(function: Any) -> str:
    written = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name.startswith("_") or name == "self":
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(each.startswith("*") for each in written):
            written.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = getattr(parameter.default, "__name__", None) or repr(parameter.default)
        written.append(stars + name if parameter.default is parameter.empty else f"{name}={default}")
    return f"({', '.join(written)})"


def _flag(action: argparse.Action) -> str:
    words = [*action.option_strings, *([] if action.nargs == 0 else [str(action.metavar or "VALUE")])]
    words += ["..."] * (action.nargs == "+") + ["required"] * bool(action.required and action.option_strings)
    words += [f"one of {', '.join(action.choices)}"] if action.choices else []
    words += [f"default {action.default}"] if action.default and action.default != argparse.SUPPRESS else []
    return " ".join(words)


if __name__ == "__main__":
    LISTING.write_text(listing(), encoding="utf-8")
