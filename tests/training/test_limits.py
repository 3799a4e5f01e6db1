"""A run with limits serves the best policy that keeps them, or says that it has none."""

import contextlib
import json
import types

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from benchmarks import limits as benchmark
from tests.evaluation.test_result import played
from tests.training import tiny
from tests.training.test_served_policy import level_of, scripted
from tf_marl import LimitError, NonFiniteError, UsageError, environments, evaluation, serving, training
from tf_marl.agents import Agent, LossInfo
from tf_marl.cli import main
from tf_marl.evaluation.limits import verdict
from tf_marl.policies import RandomPolicy
from tf_marl.studies import seeds
from tf_marl.studies.processes import Ended
from tf_marl.training import _final_evaluation, _step_budget
from tf_marl.training._criterion import Criterion, Results
from tf_marl.training._limits import checks

# An iteration is 1,000 steps, so each ends with a check.
CONFIG = f"import {__name__}\ntrain.env = '{__name__}:Effort'\ntrain.num_envs = 250"

REPLAYED = "train.agent = @Witness\ntrain.replay = @ReplayBuffer\nReplayBuffer.capacity = 10_000"


class Effort(tiny.Noise):
    """Each of its four steps costs the action, which is also added to the reward. One above 2.5 sets a flag."""

    def reset(self, seed):
        return super().reset(seed) | {"effort": tf.zeros([self.batch_size, 1])}

    def step(self, state, action, seed):
        outcome = super().step(state, action, seed)
        return outcome._replace(state=outcome.state | {"effort": action["all"][..., 0]})

    def info(self, state):
        return {"effort": state["effort"], "strained": state["effort"] > 2.5}


class Duel(Effort):
    """What one agent earns, in large units, the other loses."""

    def __init__(self, batch_size=1):
        super().__init__(batch_size, agents=("north", "south"))

    def reset(self, seed):
        return super().reset(seed) | {"effort": tf.zeros([self.batch_size, 2])}

    def step(self, state, action, seed):
        outcome = super().step(state, action, seed)
        return outcome._replace(reward={"all": outcome.reward["all"][:, :1] * [1e6, -1e6]})


@gin.configurable
class Witness(Agent):
    """Explores at random, would be served with an effort of 5, and reports what it is charged for each unit."""

    def __init__(self, time_step_spec, action_spec):
        policy = tiny.Constant(time_step_spec, action_spec)
        policy.level.assign(5.0)
        super().__init__(time_step_spec, action_spec, policy, RandomPolicy(time_step_spec, action_spec), 2)

    def _train(self, experience, weights):
        seen, effort = experience.observation["groups"]["all"]["observation"], experience.action["all"]
        charge = (seen + effort)[:, 0, 0, 0] - experience.reward["all"][:, 0, 0]
        each = tf.where(tf.abs(effort[:, 0, 0, 0]) > 1, charge / effort[:, 0, 0, 0], float("nan"))
        ends = [end(tf.boolean_mask(each, tf.math.is_finite(each))) for end in (tf.reduce_min, tf.reduce_max)]
        return LossInfo(0.0, dict(zip(("least", "most"), ends, strict=True)))


def train(root, *words, bindings=()):
    params = [f"--gin_param={binding}" for binding in (tiny.CONFIG, CONFIG, *bindings)]
    (config := root.parent / "empty.gin").touch()
    return main(["train", str(config), f"--root_dir={root}", *params, *words])


