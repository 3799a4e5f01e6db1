import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.environments.scripted import Countdown, Crew, Pair, noisy
from tests.small_tasks import Recall
from tf_marl import specs
from tf_marl.environments import NativeEnvironment, Outcome, check
from tf_marl.teams import Group, Team


def editing(position, value, **arguments):
    """A `Crew` that gives one agent `value` in one of its dicts, at the third step."""
    return lambda: Crew(edit=lambda env, *dicts: env.time == 3 and dicts[position].update(scout_1=value), **arguments)


def seeded_once():
    rng = np.random.default_rng(0)
    return Crew(observe=lambda *_: rng.random(1))


def counting_episodes():
    count = itertools.count()
    return Crew(observe=lambda env, agent: env.rng.random(1) + next(count) // 100 % 2)


class Counter(NativeEnvironment):
    def __init__(self, highest=3, shape=(1,)):
        observation = specs.BoundedTensorSpec([1], tf.float32, 0, highest)
        super().__init__(Team({"a": Group(("a",), observation, specs.BoundedTensorSpec([], tf.int32, 0, 1))}), 1)
        self.shape = shape

    def reset(self, seed):
        return tf.zeros([self.batch_size, 1])

    def step(self, state, action, seed):
        return Outcome(state + 1, {"a": state}, truncated=state[:, 0] >= 2)

    def observe(self, state):
        return self.team.observation({"a": tf.reshape(state, [-1, 1, *self.shape])})


@pytest.mark.parametrize(
    "make_env",
    [
        Crew,
        noisy,
        Pair,
        Counter,
        counting_episodes,
        lambda: Countdown(masked=True),
        lambda: {"a": Countdown, "b": lambda: Countdown(7)},
        lambda: Crew(info=lambda env, agent: {"action_mask": [env.time < 5] * 3}),
        lambda: Crew(observation_space=spaces.Box(0.1, 0.1, (1,), np.float64), observe=lambda *_: [0.1]),
    ],
)
@pytest.mark.slow
def test_a_sound_environment_has_no_faults(make_env):
    report = check(make_env)
    assert report.faults == () and len(report.episode_lengths) >= 3 and report.steps_per_second > 0


def test_the_report_says_what_was_found():
    text = str(check("mpe2.simple_speaker_listener_v4:parallel_env"))
    for part in "Group 'listener': listener_0", "float32 [11]", "0 to 4", "State: float32 [14]", "25 steps", "steps/s":
        assert part in text
    assert text.endswith("No faults found.")


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (editing(0, [101]), "observation of agent 'scout_1' is outside its space: 101 is not from -100 to 100"),
        (editing(0, 3, observation_space=spaces.Discrete(3), observe=lambda *_: 0), "3 is not from 0 to 2"),
        (editing(0, 1.5, observation_space=spaces.Discrete(3), observe=lambda *_: 0), "whole numbers: it holds 1.5"),
        (editing(0, [np.nan]), "observation of agent 'scout_1' holds a NaN"),
        (editing(1, np.inf), "reward of agent 'scout_1' holds a NaN or an infinity"),
        (editing(0, [1, 2]), "observation of agent 'scout_1' must have shape [1], got shape [2]"),
        (editing(4, {"action_mask": [0, 0, 0]}), "action_mask of agent 'scout_1' forbids every action"),
        (editing(4, {"action_mask": [1, 1, 0, 0]}, action_space=spaces.MultiDiscrete([2, 2])), "forbids every action"),
        (lambda: Crew(observe=lambda *_: np.random.default_rng().random(1)), "seed is ignored"),
        (lambda: Crew(edit=lambda env, *_: 1 / (env.time - 3)), "ZeroDivisionError"),
        (lambda: Counter(highest=2), "3 is not from 0 to 2"),
        (lambda: Counter(shape=(1, 1)), "expected shape [batch, 1, 1]"),
    ],
)
@pytest.mark.slow
def test_each_fault_is_named(make_env, message):
    report = check(make_env, max_steps=300)
    assert len(report.faults) == 1 and message in report.faults[0]
    assert f"FAULT: {report.faults[0]}" in str(report)


def test_rewards_that_are_all_zero_are_noted():
    class Unpaid(Recall):
        def play(self, actions):
            return {}

    assert [any("Every reward" in note for note in check(make).notes) for make in (Unpaid, Recall)] == [True, False]


@pytest.mark.parametrize(
    ("make_env", "note"),
    [(seeded_once, "depends on those before it"), (lambda: noisy(length=None), "did not end within 300 steps")],
)
def test_a_habit_that_training_handles_is_a_note(make_env, note):
    report = check(make_env, max_steps=300)
    assert report.faults == () and note in " ".join(report.notes)
