import functools

import numpy as np
import pytest
import tensorflow as tf
import tree
from PIL.ImageColor import getrgb

from tests.environments.games import smax_cases
from tests.environments.games.native import SEED, assert_same_distribution, colour_at, play, repeated
from tests.reference import assert_close
from tf_marl import UsageError, environments, rng, specs
from tf_marl.environments import Battle
from tf_marl.environments._games._battle._game import Field
from tf_marl.environments._games._battle._scenarios import SCENARIOS
from tf_marl.environments._games._battle._units import HEADINGS, STOP, Orders, Units, trait

SCRIPTED = [case for case, options in smax_cases.CASES.items() if not options.get("two_sided")]


def recorded(case, part):
    with np.load(smax_cases.FILE) as arrays:
        return {name.split("/")[-1]: arrays[name] for name in arrays if name.startswith(f"{case}/{part}/")}


def two_sided(case, batch_size):
    """The same battle with no script, so that the enemy can be given its recorded actions."""
    options = {name: x for name, x in smax_cases.CASES[case].items() if name not in ("enemy_shoots", "attack_mode")}
    return Battle(batch_size, **options | {"two_sided": True})


def fields(case, frames, rows):
    options, allies = smax_cases.CASES[case], SCENARIOS[smax_cases.CASES[case]["scenario"]].sizes[0]
    first = frames["position"][rows - frames["time"][rows], allies:]
    destination = np.float32([options.get("map_width", 32), options.get("map_height", 32)]) - first
    kind, *others, move, attack = (frames[name][rows] for name in (*Units._fields[:-1], *Orders._fields))
    units = Units(np.int32(kind), *others, Orders(move, attack))
    return tree.map_structure(tf.constant, Field(units, destination, frames["time"][rows]))


def steps(case):
    """The recorded frames, the rows from which a step leads on, and the states before and after those steps."""
    frames = recorded(case, "frames")
    rows = np.flatnonzero(np.diff(frames["time"]) == 1)
    return frames, rows, fields(case, frames, rows), fields(case, frames, rows + 1)


def as_actions(orders):
    heading = np.abs(np.array(orders.move)[..., None, :] - HEADINGS).sum(-1).argmin(-1)
    return np.int32(np.where(orders.attack > 0, orders.attack, heading))


def test_all_14_scenarios_are_compared():
    assert sorted(SCENARIOS) == sorted(smax_cases.SCENARIOS)
    assert len(SCENARIOS) == 14


@pytest.mark.parametrize("case", smax_cases.CASES)
def test_both_sides_see_what_they_see_in_smax(case):
    frames = recorded(case, "frames")
    env = two_sided(case, len(frames["time"]))
    seen = env.observe(fields(case, frames, np.arange(env.batch_size)))
    specs.validate(seen, env.time_step_spec().observation, "observation", outer_rank=1)
    groups = list(seen["groups"].values())
    for name, values in (
        ("observation", np.hstack([x["observation"] for x in groups])),
        ("state", np.array(seen["state"])),
    ):
        np.testing.assert_allclose(values @ smax_cases.digest_weights(values.shape[-1]), frames[name], 1e-5, 3e-4)
    np.testing.assert_array_equal(env.team.flags(seen, "alive"), frames["health"] > 0)
    if case != "continuous":
        masks = np.hstack([np.reshape(x["action_mask"], [env.batch_size, -1]) for x in groups])
        np.testing.assert_array_equal(masks, frames["mask"])


@pytest.mark.parametrize("case", smax_cases.CASES)
def test_every_step_matches_smax_but_for_the_luck_in_reloading(case):
    frames, rows, before, after = steps(case)
    env = two_sided(case, len(rows))
    action = frames["action"][rows] if case == "continuous" else as_actions(after.units.orders)
    state, reward, terminated, truncated = env.step(before, env.team.split(tf.constant(action), axis=1), SEED)

    assert_close(state.units.position, after.units.position, 1e-4)
    np.testing.assert_array_equal(state.units.health, after.units.health)
    tree.map_structure(assert_close, state.units.orders, after.units.orders)
    tick = smax_cases.CASES[case].get("time_per_step", 1 / 16)
    fired = np.array(after.units.cooldown > before.units.cooldown - 0.3)
    assert np.all(np.abs(state.units.cooldown - after.units.cooldown) <= np.where(fired, 3 * tick, 1e-5))

    for side, theirs in zip(reward, frames["reward"][rows].T, strict=False):
        assert_close(np.sum(reward[side], axis=-1), theirs)
    assert not np.any(env.team.join(reward)[~before.units.alive])
    np.testing.assert_array_equal(terminated | truncated, frames["done"][rows])
    stands = [np.any(alive, axis=-1) for alive in env.team.split(after.units.alive).values()]
    np.testing.assert_array_equal(terminated, ~stands[0] | ~stands[1])
    np.testing.assert_array_equal(env.info(state)["battle_won"], stands[0] & ~stands[1])
    np.testing.assert_array_equal(env.info(state)["battle_lost"], stands[1] & ~stands[0])


