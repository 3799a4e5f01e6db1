"""Finds the user's own modules that a run may import. It reads their source, and runs none of it."""

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import pathspec

from tf_marl.config.manifest import MANIFEST
from tf_marl.distributed.cluster import own_locations
from tf_marl.environments.making.names import import_root

_MEMBER = re.compile(r"(\w+)[\w.]*:[\w./-]+")
_IGNORE_FILE = ".rayignore"
_NO_CODE = "__pycache__", ".git"


class UserCode:
    """The modules that have been added, and all that they import, but for what an installer put in place.

    Attributes:
      files: Those of the modules, of their whole packages, and those that their source names by a relative path.
      imports: The entries of `sys.path` that hold them.
    """

    def __init__(self) -> None:
        self.files: set[Path] = set()
        self.imports: set[Path] = set()
        self._seen: set[tuple[str, tuple[Path, ...]] | Path] = set()

    def add_module(self, name: str, beside: tuple[Path, ...] = ()) -> None:
        """Adds a module, which may also lie in the folders `beside`."""
        self._follow([(name.partition(".")[0], beside)])

    def add_text(self, text: str) -> None:
        """Adds what `text` names, if it is "module:member" or the relative path of a file."""
        self._follow(list(self._named_by(text, (), Path.cwd())))

    def add_file(self, path: Path) -> None:
        """Adds the file of a "file.py:callable", which can import its package and its neighbours."""
        root = import_root(path)
        self._follow(list(self._take(root / path.relative_to(root).parts[0], (root, path.parent))))

    def _follow(self, pending: list[tuple[str, tuple[Path, ...]]]) -> None:
        while pending:
            if (module := pending.pop()) not in self._seen:
                self._seen.add(module)
                for location in _locations(*module):
                    if location.parent not in module[1]:
                        self.imports.add(location.parent)
                    pending += self._take(location, module[1])

    def _take(self, location: Path, beside: tuple[Path, ...]) -> Iterator[tuple[str, tuple[Path, ...]]]:
        """Adds the files of a module or a package, and yields the modules that they name."""
        for path in set(_files_in(location)) - self._seen:
            self._seen.add(path)
            self.files.add(path)
            modules, texts = _contents(path, path.stat().st_mtime_ns) if path.suffix == ".py" else ((), ())
            yield from ((module, beside) for module in modules)
            for text in texts:
                yield from self._named_by(text, beside, path.parent if path == location else None)

    def _named_by(
        self, text: str, beside: tuple[Path, ...], folder: Path | None
    ) -> Iterator[tuple[str, tuple[Path, ...]]]:
        if member := _MEMBER.fullmatch(text):
            yield member[1], beside
        elif not text.startswith("/"):
            for path in {os.path.abspath(start / text) for start in (Path.cwd(), folder) if start}:  # noqa: PTH100
                if os.path.isfile(path):  # noqa: PTH113 (unlike `Path.is_file`, it takes any text)
                    self.files.add(Path(path))


def _locations(name: str, beside: Sequence[Path]) -> list[Path]:
    spec = importlib.machinery.PathFinder.find_spec(name, [str(x) for x in (Path.cwd(), *sys.path, *beside)])
    if not (spec and spec.has_location):
        with contextlib.suppress(ValueError):
            spec = importlib.util.find_spec(name) or spec  # An editable install may have a finder of its own.
    return own_locations(spec) if spec else []


def _files_in(
    path: Path, ignored: tuple[tuple[Path, pathspec.GitIgnoreSpec], ...] = (), above: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yields a module's file, or a package's files without runs, virtual environments and what `.rayignore` lists."""
    if any(spec.match_file(path.relative_to(start).as_posix() + "/" * path.is_dir()) for start, spec in ignored):
        return
    if path.is_file():
        yield path
    elif path.is_dir() and path.name not in _NO_CODE and path.resolve() not in above:
        if (path / MANIFEST).exists() or (path / "pyvenv.cfg").exists():
            return
        if (listing := path / _IGNORE_FILE).is_file():
            ignored += ((path, pathspec.GitIgnoreSpec.from_lines(listing.read_text("utf-8").splitlines())),)
        for inner in path.iterdir():
            yield from _files_in(inner, ignored, (*above, path.resolve()))


@functools.cache
def _contents(path: Path, modified: int) -> tuple[set[str], set[str]]:
    """Returns the top-level modules that a file imports anywhere, and its strings of one line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):  # The run will say so, if it imports the file.
        return set(), set()
    modules = [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    modules += [x.module for x in nodes if isinstance(x, ast.ImportFrom) and x.module and not x.level]
    texts = {x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str)}
    return {name.partition(".")[0] for name in modules}, {text for text in texts if text.isprintable()}
