"""An `.npz` from anywhere runs no code, and takes no more memory than it states."""

import copyreg
import datetime
import io
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

from tf_marl import UsageError
from tf_marl.data.log_file import LogFile
from tf_marl.data.object_arrays import read_objects


def npy(descr, shape, body):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue() + body


def opened(folder, member, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(folder / "log.npz", "w", method) as archive:
        archive.writestr("episode.npy", member)
    return LogFile(folder / "log.npz")


def objects(*entries):
    array = np.empty(len(entries), object)
    for index, entry in enumerate(entries):
        array[index] = entry
    return array


@pytest.mark.parametrize("protocol", [3, 4])
@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([True, 2, np.float32(0.5), None, pd.NA], [1, 2, 0.5, np.nan, np.nan]),
        (["a", np.str_("b"), 3], np.array(["a", "b", 3], object)),
        ([pd.Timestamp("2024-03-01 01:00", tz="Europe/Berlin"), pd.NaT], np.array(["2024-03-01", "NaT"], "M8[s]")),
        (
            [datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 8, 15)],
            np.array(["2024-03-01", "2024-03-01T08:15"], "M8[s]"),
        ),
        ([datetime.time(0, 1, 2), datetime.timedelta(1)], np.array([62, 86_400], "m8[s]")),
    ],
)
def test_objects_are_read_as_numbers_text_or_dates(entries, expected, protocol):
    np.testing.assert_array_equal(read_objects(pickle.dumps(objects(*entries), protocol), (len(entries),)), expected)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("has_code", [False, True])
def test_no_pickle_calls_anything(protocol, has_code, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    # An unpickler takes a function that has a code from its cache, and asks no `find_class`.
    copyreg.add_extension(os.mkdir.__module__ if has_code else "unused", "mkdir", 240)
    try:
        pickle.loads(pickle.dumps(os.mkdir))
        with pytest.raises(UsageError, match="Python objects"):
            opened(tmp_path, npy("|O", (1,), pickle.dumps(objects(MakesAFolder()), protocol)))
    finally:
        copyreg.remove_extension(os.mkdir.__module__ if has_code else "unused", "mkdir", 240)
    assert not (tmp_path / "made").exists()


def doubling():
    nest = ()
    for _ in range(100):
        nest = nest, nest

    class Date:
        def __reduce__(self):
            return datetime.date, (nest,)

    return pickle.dumps(objects(Date()), 4)


HOSTILE = {
    "a far place in the memo": npy("|O", (1,), b"\x80\x04Nr\xff\xff\xff\x7f."),
    "bytes of a stated terabyte": npy("|O", (1,), b"\x80\x04\x8e" + (10**12).to_bytes(8, "little") + b"."),
    "a nest that doubles at each level": npy("|O", (1,), doubling()),
    "a deep nest as a key": npy("|O", (1,), b"\x80\x04})" + b"\x85" * 50_000 + b"Ns."),
    "a long text many times": npy("|O", (9000,), pickle.dumps(objects(*["x" * 10**5] * 9000), 4)),
    "more objects stated than held": npy("|O", (10**12,), pickle.dumps(objects("a"), 4)),
    "more numbers stated than held": npy("<f8", (10**12,), b""),
    "rows of no width": npy("<f8", (10**12, 0), b""),
    "text of no width": npy("<U0", (10**12,), b""),
    "a header of 4 GB": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "no array": b"text",
}


@pytest.mark.parametrize("kind", HOSTILE)
def test_a_small_file_is_refused_in_little_memory(kind, tmp_path):
    tracemalloc.start()
    try:
        with pytest.raises(UsageError):
            opened(tmp_path, HOSTILE[kind])
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_a_method_that_unpacks_without_a_limit_is_refused(tmp_path):
    with pytest.raises(UsageError, match="compressed by another method"):
        opened(tmp_path, npy("|u1", (1,), b"\0"), zipfile.ZIP_BZIP2)


@pytest.mark.parametrize(
    "member",
    [npy("|u1", (10**6,), bytes(10**6)), npy("|u1", (10**5,), bytes(10**5)), npy("|O", (1,), b"]" * 10**5 + b".")],
    ids=["bytes", "rows", "objects"],
)
def test_what_would_outgrow_the_memory_is_refused(member, tmp_path, monkeypatch):
    monkeypatch.setattr("tf_marl._runtime.memory.available_memory", lambda: 10**6)
    with pytest.raises(UsageError, match="of memory is available"):
        opened(tmp_path, member)


def test_a_pickle_with_any_byte_changed_is_read_or_refused():
    whole = pickle.dumps(objects("a", np.float32(1), pd.Timestamp("2024-03-01"), datetime.date(2024, 3, 1)), 4)
    rng, refused = np.random.default_rng(0), 0
    for place in np.tile(np.arange(len(whole)), 4):
        try:
            assert read_objects(whole[:place] + rng.bytes(1) + whole[place + 1 :], (4,)).shape == (4,)
        except ValueError:
            refused += 1
    assert refused > len(whole)
