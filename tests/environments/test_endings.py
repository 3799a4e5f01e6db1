"""Episodes end, and rewards count, as in the environment's own loop."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from pettingzoo.utils.wrappers import MultiEpisodeEnv

from tests.environments.habits import CLOCK, SWITCH, Batch, Dial, Drones, Farm, Junction, Rounds
from tests.environments.playing import constant_action, field, play
from tests.environments.scripted import Countdown
from tf_marl import UsageError, agents, compilation
from tf_marl.drivers import Driver
from tf_marl.environments import load
from tf_marl.evaluation import evaluate


def played(make, episodes=2, **options):
    with compilation.mode("graph"), load(make, **options) as env:
        result = evaluate("random", env, episodes)
    return result.returns.sum(-1)[0].tolist(), result.lengths[0].tolist()


@pytest.mark.parametrize(
    ("make", "total", "length"),
    [
        (Junction, 14, 20),
        (Drones, 60, 30),
        (Rounds, 12, 12),
        (lambda: MultiEpisodeEnv(Rounds(), 5), 60, 60),
        (Dial, 0, 12),
        (lambda: MultiEpisodeEnv(Dial(), 2), 0, 24),
    ],
)
def test_returns_and_lengths_are_the_environments_own(make, total, length):
    assert played(make) == ([total] * 2, [length] * 2)


def test_a_match_of_tic_tac_toe_has_all_its_games():
    tictactoe = pytest.importorskip("pettingzoo.classic.tictactoe.tictactoe")
    _, lengths = played(lambda: MultiEpisodeEnv(tictactoe.env(), 5))
    assert min(lengths) >= 25 and max(lengths) <= 45


def test_a_game_that_never_clears_its_cumulative_rewards_is_told_so():
    class Hoarding(Rounds):
        def step(self, action):
            mover, before = self.agent_selection, dict(self._cumulative_rewards)
            self._clear_rewards()
            super().step(action)
            if mover in self.agents:
                self._cumulative_rewards[mover] += before[mover]

    with pytest.raises(UsageError, match="earlier rewards again"):
        played(Hoarding)


def test_an_agent_that_plays_on_after_its_termination_only_late_is_refused():
    class Sturdy(Drones):
        def step(self, actions):
            self.time += 1
            seen = dict.fromkeys(self.agents, np.float32([0]))
            return seen, {}, {"drone_0": self.time == 205, "drone_1": False}, {}, {}

    with pytest.raises(UsageError, match="'drone_0' was terminated, but then played on"):
        play(load(Sturdy), 206)


def test_a_time_limit_shows_the_waiting_player_what_the_games_own_limit_would():
    envs = load(lambda: Farm(4)), load(Farm, time_limit=4)
    own, imposed = (play(env, 4, act=lambda _, env=env: constant_action(env, 1)) for env in envs)
    np.testing.assert_equal(own, imposed)
    assert field(imposed, group="b")[0, -1] == 1


@pytest.mark.long
def test_both_players_learn_to_sow_under_a_time_limit():
    env, objective = load(Farm, 16, time_limit=4), agents.Objective(gamma=0.95, teams="own")
    settings = {"mixer": "independent", "normalize_rewards": False, "epsilon": 0.5, "td_lambda": 0.0, "updates": 120}
    agent = agents.Pqn(env.time_step_spec(), env.action_spec(), objective=objective, **settings)
    driver = Driver(env, agent.collect_policy, steps=20)
    for _ in range(200):
        agent.train(driver.run())
    returns = evaluate(agent.policy, load(lambda: Farm(200), 4), 4).returns  # 39, and 1 more if the game starts sown.
    np.testing.assert_allclose(returns, 39.5, atol=0.51)


def test_a_vector_environment_that_gives_final_observations_restarts_within_the_step():
    returns, lengths = played(Batch, 40)
    assert set(returns) == {-9} and set(lengths) == {3, 4, 5}
    with pytest.raises(UsageError, match="reset_mask"):
        play(load(Batch), 12)


def test_one_that_hides_its_restart_is_asked_for_its_mode():
    class Silent(Batch):
        def step(self, actions):
            return *super().step(actions)[:4], {}

    with pytest.raises(UsageError, match="autoreset_mode"):
        play(load(Silent), 12)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_wrappers_episode_statistics_stay_true(mode):
    copies = [functools.partial(Countdown, length) for length in (2, 5)]
    env = load(lambda: RecordEpisodeStatistics(SyncVectorEnv(copies, autoreset_mode=mode)))
    env.reset(0)
    found = set()
    for _ in range(18):
        for row in np.flatnonzero(env.step(constant_action(env, 3)).step_type == 2):
            found.add((row, env.info()["episode/r"][row], env.info()["episode/l"][row]))
    assert found == {(0, 6, 2), (1, 15, 5)}


@pytest.mark.slow
@pytest.mark.parametrize("time_limit", [None, 2])
def test_a_vector_without_shared_memory_takes_no_phantom_step(time_limit):
    copies = [functools.partial(Countdown, 3)] * 2
    with load(lambda: AsyncVectorEnv(copies, shared_memory=False), time_limit=time_limit) as env:
        expected = [*range((time_limit or 3) + 1)] * 2
        for _ in range(2):
            assert field(play(env, len(expected) - 1), group="agent")[0].ravel().tolist() == expected


def test_a_vector_of_pettingzoo_agents_is_sent_back_to_its_source():
    class ConcatVecEnv(gymnasium.vector.VectorEnv):
        num_envs, observation_space, action_space = 4, CLOCK, SWITCH

    with pytest.raises(UsageError, match="return the PettingZoo environment itself"):
        load(ConcatVecEnv)
