import numpy as np
import pytest
import tensorflow as tf
import tree
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4
from pettingzoo import AECEnv

from tests.environments.playing import constant_action, crew, field, play
from tests.environments.scripted import NUMBER, Crew, noisy
from tf_marl import NonFiniteError, UsageError, specs
from tf_marl.environments import from_pettingzoo
from tf_marl.specs import BoundedTensorSpec, ImageSpec


def groups(env):
    return {name: group.agents for name, group in env.team.groups.items()}


def test_a_time_limit_bootstraps_and_a_boundary_row_takes_no_step():
    env, inner = crew(length=2)
    frames = play(env, 4)
    specs.validate(frames, env.time_step_spec(), outer_rank=2)
    assert frames.step_type.tolist() == [[0, 1, 2, 0, 1]]
    assert frames.reward["scout"][0, :, 0].tolist() == field(frames)[0, :, 0, 0].tolist() == [0, 1, 2, 0, 1]
    assert frames.discount.all() and field(frames, "alive").all() and not field(frames, "terminated").any()
    assert len(inner.received) == 3


@pytest.mark.parametrize(("enders", "discount"), [(["scout_0", "scout_1"], 0), (["scout_0"], 1)])
def test_an_ending_bootstraps_only_if_an_agent_was_merely_cut_off(enders, discount):
    env, _ = crew(length=1, edit=lambda env, seen, earned, ended, *_: ended.update(dict.fromkeys(enders, True)))
    frames = play(env, 2)
    assert frames.discount.tolist() == [[1, discount, 1]]
    assert field(frames, "alive")[0].tolist() == [[True, True], [False, bool(discount)], [True, True]]
    assert field(frames, "terminated")[0].tolist() == [[False, False], [True, not discount], [False, False]]


@pytest.mark.parametrize("how", ["terminates", "is cut off", "vanishes"])
def test_an_agent_that_leaves_keeps_its_last_reward_and_gets_no_more_actions(how):
    def leave(env, observations, rewards, terminations, truncations, infos):
        if env.time == 2 and how == "vanishes":
            del observations["scout_1"], terminations["scout_1"], truncations["scout_1"]
        elif env.time == 2:
            (terminations if how == "terminates" else truncations)["scout_1"] = True

    env, inner = crew(edit=leave, info=lambda *_: {"action_mask": [1, 0, 0]})
    frames = play(env, 5)
    assert frames.step_type.tolist() == [[0, 1, 1, 1, 1, 2]] and frames.discount.all()
    assert frames.reward["scout"][0, :, 1].tolist() == [0, 1, 2, 0, 0, 0]
    assert field(frames)[0, :, 1, 0].tolist() == [0, 1, 0 if how == "vanishes" else 2, 0, 0, 0]
    assert field(frames, "alive")[0, :, 1].tolist() == [True] * 2 + [False] * 4
    assert field(frames, "terminated")[0, :, 1].tolist() == [False] * 2 + [how != "is cut off"] * 4
    assert field(frames, "action_mask")[0, 2:, 1].all()
    assert [len(actions) for actions in inner.received] == [2, 2, 1, 1, 1]


def test_an_agent_that_joins_is_blank_but_in_range_until_then():
    env, _ = crew(
        late=["scout_1"],
        observation_space=spaces.Discrete(3, start=5),
        observe=lambda *_: 7,
        edit=lambda env, observations, *_: observations.update({"scout_1": 6} if env.time == 2 else {}),
    )
    frames = play(env, 3)
    assert field(frames)[0, :, 1].tolist() == [5, 5, 6, 7]
    assert field(frames, "alive")[0, :, 1].tolist() == [False, False, True, True]
    assert frames.reward["scout"][0, :, 1].tolist() == [0, 0, 0, 3] and not field(frames, "terminated").any()


@pytest.mark.parametrize("alive", ["well", lambda env, agent: env.info(env, agent)["well"]])
def test_dead_agents_that_stay_listed_get_a_legal_action(alive):
    def info(env, agent):
        well = agent == "scout_0" or env.time < 1
        return {"well": well, "action_mask": [well, well, True]}

    env, inner = crew({"alive": alive}, info=info)
    frames = play(env, 3)
    assert field(frames, "alive")[0, :, 1].tolist() == [True, False, False, False]
    assert [actions["scout_1"] for actions in inner.received] == [0, 2, 2]


def test_mpe_is_played_as_the_environment_itself_plays():
    env = from_pettingzoo(simple_tag_v4.parallel_env)
    assert groups(env) == {"adversary": ("adversary_0", "adversary_1", "adversary_2"), "agent": ("agent_0",)}
    frames = play(env, 25, act=lambda _: constant_action(env, 2))
    seen = [field(frames, group=name).reshape(1, 26, -1) for name in env.team.groups]
    np.testing.assert_array_equal(frames.observation["state"], np.concatenate(seen, -1))
    assert frames.step_type[0, -1] == 2 and field(frames, group="agent")[0, -1, 0, 0] > 0
    assert list(from_pettingzoo(simple_speaker_listener_v4.parallel_env).team.groups) == ["speaker", "listener"]


