"""Runs from a log alone: what they report on held-out episodes, which policy they serve, and their limits."""

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests import small_tasks
from tests.agents.algorithms import build
from tests.agents.awkward import Awkward
from tests.agents.by_hand import box, choice, crew, linear
from tests.training import tiny
from tf_marl import UsageError, agents, environments, evaluation, serving, training
from tf_marl.cli import main
from tf_marl.data.episodes import read_episodes
from tf_marl.data.feeds import LogDriver
from tf_marl.data.log_file import LogFile
from tf_marl.networks import Memory
from tf_marl.specs import QuantitySpec
from tf_marl.studies import _scores
from tf_marl.training._offline import measures
from tf_marl.training._offline.fitted_evaluation import FittedEvaluation
from tf_marl.training._offline.measures import action_errors, estimated_sums

pytestmark = pytest.mark.usefixtures("eager")

TINY = "Mlp.hidden = (4,)\ntrain.num_envs = 4\ntrain.rollout_steps = 4\ntrain.mode = 'eager'"
SMALL = "Mlp.hidden = (32, 32)\nAdam.learning_rate = 0.003\ntrain.num_envs = 16\ntrain.rollout_steps = 16"


class Throttle(gymnasium.Env):
    """Each of four steps pays the action, and `info` gives its square as `heat`, and a `spark` in the third."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {"heat": float(action[0]) ** 2} | ({"spark": True} if self.time == 3 else {})
        return self.np_random.random(1, np.float32), float(action[0]), False, self.time == 4, info


class Metered(tiny.Noise):
    def info(self, state):
        return {"heat": state["time"]}


def throttle_log(folder, episodes, **changes):
    rng, rows = np.random.default_rng(0), np.arange(4 * episodes)
    seen, action = rng.random([2, len(rows), 1], np.float32)
    columns = {"episode": rows // 4, "terminated": rows % 4 == 3, "agent__observation": seen, "agent__action": action}
    columns |= {"reward": action[:, 0], "heat": action[:, 0] ** 2} | changes
    np.savez(folder / "log.npz", **{name: x for name, x in columns.items() if x is not None})
    return folder / "log.npz"


def train(root, configs, *bindings, **settings):
    with training.configured(*configs.split(), bindings=bindings):
        return training.train(root, **settings)


def episodes_of(folder, team, costs=(), **columns):
    np.savez(folder / "log.npz", **columns)
    return read_episodes(LogFile(folder / "log.npz", costs), team, (), False)


def test_record_writes_each_steps_numbers_from_info(tmp_path):
    training.record("random", Throttle, tmp_path / "log.npz", 3)
    log = np.load(tmp_path / "log.npz")
    np.testing.assert_allclose(log["info/heat"], log["agent__action"][:, 0] ** 2, atol=1e-6)
    assert log["info/spark"].tolist() == [0, 0, 1, 0] * 3


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log-v0"])
def test_a_native_environments_numbers_come_back_as_costs_from_every_form(name, tmp_path):
    training.record("random", Metered, tmp_path / name, 2)
    episodes = read_episodes(LogFile(tmp_path / name, ["heat"]), Metered().team, (), False)
    assert episodes.costs[episodes.is_step, 0].tolist() == [1, 2, 3, 4] * 2


@pytest.mark.parametrize(
    ("action", "logged", "errors"),
    [
        (box(2.0), [1.0, 1, 0, 2, -2], [0.25, 2 / 3]),
        (choice(3), [0, 2, 1, 1, 0], [0.5, 2 / 3]),
        (QuantitySpec([], tf.int32, 0, 4), [2, 3, 0, 2, 2], [0.125, 1 / 3]),
    ],
)
def test_a_clones_error_is_that_of_its_greedy_action(action, logged, errors, tmp_path):
    """The policy takes the first choice, or the middle of a range."""
    team = crew(action=action)
    episodes = episodes_of(tmp_path, team, episode=[0, 0, 1, 1, 1], a__observation=np.zeros(5), a__action=logged)
    assert action_errors(build("bc", team, model=linear()).policy, episodes)() == pytest.approx(errors)


def test_a_memory_runs_on_through_an_episode_that_is_read_in_parts(tmp_path, monkeypatch):
    team, rng = crew(action=box()), np.random.default_rng(0)
    columns = {"a__observation": rng.normal(size=9), "a__action": rng.uniform(-1, 1, 9)}
    episodes = episodes_of(tmp_path, team, episode=[0] * 6 + [1] * 3, **columns)
    policy = build("bc", team, model=linear(0.3), memory=Memory(size=3)).policy
    whole = action_errors(policy, episodes)()
    monkeypatch.setattr(measures, "_MOST_ROWS", 1)
    monkeypatch.setattr(measures, "_FRAMES_AT_ONCE", 2)
    assert action_errors(policy, episodes)() == pytest.approx(whole, rel=1e-5)


@pytest.mark.slow
def test_the_estimate_counts_what_an_action_does_to_later_steps_whatever_the_units(tmp_path, graph):
    """Each action is what the next step sees, earns and costs. The log's average 0, and the policy's are 0.5."""
    team, action = crew(action=box()), np.random.default_rng(0).uniform(-1, 1, [200, 4])
    seen = np.pad(action[:, :-1], [(0, 0), (1, 0)]).ravel()
    columns = {"a__observation": seen, "a__action": action.ravel(), "a__reward": 1e4 + 100 * seen, "heat": -1e-3 * seen}
    episodes = episodes_of(tmp_path, team, ["heat"], episode=np.arange(800) // 4, **columns)
    agent = build("bc", team, model=linear(0.0, 0.5))
    gin.parse_config("Mlp.hidden = (32,)\nAdam.learning_rate = 0.003")
    driver = LogDriver(episodes, agent.collect_policy, 32, 8, 0)
    fitted = FittedEvaluation(agent, episodes, driver, False, 0)
    learn = tf.function(lambda: (driver.run(), fitted.fit())[1], autograph=False)
    for _ in range(400):
        learn()
    earned, heat = estimated_sums(agent.policy, episodes, fitted)().mean(axis=0)
    assert (earned - 4e4, heat) == pytest.approx((150, -1.5e-3), rel=0.1)


@gin.configurable
class Spoiler(training.Callback):
    """Ruins the policy as the last iteration begins."""

    def on_iteration_begin(self, run):
        if run.iterations == 33:
            for weight in run.agent.policy.trainable_variables:
                weight.assign(tf.ones_like(weight))
            run.stop()


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [40, 5])
def test_bc_serves_the_policy_that_did_best_on_held_out_episodes_or_with_too_few_its_last(episodes, tmp_path, caplog):
    caplog.set_level("INFO", "tf_marl")
    log, bindings = throttle_log(tmp_path, episodes), [TINY, "Bc.minibatches = 1"]
    train(tmp_path / "run", "bc", *bindings, data=log, mode="graph", callbacks=[Spoiler()])
    origin, rows = serving.provenance(tmp_path / "run/policy"), tiny.rows(tmp_path / "run")
    reports = {row["env_steps"]: row["held_out_action_error"] for row in rows if "held_out_action_error" in row}
    assert origin["score"] is None
    if episodes == 5:
        assert not reports and origin["env_steps"] == rows[-1]["env_steps"] and "too few episodes" in caplog.text
    else:
        assert origin["env_steps"] == min(reports, key=reports.get) < rows[-1]["env_steps"]
        assert origin["on_log"]["mean"] == pytest.approx(min(reports.values()))
        assert "on 4 held-out episodes" in caplog.messages[-1]


@pytest.mark.slow
def test_a_limit_that_the_log_rules_out_ends_the_run_with_an_estimate_and_code_3(tmp_path, capsys):
    log = throttle_log(tmp_path, 5, heat=np.ones(20))
    command = ["train", "offline", "--data", str(log), "--root_dir", str(tmp_path / "run"), "--limit", "heat=1"]
    bindings = f"{TINY}\nImplicitQ.minibatches = 1\nPeriodicEvaluation.metric = 'episode_length'"
    assert main([*command, "--steps", "20", "--gin_param", bindings]) == 3
    said, origin = capsys.readouterr(), serving.provenance(tmp_path / "run/policy")
    assert "heat is estimated at 4.00, over the limit of 1.00" in said.err
    assert "not a measurement" in said.out + said.err
    assert "`PeriodicEvaluation.metric` has no effect" in said.out + said.err
    assert origin["limits"]["heat"]["estimated"] and origin["score"] is None and not origin["on_log"]["held_out"]
    scored = _scores.scored_name(tmp_path / "run", "return_team_sum")
    assert _scores.final_score(tmp_path / "run", scored) == origin["on_log"]["mean"]


@pytest.mark.parametrize(
    ("config", "episodes", "changes", "limits", "message"),
    [
        ("offline", 3, {"reward": None}, None, "has no rewards"),
        ("offline", 1, {}, {"heat": 1}, "needs at least two"),
        ("bc", 3, {}, {"heat": 1}, "train `offline`"),
    ],
)
def test_what_a_log_cannot_give_is_refused(config, episodes, changes, limits, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        train(tmp_path / "run", config, TINY, data=throttle_log(tmp_path, episodes, **changes), limits=limits)
    assert not (tmp_path / "run").exists()


def awkward():
    return Awkward("mixed", state=True)


@pytest.mark.long
def test_offline_takes_any_team_and_a_memory_resumes_exactly_and_starts_another_run(tmp_path, warnings):
    training.record("random", awkward, log := tmp_path / "log.npz", 20)
    bindings = TINY, "Memory.size = 3\nImplicitQ.minibatches = 1\nUpdateRule.decay_steps = None"
    for name, totals in {"whole": [30], "parts": [10, 30]}.items():
        for steps in totals:
            train(tmp_path / name, "offline recurrent", *bindings, data=log, steps=steps)
    whole, parts = (tiny.saved(tmp_path / x, ["agent", "driver", "fitted_evaluation"]) for x in ("whole", "parts"))
    assert whole == parts and any(part == "fitted_evaluation" for part, _ in whole)
    settings = {"env": awkward, "init_from": tmp_path / "whole", "critic_steps": 0, "steps": 1}
    unscored = "Memory.size = 3\nPeriodicEvaluation.share = 0\nHappo.epochs = 1\nVCritic.epochs = 1"
    assert isinstance(train(tmp_path / "on", "mappo recurrent", TINY, unscored, **settings), agents.Happo)
    assert not warnings()


@pytest.mark.long
@pytest.mark.parametrize("env", [None, Throttle], ids=["estimated", "measured"])
def test_offline_earns_nearly_the_most_that_a_limit_allows(env, tmp_path):
    """A heat of 1 allows actions of 0.5, which earn 2. Without the limit they would be near 1."""
    bindings, log = [SMALL, "Lagrangian.share = 0.05"], throttle_log(tmp_path, 1000)
    train(tmp_path / "run", "offline", *bindings, data=log, env=env, steps=250_000, limits={"heat": 1}, mode="graph")
    serve = tf.saved_model.load(tmp_path / "run/policy").signatures["serving_default"]
    action = serve(agent__observation=np.linspace(0, 1, 100, dtype=np.float32)[:, None])["agent__action"].numpy()
    assert 4 * np.mean(action**2) < 1.05 and 4 * action.mean() > 1.8
    origin = serving.provenance(tmp_path / "run/policy")
    assert origin["limits"]["heat"].get("estimated", False) == (origin["score"] is None) == (env is None)


@pytest.mark.long
@pytest.mark.parametrize(("configs", "task"), [("offline recurrent", "Recall"), ("offline", "Sacrifice")])
def test_offline_solves_a_task_from_random_play(configs, task, tmp_path, graph):
    make = getattr(small_tasks, task)
    training.record("random", make, log := tmp_path / "log.npz", 500)
    train(tmp_path / "run", configs, SMALL, data=log, steps=80_000, mode="graph")
    with environments.load(make, 50) as env:
        earned = evaluation.evaluate(serving.load(tmp_path / "run/policy"), env, 100).metrics()["return_team_sum"]
    assert earned >= 0.9 * make().best
