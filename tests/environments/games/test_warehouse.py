import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
import tree
from PIL.ImageColor import getrgb
from rware import warehouse as rware

from tests.environments.games.native import SEED, assert_same_distribution, colour_at, repeated, stacked
from tf_marl import UsageError, environments
from tf_marl.environments import Warehouse
from tf_marl.environments._games._warehouse._floor import REQUESTED, SHELF, Robots
from tf_marl.environments._games._warehouse._game import Stock
from tf_marl.environments._games._warehouse._sensors import LAYERS
from tf_marl.environments._games._warehouse._traffic import who_moves

# So small that robots who act at random deliver, queue and drive in circles.
CRAMPED = {"layout": "x.x.\n.gxg\nx..x", "n_agents": 4, "request_queue_size": 3}
CASES = {
    "defaults": {},
    "medium": {"shelf_rows": 2, "shelf_columns": 5, "column_height": 3, "n_agents": 6, "request_queue_size": 12},
    "cramped": CRAMPED | {"max_steps": 40, "normalised_coordinates": True},
    "jammed": CRAMPED | {"n_agents": 9, "max_steps": 10, "sensor_range": 0},
    "global": CRAMPED | {"reward_type": "global", "max_steps": None, "max_inactivity_steps": 15, "sensor_range": 2},
    "two_stage": CRAMPED | {"reward_type": "two_stage", "n_agents": 3, "msg_bits": 2},
    "dict": CRAMPED | {"observation_type": "dict", "msg_bits": 1},
    "image": CRAMPED | {"observation_type": "image", "sensor_range": 2},
    "image_dict": CRAMPED | {"observation_type": "image_dict", "image_observation_directional": False},
}
TRIES = 48  # Copies that make each step, so that one of them settles the draws for a cell as rware did.


def original(options):
    arguments = gymnasium.spec("rware-tiny-2ag-v2").kwargs | options
    for name, enum in ("reward_type", rware.RewardType), ("observation_type", rware.ObservationType):
        if name in options:
            arguments[name] = enum[options[name].upper()]
    return rware.Warehouse(**arguments)


def state_of(env):
    shelves = np.zeros(env.grid_size, np.int32)
    for shelf in env.shelfs:
        shelves[shelf.y, shelf.x] = REQUESTED if shelf in env.request_queue else SHELF
    robots = Robots(
        cell=np.int32([[robot.y, robot.x] for robot in env.agents]),
        heading=np.int32([robot.dir.value for robot in env.agents]),
        loaded=np.array([robot.carrying_shelf is not None for robot in env.agents]),
        delivered=np.array([robot.has_delivered for robot in env.agents]),
        message=np.int32([robot.message for robot in env.agents]) if env.msg_bits else (),
    )
    return Stock(robots, shelves.ravel(), *np.int32([0, env._cur_inactive_steps, env._cur_steps]))


def as_arrays(spec, observations):
    return tree.map_structure_up_to(spec, lambda _, *agents: np.float32(agents), spec, *observations)


def recorded(options, spec, count):
    theirs, random, steps, done = original(options), np.random.default_rng(0), [], True
    for seed in range(count):
        if done:
            theirs.reset(seed=seed)
        moves = random.choice(5, [theirs.n_agents, 1], p=[0.02, 0.55, 0.14, 0.14, 0.15])
        action = np.int32(np.hstack([moves, random.integers(2, size=[theirs.n_agents, theirs.msg_bits])]).squeeze())
        before = state_of(theirs)
        seen, reward, done, _, _ = theirs.step(action)
        steps.append((before, action, state_of(theirs), as_arrays(spec, seen), np.float32(reward), done))
    return stacked(steps)


def rows_equal(ours, theirs):
    """bool `[steps, TRIES]`."""
    leaves = zip(tree.flatten(ours), tree.flatten(repeated(theirs, TRIES)), strict=True)
    equal = [np.equal(one, other).reshape([len(one), -1]).all(axis=1) for one, other in leaves]
    return np.all(equal, axis=0).reshape([-1, TRIES])


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_step_matches_rware_but_for_the_draws(case):
    options, count = CASES[case], 600 if case in ("jammed", "two_stage") else 250
    group = Warehouse(**options).team.groups["agent"]
    before, action, after, seen, reward, done = recorded(options, group.observation, count)
    assert group.action.shape == action.shape[2:]
    assert np.any(reward) or "layout" not in options

    observation = Warehouse(count, **options).observe(after)["groups"]["agent"]["observation"]
    tree.map_structure(functools.partial(np.testing.assert_allclose, rtol=1e-6), observation, seen)

    ours = Warehouse(count * TRIES, **options)
    outcome = ours.step(repeated(before, TRIES), {"agent": repeated(action, TRIES)}, SEED)

    def all_but_new_requests(state):
        requests = np.sum(state.shelves == REQUESTED, axis=1)
        known = np.where(np.array(state.idle)[:, None] > 0, state.shelves, np.sign(state.shelves))
        return state.robots if case == "two_stage" else state.robots._replace(delivered=()), known, requests, state.time

    ended = tf.broadcast_to(outcome.terminated | outcome.truncated, [ours.batch_size])
    agrees = rows_equal(
        (all_but_new_requests(outcome.state), outcome.state.idle, outcome.reward["agent"], ended),
        (all_but_new_requests(after), after.idle, reward, done),
    )
    assert agrees.any(axis=1).all()
    assert agrees.all(axis=1).mean() > 0.6


