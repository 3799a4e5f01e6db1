"""Tells mkdocstrings what is public, from tests/public_api.txt. It only parses the source, and imports none."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import griffe

LISTING = Path(__file__).parents[1] / "tests" / "public_api.txt"


class PublicNames(griffe.Extension):
    """Leaves the listed names and no others, with the arguments that users can pass."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        sections = dict(re.findall(r"^\[(.+)\]\n((?:.+\n)*)", LISTING.read_text("utf-8"), re.MULTILINE))
        in_gin, classes = re.findall(r"^(.+):", sections["gin"], re.MULTILINE), []
        pkg["training.train"].final_target.parameters = _public(pkg["training.RunSettings"].parameters)
        for path in filter(lambda title: title.startswith("tf_marl"), sections):
            module = pkg.modules_collection[path]
            found = re.findall(r"^(\w+)(.*)\n((?:  .*\n)*)", sections[path], re.MULTILINE)
            entries = {name: (declaration, members) for name, declaration, members in found}
            for name, member in list(module.members.items()):
                member.public = name in entries
                if name not in entries:
                    if not (member.is_alias or member.is_module):
                        module.imports[name] = member.path  # An imported name is shown only if it is public.
                    continue
                target = member.final_target if member.is_alias else member
                target.labels = {"gin"} if f"{path}.{name}" in in_gin else set()
                if target.is_class:
                    declaration, members = entries[name]
                    names = re.findall(r"^  \.(\w+)", members, re.MULTILINE)
                    shown = _members(target, names) | _constructor(target, declaration)
                    classes.append((target, shown, re.findall(r" extends (\w+)$", declaration)))
        # Last, since a class finds what it inherits through its bases.
        for kind, members, bases in classes:
            kind.members, kind.bases = members, bases


def _members(kind: griffe.Class, names: list[str]) -> dict[str, Any]:
    """Returns the members that need a heading. Attributes stay in the docstring, which gains those of private bases."""
    described = _attributes(kind)
    for base in kind.mro():
        if inherited := {x: text for x, text in _attributes(base).items() if x in names and x not in described}:
            kind.docstring.value += "\n\nAttributes:\n" + "\n".join(inherited.values())
            described |= inherited
    return {name: member for name, member in kind.all_members.items() if name in names and name not in described}


def _attributes(kind: griffe.Class) -> dict[str, str]:
    """Returns the text of each attribute that a class's docstring describes."""
    section = re.search(r"^Attributes:\n((?: +.*\n?)+)", kind.docstring.value if kind.docstring else "", re.MULTILINE)
    items = re.findall(r"^(  (\w+):.*(?:\n   .*)*)", section[1] if section else "", re.MULTILINE)
    return {name: text for text, name in items}


def _constructor(kind: griffe.Class, declaration: str) -> dict[str, griffe.Function]:
    if not declaration.startswith("("):
        return {}
    parameters: Iterable[griffe.Parameter] = kind.parameters
    if "NamedTuple" in map(str, kind.bases):
        fields = [x for x in kind.attributes.values() if "property" not in x.labels]
        parameters = [griffe.Parameter(x.name, annotation=x.annotation, default=x.value) for x in fields]
    docstring = kind["__init__"].docstring if "__init__" in kind.members else None
    return {"__init__": griffe.Function("__init__", parameters=_public(parameters), docstring=docstring, parent=kind)}


def _public(parameters: Iterable[griffe.Parameter]) -> griffe.Parameters:
    return griffe.Parameters(*(x for x in parameters if x.name[0] != "_" and x.name != "self"))
