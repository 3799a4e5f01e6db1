import dataclasses
import json

import gin
import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.environments.scripted import Crew
from tests.evaluation.countdown import Countdown, random_policy
from tests.serving.cases import actor, discrete, simple_team
from tf_marl import NonFiniteError, UsageError, compilation, environments, specs, trajectories
from tf_marl._metrics import info_totals
from tf_marl.distributions import ActionValues
from tf_marl.drivers import Driver
from tf_marl.environments import Spread, TaskSet
from tf_marl.environments.native.stepped import Stepped
from tf_marl.evaluation import Evaluation, Evaluator, evaluate
from tf_marl.networks import Memory
from tf_marl.policies import GreedyPolicy, Policy, RandomPolicy
from tf_marl.teams import Team
from tf_marl.trajectories import PolicyStep


class Paid(Countdown):
    """Pays each agent its action."""

    def step(self, state, action, seed):
        reward = {name: tf.cast(value, tf.float32) for name, value in action.items()}
        return super().step(state, action, seed)._replace(reward=reward)


class Scripted(Policy):
    def __init__(self, time_step_spec, action_spec, act):
        super().__init__(time_step_spec, action_spec)
        self.act = act

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(self.act(time_step.observation))


def scripted(team, act):
    return Scripted(team.time_step_spec(), team.action_spec(), act)


def short_or_long():
    def maybe_end(env, observations, rewards, terminations, *_):
        if env.time == 1 and env.rng.random() < 0.5:
            terminations.update(dict.fromkeys(terminations, True))

    return Crew(length=9, edit=maybe_end)


@pytest.mark.parametrize("make", [lambda: Countdown(lengths=(1, 9)), short_or_long])
def test_exactly_the_episodes_are_played_and_short_ones_are_not_favoured(make):
    with environments.load(make, batch_size=64) as env:
        result = evaluate(random_policy(env), env, episodes=101)
    assert result.returns.shape == (1, 101, 2)
    assert set(result.lengths.flat) == {1, 9}
    assert 4 < result.metrics()["episode_length"] < 6


def test_python_episodes_add_up_from_their_own_start():
    def flag_first_episode(env, agent):
        return {"success": env.time == 2 and len(env.received) == 2}

    with environments.load(lambda: Crew(length=3, info=flag_first_episode), success=True) as env:
        result = evaluate(random_policy(env), env, episodes=2)
    assert result.metrics() == {
        "return_team_sum": 12,
        "return_agent_mean": 6,
        "episode_length": 3,
        "success": 0.5,
        "info/success": 0,
    }


def test_many_episodes_are_played_in_rounds_with_different_seeds():
    env = Countdown(lengths=(1, 2))
    lengths = evaluate(random_policy(env), env, episodes=1025).lengths[0]
    assert len(lengths) == 1025
    assert not np.array_equal(lengths[:512], lengths[513:])


@pytest.mark.slow
def test_an_evaluator_compiles_once_repeats_its_seeds_and_moves_no_counter():
    env = Paid(lengths=(2, 5))
    policy = actor(env.team, memory=Memory(size=2))
    before, evaluator = [variable.numpy() for variable in policy.variables], Evaluator(policy, env, 20)
    with compilation.mode("xla"):
        first, second = evaluator(), evaluator()
        np.testing.assert_array_equal(first.returns, second.returns)
        np.testing.assert_equal([variable.numpy() for variable in policy.variables], before)
        policy.networks["crew"].variables[-1].assign([[0, 0, 99]] * 2)
        assert evaluator().metrics()["return_agent_mean"] == 2 * first.lengths.mean()
    assert evaluator._game._compiled_round.traces == 1
    assert not np.array_equal(evaluate(policy, env, 20, seed=1).lengths, first.lengths)


@pytest.mark.parametrize(
    ("make", "per_step"),
    [(lambda: Countdown(lengths=(11,)), 3), (lambda: Crew(length=11), 11), (lambda: Stepped(Countdown(1, (11,))), 3)],
)
@pytest.mark.slow
def test_an_episode_that_does_not_end_gives_its_reward_per_step(make, per_step):
    with environments.load(make) as env:
        assert evaluate(random_policy(env), env, 2, max_steps=11).lengths.tolist() == [[11, 11]]
        assert "reward_per_step" not in evaluate(random_policy(env), env, 2, max_steps=11).metrics()
        cut = evaluate(random_policy(env), env, 2, max_steps=10)
    assert cut.lengths.tolist() == [[10, 10]] and cut.metrics()["reward_per_step"] == per_step


def test_a_nan_names_the_agent():
    env = Countdown(rewards=(1.0, np.nan))
    with pytest.raises(NonFiniteError, match="reward of agent 'b'"):
        evaluate(random_policy(env), env, 2)


