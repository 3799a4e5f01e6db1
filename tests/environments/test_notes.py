"""What an environment returns, or a setting asks, is used or named: in training just as in `check`."""

import dataclasses

import numpy as np
import pytest
from gymnasium import spaces

from tests.environments.playing import play
from tests.environments.scripted import NUMBER, Countdown, Crew, Pair
from tf_marl import UsageError
from tf_marl.environments import check, load
from tf_marl.environments.batching import row_writer


def changed(base, **methods):
    return type("Changed", (base,), methods)


def with_key(key):
    space = spaces.Dict({"view": NUMBER, key: spaces.MultiBinary(3)})
    return lambda: Crew(observation_space=space, observe=lambda *_: {"view": [0], key: [1, 0, 0]})


@pytest.mark.parametrize(
    ("make_env", "options", "text"),
    [
        (with_key("avail_actions"), {}, "the observation's key 'avail_actions'"),
        (changed(Countdown, valid_action_mask=lambda env: [1] * 4), {}, "the method 'valid_action_mask'"),
        (lambda: Crew(info=lambda *_: {"action_mask": [0, 1, 2]}), {"strict": False}, "If it lists the legal actions"),
        (lambda: Crew(info=lambda *_: {"well": True}), {"alive": "wel"}, "`Adapter.alive` names 'wel'"),
        (Countdown, {"success": "won"}, "`Adapter.success` names 'won', but so far `info` has only ['is_success']"),
        (Crew, {"tuple_agents": True}, "`Adapter.tuple_agents` has no effect"),
        (lambda: Crew(action_space=NUMBER), {"action_mask": True}, "no action is discrete"),
        (Crew, {"state": lambda env: None}, "it came as None"),
        (changed(Crew, state=lambda env: env.absent), {}, "`state()` raised AttributeError"),
    ],
)
@pytest.mark.slow
def test_load_and_check_give_the_same_note(make_env, options, text, caplog):
    load(make_env, **options)
    (message,) = caplog.messages
    assert text in message and message.removeprefix("Warning: ") in check(make_env, **options).notes


@pytest.mark.parametrize(
    ("make_env", "options"),
    [
        (Crew, {}),
        ("CartPole-v1", {}),
        ("mpe2.simple_spread_v4:parallel_env", {}),
        (with_key("avail_actions"), {"action_mask": "avail_actions"}),
        (with_key("mask"), {"action_mask": False}),
        (Countdown, {"success": "is_success"}),
    ],
)
def test_an_environment_that_is_read_whole_gets_no_note(make_env, options, caplog):
    play(load(make_env, **options), 6)
    assert not caplog.messages


def test_training_names_an_episode_that_does_not_end(caplog, monkeypatch):
    monkeypatch.setattr(row_writer, "LONG_EPISODE", 7)
    play(load(lambda: Crew(length=None)), 8)
    assert len(caplog.messages) == 1 and "`Adapter.time_limit`" in caplog.text


@pytest.mark.parametrize("flags", [(False, False), {"a": False}, np.zeros(2, bool)])
def test_several_flags_for_one_agent_are_not_taken_for_true(flags):
    def step(env, action):
        observation, reward, _, *rest = Pair.step(env, action)
        return observation, reward, flags, *rest

    def crew_step(env, actions):
        observations, rewards, _, *rest = Crew.step(env, actions)
        return observations, rewards, {"scout_0": flags}, *rest

    with pytest.raises(UsageError, match="`terminated` must be one flag"):
        play(load(lambda: changed(Pair, step=step)(5.0)), 1)
    with pytest.raises(UsageError, match="`terminations` must be one flag"):
        play(load(changed(Crew, step=crew_step)), 1)


@dataclasses.dataclass
class Snapshot:
    time: int


@pytest.mark.parametrize("state", [Snapshot(0), "idle", [[1], [2, 3]], {"level": 1, "job": None}])
def test_a_state_that_is_not_all_numbers_is_unused(state, caplog):
    make_env = changed(Countdown, state=lambda env: state)
    assert "state" not in play(load(make_env), 1).observation and "not all numbers" in caplog.text


def test_such_a_state_is_refused_if_it_is_asked_for_and_used_if_the_rest_is_left_out():
    with pytest.raises(UsageError, match="state"):
        play(load(changed(Countdown, state=lambda env: Snapshot(0)), state=True), 1)
    env = load(changed(Countdown, state=lambda env: {"level": 1, "mode": "idle"}), leave_out=["state.mode"])
    assert list(env.team.state) == ["level"]
