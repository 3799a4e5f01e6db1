import os
import shutil
import subprocess
import sys

import pytest

from tf_marl._runtime import code_cache
from tf_marl._runtime.code_cache import CodeCache

PROGRAM = """
import tensorflow as tf
from tf_marl.compilation import Compiled
print(float(Compiled(lambda x: tf.reduce_sum(tf.sin(x)))(tf.range(9.0))))
"""


def process(tmp_path, name, **compiled):
    """What a new process is offered. It then compiles some entries."""
    (scratch := tmp_path / name).mkdir()
    cache = CodeCache(tmp_path / "cache", scratch)
    cache.offer()
    offered = {path.name.removesuffix("__XLA_CPU_JIT.pb"): path.read_bytes() for path in scratch.iterdir()}
    for key, content in compiled.items():
        (scratch / f"{key}__XLA_CPU_JIT.pb").write_bytes(content)
    cache.keep()
    return offered


def test_a_later_process_gets_only_the_entries_that_are_whole(tmp_path):
    assert process(tmp_path, "first", a=b"one", b=b"two") == {}
    next(tmp_path.glob("cache/*/*.a__XLA_CPU_JIT.pb")).write_bytes(b"on")
    assert process(tmp_path, "second") == {"b": b"two"}


def test_code_for_other_compiler_flags_is_not_offered(tmp_path, monkeypatch):
    process(tmp_path, "first", a=b"one")
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert process(tmp_path, "second") == {}


def test_the_oldest_entries_make_room_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(code_cache, "MOST_BYTES", 7)
    process(tmp_path, "first", a=b"one")
    (old,) = tmp_path.glob("cache/*/*")
    (notes := old.with_name("notes.txt")).write_text("mine, and long")
    os.utime(old, (0, 0))
    process(tmp_path, "second", b=b"two", c=b"six")
    assert set(process(tmp_path, "third")) == {"b", "c"}
    assert notes.exists()


def test_a_folder_that_cannot_be_written_earns_one_note(tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert process(tmp_path, "first", a=b"one") == {}
    assert caplog.text.count("compiled code is not kept") == 1


@pytest.mark.long
def test_tensorflow_reuses_the_cache_and_survives_its_damage(tmp_path):
    def run():
        settings = os.environ | {"TF_MARL_CACHE": str(tmp_path)}
        printed = subprocess.run([sys.executable, "-c", PROGRAM], env=settings, capture_output=True, check=True).stdout
        (entry,) = tmp_path.glob("*/*")
        return printed, entry, entry.stat().st_mtime_ns

    first = run()
    assert run() == first
    first[1].write_bytes(bytes(first[1].stat().st_size))
    assert run()[0] == first[0]
    assert any(next(tmp_path.glob("*/*")).read_bytes())


@pytest.mark.parametrize("is_full", [True, False])
def test_a_full_or_missing_temporary_folder_turns_the_cache_off(tmp_path, monkeypatch, caplog, is_full):
    monkeypatch.setenv("TF_MARL_CACHE", str(tmp_path))
    monkeypatch.setenv("TF_XLA_FLAGS", ' --tf_xla_persistent_cache_directory="/tf_marl_code_of_a_parent"')
    if is_full:
        usage = shutil.disk_usage(tmp_path)._replace(free=64_000)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    else:
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    session = code_cache._Session()
    session.offer()
    session.keep()
    assert not os.environ["TF_XLA_FLAGS"] and caplog.text.count("compiled code is not kept") == 1