@pytest.mark.slow
def test_the_best_policy_within_the_limit_is_served_and_evaluate_and_compare_show_it(tmp_path, capsys):
    root = tmp_path / "run"
    assert train(root, "--steps=5000", "--limit", "effort=12", bindings=[scripted([1, 3, 2, 9, 8])]) == 0
    assert level_of(root / "policy") == 3
    assert "Its effort is 12.0, within the limit of 12.0." in capsys.readouterr().out
    kept = {"limit": 12, "mean": 12, "low": 12, "high": 12, "share_over": 0, "met": True}
    assert serving.provenance(root / "policy")["limits"] == {"effort": kept}
    rows = tiny.rows(root)
    assert [row["info/effort"] for row in rows] == [0, 4, 12, 8, 36]
    assert [row["check_info/effort"] for row in rows] == [4, 12, 8, 36, 32]

    assert not main(["evaluate", str(root), "--json", "--no_baselines", "--episodes=8", "--limit=strained=1"])
    limits = json.loads(capsys.readouterr().out)["limits"]
    assert limits["effort"] == kept and [limits["strained"][x] for x in ("mean", "share_over", "met")] == [4, 1, False]
    comparison = evaluation.compare(root, labels=["run"])
    assert comparison.limits == {"run": {"effort": {"limit": 12, "mean": 12, "runs": 1, "met": 1}}}
    assert "run effort 12.0 12.0 1 of 1" in " ".join(str(comparison).split())
    assert "runs_within_limit,run,,effort,1,,1," in comparison.table("csv")


@pytest.mark.long
def test_every_one_of_several_limits_is_kept_also_one_of_0(run, tmp_path):
    run(tmp_path, CONFIG, scripted([1, 2, 3, 3]), steps=4000, limits={"strained": 0, "effort": 100})
    assert level_of(tmp_path / "policy") == 2
    last = tiny.rows(tmp_path)[-1]
    assert last["multiplier/strained"] > 0 == last["multiplier/effort"]


@pytest.mark.slow
def test_replay_pays_todays_multiplier_a_resume_is_exact_and_an_unmet_limit_exits_with_3(
    run, tmp_path, capsys, monkeypatch
):
    config = REPLAYED, "train.updates_per_step = 0.002", "train.steps = 4000"
    whole = tmp_path / "whole"
    assert train(whole, "--limit=effort=8", bindings=config) == 3
    assert "effort is 20.0, over the limit of 8.0" in capsys.readouterr().err
    rows = tiny.rows(whole)
    # Exploring costs nothing on average, so only the policy as it is served can have raised the multiplier.
    multipliers = [row["multiplier/effort"] for row in rows]
    assert 0 < multipliers[0] < multipliers[1] < multipliers[2] and abs(rows[-1]["info/effort"]) < 2
    for name in "least", "most":
        assert [row[name] for row in rows] == pytest.approx([0, *multipliers[:-1]], abs=1e-4)

    tiny.interrupt(monkeypatch, 2)
    with pytest.raises(SystemExit):
        run(tmp_path / "parts", CONFIG, *config, limits={"effort": 8})
    with pytest.raises(LimitError, match="No policy that the run found meets its limits"):
        run(tmp_path / "parts", CONFIG, *config)
    assert tiny.rows(tmp_path / "parts") == rows and tiny.saved(tmp_path / "parts") == tiny.saved(whole)
    assert train(whole, "--limit=effort=8", bindings=config) == 3  # A finished run says so again.


@pytest.mark.parametrize("words", [["cost"], ["=1"], ["cost=low"], ["cost=inf"], ["cost=1", "cost=2"]])
def test_a_malformed_limit_is_refused(words, tmp_path, capsys):
    assert train(tmp_path / "run", *(f"--limit={word}" for word in words)) == 2
    assert "--limit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("limits", "message"),
    [({"efort": 1}, "Did you mean 'effort'"), ({"effort": "1"}, "finite number"), (["effort"], "must be a dict")],
)
def test_a_limit_that_cannot_be_read_is_refused_before_anything_is_written(run, tmp_path, limits, message):
    with pytest.raises(UsageError, match=message):
        run(tmp_path, CONFIG, limits=limits)
    assert not list(tmp_path.iterdir())


def test_a_cost_just_over_its_limit_is_written_with_the_digits_that_show_it():
    result = {"limit": 1000, "mean": 1000.25, "met": False}
    assert verdict("heat", result) == "heat is 1000.25, over the limit of 1000.00"


