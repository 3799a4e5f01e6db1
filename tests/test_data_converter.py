import builtins
import collections

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.reference import assert_close, cases
from tests.reference.nests import decode, outline
from tf_marl import UsageError, data_converter, specs, trajectories
from tf_marl.data_converter import AsHalfTransition, AsNStepTransition, AsTrajectory, AsTransition, DataContext
from tf_marl.environments import SpeakerListener, Spread
from tf_marl.trajectories import StepType, Trajectory

ACCIDENTS = {
    "AsTrajectory/fields_disagree_on_T",
    "AsTransition/trajectory_T1",
    "AsTransition_squeeze_prepend/trajectory",
}
SCALAR, VECTOR = tf.TensorSpec([], tf.int32), tf.TensorSpec([2], tf.float32)
PLAIN = DataContext(trajectories.time_step_spec(VECTOR), SCALAR, ())


def convert(case):
    params = case["params"]
    observation, action, info = (decode(params[f"{name}_spec"]) for name in ("observation", "action", "info"))
    context = DataContext(trajectories.time_step_spec(observation), action, info, (), params["use_half_transition"])
    return getattr(data_converter, params["converter"])(context, **params["kwargs"])(decode(case["inputs"]["value"]))


def team_frames(env, batch, time, **options):
    context = DataContext(env.time_step_spec(), env.action_spec(), (), **options)
    middle = tf.fill([batch, time], StepType.MID)
    frames = specs.sample(context.trajectory_spec, 0, [batch, time])
    return context, frames._replace(step_type=middle, next_step_type=middle, discount=tf.ones([batch, time]))


@cases("converters", where=lambda case: "output" in case["expected"] and case["name"] not in ACCIDENTS)
def test_output_matches_tf_agents_where_no_episode_ends_inside_an_n_step_window(case):
    got, want, given = convert(case), decode(case["expected"]["output"]), decode(case["inputs"]["value"])
    assert outline(got) == outline(want)
    rows = slice(None)
    if case["params"]["converter"] == "AsNStepTransition" and hasattr(given, "next_step_type"):
        rows = np.all(given.next_step_type[:, :-1] != StepType.LAST, axis=1)
    for leaf, wanted in zip(tree.flatten(got), tree.flatten(want), strict=True):
        assert_close(leaf.numpy()[rows], wanted.numpy()[rows], 1e-6)


@cases("converters", where=lambda case: "error" in case["expected"] and case["name"] not in ACCIDENTS)
def test_errors_have_the_types_of_tf_agents(case):
    with pytest.raises(getattr(builtins, case["expected"]["error"]), match=r"^experience|use_half_transition"):
        convert(case)


@cases("converters", where=lambda case: case["name"] in ACCIDENTS)
def test_what_tf_agents_mishandles_is_refused(case):
    with pytest.raises(ValueError, match=r"outer shape|time axis"):
        convert(case)


@cases("n_step", where=lambda case: case["params"]["kind"] != "starts_on_boundary")
def test_n_steps_stop_at_the_end_of_the_episode_unlike_tf_agents(case):
    fields = {name: np.array(value) for name, value in case["inputs"].items()}
    frames = Trajectory(policy_info=(), **{name: x.astype(f"{x.dtype.kind}4") for name, x in fields.items()})
    now, action_step, then = AsNStepTransition(PLAIN, case["params"]["gamma"], case["params"]["n"])(frames)
    want = case["expected"] | case["expected"].get("cut_at_episode_end", {})
    names = "step_type", "observation", "action", "next_step_type", "reward", "discount", "next_observation"
    for name, got in zip(names, [now.step_type, now.observation, action_step.action, *then], strict=True):
        assert_close(got, want[name])


