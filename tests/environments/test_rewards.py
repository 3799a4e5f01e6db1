import numpy as np
import pytest

from tests.environments.playing import constant_action, crew, field, play
from tests.environments.scripted import Crew, Jobs, Pair
from tf_marl import UsageError
from tf_marl.environments import check, load


def counted(frames):
    """The return as training counts it: the rewards of agents that were alive when the step began."""
    groups = frames.observation["groups"]
    return sum((reward[:, 1:] * groups[name]["alive"][:, :-1]).sum() for name, reward in frames.reward.items())


def returning(position, value):
    """A `Crew` whose steps give `value` in place of one of their five dicts."""

    def step(env, actions):
        result = list(Crew.step(env, actions))
        result[position] = value(env, result[position])
        return result

    return type("Changed", (Crew,), {"step": step})


@pytest.mark.parametrize("clock", [False, True])
def test_a_busy_agent_keeps_its_rewards_and_its_episode(clock, caplog):
    env = load(lambda: Jobs(clock))
    frames = play(env, 12, act=lambda _: constant_action(env, 1))
    assert counted(frames) == 12 and frames.step_type.tolist() == [[0] + [1] * 11 + [2]]
    assert field(frames, group="worker")[0, :5].ravel().tolist() == [0, 0, 0, 3, 0]
    assert len(caplog.messages) == 1 and "It waits" in caplog.text
    assert set(check(lambda: Jobs(clock)).episode_lengths) == {12}


def test_a_busy_agent_that_left_the_list_is_refused_when_its_reward_comes():
    env = load(lambda: Jobs(clock=True, leaves=True))
    with pytest.raises(UsageError, match=r"'worker' got a reward of 3 .* Keep an agent in `env.agents`"):
        play(env, 3, act=lambda _: constant_action(env, 1))


def test_an_episode_that_ends_without_a_flag_is_named(caplog):
    load(lambda: Jobs(leaves=True))
    assert "none was terminated or truncated" in caplog.text


def test_version_1_ends_a_busy_agents_episode_and_says_so(caplog):
    env = load(Jobs, version=1)
    assert play(env, 1, act=lambda _: constant_action(env, 1)).step_type.tolist() == [[0, 2]]
    assert "counts as gone" in caplog.text


def test_an_environment_that_never_updates_its_list_still_ends():
    def step(env, actions):
        everyone, result = list(env.agents), Crew.step(env, dict.fromkeys(env.agents, 0))
        env.agents = everyone
        return [{"scout_0": values["scout_0"]} for values in result]

    assert play(load(type("Stale", (Crew,), {"step": step})), 5).step_type.tolist() == [[0, 1, 1, 1, 1, 2]]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_reward_of_a_dead_agent_goes_to_the_living(workers, caplog):
    def make():
        return Crew(info=lambda env, agent: {"well": agent == "scout_0" or env.time < 2})

    with load(make, workers=workers, alive="well") as env:
        assert counted(play(env, 5)) == 2 * (1 + 2 + 3 + 4 + 5)
    assert len(caplog.messages) == 1 and "'scout_1' got a reward of 3" in caplog.text


@pytest.mark.parametrize(("position", "name"), list(enumerate(["observations", "rewards", "terminations"])))
def test_values_under_other_keys_are_refused_with_the_keys(position, name):
    make = returning(position, lambda env, values: {str(key): value for key, value in values.items()})
    with pytest.raises(UsageError, match=rf"{name} have the keys \['0', '1'\], but its agents are \[0, 1\]"):
        play(load(make, arguments={"agents": (0, 1)}), 1)


def test_a_further_key_among_the_rewards_is_named(caplog):
    assert counted(play(load(returning(1, lambda env, values: values | {"total": 9})), 1)) == 2
    assert "['total']" in caplog.text


@pytest.mark.parametrize("reward", [3, 3.0, np.float32(3), np.array(3.0)])
def test_one_reward_for_the_team_counts_once(reward):
    assert play(load(returning(1, lambda *_: reward)), 1).reward["scout"][0, 1].tolist() == [1.5, 1.5]


@pytest.mark.parametrize("flag", [lambda env, _: env.time == 2, lambda env, own: own | {"__all__": env.time == 2}])
@pytest.mark.parametrize(("position", "discount"), [(2, 0), (3, 1)])
def test_one_flag_for_the_team_ends_everyones_episode(flag, position, discount):
    frames = play(load(returning(position, flag)), 2)
    assert (frames.step_type.tolist(), frames.discount[0, -1]) == ([[0, 1, 2]], discount)


@pytest.mark.parametrize(("position", "name"), list(enumerate(["observations", "rewards", "terminations"])))
def test_a_list_in_place_of_a_dict_names_the_field(position, name):
    with pytest.raises(UsageError, match=f"{name} must be a dict by agent, got a list"):
        play(load(returning(position, lambda env, values: list(values.values()))), 1)


@pytest.mark.parametrize(("tuple_agents", "noted"), [(None, True), (True, False), (False, False)])
def test_two_cars_with_one_reward_have_the_environments_own_return(tuple_agents, noted, caplog):
    assert counted(play(load(lambda: Pair(5.0), tuple_agents=tuple_agents), 3)) == 15
    assert ("`Adapter.tuple_agents = True`" in caplog.text) is noted


def test_training_names_a_value_outside_its_space_once_as_check_does(caplog):
    arguments = {"observe": lambda env, _: [101]}
    play(crew(**arguments)[0], 3)
    assert caplog.messages == [f"Warning: {fault}" for fault in check(Crew, arguments=arguments).faults] != []