def test_an_aec_environment_is_converted_if_it_says_that_it_can_be():
    converted, parallel = (
        play(from_pettingzoo(make), 3) for make in (simple_spread_v4.env, simple_spread_v4.parallel_env)
    )
    np.testing.assert_equal(converted, parallel)
    with pytest.raises(UsageError, match="needs `possible_agents`"):
        from_pettingzoo(type("Chess", (AECEnv,), {"metadata": {}}))


def test_one_role_with_several_spaces_gives_several_groups():
    actions = {"a_0": spaces.Discrete(3), "a_1": NUMBER, "a_2": spaces.Discrete(3), "a_0_1": NUMBER, 7: NUMBER}
    env, _ = crew(agents=list(actions), action_space=actions)
    assert groups(env) == {"a_0": ("a_0", "a_2"), "a_1": ("a_1",), "a_0_": ("a_0_1",), "agent": ("7",)}
    assert play(env, 1).reward["agent"].tolist() == [[[0], [1]]]


def test_groups_can_be_chosen():
    env, _ = crew({"groups": {"lead": ["b_1"]}}, agents=["b_0", "b_1", "b_2"])
    assert groups(env) == {"lead": ("b_1",), "b": ("b_0", "b_2")}
    actions = {"a": NUMBER, "b": spaces.Discrete(2)}
    for names, message in (
        (["a", "b"], "spaces differ"),
        (["a", "a"], "twice"),
        (["A"], "Did you mean 'a'"),
        ("a", "list"),
    ):
        with pytest.raises(UsageError, match=message):
            crew({"groups": {"all": names}}, agents="ab", action_space=actions)


def test_observation_spaces_become_specs_whatever_the_order_of_keys():
    space = spaces.Dict(
        picture=spaces.Box(0, 255, (4, 4, 3), np.uint8),
        counts=spaces.Box(0, 9, (2,), np.uint8),
        rest=spaces.Tuple([spaces.Box(0, 1, (2,), np.float64), spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    )
    value = {"rest": ([0.5, 1], -1, [1, 0]), "counts": np.uint8([3, 4]), "picture": np.full((4, 4, 3), 200, np.uint8)}
    env, _ = crew(observation_space=space, observe=lambda *_: value)
    assert env.team.groups["scout"].observation == {
        "picture": ImageSpec([4, 4, 3], tf.uint8, 0, 255),
        "counts": tf.TensorSpec([2]),
        "rest": (tf.TensorSpec([2]), BoundedTensorSpec([], tf.int32, -1, 1), BoundedTensorSpec([2], tf.int32, 0, 1)),
    }
    first = env.reset(0)
    specs.validate(first, env.time_step_spec(), outer_rank=1)
    np.testing.assert_equal(tree.map_structure(lambda x: x[0, 1], field(first)), value)


@pytest.mark.parametrize("value", [-50, 50])
def test_actions_arrive_in_range_and_in_the_spaces_own_dtype(value):
    space = spaces.Dict(
        push=spaces.Box(np.array([-0.1, 0.1, -np.inf]), np.array([0.1, 0.1, np.inf]), dtype=np.float64),
        steps=spaces.Box(-2, 2, (2,), np.int8),
        rest=spaces.Tuple(
            [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[1, 5]), spaces.MultiBinary(2)]
        ),
    )
    env, inner = crew(action_space=space)
    spec = env.team.groups["scout"].action
    assert float(spec["push"].maximum[0]) <= 0.1 and spec["push"].maximum[2] == np.inf
    assert spec["rest"][1] == BoundedTensorSpec([2], tf.int32, [1, 5], [2, 7])
    play(env, 1, act=lambda _: constant_action(env, value))  # `Crew` asserts that the space contains the action.
    got = inner.received[0]["scout_1"]
    assert [got["push"].dtype, got["steps"].dtype, got["rest"][2].dtype] == [np.float64, np.int8, np.int8]
    assert got["push"][1:].tolist() == [0.1, value] and got["rest"][0] == np.sign(value)


@pytest.mark.parametrize(
    ("space", "message"),
    [(spaces.Dict(note=spaces.Text(5)), r"action\.note is a Text"), (spaces.Box(0, 2**30, (1,), int), "too many")],
)
def test_other_spaces_are_refused_by_name(space, message):
    with pytest.raises(UsageError, match=f"scout_0.*{message}"):
        crew(action_space=space)


@pytest.mark.parametrize("place", ["observation", "info", "function"])
@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (spaces.Discrete(3, start=-1), np.int8([1, 0, 0]), [1, 0, 0]),
        (spaces.Discrete(3), np.array([False, True, True]), [0, 1, 1]),
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 1, 0])), [0, 1, 1, 1, 0]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (spaces.Dict(b=spaces.Discrete(2), c=NUMBER, a=spaces.Discrete(1)), {"b": [0, 1], "a": [1]}, [1, 0, 1]),
    ],
)
def test_masks_are_found_and_leave_the_observation(place, space, mask, flat):
    arguments = {
        "observation": {
            "observation_space": spaces.Dict(observation=NUMBER, action_mask=spaces.MultiBinary(len(flat))),
            "observe": lambda *_: {"observation": [4], "action_mask": mask},
        },
        "info": {"info": lambda *_: {"action_mask": mask}},
        "function": {"options": {"action_mask": lambda *_: mask}},
    }
    env, _ = crew(action_space=space, **arguments[place])
    assert env.team.groups["scout"].observation == tf.TensorSpec([1])
    assert (field(play(env, 1), "action_mask") == np.array(flat, bool)).all()


