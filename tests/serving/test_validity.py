"""What an export does with invalid inputs."""

import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.environments.playing import crew
from tests.serving.cases import SUFFIXES, actor, discrete, runner, time_step
from tf_marl.networks import Attention, Memory
from tf_marl.policies import RandomPolicy
from tf_marl.seats.lineup_policy import LineupPolicy
from tf_marl.seats.seat import Seat
from tf_marl.serving import export
from tf_marl.serving._ranges import observation_ranges
from tf_marl.specs import BoundedTensorSpec, QuantitySpec, SoftBoundedSpec
from tf_marl.teams import EntityRows, Group, Team

INVALID = np.iinfo(np.int32).min
CHARGERS = Team(
    {
        "crew": Group(
            ("a", "b"),
            {
                "cars": QuantitySpec([], tf.int32, 0, 10),
                "tariff": discrete(3, start=1),
                "watts": SoftBoundedSpec([3], tf.float32, 0, [1, 1, np.inf]),
            },
            {"mode": BoundedTensorSpec([2], tf.int32, 0, [1, 2]), "power": BoundedTensorSpec([1], tf.float32, -1, 1)},
            masked=True,
        )
    },
    tasks=("day", "night"),
)


def set_moments(policy, mean, deviation, leaf="numbers", group="crew"):
    moments = policy.networks[group].encoder.normalizers[leaf]
    moments.mean.assign(np.float32(mean))
    moments.variance.assign(np.square(np.float32(deviation)))


@pytest.fixture(scope="module", params=SUFFIXES)
def act(request, tmp_path_factory):
    policy, path = actor(CHARGERS, memory=Memory(size=2)), tmp_path_factory.mktemp("bad") / f"policy{request.param}"
    set_moments(policy, [5, 0.5, 50, 3], [2, 0.1, 10, 1])  # The second reading never kept to its bounds.
    export(policy, path)
    return runner(path)


def two_rows():
    fields = {
        "observation__cars": np.int32(3),
        "observation__tariff": np.int32(2),
        "observation__watts": np.float32([0.5, 50, 3]),
        "action_mask": np.ones(5, bool),
        "state": np.float32([0.25, -0.5]),
    }
    return {f"{x}__{field}": np.stack([value] * 2) for x in "ab" for field, value in fields.items()} | {
        "task_id": np.int32([1, 1])
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a__observation__watts", [np.nan, 50, 3]),
        ("a__observation__watts", [0.5, 50, np.inf]),
        ("a__observation__watts", [-9999, 50, 3]),
        ("a__observation__watts", [0.5, -9999, 3]),
        ("a__observation__watts", [2.5, 50, 3]),
        ("a__observation__cars", -9999),
        ("a__observation__tariff", 99),
        ("a__observation__tariff", 0),
        ("a__action_mask", [False] * 5),
        ("a__action_mask", [True, True, False, False, False]),
        ("a__state", [np.nan, 1]),
        ("task_id", 2),
        ("task_id", -1),
    ],
)
def test_an_invalid_input_marks_its_own_agent_and_row_and_leaves_the_state_as_it_was(act, name, value):
    given = two_rows()
    clean = act(**given)
    given[name][1] = value
    got, marked = act(**given), "ab" if name == "task_id" else "a"
    for agent in marked:
        assert got[f"{agent}__action__mode"][1].tolist() == [INVALID] * 2
        assert np.isnan(got[f"{agent}__action__power"][1])
        np.testing.assert_array_equal(got[f"{agent}__state"][1], given[f"{agent}__state"][1])
    for key, wanted in clean.items():
        rows = slice(1 if key[0] in marked else 2)
        np.testing.assert_array_equal(got[key][rows], wanted[rows])


@pytest.mark.parametrize("watts", [[1.9, 50, 3], [-0.9, 50, 3], [0.5, 120, 3], [0.5, 50, 1e9]])
def test_a_number_near_its_bounds_or_like_those_in_training_or_without_bounds_is_served(act, watts):
    given = two_rows()
    given["a__observation__watts"][1] = watts
    got = act(**given)
    assert (got["a__action__mode"] >= 0).all() and np.isfinite(got["a__action__power"]).all()
    assert (got["a__state"] != given["a__state"]).all()


