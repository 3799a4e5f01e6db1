"""Every name, argument, gin setting, config and flag that a release offered is still there."""

import ast
import re
from pathlib import Path

import pytest

LISTINGS = sorted(Path(__file__).parent.glob("*/public_api.txt"))
TODAY = Path(__file__).parents[1] / "public_api.txt"
# Each is in docs/upgrading.md.
NEW_DEFAULTS = {("RayDriver", "mode"), ("train", "mode"), ("export", "format")}


def sections(path):
    parts = re.split(r"^\[(.*)\]$", path.read_text("utf-8"), flags=re.M)[1:]
    return {title: lines.strip().splitlines() for title, lines in zip(parts[::2], parts[1::2], strict=True)}


def declarations(path):
    """The arguments of each `(module, name)` and `(module, name, member)`, with inherited members too."""
    found, members, bases = {}, {}, {}
    for module, lines in sections(path).items():
        for line in lines if module.startswith("tf_marl") else ():
            dot, name, arguments, base = re.match(r"(  \.)?(\w+)(\(.*\))?(?: extends (\w+))?", line).groups()
            if not dot:
                owner, bases[name], members[name] = name, base, {}
                found[module, name] = arguments
            else:
                members[owner][name] = arguments
    for module, name in list(found):
        ancestor = name
        while ancestor in members:
            found = {(module, name, member): x for member, x in members[ancestor].items()} | found
            ancestor = bases[ancestor]
    return found


def parameters(arguments):
    """The positional names, and each name's default as text, or `None`."""
    parsed = ast.parse(f"def f{re.sub('<[^>]*>', 'factory', arguments)}: ...").body[0].args
    names = [x.arg for x in parsed.args]
    defaults = [None] * (len(names) - len(parsed.defaults)) + parsed.defaults + parsed.kw_defaults
    written = {x.arg: y and ast.unparse(y) for x, y in zip(parsed.args + parsed.kwonlyargs, defaults, strict=True)}
    return names, written | {star: "" for star, has in [("*", parsed.vararg), ("**", parsed.kwarg)] if has}


def breaks(then, now):
    """What a call that was written for the declarations `then` would run into."""
    for key, arguments in then.items():
        if key not in now or (arguments and not now[key]):
            yield key, "is gone"
        elif arguments:
            (order, defaults), (new_order, new_defaults) = parameters(arguments), parameters(now[key])
            if new_order[: len(order)] != order:
                yield key, "has another order"
            for name, default in defaults.items():
                if name not in new_defaults:
                    yield key, f"lost {name}"
                elif default and default != new_defaults[name] and (key[-1], name) not in NEW_DEFAULTS:
                    yield key, f"has another default for {name}"
            yield from ((key, f"needs {x}") for x in new_defaults.keys() - defaults.keys() if new_defaults[x] is None)


def words(path):
    """Each gin setting, shipped config, command and flag."""
    found = set()
    for title, lines in sections(path).items():
        if title == "gin":
            found |= {(line.split()[0], word) for line in lines for word in line.split()}
        elif not title.startswith("tf_marl"):
            named = [line.split()[0] for line in lines if title == "configs" or line.startswith("--")]
            found |= {(title, word) for word in ["", *named]}
    return found


@pytest.mark.parametrize("listing", LISTINGS, ids=lambda path: path.parent.name)
def test_what_a_release_offered_still_takes_the_same_calls(listing):
    then = declarations(listing)
    assert len(then) > 400 and not list(breaks(then, declarations(TODAY)))
    assert len(words(listing)) > 300 and not words(listing) - words(TODAY)


@pytest.mark.parametrize(
    ("now", "fault"),
    [
        (None, "is gone"),
        ("(b, a=1)", "has another order"),
        ("(a, b=1)", "lost c"),
        ("(a, b=5, *, c=2)", "has another default for b"),
        ("(a, b=1, *, c=2, d)", "needs d"),
    ],
)
def test_each_kind_of_break_is_seen(now, fault):
    key = "module", "f"
    assert (key, fault) in breaks({key: "(a, b=1, *, c=2)"}, {key: now})
