import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
import tree
from lbforaging.foraging import ForagingEnv
from PIL.ImageColor import getrgb

from tests.environments.games.native import SEED, assert_same_distribution, colour_at, stacked
from tests.reference import assert_close
from tf_marl import UsageError, environments
from tf_marl.environments import Foraging
from tf_marl.environments._games._foraging import Meadow, Things

CASES = {
    "defaults": {},
    "coop": {"force_coop": True},
    "short_sight": {"sight": 2, "players": 3, "max_num_food": 3, "penalty": 0.1},
    "crowded": {"field_size": (5, 5), "players": 6, "max_num_food": 4, "sight": 1, "max_episode_steps": 9},
    "levels_for_each": {
        "field_size": (9, 6),
        "players": 3,
        "min_player_level": [1, 2, 4],
        "max_player_level": [1, 3, 6],
        "min_food_level": [1, 5],
        "max_food_level": [2, 7],
        "sight": 3,
        "normalize_reward": False,
        "observe_agent_levels": False,
    },
    "alone": {"players": 1, "max_num_food": 1, "field_size": (3, 3)},
    "grid": {"grid_observation": True, "sight": 2, "players": 5, "field_size": (5, 6)},
    "grid_without_levels": {"grid_observation": True, "observe_agent_levels": False},
}
cases = pytest.mark.parametrize("options", CASES.values(), ids=CASES)


class Original(ForagingEnv):
    def _get_observation_space(self):
        """Its own has the wrong shape for a grid, and mixes up the sides of a field that is not square."""
        if self._grid_observation:
            return gymnasium.spaces.Box(0, np.inf, [3, *[2 * self.sight + 1] * 2])
        return gymnasium.spaces.Box(-1, np.inf, super()._get_observation_space().shape)


def original(options):
    arguments = gymnasium.spec("Foraging-8x8-2p-2f-v3").kwargs | options
    return Original(**arguments)


def state_of(env):
    cells = np.zeros([env.max_num_food, 2], np.int32)
    # In reverse, since the order in which food grew must not matter.
    cells[: np.count_nonzero(env.field)] = np.argwhere(env.field)[::-1]
    players = Things(np.int32([x.position for x in env.players]), np.int32([x.level for x in env.players]))
    return Meadow(players, Things(cells, env.field[*cells.T]), np.int32(env._food_spawned), np.int32(env.current_step))


def hungry_action(env, player, random):
    """Mostly heads for the first food and loads it, so that players meet, collide and succeed."""
    if random.random() < 0.3 or not env.field.any():
        return random.integers(6)
    down, right = np.argwhere(env.field)[0] - player.position
    return 5 if abs(down) + abs(right) == 1 else 1 + (down > 0) if abs(down) > abs(right) else 3 + (right > 0)


@cases
@pytest.mark.slow
def test_every_step_matches_lbforaging(options):
    theirs, random, steps, done = original(options), np.random.default_rng(0), [], True
    for seed in range(500):
        if done:
            theirs.reset(seed=seed)
        before, action = state_of(theirs), np.int32([hungry_action(theirs, x, random) for x in theirs.players])
        seen, reward, done, _, _ = theirs.step(action)
        steps.append((before, action, state_of(theirs), np.stack(seen), np.float32(reward), done))
    before, action, after, seen, reward, done = stacked(steps)
    assert np.any(reward > 0)

    ours = Foraging(len(steps), **options)
    outcome = ours.step(before, {"agent": action}, SEED)
    observation = ours.observe(outcome.state)["groups"]["agent"]["observation"]
    assert ours.team.groups["agent"].observation.shape == seen.shape[2:]
    np.testing.assert_array_equal(observation, seen)
    np.testing.assert_array_equal(outcome.state.players.cell, after.players.cell)
    assert_close(outcome.reward["agent"], reward)
    np.testing.assert_array_equal(outcome.terminated | outcome.truncated, done)
    left, grown = np.sum(after.food.level, axis=-1), np.array(after.grown)
    np.testing.assert_array_equal(outcome.terminated, left == 0)
    assert_close(ours.info(outcome.state)["food_collected"], (grown - left) / np.maximum(grown, 1))


def start_numbers(state):
    players, food, grown, _ = tree.map_structure(np.asarray, state)
    present = food.level > 0

    def nearest(one, other, counts):
        return np.where(counts, np.abs(one[:, :, None] - other[:, None]).sum(-1), 99).min(axis=(1, 2))

    return {
        "row": players.cell[:, 0, 0],
        "column": players.cell[:, -1, 1],
        "level": players.level[:, 0],
        "strength": players.level.sum(-1),
        "items": present.sum(-1),
        "grown": grown,
        "heaviest": food.level.max(-1),
        "spare_strength": players.level.sum(-1) - food.level.max(-1),
        "food_rows": (food.cell[..., 0] * present).sum(-1),
        "food_columns": (food.cell[..., 1] * present).sum(-1),
        "between_players": nearest(players.cell, players.cell, ~np.eye(players.level.shape[1], dtype=bool)),
        "between_food": nearest(
            food.cell, food.cell, present[:, None] & present[..., None] & ~np.eye(present.shape[1], dtype=bool)
        ),
        "to_food": nearest(players.cell, food.cell, present[:, None]),
    }


@pytest.mark.parametrize(
    "case", ["defaults", "coop", "levels_for_each", pytest.param("crowded", marks=pytest.mark.slow)]
)
def test_episodes_start_as_in_lbforaging(case):
    def start(seed):
        # A used one would keep its players off the cells where the last episode ended.
        theirs = original(CASES[case])
        theirs.reset(seed=seed)
        return state_of(theirs)

    ours = start_numbers(Foraging(4000, **CASES[case]).reset(SEED))
    theirs = start_numbers(stacked([start(seed) for seed in range(600)]))
    assert_same_distribution(ours, theirs)
    assert all(ours[name].min() == theirs[name].min() for name in ("between_players", "between_food", "to_food"))


@pytest.mark.long
@pytest.mark.parametrize("case", ["levels_for_each", "crowded", "grid"])
def test_it_compiles_and_passes_the_checker(case):
    assert not environments.check(functools.partial(Foraging, **CASES[case])).faults


def test_a_picture_shows_the_players_and_the_food_that_is_left():
    players, food = Things([[[0, 5]]], [[1]]), Things([[[1, 1], [1, 4]]], [[2, 0]])
    state = tree.map_structure_up_to(
        Meadow(Things(0, 0), Things(0, 0), 0, 0), tf.constant, Meadow(players, food, [3], [0])
    )
    picture = Foraging(players=1, field_size=(3, 6)).render(state)
    assert (picture.dtype, picture.shape) == (np.uint8, (256, 512, 3))
    found = [colour_at(picture, [(row + 0.5) / 3, (column + 0.2) / 6]) for row, column in [(0, 5), (1, 1), (1, 4)]]
    assert found == [getrgb("royalblue"), getrgb("crimson"), getrgb("white")]


@pytest.mark.parametrize(
    "arguments",
    [
        {"players": 0},
        {"players": 10, "field_size": (3, 3)},
        {"field_size": 8},
        {"field_size": (2, 8)},
        {"field_size": (10**6, 10**6)},
        {"max_num_food": 10**9},
        {"sight": 0},
        {"sight": 10**6},
        {"force_coop": "False"},
        {"max_episode_steps": 2.5},
        {"min_player_level": 3},
        {"max_player_level": [2, 2, 2]},
        {"min_food_level": 3},
        {"max_food_level": "2"},
        {"penalty": -1},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(UsageError, match=f"`{next(iter(arguments))}`"):
        Foraging(**arguments)