@pytest.mark.slow
def test_a_policy_of_the_native_spread_plays_the_real_one():
    policy = GreedyPolicy(actor(Spread().team))
    with environments.load("mpe2.simple_spread_v4:parallel_env", batch_size=2) as env:
        evaluator = Evaluator(policy, env, 3)
        result = evaluator()
        np.testing.assert_array_equal(evaluator().returns, result.returns)
        assert evaluate(GreedyPolicy(actor(env.team)), Spread(), 2).metrics()["episode_length"] == 25
    assert result.lengths.tolist() == [[25] * 3]
    assert len(set(result.returns.sum(-1).flat)) == 3


def test_agents_are_matched_by_name_across_groupings():
    policy = scripted(Countdown().team, lambda seen: {"crew": tf.tile([[1, 2]], [2, 1])})
    metrics = evaluate(policy, Paid(groups={"second": ("b",), "first": ("a",)}), 2).metrics()
    assert (metrics["return_group_sum/first"], metrics["return_group_sum/second"]) == (3, 6)


@pytest.mark.slow
def test_tasks_are_matched_by_name():
    team = dataclasses.replace(Countdown().team, tasks=("zero", "one", "two"))
    policy = scripted(team, lambda seen: {"crew": tf.tile(seen["task_id"][:, None], [1, 2])})
    result = evaluate(policy, TaskSet({"two": Paid(), "one": Paid(lengths=(1,))}), 3)
    assert result.returns.shape == (2, 3, 2)
    assert [result.metrics()[f"return_team_sum{task}"] for task in ("/two", "/one", "")] == [12, 2, 7]
    with pytest.raises(UsageError, match="Did you mean 'two'"):
        evaluate(policy, TaskSet({"twoo": Paid()}))
    with pytest.raises(UsageError, match="needs to know the task"):
        evaluate(policy, Paid())


def test_a_policy_with_plain_specs_plays_a_team_of_one():
    policy = Scripted(
        trajectories.time_step_spec(tf.TensorSpec([1])), discrete(3), lambda seen: tf.cast(seen[:, 0], tf.int32)
    )
    env = Paid(rewards=(0.0,), groups={"crew": ("solo",)})
    assert evaluate(policy, env, 2).metrics()["return_team_sum"] == 0 + 1 + 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agents": ("a", "c")}, r"acts for \['a', 'c'\], and the environment's agents are \['a', 'b'\]"),
        (
            {"observation": tf.TensorSpec([4])},
            r"observation of agent 'a' is float32 \[4\] in the policy, and float32 \[1",
        ),
        ({"observation": {"lidar": tf.TensorSpec([1])}}, "observation.lidar of agent 'a' .* missing"),
        ({"action": discrete(2)}, r"action of agent 'a' is int32 \[\] from 0 to 1 in the policy, and .* 0 to 2"),
    ],
)
def test_a_policy_that_does_not_fit_is_told_the_difference(change, message):
    env = Countdown()
    team = Team({"crew": dataclasses.replace(env.team.groups["crew"], **change)})
    with pytest.raises(UsageError, match=message):
        Evaluator(RandomPolicy(team.time_step_spec(), team.action_spec()), env)


def test_a_custom_policy_is_never_given_a_made_up_state():
    team = dataclasses.replace(Countdown().team, state=tf.TensorSpec([2]))
    with pytest.raises(UsageError, match=r"observation\.state"):
        Evaluator(scripted(team, None), Countdown())


@pytest.mark.parametrize("episodes", [0, 2.5, 100_001])
def test_a_bad_number_of_episodes_is_refused(episodes):
    with pytest.raises(UsageError, match="episodes"):
        Evaluator(random_policy(Countdown()), Countdown(), episodes)


@pytest.mark.slow
def test_a_greedy_result_says_so_and_comes_with_sampled_and_random_ones():
    env = Paid(lengths=(4,))
    policy = GreedyPolicy(actor(env.team))
    result = evaluate(policy, env, 200, baselines=True)
    assert (result.actions, list(result.baselines)) == ("greedy", ["sampled", "random"])
    assert result.baselines["random"].metrics()["return_team_sum"] == pytest.approx(8, abs=0.5)
    drawn = evaluate(policy, env, 200, sample=True)
    np.testing.assert_array_equal(drawn.returns, result.baselines["sampled"].returns)
    assert json.loads(result.to_json())["baselines"]["sampled"] == json.loads(drawn.to_json())
    head, *_, note = str(result).splitlines()
    assert head.split()[2:] == ["greedy", "mean", "sampled", "mean", "random", "mean"]
    assert note.startswith("Every episode was the same game") and "95% interval" in str(drawn)