@pytest.mark.parametrize(
    ("here", "wanted", "moves"),
    [
        ([0, 1], [1, 0], [0, 0]),
        ([0, 1, 2], [1, 2, 3], [1, 1, 1]),
        ([0, 1, 2], [1, 2, 2], [0, 0, 0]),
        ([0, 1, 2, 3, 4, 5], [1, 2, 3, 0, 0, 4], [1, 1, 1, 1, 0, 0]),
        ([0, 1, 2], [9, 9, 1], [0, 1, 1]),
    ],
    ids=["swap", "queue", "queue_behind_one_who_waits", "circle_with_a_tail", "longer_queue_first"],
)
def test_who_has_the_right_of_way(here, wanted, moves):
    assert (who_moves(tf.constant([here] * 20), tf.constant([wanted] * 20), SEED).numpy() == moves).all()


def test_each_of_two_robots_gets_a_contested_cell_half_of_the_time():
    moves = who_moves(tf.constant([[0, 2, 5]] * 2000), tf.constant([[1, 1, 5]] * 2000), SEED).numpy()
    assert (moves.sum(axis=1) == 1).all()
    assert moves[:, 0].mean() == pytest.approx(0.5, abs=0.04)


def about_to_deliver(env):
    """On the layout "gxxxx", a robot holds the first shelf, which is requested, and faces the goal."""
    state, ones = env.reset(SEED), tf.ones([env.batch_size, 1], tf.int32)
    robots = state.robots._replace(cell=ones[..., None] * [0, 1], heading=2 * ones, loaded=ones > 0)
    return state._replace(robots=robots, shelves=ones * [0, REQUESTED, SHELF, SHELF, SHELF])


def test_a_delivery_is_counted_and_any_other_shelf_is_requested_next():
    env = Warehouse(3000, n_agents=1, layout="gxxxx")
    state = env.step(about_to_deliver(env), {"agent": tf.ones([3000, 1], tf.int32)}, SEED).state
    np.testing.assert_array_equal(env.info(state)["deliveries"], 1)
    np.testing.assert_allclose(np.mean(state.shelves == REQUESTED, axis=0), [0, 0, 1 / 3, 1 / 3, 1 / 3], atol=0.03)


def test_the_layers_that_rware_transposes_show_a_robot_in_its_own_cell():
    env = Warehouse(n_agents=1, layout="gxxxx", observation_type="image", image_observation_layers=LAYERS[3:5])
    image = env.observe(about_to_deliver(env))["groups"]["agent"]["observation"][0, 0]
    np.testing.assert_array_equal(image, np.pad([[[3]], [[1]]], [(0, 0), (1, 1), (1, 1)]))


@pytest.mark.parametrize("case", ["defaults", "medium", "jammed"])
def test_episodes_start_as_in_rware(case):
    def numbers(state):
        (cell, heading, *_), shelves, *_ = tree.map_structure(np.asarray, state)
        apart = np.abs(cell[:, :, None] - cell[:, None]).sum(-1) + 99 * np.eye(cell.shape[1])
        requested = shelves == REQUESTED
        places = {"row": cell[:, 0, 0], "column": cell[:, -1, 1], "nearest": apart.min(axis=(1, 2))}
        return places | {"heading": heading[:, 0], "requests": requested.sum(1), "first_request": requested.argmax(1)}

    def start(seed):
        env.reset(seed=seed)
        return state_of(env)

    env = original(CASES[case])
    ours, theirs = Warehouse(2000, **CASES[case]).reset(SEED), stacked([start(seed) for seed in range(500)])
    assert_same_distribution(numbers(ours), numbers(theirs))
    assert numbers(ours)["nearest"].min() == 1
    np.testing.assert_array_equal(ours.shelves[:500] > 0, theirs.shelves > 0)


@pytest.mark.long
@pytest.mark.parametrize("case", ["defaults", "dict", "image_dict"])
def test_it_compiles_and_passes_the_checker(case):
    assert not environments.check(functools.partial(Warehouse, **CASES[case])).faults


def test_a_picture_shows_the_goal_the_shelves_and_a_loaded_robot():
    env = Warehouse(n_agents=1, layout="gxxxx")
    picture = env.render(about_to_deliver(env))
    found = [colour_at(picture, [0.5, place / 5]) for place in (0.1, 1.1, 1.7, 2.5)]
    assert found == [getrgb(name) for name in ("dimgrey", "mediumseagreen", "crimson", "lightsteelblue")]


def test_a_layout_may_be_indented_in_capitals_and_from_windows():
    tidy, untidy = (Warehouse(n_agents=1, layout=text).reset(SEED) for text in ("x.\ngx", "\r\n\tX .\r\n\tG X\r\n"))
    np.testing.assert_array_equal(tidy.shelves, untidy.shelves)


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_agents": 0},
        {"n_agents": 5, "layout": "gxx"},
        {"shelf_columns": 4},
        {"shelf_rows": 10**9},
        {"column_height": 0},
        {"layout": "gxx", "shelf_rows": 2},
        {"layout": "gxx\nx"},
        {"layout": "xxx"},
        {"layout": "gxx#"},
        {"layout": ["gxx"]},
        {"request_queue_size": 32},
        {"reward_type": "shared"},
        {"max_steps": 0},
        {"sensor_range": -1},
        {"msg_bits": 1, "observation_type": "image"},
        {"observation_type": "pixels"},
        {"image_observation_layers": ["goals"]},
        {"image_observation_layers": ["gaols"], "observation_type": "image"},
        {"image_observation_directional": False},
        {"normalised_coordinates": "yes"},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(UsageError, match=f"`{next(iter(arguments))}`"):
        Warehouse(**arguments)
