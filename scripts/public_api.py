"""Writes tests/public_api.txt and docs/api.md from the public surface. Run it as `python scripts/public_api.py`.

The listing holds every name, parameter and default that is a promise. It leaves out annotations, whose text differs
between versions of Python.
"""

import argparse
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import tf_marl
from tf_marl._runtime import gin_state
from tf_marl.cli._parser import build_parser
from tf_marl.config import gin_names

ROOT = Path(__file__).parents[1]
LISTING, REFERENCE = ROOT / "tests" / "public_api.txt", ROOT / "docs" / "api.md"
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
    *("Comparison", "Match", "Tournament", "Entities", "Inputs", "Replaying", "Rollouts"),
}
OPERATORS = {"__call__", "__getitem__", "__enter__"}
# Type aliases, which cannot carry a docstring.
ALIASES = {
    "Epsilon": "The chance of a random action: a number, or a function of the calls of `train`, such as a schedule.",
    "Flat": 'An action as a dict of an int32 `"discrete"` and a float32 `"continuous"` vector. See `ActionSpace`.',
    "Nest": "A tensor or a spec, or any dict, list, tuple or namedtuple of nests.",
    "Order": 'How agents take turns: `"random"`, `"fixed"` or `"simultaneous"`.',
    "Stats": "A dict of float32 statistics, by name.",
}

_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?: +.*(?:\n|\Z))+)", re.MULTILINE)
_INTRODUCTION = """# API reference

What this page lists is public. Everything else is private, even where its name has no underscore. Methods that start
with one are hooks for subclasses. The library makes the classes that are shown without arguments: read their attributes
by name. Those that only hold tensors are named tuples, as `Trajectory` is, and `_replace(field=...)` changes a copy. A
class marked *gin* can be [configured](configuration.md), under its own name or its full one, such as
`tf_marl.agents.Sac`.
"""


class Entry(NamedTuple):
    """A public name. `parameters` is `None` for one that is not called."""

    name: str
    doc: str
    parameters: list[str] | None = None
    base: str = ""
    members: tuple["Entry", ...] = ()

    @property
    def declaration(self) -> str:
        return self.name if self.parameters is None else f"{self.name}({', '.join(self.parameters)})"

    @property
    def attributes(self) -> list[str]:
        return [name for name, _ in _items(_attributes(self.doc))]


def surface() -> dict[ModuleType, list[Entry]]:
    """The entries of each public module."""
    children = [getattr(tf_marl, name) for name in tf_marl.__all__]
    modules = [tf_marl, *filter(inspect.ismodule, children), importlib.import_module("tf_marl.cli")]
    named = {module: {name: getattr(module, name) for name in sorted(module.__all__)} for module in modules}
    classes = {value for values in named.values() for value in values.values() if inspect.isclass(value)}
    return {
        module: [_entry(name, value, classes) for name, value in values.items() if not inspect.ismodule(value)]
        for module, values in named.items()
    }


def configurables() -> dict[str, list[str]]:
    """The parameters of each of the library's gin names. Keras's vary with its version."""
    gin_names.register_all()
    return {
        name: list(gin_names.parameters(name)[0])
        for name in sorted(gin_state.selectors())
        if name.startswith("tf_marl.")
    }


def listing() -> str:
    lines = [f"# Every line is a promise to users. To rewrite this file: {COMMAND}"]
    for module, entries in surface().items():
        lines += ["", f"[{module.__name__}]"]
        for entry in entries:
            lines.append(entry.declaration + (f" extends {entry.base}" if entry.base else ""))
            lines += [f"  .{name}" for name in sorted({*entry.attributes, *(x.declaration for x in entry.members)})]
    lines += ["", "[gin]", *(f"{name}: {' '.join(names)}".rstrip() for name, names in configurables().items())]
    lines += ["", "[configs]", *tf_marl.training.shipped_configs()]
    parser, commands = build_parser()
    for each in parser, *commands.values():
        lines += ["", f"[{each.prog}]", *(_flag(action) for action in each._actions if action.dest != "help")]
    return "\n".join(lines) + "\n"


