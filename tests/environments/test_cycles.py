"""An AEC environment that says `is_parallelizable` is read rightly, whatever its habits."""

import numpy as np
import pytest
from pettingzoo.utils.conversions import parallel_to_aec
from pettingzoo.utils.wrappers import BaseWrapper

from tests.environments.habits import Rounds
from tests.environments.playing import field, play
from tests.environments.scripted import Crew
from tf_marl import UsageError
from tf_marl.environments import load


class Together(Rounds):
    metadata, render_mode = {"is_parallelizable": True}, None


def changed(**methods):
    return type("Changed", (Together,), methods)


def paying(every_move=False, clears=True, total=lambda before: before + 1):
    """Pays 1 each after every round or move, and never clears `rewards`. `total` gives what `last()` then holds."""

    def step(env, action):
        if env.terminations[env.agent_selection]:
            return env._was_dead_step(action)
        env._cumulative_rewards[env.agent_selection] *= not clears
        env.moves += 1
        if every_move or env.moves % 3 == 0:
            env.rewards = dict.fromkeys(env.agents, 1)
            env._cumulative_rewards = {key: total(x) for key, x in env._cumulative_rewards.items()}
        env.agent_selection, env.terminations = env.agents[env.moves % 3], dict.fromkeys(env.agents, env.moves == 12)

    return changed(step=step)


@pytest.mark.parametrize(
    ("make_env", "reward"),
    [
        (Together, 1),
        (paying(clears=False), 1),
        (paying(clears=False, total=lambda _: 1), 1),
        (paying(every_move=True), 3),
        (paying(every_move=True, clears=False), 3),
        (paying(every_move=True, total=lambda _: 0), 3),
    ],
)
def test_each_reward_is_paid_once(make_env, reward):
    env = load(make_env)
    assert not env.team.takes_turns and play(env, 4).reward["player"][0, 1:].tolist() == [[reward] * 3] * 4


def test_an_array_that_observe_reuses_is_copied():
    array = np.zeros(1, np.float32)
    env = load(changed(observe=lambda env, agent: array.fill(env.moves + int(agent[-1])) or array))
    assert field(play(env, 1), group="player")[0, ..., 0].tolist() == [[0, 1, 2], [3, 4, 5]]


def mask_of(env, agent):
    return np.arange(env.action_space(agent).n) == int(agent[-1]) % 2


def selected_mask(env):
    return mask_of(env, env.agent_selection)


def test_a_mask_that_follows_the_selected_agent_is_asked_for_in_its_turn():
    masks = field(play(load(changed(action_masks=selected_mask)), 2), "action_mask", "player")[0]
    assert [np.flatnonzero(masks[turn, turn]).tolist() for turn in range(3)] == [[0], [1], [0]]


def test_a_stored_run_with_such_a_mask_keeps_its_specs_and_is_warned(caplog):
    assert not load(changed(action_masks=selected_mask), strict=False).team.takes_turns
    assert "`Adapter.turns = True`" in caplog.text


@pytest.mark.parametrize(
    "methods",
    [
        {"action_masks": mask_of},
        {"action_masks": lambda env: {agent: mask_of(env, agent) for agent in env.possible_agents}},
        {"action_masks": selected_mask, "observe": lambda env, x: {"observation": [0], "action_mask": mask_of(env, x)}},
    ],
)
def test_agents_whose_masks_are_known_at_once_move_at_once(methods):
    env = load(changed(**methods))
    assert not env.team.takes_turns and field(env.reset(0), "action_mask", "player")[0].argmax(-1).tolist() == [0, 1, 0]


@pytest.mark.filterwarnings("ignore:The base environment")
@pytest.mark.parametrize("wrap", [lambda env: env, BaseWrapper])
def test_a_parallel_environment_in_aec_form_plays_as_itself(wrap):
    make = type("Listed", (Crew,), {"metadata": {}})
    np.testing.assert_equal(play(load(lambda: wrap(parallel_to_aec(make()))), 7), play(load(make), 7))


def test_a_move_out_of_the_cycle_names_the_way_out():
    with pytest.raises(UsageError, match=r"in the turn of 'player_1'.*`Adapter.turns = True`"):
        play(load(changed(step=lambda env, action: None)), 1)