def test_masks_can_be_renamed_or_turned_off():
    arguments = {"info": lambda *_: {"action_mask": [1, 0, 0], "legal": [0, 0, 1]}}
    assert field(crew({"action_mask": "legal"}, **arguments)[0].reset(0), "action_mask")[0, 0].tolist() == [0, 0, 1]
    assert not crew({"action_mask": False}, **arguments)[0].team.groups["scout"].masked
    with pytest.raises(UsageError, match="'legit'"):
        crew({"action_mask": "legit"}, **arguments)


@pytest.mark.parametrize(
    ("state", "option", "expected"),
    [
        (np.zeros(3), None, tf.TensorSpec([3])),
        ({"map": np.zeros((8, 8, 3), np.uint8)}, None, {"map": ImageSpec([8, 8, 3], tf.uint8, 0, 255)}),
        (np.zeros((400, 300, 3), np.uint8), None, None),
        (np.zeros((400, 300, 3), np.uint8), True, ImageSpec([400, 300, 3], tf.uint8, 0, 255)),
        (np.zeros(3), False, None),
        (np.zeros(3), lambda env: [env.time, 1], tf.TensorSpec([2])),
    ],
)
def test_the_state_is_found_without_a_space_unless_it_is_a_full_screen(state, option, expected):
    env = from_pettingzoo(type("Stateful", (Crew,), {"state": lambda self: state}), state=option)
    assert env.team.state == expected
    specs.validate(play(env, 1), env.time_step_spec())


@pytest.mark.parametrize(("option", "offset", "calls"), [(None, 0, 0), (True, 0, 5), (None, 1, 5)])
def test_a_state_that_only_repeats_the_observations_is_not_computed_again(option, offset, calls):
    asked = []

    def state(env):
        asked.append(env.time)
        return np.float32([env.time, env.time + offset * (env.time == 4)])

    env = from_pettingzoo(type("Stateful", (Crew,), {"state": state}), state=option)
    asked.clear()
    assert play(env, 4).observation["state"][0, 3:].tolist() == [[3, 3], [4, 4 + offset]]
    assert len(asked) == calls


def test_a_state_that_is_not_implemented_is_left_out_unless_it_is_asked_for():
    assert from_pettingzoo(Crew).team.state is None
    with pytest.raises(UsageError, match="state"):
        from_pettingzoo(Crew, state=True)


@pytest.mark.parametrize(("key", "option"), [("success", None), ("is_success", None), ("won", "won")])
def test_success_is_found_even_if_its_key_is_rare(key, option):
    env, _ = crew({"success": option}, info=lambda env, agent: {key: 1.0} if env.time == 4 else {})
    assert play(env, 6).observation["success"].tolist() == [[False] * 4 + [True] + [False] * 2]
    assert not from_pettingzoo(Crew).team.reports_success


def test_reused_arrays_are_copied():
    array = np.zeros(1, np.float32)
    env, _ = crew(observe=lambda env, agent: array.fill(env.time) or array)
    assert field(play(env, 2))[0, :, 0, 0].tolist() == [0, 1, 2]


def test_one_seed_repeats_while_copies_and_episodes_differ():
    env = from_pettingzoo(noisy, batch_size=3)
    first, other, again = (field(play(env, 13, seed)) for seed in (0, 1, 0))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) == 2 * first.size


def test_a_nan_passes_through_for_the_driver_to_name():
    env, _ = crew(edit=lambda env, observations, rewards, *_: rewards.update(scout_1=np.nan))
    with pytest.raises(NonFiniteError, match="reward of agent 'scout_1'"):
        env.team.require_finite(play(env, 1))


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, np.zeros(2), r"observation of agent 'scout_1' must have shape \[1\], got shape \[2\]"),
        (0, 0.0, r"observation of agent 'scout_1' must have shape \[1\], got shape \[\]"),
        (1, [1, 2], "reward of agent 'scout_1'"),
        (4, {"action_mask": [1, 1]}, "action_mask of agent 'scout_1'"),
    ],
)
def test_a_wrong_shape_names_the_agent_and_the_field(position, value, message):
    env, _ = crew(
        edit=lambda env, *dicts: dicts[position].update(scout_1=value), info=lambda *_: {"action_mask": [1] * 3}
    )
    with pytest.raises(UsageError, match=message):
        play(env, 1)


def test_a_step_needs_a_reset_and_actions_of_the_right_shape():
    env = from_pettingzoo(Crew, batch_size=2)
    with pytest.raises(UsageError, match="reset"):
        env.step(constant_action(env))
    with pytest.raises(UsageError, match=r"action.scout: expected shape \[2, 2\], got \[2\]"):
        play(env, 1, act=lambda _: {"scout": np.zeros(2, np.int32)})
