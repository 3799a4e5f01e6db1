"""The targets of teammates who take turns."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.by_hand import LAST, MID, crew, frames
from tests.reference import assert_close
from tf_marl import agents
from tf_marl.trajectories import Trajectory

CUT = {"step_type": [[MID, MID, LAST]], "next_step_type": [[MID, LAST, 0]]}


def moves_of(acting, teams="one", decisions_only=False, **fields):
    """Returns the teams and their moves in one row. An agent sees 3 when it acts, and a blank when it waits."""
    team = dataclasses.replace(crew(len(acting[0])), takes_turns=True)
    step = team.time_step_spec()
    spec = Trajectory(step.step_type, step.observation, (), (), step.step_type, step.reward, step.discount)
    fields = {"acting": [acting], "crew__observation": 3 * np.array([acting])} | fields
    credit = agents.Teams(team, agents.Objective(0.8, teams))
    return credit, credit.moves(frames(spec, [1, len(acting)], **fields), decisions_only=decisions_only)


def valued(moves, field):
    return moves.valued.observation["groups"]["crew"][field][0].numpy()


def test_a_time_limit_bootstraps_a_teams_summed_value_once():
    teams, moves = moves_of([[1, 0], [0, 1], [1, 1]], decisions_only=True, reward__crew=0.5, **CUT)
    values = teams.team_sum(5 * tf.cast(valued(moves, "acting")[None], tf.float32))
    assert_close(teams.returns(moves, values, td_lambda=0.0, by_agent=False), 1 + 0.8 * 5)


@pytest.mark.parametrize(
    ("acting", "teams", "alive", "movers"),
    [
        pytest.param([[1, 0], [0, 1], [1, 1]], "one", 1, [0, 1], id="last decision"),
        pytest.param([[1, 0], [0, 1], [1, 0]], "one", 1, [1, 0], id="named mover"),
        pytest.param([[1, 0], [1, 1], [1, 1]], "one", 1, [1, 1], id="joint decision"),
        pytest.param([[0, 0], [0, 0], [1, 1]], "one", 1, [1, 0], id="no decision"),
        pytest.param([[1, 0], [0, 1], [1, 1]], "own", 1, [1, 1], id="opponents"),
        pytest.param([[0, 1, 0], [0, 0, 1], [1, 1, 1]], [["a", "b"], ["c"]], 1, [0, 1, 1], id="sides"),
        pytest.param([[1, 0, 0], [0, 0, 1], [1, 1, 0]], "one", [[[1] * 3, [1] * 3, [1, 1, 0]]], [1, 0, 0], id="left"),
    ],
)
def test_each_team_has_one_turn_at_a_time_limit_and_the_others_are_blank(acting, teams, alive, movers):
    _, moves = moves_of(acting, teams, alive=alive, **CUT)
    assert (valued(moves, "acting") & valued(moves, "alive")).tolist() == [*acting[:2], movers]
    assert_close(valued(moves, "observation")[..., 0], 3 * np.array([*acting[:2], movers]))


def test_a_side_that_is_cut_off_while_another_plays_on_has_one_turn_there():
    alive = [[[1, 1, 1], [1, 1, 1], [0, 0, 1]]]
    _, moves = moves_of([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [["a", "b"], ["c"]], alive=alive)
    assert valued(moves, "acting")[2].tolist() == [False, True, True]


def test_an_agent_that_waits_bootstraps_from_the_teammate_who_acts_or_else_from_itself():
    teams, moves = moves_of([[1, 0], [0, 1], [0, 0]], reward__crew=0.5)
    returns = teams.returns(moves, tf.constant([[[5.0, -100], [-100, 5], [10, 20]]]), td_lambda=0.0)
    assert_close(returns[0], [[1 + 0.8 * 5] * 2, [1 + 0.8 * 10, 1 + 0.8 * 20]])


@pytest.mark.parametrize(("reward", "trust"), [([-1, -3, 0], 1), ([-1, -1, 0], 0.01)])
def test_a_reward_during_a_wait_is_a_signal_but_the_reset_is_none(reward, trust):
    teams, moves = moves_of(
        [[1], [0], [1], [1]],
        decisions_only=True,
        reward__crew=[[*reward, 0]],
        step_type=[[MID, MID, LAST, 0]],
        next_step_type=[[MID, LAST, 0, MID]],
    )
    moments = agents.ReturnMoments(teams)
    assert_close(moments.trust(moves), trust)
    assert_close(moments.head_start(moves), -2 / (1 - 0.8), 1e-3)
