"""Tells mkdocstrings what is public, from tests/public_api.txt. It only parses the source, and imports none."""

import re
from pathlib import Path
from typing import Any

import griffe

LISTING = Path(__file__).parents[1] / "tests" / "public_api.txt"
_ATTRIBUTES = re.compile(r"^Attributes:\n((?: +.*\n?)+)", re.MULTILINE)


class PublicNames(griffe.Extension):
    """Shows the listed names and no others, with the arguments that users can pass."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        sections = dict(re.findall(r"^\[(.+)\]\n((?:.+\n)*)", LISTING.read_text("utf-8"), re.MULTILINE))
        in_gin = re.findall(r"^(.+):", sections["gin"], re.MULTILINE)
        for path in filter(lambda title: title.startswith("tf_marl"), sections):
            module = pkg.modules_collection[path]
            entries = re.findall(r"^(\w+)(.*)\n((?:  .*\n)*)", sections[path], re.MULTILINE)
            _show_only(module, [name for name, *_ in entries])
            for name, signature, members in entries:
                if name not in module.members:  # The listing is out of date, which its test reports.
                    continue
                target = module[name].final_target if module[name].is_alias else module[name]
                target.labels = {"gin"} if f"{path}.{name}" in in_gin else set()
                if target.is_class:
                    _prepare(target, signature.startswith("("), re.findall(r"^  \.(\w+)", members, re.MULTILINE))
        train = pkg["training.train"].final_target
        train.parameters = _without_private(pkg["training.RunSettings"].parameters, "self")


def _show_only(owner: griffe.Object, names: list[str]) -> None:
    for name, member in owner.members.items():
        member.public = name in names


def _prepare(kind: griffe.Class, has_constructor: bool, names: list[str]) -> None:
    """Gives a class its listed members, those of private bases included, and its public constructor."""
    described = _attributes(kind)
    for base in kind.mro():
        if (inherited := _attributes(base)) and {*inherited} <= {*names} - {*described}:
            kind.docstring.value += "\n\nAttributes:\n" + "\n".join(inherited.values())
            described |= inherited
    for name, member in kind.inherited_members.items():
        if name in names:
            kind.members[name] = griffe.Alias(name, member.final_target, parent=kind)
    parameters = kind.parameters if has_constructor else griffe.Parameters()
    if has_constructor and "NamedTuple" in map(str, kind.bases):
        fields = [x for x in kind.attributes.values() if x.annotation and "property" not in x.labels]
        parameters = [griffe.Parameter(x.name, annotation=x.annotation, default=x.value) for x in fields]
    own = kind.members.get("__init__")
    kind.set_member(
        "__init__",
        griffe.Function("__init__", parameters=_without_private(parameters), docstring=own and own.docstring),
    )
    _show_only(kind, [name for name in names if name not in described])


def _attributes(kind: griffe.Class) -> dict[str, str]:
    """Returns the text of each attribute that a class's docstring describes."""
    section = _ATTRIBUTES.search(kind.docstring.value if kind.docstring else "")
    return (
        {name: text for text, name in re.findall(r"^(  (\w+):.*(?:\n   .*)*)", section[1], re.MULTILINE)}
        if section
        else {}
    )


def _without_private(parameters: Any, *hidden: str) -> griffe.Parameters:
    return griffe.Parameters(*(x for x in parameters if x.name[0] != "_" and x.name not in hidden))
