import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.environments.playing import crew, field, play
from tests.environments.scripted import NUMBER, Crew, Side
from tf_marl import UsageError, specs
from tf_marl.environments import check, load
from tf_marl.specs import BoundedTensorSpec, ImageSpec, QuantitySpec

MISSION = spaces.Dict(view=NUMBER, mission=spaces.Text(9))


def seeing(space, **options):
    env, _ = crew(options, observation_space=space, observe=lambda *_: space.sample())
    specs.validate(play(env, 1), env.time_step_spec())
    return env.team.groups["scout"].observation


@pytest.mark.parametrize(
    ("space", "spec"),
    [
        (spaces.Box(0, 10_000, (9, 9, 1), np.uint16), ImageSpec([9, 9, 1], tf.float32, 0, 10_000, "HWC")),
        (spaces.Box(0, 255, (3, 9, 9)), ImageSpec([3, 9, 9], tf.float32, 0, 255, "CHW")),
        (spaces.Box(0, 1, (6, 7, 2), np.uint8), ImageSpec([6, 7, 2], tf.uint8, 0, 1, "HWC")),
        (spaces.Box(0, 1, (6, 7, 2), bool), ImageSpec([6, 7, 2], tf.float32, 0, 1, "HWC")),
        (spaces.MultiBinary([6, 7, 2]), ImageSpec([6, 7, 2], tf.int32, 0, 1, "HWC")),
        (spaces.Box(0, 255, (8, 9), np.uint8), ImageSpec([8, 9], tf.uint8, 0, 255, "HW")),
        (spaces.Box(0, 255, (7, 9), np.uint8), tf.TensorSpec([7, 9])),
        (spaces.Box(0, 1, (16, 16)), tf.TensorSpec([16, 16])),
        (spaces.Box(-np.inf, np.inf, (9, 9, 3)), ImageSpec([9, 9, 3], tf.float32, -np.inf, np.inf, standardize=True)),
    ],
)
def test_images_of_any_dtype_bounds_and_layout_are_images(space, spec):
    assert seeing(space) == spec


@pytest.mark.parametrize(("grey", "layout"), [(True, "CHW"), (False, "SHWC")])
def test_gymnasiums_frame_stacks_are_images(grey, layout):
    frames = gymnasium.wrappers.GrayscaleObservation if grey else lambda env: env
    report = check(lambda: gymnasium.wrappers.FrameStackObservation(frames(Side()), 4))
    assert f"read as an image ({layout}: 16 x 16 pixels, {4 if grey else 12} channels, scaled by" in str(report)


@pytest.mark.parametrize(("high", "peak", "standardize"), [(255, 255, False), (255, 1, True), (1, 255, True)])
def test_an_image_whose_bounds_misstate_its_values_is_standardised(high, peak, standardize):
    space = spaces.Box(0, high, (4, 4, 2))
    env, _ = crew(observation_space=space, observe=lambda env, _: env.rng.random(space.shape) * [high, peak])
    assert env.team.groups["scout"].observation.standardize is standardize


@pytest.mark.parametrize(
    ("space", "how", "spec"),
    [
        (spaces.Box(0, 1, (4, 5)), "image", ImageSpec([4, 5], tf.float32, 0, 1, "HW")),
        (spaces.Box(0, 1, (4, 4, 4)), "CHW", ImageSpec([4, 4, 4], tf.float32, 0, 1, "CHW")),
        (spaces.Box(0, 9, (4, 4, 3), np.uint8), "category", BoundedTensorSpec([4, 4, 3], tf.int32, 0, 9)),
        (spaces.Box(0, 9, (4, 4, 3), np.uint8), "quantity", QuantitySpec([4, 4, 3], tf.float32, 0, 9)),
        (spaces.Discrete(500), "quantity", tf.TensorSpec([])),
    ],
)
def test_a_setting_overrides_how_a_leaf_is_read(space, how, spec):
    assert seeing(space, read_as={"observation": how}) == spec
    assert seeing(spaces.Dict(a=space, b=NUMBER), read_as={"a": how}) == {"a": spec, "b": tf.TensorSpec([1])}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"read_as": {"veiw": "image"}}, "Did you mean 'observation.view'"),
        ({"read_as": {"view": "imag"}}, "Did you mean 'image'"),
        ({"read_as": {"view": "image"}}, r"observation\.view .* two to four axes"),
        ({"read_as": {"view": "HWC"}}, "a letter for each of its 1 axes"),
        ({"read_as": {"action": "image"}}, "cannot be read as 'image'"),
        ({"leave_out": ["mission", "veiw"]}, "Did you mean 'observation.view'"),
        ({"leave_out": ["mission", "view"]}, "leaves nothing"),
        ({"leave_out": "mission"}, "a list of keys"),
        ({"leave_out": []}, r"Text space.*`Adapter.leave_out = \['observation.mission'\]`"),
    ],
)
def test_a_setting_that_does_not_fit_the_spaces_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        seeing(MISSION, **{"leave_out": ["mission"]} | options)


def test_a_key_can_be_left_out(caplog):
    assert seeing(MISSION, leave_out=["observation.mission"]) == {"view": tf.TensorSpec([1])}
    assert not caplog.messages


@pytest.mark.parametrize(
    ("space", "options", "kind"),
    [
        (spaces.Box(0, 9, (), np.int64), {}, QuantitySpec),
        (spaces.Box(0, 9, (), np.int64), {"read_as": {"action": "category"}}, BoundedTensorSpec),
        (spaces.Box(0, 9, (), np.int64), {"infer_readings": False}, BoundedTensorSpec),
        (spaces.Discrete(10), {}, BoundedTensorSpec),
        (spaces.Discrete(10), {"read_as": {"action": "quantity"}}, QuantitySpec),
    ],
)
def test_an_integer_box_action_is_an_ordered_integer_that_can_be_masked(space, options, kind):
    env, _ = crew(options, action_space=space, info=lambda *_: {"action_mask": np.arange(10) < 4})
    assert env.team.groups["scout"].action == kind([], tf.int32, 0, 9)
    assert field(env.reset(0), "action_mask")[0, 0].sum() == 4


def test_version_1_keeps_the_specs_of_format_1():
    space = spaces.Dict(
        colour=spaces.Box(0, 9, (3, 9, 9), np.uint8),
        depth=spaces.Box(0, 9, (9, 9, 1), np.uint16),
        grey=spaces.Box(0, 9, (9, 9), np.uint8),
        planes=spaces.MultiBinary([2, 2, 2]),
    )
    assert seeing(space, infer_readings=False) == {
        "colour": tf.TensorSpec([3, 9, 9], tf.uint8),
        "depth": tf.TensorSpec([9, 9, 1]),
        "grey": tf.TensorSpec([9, 9]),
        "planes": BoundedTensorSpec([2, 2, 2], tf.int32, 0, 1),
    }


def test_what_is_returned_in_vain_is_named_by_load_and_by_check(caplog):
    def make():
        return Crew(
            observation_space=spaces.Dict(view=NUMBER),
            observe=lambda *_: {"view": [0], "secret": 1},
            info=lambda *_: {"kills": 1, "weather": "fair", "legal_moves": [0, 1]},
        )

    load(make)
    report = check(make)
    assert caplog.messages == [f"Warning: {report.notes[0]}"] and report.info == ("kills",)
    assert "info.weather, info.legal_moves, observation.secret" in report.notes[0]
    assert "`Adapter.action_mask`" in report.notes[0]