def test_the_option_adds_to_the_limits_of_a_config(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(training, "train", lambda root: seen.append(gin.query_parameter("train.limits")))
    train(tmp_path / "run", "--limit=effort=2", bindings=["train.limits = {'strained': 0, 'effort': 1}"])
    assert seen == [{"strained": 0, "effort": 2}]


def test_psro_refuses_a_limit(tmp_path, capsys):
    words = "--env=tests.training.test_limits:Duel", "--limit=effort=1", "--gin_param=Mlp.hidden = (2,)"
    assert main(["train", "psro", f"--root_dir={tmp_path}", *words]) == 2 and "PSRO mixes" in capsys.readouterr().err


@pytest.mark.long
def test_rewards_that_cancel_between_opponents_still_give_the_multiplier_its_units(run, tmp_path):
    duel = f"train.env = '{__name__}:Duel'\ntrain.updates_per_step = 0.002"
    with pytest.raises(LimitError):
        run(tmp_path, CONFIG, REPLAYED, duel, steps=2000, limits={"effort": 8}, fixed={"south": "random"})
    assert tiny.rows(tmp_path)[-1]["multiplier/effort"] > 1e3


class Endless(Effort):
    """An episode ends after 12 steps if the latest action is below `below`."""

    def step(self, state, action, seed):
        outcome = super().step(state, action, seed)
        return outcome._replace(truncated=(outcome.state["time"] >= 12) & (action["all"][:, 0, 0] < self.below))


@pytest.mark.long
@pytest.mark.parametrize(("below", "error"), [(0, LimitError), (-99, UsageError)])
def test_only_episodes_that_end_neither_in_training_nor_in_checks_are_refused(run, tmp_path, monkeypatch, below, error):
    monkeypatch.setattr(checks, "MAX_STEPS", 20)
    monkeypatch.setattr(Endless, "below", below, raising=False)
    settings = f"train.env = '{__name__}:Endless'\ntrain.num_envs = 4\nLagrangian.share = 0.001"
    with pytest.raises(error, match=r"meets its limits|none has ended"):
        run(tmp_path, CONFIG, REPLAYED, settings, steps=80, limits={"effort": 8})


class Faulty(Effort):
    def info(self, state):
        return {"effort": tf.where(state["time"] == 2, float("nan"), 0.0)}


@pytest.mark.long
def test_a_native_cost_that_is_a_nan_stops_the_run_by_its_key(run, tmp_path):
    with pytest.raises(NonFiniteError, match=r"info\['effort'\]"):
        run(tmp_path, f"train.env = '{__name__}:Faulty'", limits={"effort": 1}, mode="auto")


class Lingering(Effort):
    """Each step costs 1. An episode lasts 4 steps, or 300 with an action above 2.5."""

    def step(self, state, action, seed):
        outcome = super().step(state, action, seed)
        return outcome._replace(truncated=outcome.state["time"] >= tf.where(action["all"][:, 0, 0] > 2.5, 300.0, 4.0))

    def info(self, state):
        return {"effort": tf.ones([self.batch_size])}


@pytest.fixture
def lingering(run, tmp_path, monkeypatch):
    """Trains with scripted levels. Checks and the first score cut episodes off after 40 steps, and the second later."""

    def lingering(levels, limit, *bindings, max_steps=30_000):
        for module in checks, _step_budget:
            monkeypatch.setattr(module, "longest_after", lambda length: 40)
        monkeypatch.setattr(_final_evaluation, "MAX_STEPS", max_steps)
        config = CONFIG, scripted(levels), f"train.env = '{__name__}:Lingering'", *bindings
        run(tmp_path, *config, steps=1000 * len(levels), limits={"effort": limit})
        return serving.provenance(tmp_path / "policy")["limits"]["effort"]

    return lingering


@pytest.mark.long
def test_a_score_that_was_cut_off_is_played_again_to_the_end(lingering, tmp_path):
    result = lingering([1, 3], 400, "Lagrangian.share = 1")
    assert (level_of(tmp_path / "policy"), result["mean"], result["met"]) == (3, 300, True)


@pytest.mark.long
def test_a_policy_that_keeps_a_limit_only_up_to_the_cut_is_neither_served_nor_the_best(lingering, tmp_path):
    periodic = "PeriodicEvaluation.every_steps = 1000\nEvaluator.max_steps = 40"
    result = lingering([1, 3, 3, 3], 100, "Lagrangian.share = 1", periodic)
    assert (level_of(tmp_path / "policy"), result["mean"], result["met"]) == (1, 4, True)
    assert level_of(tmp_path / "best_policy") == 1


@pytest.mark.long
def test_a_run_whose_episodes_do_not_end_says_that_the_cost_is_not_known(lingering, tmp_path, caplog):
    caplog.set_level("INFO", "tf_marl")
    with pytest.raises(LimitError, match=r"cannot show.* effort is not known to be within the limit of 100"):
        lingering([3], 100, max_steps=60)
    record = serving.provenance(tmp_path / "policy")
    result = record["limits"]["effort"]
    assert (result["mean"], result["met"], result["unfinished"]) == (60, False, record["scoring"]["episodes"])
    assert "Its effort is not known to be within the limit of 100" in caplog.text


@pytest.mark.long
def test_of_several_choices_that_break_a_limit_the_nearest_is_served(run, tmp_path, monkeypatch):
    monkeypatch.setattr(_final_evaluation.Tried, "falls_back_on", lambda self, other: other is not self)
    with pytest.raises(LimitError, match="the nearest, with which effort is 8"):
        run(tmp_path, CONFIG, scripted([2, 4, 4]), steps=3000, limits={"effort": -1})
    assert level_of(tmp_path / "policy") == 2


class Stuck(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, False, {"effort": 1.0}


@pytest.mark.long
def test_a_score_that_was_cut_off_is_played_on_to_a_known_time_limit(monkeypatch):
    monkeypatch.setattr(_step_budget, "longest_after", lambda length: 10)
    monkeypatch.setattr(_final_evaluation, "MAX_STEPS", 70)
    with environments.load(Stuck, 8, time_limit=60, costs=["effort"]) as env:
        policy = RandomPolicy(env.time_step_spec(), env.action_spec())
        run = types.SimpleNamespace(agent=types.SimpleNamespace(policy=policy), rows=[{"episode_length": 2}])
        criterion = Criterion("return_team_sum", None, env.team, {}, {}, {"effort": 100})
        result = _final_evaluation.FinalEvaluation(run, criterion, lambda _: env, 20, 0).score(policy).limits["effort"]
    assert (result["mean"], result["met"]) == (60, True)


@pytest.mark.parametrize(("unfinished", "excess", "falls_back"), [(0, -0.1, False), (1, -0.1, True), (1, 0.1, False)])
def test_a_choice_that_was_cut_off_falls_back_on_any_within_the_limits(unfinished, excess, falls_back):
    results = Results(played([0, 0], unfinished=unfinished), [])
    first, other = (_final_evaluation.Tried(None, results, x) for x in (-0.5, excess))
    assert first.falls_back_on(other) == falls_back


def test_a_seed_that_breaks_a_limit_does_not_stop_the_others(monkeypatch, tmp_path):
    class Runner:
        signal, running, started = None, [], []
        has_room = property(lambda self: not self.running)

        def start(self, name, arguments):
            self.running.append(name)
            self.started.append(name)

        def wait(self):
            return Ended(name := self.running.pop(), 3 * (name == "seed 0"))

    monkeypatch.setattr(seeds, "runner", lambda *_: contextlib.nullcontext(Runner()))
    with pytest.raises(LimitError, match=r"limits in seed 0\.$"):
        seeds.train_seeds([], str(tmp_path), range(3))
    assert Runner.started == ["seed 0", "seed 1", "seed 2"]


@pytest.mark.long
@pytest.mark.parametrize("case", ["happo_pumps", "qmix_jobs"])
def test_the_defaults_keep_a_limit_and_earn_nearly_the_most_within_it(case):
    (row,), task = benchmark.measure(case, seeds=[0]), benchmark.CASES[case].env
    assert row["exit_code"] == 0 and row["cost"] <= 1.02 * task.limit and row["return"] >= 0.93 * task.best