def test_a_loaded_policy_gives_ordinary_actions_for_agents_that_do_not_act(tmp_path, eager):
    team = Team({"crew": Group(("a", "b", "c"), discrete(2, start=1), discrete(3, start=1), True)}, takes_turns=True)
    step = time_step(team, 2)._replace(step_type=tf.constant([1, 2]))
    step.observation["groups"]["crew"] |= {
        "observation": tf.constant([[1, 1, 0]] * 2),
        "alive": tf.constant([[True, True, False]] * 2),
        "acting": tf.constant([[True, False, False]] * 2),
        "action_mask": tf.zeros([2, 3, 3], tf.bool),
    }
    action = export(actor(team), tmp_path).action(step).action["crew"]
    assert action.numpy().tolist() == [[INVALID, 1, 1], [1, 1, 1]]


def test_the_team_file_gives_each_inputs_bounds_mean_and_deviation_and_a_second_export_keeps_them(tmp_path):
    policy = actor(Team({"crew": Group(("a",), SoftBoundedSpec([2], tf.float32, 0, [1, np.inf]), discrete(2))}))
    set_moments(policy, [50, 3], [10, 0.5])
    export(export(policy, tmp_path / "first"), tmp_path / "second")
    for name in "first", "second":
        inputs = json.loads((tmp_path / name / "assets.extra/team.json").read_text())["inputs"]
        assert inputs == {
            "a__observation": {"minimum": 0, "maximum": [1, None], "mean": [50, 3], "deviation": [10, 0.5]}
        }


def test_moments_are_found_for_entities_and_for_the_agents_of_a_packed_group():
    rows = Team({"crew": Group(("a",), tf.TensorSpec([6]), discrete(2), entities=(EntityRows("x", 1, 2, 2),))})
    policy = actor(rows, model=Attention(4, 1, 0), sets=True)
    set_moments(policy, [1, 2], [1, 1])
    set_moments(policy, [7, 8], [1, 1], "observation.x")
    assert observation_ranges(policy)["crew"][0].mean.tolist() == [[1, 7, 8, 7, 8, 2]]

    outer = Team({x: Group((x,), tf.TensorSpec([size]), discrete(2)) for x, size in (("a", 1), ("b", 2))})
    inner = Team({"crew": Group(("a", "b"), tf.TensorSpec([2]), discrete(2), _origins=("a", "b"))})
    packed = actor(inner)
    set_moments(packed, [1, 0, 3, 4], [1, 0, 1, 1])
    ranges = observation_ranges(LineupPolicy(outer, {"team": (Seat(outer, inner, {0: inner.agents}), packed)}))
    assert [ranges[x][0].mean.tolist() for x in "ab"] == [[[1]], [[3, 4]]]


def test_without_a_normaliser_only_bounds_that_cannot_be_left_count():
    seen = {"hard": BoundedTensorSpec([], tf.float32, 0, 1), "soft": SoftBoundedSpec([], tf.float32, 0, 1)}
    policy = actor(Team({"crew": Group(("a",), seen, discrete(2))}), normalize_observations=False)
    assert [leaf.limits() for leaf in observation_ranges(policy)["crew"]] == [(-1, 2), (-np.inf, np.inf)]


def test_a_table_with_limits_of_its_own_for_each_entry_is_checked(tmp_path):
    table = BoundedTensorSpec([2, 2], tf.float32, 0, [[1, 1], [1, 100]])
    export(actor(Team({"crew": Group(("a", "b"), table, discrete(2))})), tmp_path / "policy")
    seen = np.float32([[[0, 0], [0, 90]], [[90, 0], [0, 0]]])
    actions = runner(tmp_path / "policy")(a__observation=seen, b__observation=seen)["a__action"]
    assert (np.asarray(actions) == INVALID).tolist() == [False, True]


@pytest.mark.parametrize(("dtype", "reading"), [(np.float32, "image"), (np.uint8, "image"), (np.float32, "quantity")])
def test_a_grid_that_counts_beyond_the_bounds_of_its_box_is_valid(dtype, reading):
    space, grid = spaces.Box(0, 1, (5, 5, 2), dtype), np.zeros((5, 5, 2), dtype)
    grid[0, 0, 0], grid[2, 2, 1] = 1, 3
    env, _ = crew({"read_as": {"observation": reading}}, agents=["a"], observation_space=space, observe=lambda *_: grid)
    (leaf,) = observation_ranges(RandomPolicy(env.time_step_spec(), env.action_spec()))["a"]
    assert leaf.limits() == (-np.inf, np.inf)
