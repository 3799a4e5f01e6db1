import numpy as np
import pytest

from tests.environments.playing import constant_action, crew, field, play
from tests.environments.scripted import Crew, Jobs, Pair
from tf_marl import UsageError
from tf_marl.environments import check, load
from tf_marl.evaluation import evaluate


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


def test_a_busy_agent_that_left_the_list_keeps_its_rewards():
    env = load(lambda: Jobs(clock=True, leaves=True))
    assert play(env, 12, act=lambda _: constant_action(env, 1)).reward["worker"].sum() == 12


def duel(leaves_at=1, length=3):
    """`scout_1` is out early, and both learn the result at the end."""

    def edit(env, observations, rewards, terminations, *_):
        rewards.update(dict.fromkeys(rewards, 0) | ({"scout_0": 1, "scout_1": -1} if env.time == length else {}))
        terminations.update({"scout_1": True} if env.time == leaves_at else {})

    return Crew(length=length, edit=edit)


def test_a_loser_gets_the_reward_that_comes_after_it_has_left(eager):
    assert evaluate("random", load(duel), 2).returns.tolist() == [[[1, -1]] * 2]
    frames = play(load(duel), 3)
    assert field(frames, "acting")[0, :3, 1].tolist() == [True, False, False]
    assert field(frames, "terminated")[0, -1].tolist() == [False, True]


def test_a_late_reward_that_the_first_steps_did_not_show_stops_with_the_setting_that_takes_it():
    arguments = {"leaves_at": 208, "length": 210}
    with pytest.raises(UsageError, match=r"'scout_1' got a reward of -1 .* `Adapter.late_rewards = True`"):
        play(load(duel, arguments=arguments), 210)
    assert play(load(duel, arguments=arguments, late_rewards=True), 210).reward["scout"][0].sum(0).tolist() == [1, -1]


def test_a_stored_run_of_version_2_keeps_its_spaces():
    assert not load(duel, track_rejoining=False).team.takes_turns


def test_a_reward_on_joining_is_the_newcomers_own():
    def join(env, observations, rewards, *_):
        if env.time == 2:
            observations["scout_1"], rewards["scout_1"] = np.float32([2]), 7

    env, _ = crew(late=["scout_1"], edit=join)
    assert not env.team.takes_turns and play(env, 4).reward["scout"][0].sum(0).tolist() == [10, 7 + 3 + 4]


@pytest.mark.parametrize("death", [2, 205])
def test_a_team_reward_when_nobody_is_alive_counts_or_stops(death):
    make, well = returning(1, lambda *_: 1.0), {"info": lambda env, _: {"well": env.time < death}, "length": death + 2}
    env = load(make, arguments=well, alive="well")
    if death < 200:
        assert counted(play(env, death + 2)) == death + 2
    else:
        with pytest.raises(UsageError, match=r"no agent was alive.*late_rewards"):
            play(env, death + 2)


def test_an_agent_that_first_waits_late_stops_with_the_setting_that_takes_it():
    def step(env, actions):
        observations, *rest = Crew.step(env, dict.fromkeys(env.agents, 0))
        return {key: x for key, x in observations.items() if (key, env.time) != ("scout_1", 205)}, *rest

    make, arguments = type("Late", (Crew,), {"step": step}), {"length": 210, "observe": lambda *_: [0]}
    with pytest.raises(UsageError, match=r"waits at step 205.*`Adapter.turns = True`"):
        play(load(make, arguments=arguments), 206)
    assert field(play(load(make, arguments=arguments, turns=True), 206), "acting")[0, 204:, 1].tolist() == [1, 0, 1]


def test_an_episode_that_ends_without_a_flag_is_named(caplog):
    load(lambda: Jobs(leaves=True))
    assert "none was terminated or truncated" in caplog.text


def test_version_1_ends_a_busy_agents_episode_and_says_so(caplog):
    env = load(Jobs, track_absences=False)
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


class Shifts(Crew):
    """Lists both agents from the start. The first plays until step 2, and the second from step 4 to step 6."""

    updates_agents = True

    def reset(self, seed=None, options=None):
        return {"scout_0": super().reset(seed)[0]["scout_0"]}, {}

    def step(self, actions):
        self.time += 1
        seen = ["scout_0"] if self.time <= 2 else ["scout_1"] if self.time >= 4 else []
        ended = dict.fromkeys(seen, self.time in (2, 6))
        self.agents = [agent for agent in self.agents if not (self.updates_agents and ended.get(agent))]
        return {agent: np.float32([self.time]) for agent in seen}, dict.fromkeys(actions, 1), ended, {}, {}


def test_an_episode_waits_for_a_listed_agent_that_has_yet_to_be_observed():
    frames = play(load(Shifts), 13)
    assert frames.step_type.tolist() == [[0, 1, 1, 1, 1, 1, 2] * 2]
    assert frames.reward["scout"][0].sum(0).tolist() == [4, 4] and counted(frames) == 8


def test_an_environment_that_never_updates_its_agents_does_not_wait_for_them():
    assert play(load(type("Stale", (Shifts,), {"updates_agents": False})), 2).step_type.tolist() == [[0, 1, 2]]
