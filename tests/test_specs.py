import copy

import numpy as np
import pytest
import tensorflow as tf
import tree

from tf_marl import specs
from tf_marl.specs import BoundedTensorSpec

SPEC = {"lidar": tf.TensorSpec([2, 16], tf.float32), "parts": (BoundedTensorSpec([], tf.int32, -1, 1),)}


def test_bounded_specs_are_equal_only_if_their_bounds_are():
    spec = BoundedTensorSpec([2], tf.float32, 0, [1, 1])
    assert len({spec, copy.deepcopy(spec), BoundedTensorSpec([2], tf.float32, [0, 0], 1)}) == 1
    assert spec != BoundedTensorSpec([2], tf.float32, 0, [1, 2])
    assert spec != tf.TensorSpec([2], tf.float32) and tf.TensorSpec([2], tf.float32) != spec


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [(1, 0, "exceed"), (np.nan, 1, "exceed"), ([0] * 3, 1, "broadcast"), (0, [[1]], "broadcast")],
)
def test_impossible_bounds_are_refused(low, high, message):
    with pytest.raises(ValueError, match=message):
        BoundedTensorSpec([2], tf.float32, low, high)


def test_a_bounded_spec_serves_as_an_input_signature():
    double = tf.function(
        lambda x: 2 * x, autograph=False, input_signature=[BoundedTensorSpec([2], tf.int32, 0, [3, 4])]
    )
    assert double(tf.constant([1, 2])).numpy().tolist() == [2, 4]


def test_stacking_keeps_the_bounds_and_can_be_undone():
    spec = BoundedTensorSpec([2], tf.float32, [0, 1], [2, 3])
    assert specs.stacked(spec, 5) == BoundedTensorSpec([5, 2], tf.float32, [[0, 1]] * 5, [2, 3])
    assert specs.reshaped(specs.stacked(spec, 5), [2]) == spec


@pytest.mark.parametrize(
    "spec",
    [
        BoundedTensorSpec([2], tf.float32, [-1, 5], [0, 5]),
        BoundedTensorSpec([3], tf.float64, [-np.inf, 0, -np.inf], [0, np.inf, np.inf]),
        BoundedTensorSpec([], tf.float32, tf.float32.min, tf.float32.max),
        BoundedTensorSpec([], tf.int64, tf.int64.min, tf.int64.max),
        BoundedTensorSpec([2], tf.uint8, 0, 255),
        BoundedTensorSpec([], tf.bool, 0, 1),
    ],
    ids=repr,
)
def test_samples_are_finite_varied_and_in_bounds(spec):
    drawn = specs.sample(spec, 0, [200]).numpy()
    assert specs.validate(drawn, spec) == [200]
    assert np.all(np.isfinite(drawn) & (spec.minimum <= drawn) & (drawn <= spec.maximum))
    assert len(np.unique(drawn)) > 1


def test_integer_samples_reach_both_bounds_and_leaves_differ():
    spec = BoundedTensorSpec([], tf.int32, -1, 1)
    one, other = specs.sample([spec, spec], 0, [100])
    assert set(one.numpy()) == {-1, 0, 1}
    assert np.any(one != other)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"lidar": np.zeros([4, 3, 2, 12], np.float32)},
            ValueError,
            r"^data.lidar: expected shape \[batch, time, 2, 16\] float32, got \[4, 3, 2, 12\] float32$",
        ),
        ({"lidar": np.zeros([4, 3, 2, 16])}, TypeError, "data.lidar: .* float64"),
        ({"lidar": None}, TypeError, "data.lidar: .* got NoneType"),
        ({"lidar": {}}, ValueError, "data.lidar: .* got dict"),
        (
            {"parts": (np.zeros([4, 5], np.int32),)},
            ValueError,
            r"data.parts.0: .* \[4, 3\] of data.lidar, got \[4, 5\]",
        ),
        ({"parts": [0]}, TypeError, "data.parts: expected a tuple, got list"),
        ({"parts": ()}, ValueError, "data.parts: expected 1 items, got 0"),
        ({"extra": 0}, ValueError, "data: expected the keys .* 'extra'"),
    ],
)
def test_an_error_names_the_leaf_what_was_expected_and_what_came(change, error, message):
    with pytest.raises(error, match=message):
        specs.validate(specs.zeros(SPEC, [4, 3]) | change, SPEC, "data", outer_rank=2)


def test_conforming_prunes_and_gives_python_numbers_the_dtype_of_their_spec():
    spec = {"gain": tf.TensorSpec([], tf.float64), "count": tf.TensorSpec([], tf.int64)}
    got = specs.conform({"gain": 1, "count": 2, "note": object()}, spec)
    assert tree.map_structure(tf.TensorSpec.from_tensor, got) == spec


def test_specs_that_a_module_holds_still_validate():
    module = tf.Module()
    module.spec = SPEC
    assert specs.validate(specs.conform(specs.zeros(SPEC, [4]), module.spec), module.spec) == [4]
