"""An export's mark of an invalid input is never silently played as an action."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.environments.playing import crew
from tests.environments.scripted import NUMBER, Crew
from tests.environments.test_faults import Idle
from tests.evaluation.countdown import Countdown
from tests.evaluation.test_evaluator import scripted
from tf_marl import UsageError, compilation, environments, serving, training
from tf_marl.drivers import Driver
from tf_marl.evaluation import evaluate
from tf_marl.evaluation.marked_actions import MarkedActions
from tf_marl.serving.marks import is_marked, mark
from tf_marl.specs import BoundedTensorSpec


def marking(team, at):
    """Returns a policy whose second agent gives a mark where it observes `at`."""
    ((name, group),) = team.groups.items()

    def act(observation):
        is_invalid = (observation["groups"][name]["observation"][..., 0] == at) & [False, True]
        action = tf.where(is_invalid, tf.constant(mark(group.action.dtype), group.action.dtype), 1)
        return {name: tf.reshape(action, [-1, 2, *group.action.shape])}

    return scripted(team, act)


class Priced(Countdown):
    """Looks each action up in a table, which fails for a mark."""

    def step(self, state, action, seed):
        return super().step(state, action, seed)._replace(reward={"crew": tf.gather([0.0, 1.0, 2.0], action["crew"])})


@pytest.mark.parametrize("space", [spaces.Discrete(3), NUMBER])
def test_a_mark_stops_before_a_python_environment_plays_it(space, eager):
    env, inner = crew(action_space=space)
    with pytest.raises(UsageError, match=r"agent 'scout_1' .* marks an invalid input"):
        evaluate(marking(env.team, 2), env, 1)
    assert inner.time == 2


def test_a_mark_of_an_agent_that_does_not_act_is_no_fault(eager):
    env, _ = crew(edit=lambda env, _, __, ended, *rest: ended.update({"scout_1": True} if env.time == 2 else {}))
    assert evaluate(marking(env.team, 2), env, 1).returns.tolist() == [[[15, 3]]]


@pytest.mark.parametrize("mode", ["eager", *(pytest.param(x, marks=pytest.mark.long) for x in ("graph", "xla"))])
def test_a_mark_stops_a_native_environment_unless_its_episode_is_over(mode):
    env = Priced(lengths=(2,))
    with compilation.mode(mode):
        with pytest.raises(UsageError, match=r"agent 'b' .* marks an invalid input"):
            evaluate(marking(env.team, 1), env, 1)
        assert evaluate(marking(env.team, 2), env, 1).returns.tolist() == [[[2, 2]]]


@pytest.mark.slow
@pytest.mark.parametrize(("make_env", "agent"), [(Crew, "scout_1"), (Countdown, "b")])
def test_training_against_a_fixed_player_that_gives_a_mark_stops(make_env, agent, tmp_path):
    with environments.load(make_env) as env:
        fixed = {agent: marking(env.team, 2)}
    with pytest.raises(UsageError, match=rf"agent '{agent}' .* marks an invalid input"):
        training.train(tmp_path, Idle, make_env, 16, 1, 4, mode="eager", fixed=fixed, evaluation=None)
    assert any((tmp_path / "checkpoints").iterdir())


def test_a_mark_in_the_last_frame_of_an_episode_is_no_fault_in_a_rollout(eager):
    env = Countdown(lengths=(2,))
    MarkedActions(env.team).require_none(Driver(env, marking(env.team, 2), 4).run())


def test_a_value_within_the_bounds_is_no_mark():
    flags = is_marked(np.uint8([255, 255]), BoundedTensorSpec([2], tf.uint8, 0, [255, 3]))
    assert flags.tolist() == [False, True]


@pytest.mark.long
def test_a_run_whose_export_gives_marks_says_so_and_keeps_it(tmp_path, caplog, monkeypatch):
    def make_env():
        return Crew(observation_space=spaces.Box(0, 1, (1,)))

    monkeypatch.setattr("tf_marl.serving._ranges._may_leave_bounds", lambda _: False)  # So that step 3 is invalid.
    training.train(tmp_path, Idle, make_env, 16, 2, 8, mode="eager", evaluation=training.PeriodicEvaluation(share=1))
    assert "could not play" in caplog.text and "'scout_0'" in caplog.text
    record = serving.provenance(tmp_path / "policy")
    assert record["env_steps"] and record["score"] is None and any((tmp_path / "checkpoints").iterdir())
