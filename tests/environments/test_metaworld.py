import sys

import gin
import numpy as np
import pytest

from tests.environments.playing import field, play
from tf_marl import UsageError
from tf_marl.environments import load, metaworld_mt10, metaworld_mt50, metaworld_tasks


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "metaworld", None)
    with pytest.raises(UsageError, match=r"\.\[metaworld\]"):
        metaworld_mt10()


@pytest.mark.slow
def test_goals_are_visible_new_each_episode_and_repeatable():
    pytest.importorskip("metaworld")
    gin.parse_config("metaworld_tasks.episode_length = 2\nmetaworld_tasks.names = ['reach', 'drawer-close-v3']")
    assert (len(metaworld_mt10()), len(metaworld_mt50())) == (10, 50)
    env = load("tf_marl.environments:metaworld_tasks", 2)
    frames, again = play(env, 5), play(env, 5)
    np.testing.assert_equal(frames, again)
    seen = field(frames, group="agent")[:, :, 0]
    assert seen.shape == (2, 6, 39) and env.team.reports_success
    assert frames.step_type.tolist() == [[0, 1, 2] * 2] * 2 and frames.discount.all()
    assert (seen[:, 1, -3] != seen[:, 4, -3]).all()
    with pytest.raises(UsageError, match="Did you mean 'reach-v3'"):
        metaworld_tasks(["raech-v3"])


@pytest.mark.slow
def test_fixed_goals_are_the_same_whatever_the_seed():
    pytest.importorskip("metaworld")
    envs = [metaworld_tasks(["reach"], goals=2)["reach"]() for _ in range(2)]
    goals = [{tuple(env.reset(seed=100 * k + n)[0][-3:]) for n in range(8)} for k, env in enumerate(envs)]
    assert goals[0] == goals[1] and len(goals[0]) == 2
