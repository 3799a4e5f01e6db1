import resource

import keras
import pytest
import tensorflow as tf

from tf_marl import NonFiniteError, UsageError
from tf_marl.training import Checkpoints


def saved_twice(directory, **options):
    value = tf.Variable([0.0] * 100)
    checkpoints = Checkpoints(directory, value=value, **options)
    for step in 1, 2:
        value.assign([float(step)] * 100)
        checkpoints.save(step, {"name": f"é{step}"})
    value.assign([9.0] * 100)
    return checkpoints, value


def test_nothing_is_restored_from_a_new_directory(tmp_path):
    assert Checkpoints(tmp_path / "new", value=tf.Variable(1)).restore() is None


def test_the_newest_comes_back_from_any_path(tmp_path):
    checkpoints, value = saved_twice(tmp_path / "lr [0.1] é*")
    assert checkpoints.restore() == {"step": 2, "name": "é2"}
    assert value[0] == 2


def test_only_the_latest_are_kept_and_other_folders_stay(tmp_path):
    (tmp_path / "1").mkdir()
    assert saved_twice(tmp_path, keep=1)[0].steps == [2]
    assert (tmp_path / "1").exists()


@pytest.mark.parametrize("name", ["value.index", "value.data-00000-of-00001", "state.json", "checksums.json"])
def test_one_flipped_bit_falls_back_and_the_whole_one_outlives_it(tmp_path, name):
    checkpoints, value = saved_twice(tmp_path)
    content = bytearray((file := tmp_path / "000000000002" / name).read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    assert checkpoints.restore()["step"] == value[0] == 1
    checkpoints.save(3)
    assert checkpoints.steps == [1, 3]


def test_a_failed_write_leaves_the_earlier_ones(tmp_path):
    checkpoints, _ = saved_twice(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*3: File too large"):
            checkpoints.save(3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(list(tmp_path.iterdir())) == 2
    assert checkpoints.restore()["step"] == 2


@pytest.mark.parametrize("other", [{"value": tf.Variable([0.0])}, {"value": tf.Module()}, {"renamed": tf.Variable(0)}])
def test_objects_with_other_variables_are_refused(tmp_path, other):
    saved_twice(tmp_path)
    with pytest.raises(UsageError):
        Checkpoints(tmp_path, **other).restore()


def test_weights_that_are_not_finite_are_not_saved(tmp_path):
    model = keras.layers.Dense(1, bias_initializer=keras.initializers.Constant(float("nan")))
    model.build([1, 1])
    with pytest.raises(NonFiniteError, match="model"):
        Checkpoints(tmp_path, model=model).save(1)
    assert not list(tmp_path.iterdir())
