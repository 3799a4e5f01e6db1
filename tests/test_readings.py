import pickle

import numpy as np
import pytest
import tensorflow as tf

from tf_marl.serving.team_json import read_team, team_to_json
from tf_marl.specs import BoundedTensorSpec, ImageSpec, QuantitySpec
from tf_marl.teams import Group, Team

SEEN = {
    "depth": ImageSpec([2, 8, 9], tf.uint16, 0, [[[100]], [[200]]], "SHW"),
    "heat": ImageSpec([8, 9], tf.float32, -np.inf, np.inf),
    "tiles": BoundedTensorSpec([3, 3], tf.int32, 0, 4),
    "stock": QuantitySpec([], tf.int32, 0, 9),
}
ACTION = {"order": QuantitySpec([], tf.int32, 0, 2), "from": BoundedTensorSpec([], tf.int32, 0, 1)}
TEAM = Team({"shop": Group(("a", "b"), SEEN, ACTION, masked=True, mask_order=(1, 0))}, state=SEEN)


def test_how_a_leaf_is_read_travels_with_the_specs(tmp_path):
    (tmp_path / "team.json").write_text(team_to_json(TEAM))
    shipped = pickle.loads(pickle.dumps((TEAM.time_step_spec(), TEAM.action_spec())))
    assert read_team(tmp_path / "team.json") == Team.from_specs(*shipped) == TEAM


def test_specs_that_are_read_differently_differ():
    assert QuantitySpec([], tf.int32, 0, 2) != BoundedTensorSpec([], tf.int32, 0, 2)
    assert ImageSpec([8, 8, 8], tf.uint8, 0, 1, "CHW") != ImageSpec([8, 8, 8], tf.uint8, 0, 1, "HWC")


@pytest.mark.parametrize(
    ("layout", "shapes"),
    [
        ("HW", [(8, 9)]),
        ("HWC", [(84, 84, 3), (210, 160, 3), (8, 8, 111), (6, 7, 2), (4, 5, 26), (1, 64, 3), (3, 3, 3)]),
        ("CHW", [(3, 84, 84), (4, 210, 160), (17, 19, 19), (2, 3, 3), (2, 6, 7), (3, 8, 64), (12, 60, 80)]),
        ("SHWC", [(4, 16, 16, 3), (4, 7, 7, 1)]),
        ("SCHW", [(4, 3, 16, 16)]),
    ],
)
def test_the_layout_of_an_image_is_guessed_from_its_shape(layout, shapes):
    assert {ImageSpec(shape, tf.uint8, 0, 255).layout for shape in shapes} == {layout}


@pytest.mark.parametrize(
    ("dtype", "high", "standardize"),
    [(tf.uint8, 255, False), (tf.uint16, 10_000, False), (tf.uint16, 65_535, True), (tf.float32, 3e38, True)],
)
def test_an_image_whose_bounds_say_nothing_is_standardised(dtype, high, standardize):
    assert ImageSpec([8, 8], dtype, 0, high).standardize is standardize


def test_a_mask_goes_between_the_environments_order_and_the_sorted_one():
    group = TEAM.groups["shop"]
    assert group._mask_from_environment(tf.constant([[10, 11, 12, 0, 1]])).numpy().tolist() == [[0, 1, 10, 11, 12]]
    assert group._mask_for_environment(tf.constant([[0, 1, 10, 11, 12]])).numpy().tolist() == [[10, 11, 12, 0, 1]]
