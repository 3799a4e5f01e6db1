"""The extras that users are told to install are those that pip knows."""

import re
import tomllib
from pathlib import Path

from packaging.utils import canonicalize_name

import tf_marl

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"].keys() - {"test", "dev"}


def test_an_extra_has_the_spelling_of_the_wheels_metadata():
    """Before version 23.3, pip takes no other."""
    assert {*map(canonicalize_name, EXTRAS)} == EXTRAS


def test_the_readme_lists_every_extra():
    listing = re.search(r"The extras are\s(.+?)\.", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert {*re.findall(r"`(.+?)`", listing)} == EXTRAS


def test_the_manual_and_the_errors_name_only_extras_that_exist():
    files = [*ROOT.glob("docs/*.md"), *Path(tf_marl.__file__).parent.rglob("*.py")]
    mention = re.compile(r'(?:the extra `|install "\.\[|missing_extra\(.+, ")([\w-]+)')
    named = {name for path in files for name in mention.findall(path.read_text("utf-8"))}
    assert "open-spiel" in named and named <= EXTRAS