def reference() -> str:
    modules, in_gin = surface(), {name.rpartition(".")[2] for name in configurables()}
    blocks = [f"<!-- Built from the docstrings by: {COMMAND} -->\n{_INTRODUCTION}".rstrip()]
    rows = [f"| [`{x.__name__}`](#{x.__name__.replace('.', '')}) | {_doc(x).splitlines()[0]} |" for x in modules]
    blocks.append("\n".join(["| Module | Holds |", "|---|---|", *rows]))
    for module, entries in modules.items():
        blocks += [f"## {module.__name__}", _markdown(_doc(module))]
        for entry in entries:
            notes = [f"Extends `{entry.base}`."] * bool(entry.base) + ["*gin*"] * (entry.name in in_gin)
            blocks += [f"### {entry.name}", _code(entry), " ".join(notes), _markdown(entry.doc)]
            if entry.members:
                blocks += ["Members:", "\n".join(map(_bullet, entry.members))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _entry(name: str, value: Any, public: set[type]) -> Entry:
    if name in ALIASES:
        return Entry(name, ALIASES[name])
    if not inspect.isclass(value):
        return Entry(name, _doc(value), _parameters(value))
    # A private base class shows through its subclasses, up to the first base that is documented for itself.
    ours = [base for base in value.__mro__ if base.__module__.startswith("tf_marl.")]
    parent = next((base for base in ours[1:] if base in public), None)
    own = ours[: ours.index(parent)] if parent else ours
    names = {key for base in own for key in vars(base) if key[0] != "_" or key in OPERATORS | HOOKS.get(name, set())}
    fields = {*getattr(value, "_fields", ()), *getattr(value, "__dataclass_fields__", ())}
    members = [_member(value, key) for key in sorted(names - fields) if not (parent and hasattr(parent, key))]
    doc = _SECTION.sub(lambda match: "" if match[1] == "Attributes" else match[0], _doc(value)).rstrip()
    if attributes := "".join(_attributes(_doc(base)) for base in own):
        doc += f"\n\nAttributes:\n{attributes}"
    base = parent or (value.__base__ if issubclass(value, Exception) else None)
    return Entry(name, doc, _constructor(value), base.__name__ if base else "", tuple(members))


def _member(owner: type, name: str) -> Entry:
    value = getattr(owner, name)
    if isinstance(value, int | float):
        return Entry(f"{name} = {value}", "")
    if not callable(value):
        return Entry(name, _doc(value))
    return Entry(name, _doc(value), [each for each in _parameters(value) if each != "self"])


def _constructor(kind: type) -> list[str] | None:
    if issubclass(kind, Exception) or kind.__name__ in HANDED_OVER:
        return None
    if issubclass(kind, tuple):
        return _parameters(kind)
    return [] if inspect.unwrap(kind.__init__) is object.__init__ else _parameters(kind.__init__)[1:]


def _parameters(function: Any) -> list[str]:
    written = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(each.startswith("*") for each in written):
            written.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = getattr(parameter.default, "__name__", None) or repr(parameter.default)
        written.append(stars + name if parameter.default is parameter.empty else f"{name}={default}")
    return written


def _doc(value: Any) -> str:
    return inspect.cleandoc(value.__doc__ or "")


def _attributes(doc: str) -> str:
    return "".join(f"{body.rstrip()}\n" for title, body in _SECTION.findall(doc) if title == "Attributes")


def _flag(action: argparse.Action) -> str:
    words = [*action.option_strings, *([] if action.nargs == 0 else [str(action.metavar or "VALUE")])]
    words += ["..."] * (action.nargs == "+") + ["required"] * bool(action.required and action.option_strings)
    words += [f"one of {', '.join(action.choices)}"] if action.choices else []
    words += [f"default {action.default}"] if action.default and action.default != argparse.SUPPRESS else []
    return " ".join(words)


def _code(entry: Entry) -> str:
    if entry.parameters is None:
        return ""
    # Not marked as Python, since the docs' Python blocks are run.
    return "\n".join(["```", *textwrap.wrap(entry.declaration, 116, subsequent_indent="    "), "```"])


def _bullet(member: Entry) -> str:
    text = textwrap.indent(_markdown(member.doc), "  ").lstrip()
    return f"- **`{member.declaration}`** {text}".rstrip()


def _markdown(doc: str) -> str:
    """A docstring, with each section as a list."""

    def section(match: re.Match[str]) -> str:
        if match[1] == "Returns":
            return f"Returns: {' '.join(match[2].split())}\n"
        return f"{match[1]}:\n\n" + "".join(f"- `{name}`: {text}\n" for name, text in _items(match[2]))

    return _SECTION.sub(section, doc).rstrip()


def _items(body: str) -> Iterator[tuple[str, str]]:
    for item in filter(None, re.split(r"\n(?=  \S)", body)):
        name, _, text = " ".join(item.split()).partition(": ")
        yield name, text


if __name__ == "__main__":
    LISTING.write_text(listing(), encoding="utf-8")
    REFERENCE.write_text(reference(), encoding="utf-8")