@pytest.mark.parametrize("case", SCRIPTED)
@pytest.mark.slow
def test_the_script_gives_the_orders_that_it_gives_in_smax(case):
    frames, rows, before, after = steps(case)
    # The script chases a random one of those in sight, so each step is tried many times, of as little as one tick.
    tries, options = 64, smax_cases.CASES[case] | {"world_steps_per_env_step": 1}
    env = Battle(len(rows) * tries, **options)
    state = env.step(repeated(before, tries), {"ally": repeated(frames["action"][rows], tries)}, SEED).state
    theirs = as_actions(after.units.orders)
    agrees = as_actions(state.units.orders).reshape([len(rows), tries, -1]) == theirs[:, None]
    assert agrees.any(axis=1).all()
    is_certain = theirs > STOP if "attack_mode" not in options else np.array(~before.units.alive)
    assert agrees.all(axis=1)[is_certain].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [x if x == "smacv2_5_units" else pytest.param(x, marks=pytest.mark.long) for x in smax_cases.CASES]
)
def test_whole_battles_start_and_end_as_in_smax(case):
    theirs = recorded(case, "summary")
    env = Battle(2 * len(theirs["length"]), **smax_cases.CASES[case])

    def act(observation, seed):
        action = {}
        for (name, group), own in zip(env.team.groups.items(), rng.split(seed), strict=False):
            if group.masked:
                mask = observation["groups"][name]["action_mask"]
                action[name] = rng.categorical(tf.where(mask, smax_cases.logits(group.mask_size), -np.inf), own)
            else:  # A chance that is itself uniform is a coin, as the recorded 0 or 1 was.
                action[name] = rng.uniform([env.batch_size, group.size, 4], own)
        return action

    first, last, length, returns = play(env, act, int(theirs["length"].max()) + 20)
    allies, earned = env.team.groups["ally"].size, returns["ally"].sum(axis=-1)
    ours = smax_cases.summary(allies, first.units.kind, first.units.position, last.units.health, length, earned)
    assert_same_distribution(ours, theirs)


def duel(batch_size=1, positions=((15, 16), (17, 16)), **options):
    env = Battle(batch_size, (["marine"], ["marine"]), two_sided=True, **options)
    state = env.reset(SEED)
    return env, state._replace(units=state.units._replace(position=0 * state.units.position + positions))


def both_attack(env):
    return dict.fromkeys(env.team.groups, tf.fill([env.batch_size, 1], STOP + 1))


def test_reloading_takes_from_one_tick_less_to_two_more():
    env, state = duel(2000, world_steps_per_env_step=1)
    units = env.step(state, both_attack(env), SEED).state.units
    ticks = 16 * np.ravel(units.cooldown - trait("reload", units.kind))
    assert_same_distribution({"ticks": ticks}, {"ticks": np.linspace(-1, 2, 4000)})


def test_nobody_wins_when_the_last_two_kill_each_other():
    env, state = duel(use_self_play_reward=True)
    state = state._replace(units=state.units._replace(health=tf.ones([1, 2])))
    state, reward, terminated, _ = env.step(state, both_attack(env), SEED)
    assert terminated
    assert not np.any(tree.flatten(reward))
    assert not np.any(tree.flatten(env.info(state)))


@pytest.mark.long
@pytest.mark.parametrize("case", ["smacv2_5_units", "continuous"])
def test_it_passes_the_checker(case):
    assert not environments.check(functools.partial(Battle, **smax_cases.CASES[case])).faults


def test_a_picture_shows_the_living_with_north_at_the_top():
    env, state = duel(positions=((2, 6), (12, 2)), map_width=16, map_height=8)
    ally, enemy = [2 / 8, 1.68 / 16], [6 / 8, 11.68 / 16]
    picture = env.render(state)
    assert (picture.dtype, picture.shape) == (np.uint8, (256, 512, 3))
    assert [colour_at(picture, place) for place in (ally, enemy)] == [getrgb("royalblue"), getrgb("crimson")]
    picture = env.render(state._replace(units=state.units._replace(health=tf.constant([[1.0, 0.0]]))))
    assert colour_at(picture, enemy) == getrgb("white")


@pytest.mark.parametrize(
    "arguments",
    [
        {"scenario": "2s3Z "},
        {"scenario": ["marine", "zealot"]},
        {"scenario": (["marine"], [])},
        {"scenario": (["marine"], ["zelot"])},
        {"scenario": (["marine"] * 200, ["marine"])},
        {"two_sided": "no"},
        {"enemy_shoots": False, "two_sided": True},
        {"attack_mode": "weakest"},
        {"won_battle_bonus": float("nan")},
        {"max_steps": 0},
        {"observation_type": "list"},
        {"action_type": None},
        {"map_width": 0},
        {"world_steps_per_env_step": 0.5},
        {"time_per_step": 0},
    ],
    ids=lambda arguments: str(arguments)[:40],
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        Battle(**arguments)