@pytest.mark.slow
def test_a_baseline_that_repeats_the_result_or_never_ends_is_left_out(caplog):
    class Lock(Countdown):
        def step(self, state, action, seed):
            opened = tf.equal(state[0], 0) & tf.reduce_all(tf.equal(action["crew"], 2), axis=1)
            return super().step(state, action, seed)._replace(terminated=opened)

    policy = actor(Lock().team, ActionValues(duelling=False))
    policy.networks["crew"].variables[-1].assign([[0, 0, 99]] * 2)
    assert not evaluate(GreedyPolicy(policy), Lock(), 8, baselines=True).baselines
    assert "no result for random actions. An episode had not ended after 1,000 steps" in caplog.text


@pytest.mark.parametrize("make", [Countdown, Crew])
def test_equal_returns_from_different_games_are_not_the_same_game(make):
    with environments.load(make, batch_size=2) as env:
        fixed = scripted(env.team, lambda seen: specs.zeros(env.action_spec(), [tf.shape(tree.flatten(seen)[0])[0]]))
        results = [evaluate(policy, env, 4) for policy in (fixed, random_policy(env))]
    np.testing.assert_array_equal(results[0].returns, results[1].returns)
    assert [result.same_game for result in results] == [True, False]


@pytest.mark.slow
def test_a_native_environments_own_numbers_are_those_of_each_episodes_end():
    class Timed(Countdown):
        def info(self, state):
            return {"time": state[0]}

    env = TaskSet({"short": Timed(lengths=(1, 2)), "long": Timed(lengths=(5,))}, 4)
    result = evaluate(random_policy(env), env, 9)
    np.testing.assert_array_equal(result.info["time"], result.lengths)
    summary = json.loads(result.to_json())
    assert summary["info/time"]["mean"] == result.metrics()["info/time"] == summary["episode_length"]["mean"]
    assert summary["tasks"]["long"]["info/time"]["mean"] == result.metrics()["info/time/long"] == 5
    driver = Driver(env, random_policy(env), 12)
    ends = driver.run().is_last()[:, :-1]
    np.testing.assert_array_equal(np.isfinite(driver.info()["time"]), ends)
    assert info_totals(driver.info(), env.team.tasks)["info/time/long"] == (20, 4)


def test_max_steps_can_be_set_from_gin():
    gin.bind_parameter("Evaluator.max_steps", 2)
    assert evaluate(random_policy(Countdown()), Countdown(), 1).lengths.tolist() == [[2]]


def test_episodes_that_are_cut_off_among_others_are_named(caplog, eager):
    result = evaluate("random", environments.load(short_or_long, 2), 12, max_steps=4)
    assert set(result.lengths.flat) == {1, 4} and not result.endless
    assert f"{(result.lengths == 4).sum()} of the episodes had not ended after 4 steps" in caplog.text


def evaluation(returns, **team):
    returns = np.array(returns, float)
    return Evaluation(simple_team(**team), returns, np.ones(returns.shape[:2], int), returns[..., 0] > 0)


def test_the_interval_is_that_of_the_mean():
    returns = np.random.default_rng(0).normal([5, 0], [2, 0], [1, 400, 2])
    summary = json.loads(evaluation(returns).to_json())
    total, mean, error = summary["return_team_sum"], returns[..., 0].mean(), returns[..., 0].std() / 20
    assert [total["low"], total["high"]] == pytest.approx([mean - 1.96 * error, mean + 1.96 * error], abs=0.02)
    assert summary["return_agent_mean"]["mean"] == pytest.approx(mean / 2)
    assert summary["agents"] == {"a": total, "b": {"mean": 0, "low": 0, "high": 0}}
    assert summary["episodes"] == 400


@pytest.mark.filterwarnings("error")
def test_resampling_stays_within_each_task():
    result = evaluation([[[0, 0]] * 4, [[10, 20]] * 4], tasks=("easy", "hard"), reports_success=True)
    summary = json.loads(result.to_json())
    assert summary["return_team_sum"] == {"mean": 15, "low": 15, "high": 15}
    assert (summary["success"]["mean"], summary["tasks"]["hard"]["agents"]["b"]["mean"]) == (0.5, 20)
    rows = [line.split() for line in str(result).splitlines()]
    assert rows[0][:4] == ["4", "episodes", "per", "task"]
    assert ["return_team_sum/hard", "30.000", "30.000", "to", "30.000"] in rows


def test_one_episode_has_no_interval():
    result = evaluation([[[1, 2]]])
    assert json.loads(result.to_json())["return_team_sum"] == {"mean": 3, "low": None, "high": None}
    assert str(result).splitlines()[1].split() == ["return_team_sum", "3.000"]
