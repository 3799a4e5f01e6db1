"""Finds the files that a `tf-marl train` command needs, and sends them to a node."""

import argparse
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from gin.config_parser import ImportStatement

from tf_marl._errors import UsageError, require_local
from tf_marl.config import gin_files, manifest
from tf_marl.config.gin_text import leaves
from tf_marl.environments.making.names import names_file
from tf_marl.runs.players import is_path
from tf_marl.studies.remote import node
from tf_marl.studies.remote.changes import files_of_run
from tf_marl.studies.remote.paths import TILDE, Relocation, rewritten
from tf_marl.studies.remote.user_code import UserCode


class Inputs:
    """What a command needs from this machine.

    Its options may be `--root_dir=`, `--seed=`, `--trust` and `--gin_param=`, which stands for all others.

    Attributes:
      root: The run's directory, whose files are among the inputs if it has any.
      threads: The processes or threads that the run keeps busy.
      code: The user's modules.
      variables: The environment variables that say where and as whom the run is tracked.
      names: Each path as the command or a config spells it.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        options = _parsed(arguments)
        self.root, self.threads = _absolute(options.root_dir), 1
        self.code, self.names = UserCode(), {options.root_dir}
        self._links = {TILDE: os.path.expanduser("~")}  # noqa: PTH111 (it does not fail without a home)
        self._files: set[Path] = set()
        self._configs: set[Path] = set()
        if manifest.is_config_of_run(stored := self.root / manifest.CONFIG) and stored.is_file():
            self._add_reading(gin_files.read_stored(stored))  # A resume need not name its log and its parent again.
        self._add_reading(reading := gin_files.read(options.configs, options.gin_param))
        settings = reading.train_settings()
        if isinstance(workers := settings.get("workers"), int | float) and not settings.get("ray"):
            self.threads = max(int(workers), 1)
        trackers = [x for x in leaves(settings.get("track")) if isinstance(x, str)]
        self.variables = {x: os.environ[x] for name in trackers for x in os.environ if x.startswith(f"{name.upper()}_")}
        if "mlflow" in trackers:
            _require_mlflow_server()

    def send(self, target: node.Node) -> Relocation:
        """Copies the files to a node, a chunk at a time. Returns how their paths differ there."""
        relocation = Relocation(target.prefix(), self.names)
        target.link(self._links)
        batch: list[node.Piece] = []
        size = 0
        for piece in self._pieces(relocation):
            if size + len(piece.content) > node.CHUNK:
                target.write(batch)
                batch, size = [], 0
            batch.append(piece)
            size += len(piece.content)
        target.write(batch)
        return relocation

    def _pieces(self, relocation: Relocation) -> Iterator[node.Piece]:
        files = {*self._files, *self._configs, *self.code.files, *files_of_run(self.root)}
        for path in sorted({self._followed(path) for path in files}):
            mode = path.stat().st_mode & 0o777
            if path in self._configs or path.name == manifest.MANIFEST or manifest.is_config_of_run(path):
                yield node.Piece(str(path), mode, rewritten(path, path.name, relocation.gin))
                continue
            with path.open("rb") as file:
                yield node.Piece(str(path), mode, file.read(node.CHUNK))
                while content := file.read(node.CHUNK):
                    yield node.Piece(str(path), mode, content)

    def _followed(self, path: Path) -> Path:
        """Returns where the node's links lead, so that no file is written twice."""
        link = next((x for x in (path, *path.parents) if str(x) in self._links), None)
        return Path(self._links[str(link)], path.relative_to(link)) if link else path

    def _add_reading(self, reading: gin_files.Reading) -> None:
        for name, path in reading.files:
            if path.parent != gin_files.SHIPPED:
                self.names.add(name)
                self._configs.add(path := _absolute(path))
                self._files |= {path.with_name(manifest.MANIFEST)} if manifest.is_config_of_run(path) else set()
        self._add_code(reading)
        settings = reading.train_settings()
        players = fixed.values() if isinstance(fixed := settings.get("fixed"), dict) else ()
        for source in settings.get("data"), settings.get("init_from"), *filter(is_path, players):
            if isinstance(source, str) and source:
                self._add_source(source)

    def _add_code(self, reading: gin_files.Reading) -> None:
        texts = [x for each in reading.assignments for x in leaves(each.value) if isinstance(x, str)]
        beside: tuple[Path, ...] = ()
        for text in texts:
            if not names_file(text):
                self.code.add_text(text)
            elif (path := self._add_name(text, text.rpartition(":")[0])).is_file():
                self.code.add_file(path)
                beside += (path.parent,)
        for statement in reading.statements:
            if isinstance(statement, ImportStatement):
                self.code.add_module(statement.module, beside)

    def _add_source(self, name: str) -> None:
        """Adds a log, a run or an export. The node's run reports one that is missing."""
        require_local(name)
        path = self._add_name(name, name)
        self._files |= {path} if path.is_file() else set(files_of_run(path))
        if manifest.is_config_of_run(config := path / manifest.CONFIG) and config.is_file():
            self._add_code(gin_files.read_stored(config))

    def _add_name(self, name: str, path: str) -> Path:
        """Notes a name whose path a run records with its links followed, and returns that path."""
        self.names.add(name)
        real = Path(path).expanduser().resolve()
        self._links |= {str(_absolute(path)): str(real)} if _absolute(path) != real else {}
        return real


def _parsed(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["train"])
    parser.add_argument("configs", nargs="*")
    parser.add_argument("--root_dir", required=True)
    parser.add_argument("--gin_param", action="append", default=[])
    parser.add_argument("--seed")
    parser.add_argument("--trust", action="store_true")
    return parser.parse_intermixed_args(arguments)


def _require_mlflow_server() -> None:
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if uri != "databricks" and urllib.parse.urlsplit(uri).scheme in ("", "file", "sqlite"):
        raise UsageError(
            "Runs on a cluster cannot write to an MLflow store on this machine. Set MLFLOW_TRACKING_URI to a server. "
            "Or train without `--track`, and then repeat the command with `--track` in place of `--ray`."
        )


def _absolute(path: gin_files.PathLike) -> Path:
    """Returns the path without `~` and `..`, but with its links as they are."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100
