import functools

import gymnasium
import numpy as np
import pytest
import tree
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.environments.playing import field, play
from tests.environments.scripted import Countdown, Pair
from tf_marl import UsageError
from tf_marl.environments import from_gymnasium, load

COPIES = [functools.partial(Countdown, length, length != 3, masked=True) for length in (1, 3, 4)]


def legal(time_step):
    return {"agent": field(time_step, "action_mask", "agent").argmax(-1)}


class Stubborn(SyncVectorEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


@pytest.mark.parametrize("terminates", [False, True])
def test_one_agent_is_a_team_of_one(terminates):
    env = from_gymnasium(Countdown, arguments={"length": 2, "terminates": terminates})
    frames = play(env, 3)
    assert env.team.agents == ("agent",) and env.team.state is None
    assert frames.step_type.tolist() == [[0, 1, 2, 0]] and frames.discount.tolist() == [[1, 1, not terminates, 1]]
    assert frames.observation["success"].tolist() == [[False, False, terminates, False]]


@pytest.mark.parametrize(("length", "discount"), [(3, 1), (2, 0)])
def test_a_list_of_rewards_means_a_team_whose_time_limit_is_no_termination(length, discount):
    env = from_gymnasium(lambda: Pair([1.0, 2.0], length))
    frames = play(env, length)
    assert env.team.agents == ("agent_0", "agent_1")
    assert field(frames, group="agent")[0, 1].tolist() == [[1], [11]] and frames.reward["agent"][0, 1].tolist() == [
        1,
        2,
    ]
    assert (frames.step_type[0, -1], frames.discount[0, -1]) == (2, discount)
    assert field(frames, "alive", "agent")[0, -1].tolist() == [discount] * 2


def test_tuple_spaces_with_one_reward_are_one_agent_unless_said_otherwise():
    lone, team = (from_gymnasium(lambda: Pair(5.0), tuple_agents=option) for option in (None, True))
    assert play(lone, 1).reward["agent"][0, 1].tolist() == [5] and len(lone.action_spec()["agent"]) == 2
    assert play(team, 1).reward["agent"][0, 1].tolist() == [2.5, 2.5]
    with pytest.raises(UsageError, match="Tuples"):
        from_gymnasium(Countdown, tuple_agents=True)


@pytest.mark.parametrize("length", [2, 9])
def test_a_time_limit_cuts_episodes_off_and_bootstraps(length):
    frames = play(from_gymnasium(lambda: Countdown(length, terminates=True), time_limit=2), 4)
    assert frames.step_type.tolist() == [[0, 1, 2, 0, 1]] and frames.discount.all()


@pytest.mark.parametrize("time_limit", [None, 2])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_gives_the_trajectories_of_its_copies(mode, time_limit):
    env = from_gymnasium(lambda: SyncVectorEnv(COPIES, copy=False, autoreset_mode=mode), 4, time_limit=time_limit)
    assert env.batch_size == 6
    frames = play(env, 24, act=legal)
    alone = play(load(dict(enumerate(COPIES)), time_limit=time_limit), 24, act=legal)
    del alone.observation["task_id"]
    for rows in np.s_[:3], np.s_[3:]:
        np.testing.assert_equal(tree.map_structure(lambda values, rows=rows: values[rows], frames), alone)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environments_seed_repeats_while_episodes_differ(mode):
    env = from_gymnasium(lambda: gymnasium.make_vec("CartPole-v1", 2, "sync", {"autoreset_mode": mode}), 4)
    frames, again = play(env, 40), play(env, 40)
    np.testing.assert_equal(frames, again)
    starts = field(frames, group="agent")[frames.step_type == 0]
    assert len(np.unique(starts, axis=0)) == len(starts) > 8


def test_a_vector_environment_that_cannot_reset_one_copy_must_end_them_together():
    env = from_gymnasium(lambda: Stubborn([COPIES[1]] * 2, autoreset_mode=AutoresetMode.SAME_STEP))
    assert field(play(env, 6, act=legal), group="agent")[1].ravel().tolist() == [0, 1, 2, 3, 0, 1, 2]
    with pytest.raises(UsageError, match="reset_mask"):
        play(from_gymnasium(lambda: Stubborn(COPIES[1:], autoreset_mode=AutoresetMode.SAME_STEP)), 6, act=legal)
    with pytest.raises(UsageError, match="reset_mask"):
        from_gymnasium(lambda: Stubborn(COPIES[1:], autoreset_mode=AutoresetMode.DISABLED))


def test_the_old_gym_interface_is_named():
    with pytest.raises(UsageError, match=r"`reset` must return \(observation, info\)"):
        from_gymnasium(type("Old", (Countdown,), {"reset": lambda self, seed: np.zeros(2)}))
