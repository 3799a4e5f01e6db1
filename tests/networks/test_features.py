import numpy as np
import pytest
import tensorflow as tf

from tf_marl.networks.features import features
from tf_marl.specs import BoundedTensorSpec, ImageSpec, QuantitySpec
from tf_marl.teams import Group, Team

PICTURE = np.random.default_rng(0).integers(0, 2, (2, 5, 6, 3))  # Frames, height, width, channels.


def seen(spec, value):
    team = Team({"a": Group(("a",), spec, BoundedTensorSpec([], tf.int32, 0, 1))})
    fields = {"observation": tf.constant(value, spec.dtype)[None, None, None], "alive": tf.ones([1, 1, 1], tf.bool)}
    return features(team, {"groups": {"a": fields}}, "local")["a"]


@pytest.mark.parametrize("layout", ["SHWC", "SCHW", "HWSC", "SWHC"])
@pytest.mark.parametrize(("dtype", "low", "high"), [(tf.uint8, 0, 1), (tf.uint16, 0, 10_000), (tf.float32, -3, 255)])
def test_an_image_of_any_layout_and_bounds_reaches_the_network_alike(layout, dtype, low, high):
    value = np.einsum(f"SHWC->{layout}", low + (high - low) * PICTURE)
    (image,) = seen(ImageSpec(value.shape, dtype, low, high, layout), value).images.values()
    np.testing.assert_array_equal(image[0, 0, 0], np.concatenate(PICTURE, axis=-1))


def test_a_grey_image_gets_one_channel_and_a_quantity_is_never_an_image_or_a_category():
    assert seen(ImageSpec([5, 6], tf.uint8, 0, 1), PICTURE[0, ..., 0]).images["observation"].shape == (1, 1, 1, 5, 6, 1)
    assert seen(QuantitySpec([5, 6, 3], tf.int32, 0, 1), PICTURE[0]).numbers["observation"].shape == (1, 1, 1, 5, 6, 3)