def test_nan_after_the_end_of_the_episode_does_not_leak():
    frames = Trajectory(
        step_type=np.int32([[1, 1, 2, 0, 2]]),
        observation=np.float32([[[0, 0], [1, 1], [2, 2], [np.nan, 0], [np.inf, 0]]]),
        action=np.zeros([1, 5], np.int32),
        policy_info=(),
        next_step_type=np.int32([[1, 2, 0, 2, 0]]),
        reward=np.float32([[1, 2, np.nan, np.inf, np.nan]]),
        discount=np.float32([[1, 1, np.nan, np.inf, np.nan]]),
    )
    then = tf.function(AsNStepTransition(PLAIN, 0.5), autograph=False, jit_compile=True)(frames).next_time_step
    assert [leaf.numpy().tolist() for leaf in then] == [[StepType.LAST], [2], [0.5], [[2, 2]]]


@pytest.mark.parametrize("gamma", [0.0, 0.5])
def test_each_agent_sums_its_own_rewards_when_all_axes_are_equally_long(gamma):
    context, frames = team_frames(Spread(), batch=3, time=4)
    then = AsNStepTransition(context, gamma)(frames).next_time_step
    assert_close(then.reward["agent"], np.einsum("btn,t->bn", frames.reward["agent"][:, :3], [1, gamma, gamma**2]))
    assert_close(then.discount, gamma**2)


@pytest.mark.parametrize(
    ("converter", "options"),
    [
        (AsTrajectory, {"sequence_length": 3}),
        (AsTransition, {"prepend_t0_to_next_time_step": True}),
        (AsHalfTransition, {}),
        (AsNStepTransition, {"gamma": 0.9}),
    ],
)
def test_a_graph_with_unknown_batch_and_time_agrees_with_eager(converter, options):
    context, frames = team_frames(SpeakerListener(), 2, 3, use_half_transition=converter is AsHalfTransition)
    signature = tree.map_structure(lambda x: tf.TensorSpec([None, None, *x.shape], x.dtype), context.trajectory_spec)
    function = converter(context, **options)
    traced = tf.function(lambda value: function(value), autograph=False, input_signature=[signature])
    tree.map_structure(assert_close, traced(frames), function(frames))


def test_foreign_namedtuples_are_taken_at_any_depth_and_in_any_order():
    Ours, Theirs = collections.namedtuple("Ours", "x y"), collections.namedtuple("Theirs", "extra y x")
    context = DataContext(trajectories.time_step_spec({"pose": [Ours(SCALAR, VECTOR)]}), SCALAR, ())
    frames = specs.sample(context.trajectory_spec, 0, [2, 3])
    pose = frames.observation["pose"][0]
    fields = frames._asdict() | {"observation": {"pose": [Theirs("unused", pose.y, pose.x)]}, "priority": 1}
    got = AsTrajectory(context)(collections.namedtuple("Sample", sorted(fields))(**fields))
    assert outline(got) == outline(frames)
    tree.map_structure(assert_close, got, frames)


def test_a_converted_transition_converts_again_although_it_has_no_policy_state():
    context, frames = team_frames(Spread(), 2, 2, policy_state_spec=VECTOR)
    converter = AsTransition(context, squeeze_time_dim=True)
    tree.map_structure(assert_close, converter(converter(frames)), converter(frames))


def test_an_error_names_the_leaf():
    context, frames = team_frames(Spread(), 2, 5)
    with pytest.raises(ValueError, match=r"experience.reward.agent: expected shape \[batch, time, 3\] .* \[2, 5, 4\]"):
        AsTrajectory(context)(frames._replace(reward={"agent": tf.zeros([2, 5, 4])}))


@pytest.mark.parametrize(
    ("converter", "options"),
    [
        (AsTrajectory, {"sequence_length": 2, "num_outer_dims": 1}),
        (AsNStepTransition, {"gamma": 1.5}),
        (AsNStepTransition, {"n": 0, "gamma": 1}),
    ],
)
def test_a_bad_option_is_named(converter, options):
    with pytest.raises(UsageError, match=f"`{next(iter(options))}`"):
        converter(PLAIN, **options)
