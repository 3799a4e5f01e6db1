"""`policy/` is the best policy in its best action mode, and the last line gives its score."""

import json
import re
import types

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests.training import tiny
from tf_marl import serving, training
from tf_marl.agents import Agent, Happo, LossInfo, Objective
from tf_marl.cli import main
from tf_marl.evaluation import Evaluation
from tf_marl.policies import Policy
from tf_marl.training._criterion import Criterion, Results
from tf_marl.training._final_evaluation import FinalEvaluation
from tf_marl.trajectories import PolicyStep

SCORED = "PeriodicEvaluation.share = 0.1", "train.num_envs = 16", "train.steps = 1280"


@gin.configurable
class Scripted(Agent):
    """Takes the next of `levels` as its action after each update. A step's reward is that plus 0.5 on average."""

    def __init__(self, time_step_spec, action_spec, levels=()):
        policy = tiny.Constant(time_step_spec, action_spec)
        super().__init__(time_step_spec, action_spec, policy, policy, None)
        self.levels = tf.constant(levels, tf.float32)

    def _train(self, experience, weights):
        self.policy.level.assign(tf.gather(self.levels, self.train_step_counter))
        return LossInfo(0.0, ())


def scripted(levels):
    return f"import {__name__}\ntrain.agent = @Scripted\nScripted.levels = {levels}"


def level_of(export):
    act = tf.saved_model.load(str(export)).signatures["serving_default"]
    return act(solo__observation=tf.zeros([1, 1]))["solo__action"].numpy().item()


@pytest.mark.slow
def test_a_run_that_collapses_serves_its_best_weights_with_their_score(run, tmp_path, caplog, monkeypatch):
    caplog.set_level("INFO", "tf_marl")
    root, config = tmp_path / "run", (scripted([1, 2, 3, 5, 5, 5] + [0] * 14), *SCORED)
    tiny.interrupt(monkeypatch, 10)  # The best weights must outlast a resume.
    with pytest.raises(SystemExit):
        run(root, *config)
    agent = run(root, *config)
    assert (level_of(root / "policy"), float(agent.policy.level), float(training.load_policy(root).level)) == (5, 0, 0)

    record = serving.provenance(root / "policy")
    assert (record["run"], record["env_steps"], record["act"]) == ("run", 320, "greedy")
    assert record["scoring"]["low"] < 22 < record["scoring"]["high"] and abs(record["score"] - 22) < 1
    said = re.search(r"from step 320, acts greedily, and scores return (\S+) \(95% interval", caplog.messages[-1])
    assert float(said[1]) == pytest.approx(record["score"], abs=0.01)

    assert not main(["export", str(root), str(tmp_path / "best")])
    assert not main(["export", str(root), str(tmp_path / "last"), "--last"])
    assert (level_of(tmp_path / "best"), level_of(tmp_path / "last")) == (5, 0)
    assert serving.provenance(tmp_path / "best") == record
    assert [serving.provenance(tmp_path / "last")[key] for key in ("env_steps", "score")] == [1280, None]


@pytest.mark.slow
def test_a_run_that_only_improves_serves_its_last_weights_and_scoring_changes_nothing(run, tmp_path):
    config = scripted(np.linspace(0, 9, 20).tolist()), *SCORED
    run(tmp_path / "scored", *config)
    run(tmp_path / "plain", *config, "PeriodicEvaluation.share = 0")
    assert level_of(tmp_path / "scored/policy") == 9
    assert tiny.saved(tmp_path / "scored") == tiny.saved(tmp_path / "plain")
    assert tiny.rows(tmp_path / "scored") == tiny.rows(tmp_path / "plain")


@pytest.mark.slow
def test_periodic_evaluations_name_the_candidate_and_evaluate_plays_other_episodes(run, tmp_path, capsys):
    periodic = "PeriodicEvaluation.every_steps = 64\nPeriodicEvaluation.metric = '-return_team_sum'"
    run(tmp_path, scripted([3, -2, 3, 3] + [1] * 16), *SCORED, periodic)
    assert level_of(tmp_path / "policy") == level_of(tmp_path / "best_policy") == -2
    capsys.readouterr()
    assert not main(["evaluate", str(tmp_path / "best_policy"), "--episodes", "32", "--json", "--no_baselines"])
    fresh = json.loads(capsys.readouterr().out)["return_team_sum"]["mean"]
    chosen_by = min(row["eval_return_team_sum"] for row in tiny.rows(tmp_path))
    assert 1e-4 < abs(fresh - chosen_by) < 1


