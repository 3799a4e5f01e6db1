"""Keeps what XLA has compiled from one process to the next.

TensorFlow can store executables in a folder, but it trusts whatever it finds there, and stops if it cannot write. So it
gets a scratch folder of its own, with links to those entries of the user's cache whose checksums hold.
"""

import atexit
import contextlib
import functools
import hashlib
import logging
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import tensorflow as tf

from tf_marl._runtime.cores import usable_cores
from tf_marl._runtime.files import digest

SETTING = "TF_MARL_CACHE"
MOST_BYTES = 256_000_000

_SCRATCH_BYTES = MOST_BYTES  # Several processes may compile at once, and a failed write would stop one.
_FLAGS, _FOLDER_FLAG = "TF_XLA_FLAGS", "--tf_xla_persistent_cache_directory"
_ENTRY = re.compile(r"([0-9a-f]{64})\.(.+__XLA_CPU_JIT\.pb)")
_LOG = logging.getLogger("tf_marl")


class CodeCache:
    """The entries in `root` that suit this process, as TensorFlow sees them in `scratch`."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self._root, self._scratch, self._works = root, scratch, True

    @functools.cached_property
    def _folder(self) -> Path:
        """Names a folder for this compiler and processor, since TensorFlow's own key covers only the computation."""
        cpu = Path("/proc/cpuinfo")
        processor = (
            re.findall(r"^(?:model name|flags|Features|CPU part).*", cpu.read_text(), re.M) if cpu.exists() else []
        )
        facts = (
            (tf.version.VERSION, tf.version.GIT_VERSION, platform.machine(), sorted(set(processor)) or platform.node()),
            [os.environ.get(name) for name in ("XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTRAOP_THREADS")],
            tf.config.threading.get_intra_op_parallelism_threads(),
            len(usable_cores()),
        )
        return self._root / hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def offer(self) -> None:
        """Links the entries that are whole, and removes the others."""
        with self._warning_on_failure():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            for entry in self._folder.iterdir():
                with contextlib.suppress(FileNotFoundError, FileExistsError):  # Other processes share the cache.
                    if (match := _ENTRY.fullmatch(entry.name)) and digest(entry) == match[1]:
                        (self._scratch / match[2]).symlink_to(entry)
                    elif match:
                        entry.unlink()

    def keep(self) -> None:
        """Stores newly compiled code in the cache, and drops the oldest entries that no longer fit."""
        new = [x for x in self._scratch.glob("*__XLA_CPU_JIT.pb") if not x.is_symlink()]
        if not (new and self._works):
            return
        with self._warning_on_failure():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            for file in new:
                # A copy that is cut short fails its checksum.
                shutil.move(file, self._folder / f"{digest(file)}.{file.name}")
            with contextlib.suppress(FileNotFoundError):
                entries = [(x.stat(), x) for x in self._root.glob("*/*") if _ENTRY.fullmatch(x.name)]
                total = 0
                for stat, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
                    if (total := total + stat.st_size) > MOST_BYTES:
                        entry.unlink()

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._works = False
            _LOG.warning("Note: compiled code is not kept (%s). Set %s to another folder, or to `off`.", error, SETTING)


def _new_scratch() -> Path:
    if (free := shutil.disk_usage(parent := tempfile.gettempdir()).free) < _SCRATCH_BYTES:
        raise OSError(f"{parent} has only {free / 1e6:.1f} MB free")
    return Path(tempfile.mkdtemp(prefix="tf_marl_code_"))


class _Session:
    """This process's use of the cache. TensorFlow reads its flags at the first operation, so they are set on import."""

    def __init__(self) -> None:
        self._cache: CodeCache | None = None
        setting, self._flags = os.environ.get(SETTING), os.environ.get(_FLAGS, "")
        self._flags = re.sub(rf'\s*{_FOLDER_FLAG}="[^"]*tf_marl_code_[^"]*"', "", self._flags)  # A parent's.
        if setting == "off" or _FOLDER_FLAG in self._flags:
            return
        try:
            self._scratch, self._owner = _new_scratch(), os.getpid()
        except OSError as error:
            os.environ[_FLAGS] = self._flags
            _LOG.warning("Note: compiled code is not kept (%s). Set TMPDIR to a folder with more room.", error)
            return
        root = Path(setting).expanduser() if setting else platformdirs.user_cache_path("tf_marl")
        self._cache = CodeCache(root.absolute(), self._scratch)
        os.environ[_FLAGS] = f'{self._flags} {_FOLDER_FLAG}="{self._scratch.as_posix()}"'.strip()
        self.offer = functools.cache(self._cache.offer)  # type: ignore[method-assign]
        atexit.register(self._end)

    def offer(self) -> None:
        """Offers the cache's entries to TensorFlow. Call it before anything is compiled."""

    def keep(self) -> None:
        if self._cache:
            self._cache.keep()

    def _end(self) -> None:
        if os.getpid() == self._owner:  # And not a fork of it.
            self.keep()
            shutil.rmtree(self._scratch, ignore_errors=True)


SESSION = _Session()
