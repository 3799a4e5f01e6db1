"""The run directory: its files, its format and its lock."""

import contextlib
import json
import logging
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from tf_marl import __version__
from tf_marl._errors import UsageError, require_local
from tf_marl._migrations.changes import FORMAT
from tf_marl.config import gin_bindings, manifest, named_code
from tf_marl.config.gin_files import PathLike
from tf_marl.config.stored_text import differences
from tf_marl.runs import exports, safe_files

BEST_CHECKPOINT = "assets.extra/checkpoint"  # Inside `best_policy/`.
_LOG = logging.getLogger("tf_marl")


class RunDirectory:
    """The files of a run.

    Its manifest, `run.json`, holds the format, the run's id, copies of its configs, and which weights `policy/` has.
    """

    def __init__(self, root: PathLike) -> None:
        if not isinstance(root, str | os.PathLike) or not os.fspath(root):
            raise UsageError(f"`root_dir` must be the path of a directory, got {root!r}.")
        require_local(root)
        self.root = Path(root).expanduser()
        self.config, self.metrics = self.root / manifest.CONFIG, self.root / "metrics.jsonl"
        self.tensorboard, self.checkpoints = self.root / "tensorboard", self.root / "checkpoints"
        self.policy, self.best_policy = self.root / "policy", self.root / "best_policy"
        self.fixed, self.distilled_policy = self.root / "fixed", self.root / "distilled_policy"
        self.policy_weights = self.root / "policy_weights"
        self.team, self._manifest = self.root / "team.json", self.root / manifest.MANIFEST

    @property
    def exists(self) -> bool:
        return self._manifest.is_file() and self.config.is_file()

    def manifest(self) -> dict[str, Any]:
        """Returns the contents of `run.json`, in the present format."""
        return manifest.read_manifest(self.root)

    def upgrade(self) -> None:
        """Stores the run in the present format, which earlier versions refuse. Call it before anything is written."""
        if (migrated := self.manifest()) != manifest.stored_manifest(self.root):
            if self.config.is_file():
                safe_files.write_text(self.config, text := manifest.read_config(self.config))
                migrated.setdefault("config", text.splitlines())
            self._write_manifest(migrated | {"tf_marl": __version__})

    def edits(self) -> dict[str, tuple[str | None, str | None]]:
        """Returns the old and the new value of each setting of learning that has been edited in `config.gin`."""
        self._require_config()
        copy = self.manifest().get("config")
        return differences("\n".join(copy), manifest.read_config(self.config), str(self.config)) if copy else {}

    def write_config(self, text: str) -> None:
        """Writes `config.gin` and its copy in the manifest, unless they hold `text`, and trusts the code in it."""
        is_new = not self.config.exists() or text != manifest.read_config(self.config)
        if is_new:
            self.upgrade()
            safe_files.write_text(self.config, text)
        if is_new or "config" in self.manifest():
            self._note(config=text.splitlines())
        named_code.trust_config(self.root)

    def changed_code(self, digests: dict[str, str]) -> list[str]:
        """Notes the checksums of the user's modules, and returns the modules that had others."""
        before = self.manifest().get("code", {})
        self._note(code=digests)
        return [module for module, digest in digests.items() if before.get(module, digest) != digest]

    def note_log(self, digests: dict[str, str]) -> None:
        self._note(log=digests)

    def require_same_log(self, path: Path, digests: dict[str, str]) -> None:
        """Refuses a log whose files have other checksums than those that the run has trained on."""
        if self.exists and self.manifest().get("log", digests) != digests:
            raise UsageError(
                f"The log {path} has changed since the run in {self.root} began. Put the old one back to resume. To "
                f"learn from the new one, start a new run, with `--init_from {self.root}` to keep what was learned."
            )

    def note_checkpoint(self) -> None:
        self._note(checkpointed=True)

    def had_checkpoints(self) -> bool:
        return not self.manifest().keys().isdisjoint({"policy", "checkpointed"})

    def require_unused(self) -> None:
        """Refuses a place where a new run would fail, or would mix with other files."""
        nearest = next(path for path in (self.root, *self.root.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UsageError(f"Cannot make the run directory {self.root}: {nearest} is not a writable directory.")
        # A start that was killed before it wrote its config leaves these.
        own = {self._manifest, self.team, self.fixed} if self._manifest.exists() and self.manifest() else set()
        if own and self.metrics.exists():
            self._require_config()
        if names := sorted(path.name for path in self.root.glob("[!.]*") if path not in own and not _is_log(path)):
            raise UsageError(
                f"{self.root} is not a run that can be resumed, and is not empty: it holds {names[0]!r}. "
                "Choose a new or an empty directory."
            )

    @contextlib.contextmanager
    def locked(self, activity: str = "training") -> Iterator[None]:
        """Holds the run's lock. The system releases it when the process ends, however that happens."""
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.root / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise UsageError(f"Another process is already {activity} in {self.root}.") from None
        with lock:
            yield

    def create(self, team: str, config: str, write_more: Callable[["RunDirectory"], None] = lambda _: None) -> None:
        identity = {"format": FORMAT, "tf_marl": __version__, "id": uuid.uuid4().hex}
        self._write_manifest(identity | {"shipped_configs": gin_bindings.shipped_texts()})
        safe_files.write_text(self.team, team)
        write_more(self)
        self.write_config(config)

    @contextlib.contextmanager
    def new_policy(self, env_steps: int) -> Iterator[Path]:
        """Gives a place to export to, which then becomes `policy/`. Whatever the user has put there is kept."""
        noted = self.manifest().get("policy", {"files": {}})
        with safe_files.replacing(self.policy, keep_others=True) as partial:
            yield partial
            files = safe_files.digests(partial)
            if self.policy.is_file() or safe_files.was_altered(self.policy, noted["files"]):
                kept = safe_files.set_aside(self.policy.resolve())
                _LOG.warning("Warning: %s is not as the run wrote it, so it is kept as %s.", self.policy, kept)
        exports.trust_export(self.policy)
        self._note(policy={"env_steps": env_steps, "files": files})

    def require_exportable_to(self, out: PathLike, whole_team: bool) -> None:
        """Refuses to put anything but a run's own team into its `policy/`."""
        target = Path(out).expanduser().resolve()
        owner = RunDirectory(target.parent)
        if owner.exists and target == owner.policy and not (whole_team and owner.root == self.root.resolve()):
            raise UsageError(f"{out} holds the team policy of the run in {owner.root}. Export to another place.")

    def exported_steps(self) -> int | None:
        """Returns the step at which `policy/` was written, if it is whole."""
        noted = self.manifest().get("policy")
        return noted["env_steps"] if noted and safe_files.is_intact(self.policy, noted["files"]) else None

    def _require_config(self) -> None:
        if not self.config.is_file():
            copy = ' "config" in run.json lists its lines.' if "config" in self.manifest() else ""
            raise UsageError(f"{self.config} is missing. Put it back.{copy}")

    def _note(self, **facts: Any) -> None:
        if (noted := self.manifest()) != noted | facts:
            self.upgrade()
            self._write_manifest(self.manifest() | facts)

    def _write_manifest(self, contents: dict[str, Any]) -> None:
        safe_files.write_text(self._manifest, json.dumps(contents, indent=1) + "\n")


def run_of(path: PathLike) -> RunDirectory | None:
    """Returns the run that `path` is, or that holds it as one of its exports."""
    given = RunDirectory(path)
    owner = RunDirectory(given.root.resolve().parent)
    is_own = given.root.resolve() in (owner.policy, owner.best_policy, owner.distilled_policy)
    return given if given.exists else owner if is_own and owner.exists else None


def _is_log(path: Path) -> bool:
    """Returns whether this process's output goes to `path`, as after `tf-marl train ... > DIR/log`."""
    with contextlib.suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False