class Corridor(gymnasium.Env):
    """Pays for each action that differs from the one before, which the observation does not show."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    length, steps = 10, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.before = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        Corridor.steps, self.time = Corridor.steps + 1, self.time + 1
        reward, self.before = float(action != self.before), action
        return np.zeros(1, np.float32), reward, False, self.time == self.length, {}


class Coin(Policy):
    def _action(self, time_step, policy_state, seed):
        shape = tf.shape(time_step.reward["agent"])
        return PolicyStep({"agent": tf.cast(tf.random.stateless_uniform(shape, seed) < 0.5, tf.int32)})

    def _greedy(self, time_step, policy_state):
        return PolicyStep({"agent": tf.zeros_like(time_step.reward["agent"], tf.int32)})


class Tosser(Agent):
    def __init__(self, time_step_spec, action_spec):
        policy = Coin(time_step_spec, action_spec)
        super().__init__(time_step_spec, action_spec, policy, policy, None)

    def _train(self, experience, weights):
        return LossInfo(0.0, ())


class Counter(training.Callback):
    def on_iteration_end(self, run):
        Corridor.steps = 0


@pytest.mark.slow
def test_a_policy_that_scores_clearly_higher_by_sampling_is_served_so_within_a_tenth_of_the_steps(tmp_path, caplog):
    caplog.set_level("INFO", "tf_marl")
    training.train(tmp_path, Tosser, Corridor, 20_000, 8, 250, mode="graph", callbacks=[Counter()])
    record = serving.provenance(tmp_path / "policy")
    assert record["act"] == "sample" and record["score"] == pytest.approx(5, abs=0.6)
    assert "samples its actions" in caplog.messages[-1]
    assert 0 < Corridor.steps <= 0.1 * tiny.rows(tmp_path)[-1]["env_steps"]


class Beam(Corridor):
    """Pays 1 for each step. A walker that tosses a coin soon falls off, and a steady one never does."""

    length = 30

    def step(self, action):
        seen, _, _, is_over, info = super().step(action)
        return seen, 1.0, bool(action) and self.time > 4, is_over, info


@pytest.mark.slow
@pytest.mark.parametrize("steps", [600, 6000])
def test_episodes_that_outlast_trainings_are_scored_whole_within_a_tenth(steps, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("tf_marl.training._candidate._WINDOW_EPISODES", 200)  # So the short run has no candidate.
    training.train(tmp_path, Tosser, Beam, steps, 4, 50, mode="graph", callbacks=[Counter()])
    assert serving.provenance(tmp_path / "policy")["score"] == 30 and "had not ended" not in caplog.text
    assert Corridor.steps <= 0.1 * tiny.rows(tmp_path)[-1]["env_steps"]


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "score"), [(600, None), (8000, 150)])
def test_an_episode_far_longer_than_trainings_is_scored_whole_or_not_at_all(steps, score, tmp_path, monkeypatch):
    monkeypatch.setattr(Beam, "length", 150)
    monkeypatch.setattr("tf_marl.training._candidate.Candidate.has_fallen", False)
    training.train(tmp_path, Tosser, Beam, steps, 4, 50, mode="graph", callbacks=[Counter()])
    assert serving.provenance(tmp_path / "policy")["score"] == score
    assert Corridor.steps <= 0.1 * tiny.rows(tmp_path)[-1]["env_steps"] + 1


@pytest.mark.slow
def test_a_run_in_which_no_episode_ended_scores_whole_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(Beam, "length", 50)
    monkeypatch.setattr(Coin, "_action", lambda self, time_step, state, seed: self._greedy(time_step, state))
    training.train(tmp_path, Tosser, Beam, 2400, 60, 40, mode="graph", callbacks=[Counter()])
    record = serving.provenance(tmp_path / "policy")
    assert (record["scoring"]["metric"], record["score"]) == ("return_team_sum", 50) and Corridor.steps <= 240


def test_a_run_too_short_to_spare_an_episode_plays_none_and_says_so(tmp_path, caplog, monkeypatch):
    caplog.set_level("INFO", "tf_marl")
    monkeypatch.setattr(Corridor, "length", 40)
    training.train(tmp_path, Tosser, Corridor, 150, 1, 50, mode="graph", callbacks=[Counter()])
    assert Corridor.steps == 0 and serving.provenance(tmp_path / "policy")["score"] is None
    assert "has no score, since the run was too short" in caplog.messages[-1]


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["choose", "score"])
def test_an_error_in_the_final_evaluation_leaves_an_unscored_export_and_a_resume_scores_it(
    stage, run, tmp_path, caplog, monkeypatch
):
    def fail(*_):
        raise ConnectionError("The simulator is down.")

    def run_and_fail(steps):
        with monkeypatch.context() as patch, pytest.raises(ConnectionError, match=r"^The simulator is down"):
            patch.setattr(FinalEvaluation, stage, fail)
            run(tmp_path, *config, steps=steps)
        return serving.provenance(tmp_path / "policy")

    config = scripted([1, 2, 3]), "PeriodicEvaluation.share = 0.1", "train.num_envs = 16"
    assert run_and_fail(128)["score"] is None and level_of(tmp_path / "policy") == 2
    assert "which has no score" in caplog.text
    run(tmp_path, *config, steps=128)
    scored = serving.provenance(tmp_path / "policy")
    assert scored["score"] == pytest.approx(10, abs=2) and not list(tmp_path.glob("policy.kept*"))
    assert run_and_fail(192) == scored


def test_greedy_and_sampled_actions_are_compared_on_the_same_native_episodes(eager, monkeypatch):
    env, compared = tiny.Noise(), []
    agent = Scripted(env.time_step_spec(), env.action_spec())
    criterion = Criterion("return_team_sum", agent, env.team, {}, {})
    monkeypatch.setattr(criterion, "is_better", lambda *results: compared.extend(results[:2]))
    # Lengths that vary make the greedy policy play one episode first, and the choice has more episodes than copies.
    run = types.SimpleNamespace(agent=agent, rows=[{"episode_length": 3.0}, {"episode_length": 4.0}])
    FinalEvaluation(run, criterion, lambda copies: env, 80, seed=0).choose([], False)
    sampled, greedy = (x.together for x in compared)
    assert (sampled.actions, greedy.actions, greedy.episodes) == ("sampled", "greedy", 3)
    np.testing.assert_array_equal(sampled.returns, greedy.returns)


def episodes(earned, length, is_cut):
    """Four episodes that are all alike."""
    returns, lengths, flags = np.full([1, 4, 1], float(earned)), np.full([1, 4], length), np.full([1, 4], is_cut)
    return Results(Evaluation(tiny.Noise().team, returns, lengths, flags & False, truncated=flags), [])


@pytest.mark.parametrize(
    ("earlier", "last", "gamma", "is_served"),
    [
        ((5, 1, False), (3, 3, True), 0.99, False),  # Staying is worth 100 over the horizon.
        ((5, 1, False), (3, 3, True), 0.75, True),  # And here 4.
        ((5, 1, False), (3, 3, False), 0.99, True),  # Nothing follows a true end.
        ((-4, 4, True), (-10, 1, False), 0.99, False),  # Paying 10 ends a cost of 1 a step.
        ((500, 500, True), (90, 90, False), 0.99, True),  # A pole falls.
        ((-120, 120, False), (-200, 200, True), 0.99, True),  # A car no longer reaches its goal.
        ((-150, 25, True), (-900, 25, True), 0.99, True),
        ((25, 10, False), (20, 200, True), 0.99, True),  # Hovering earns 10 over the horizon, and the goal 25.
        ((3, 3, True), (5, 1, False), 0.99, False),  # What scores less is never served instead.
    ],
)
def test_an_earlier_policy_must_also_lead_beyond_the_time_limit(earlier, last, gamma, is_served, eager):
    env = tiny.Noise()
    agent = Happo(env.time_step_spec(), env.action_spec(), objective=Objective(gamma=gamma))
    criterion = Criterion("return_team_sum", agent, env.team, {}, {})
    assert criterion.is_better(episodes(*earlier), episodes(*last), is_expected=True) == is_served


@pytest.mark.parametrize(("metric", "may_serve_earlier"), [("return_team_sum", False), ("wins_against_random", True)])
def test_wins_against_random_choose_the_served_policy_only_on_request(metric, may_serve_earlier):
    team = tiny.Noise(agents=("a", "b")).team
    criterion = Criterion(metric, None, team, {}, {"a": ("a",), "b": ("b",)})
    assert (criterion.metric, criterion.shows_progress) == ("wins_against_random", may_serve_earlier)
