import functools
import itertools
import json

import gin
import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.training import tiny
from tf_marl import NonFiniteError, UsageError, agents, serving, training
from tf_marl.replay import ReplayBuffer
from tf_marl.runs.metrics_log import row_is_due
from tf_marl.seats.assignment import _takes_seed

REPLAY = "train.replay = @ReplayBuffer\nReplayBuffer.capacity = 1e3\nAverager.window = 2"


def test_a_run_has_the_files_of_the_contract(finished):
    names = {path.name for path in finished.iterdir()}
    assert {"config.gin", "metrics.jsonl", "tensorboard", "checkpoints", "policy"} <= names
    assert json.loads((finished / "run.json").read_text())["format"] == 3
    assert "serving_default" in tf.saved_model.load(str(finished / "policy")).signatures


def test_steps_leave_out_boundary_rows_and_end_at_the_first_iteration_that_reaches_the_total(finished):
    assert [row["env_steps"] for row in tiny.rows(finished)] == list(range(8, 81, 8))


def test_a_row_holds_returns_and_the_numbers_in_any_nest(finished):
    row = tiny.rows(finished)[0]
    assert row["return_team_sum"] == row["return_agent_mean"] > 0
    assert (row["episode_length"], row["updates"], row["batch/rows"], row["pair/0"]) == (4, 1, 2, 1.5)
    assert 0 < row["batch/seen"] < 1
    assert not [name for name in row if "samples" in name]


def test_tensorboard_gets_the_same_rows(finished):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(finished / "tensorboard")).Reload().Scalars("loss")
    assert [(x.step, x.value) for x in events] == [(x["env_steps"], x["loss"]) for x in tiny.rows(finished)]


def test_rows_are_few_and_never_far_apart():
    due = [iteration for iteration in range(1, 100_001) if row_is_due(iteration)]
    assert len(due) < 420
    assert all(after - before <= max(before / 32, 1) for before, after in itertools.pairwise(due))


@pytest.mark.slow
def test_tasks_have_their_own_columns(run, tmp_path):
    run(tmp_path, "train.env = 'tests.training.tiny:two_tasks'", steps=8)
    (row,) = tiny.rows(tmp_path)
    assert row["return_team_sum/high"] > 400 > row["return_team_sum/low"]
    assert (row["pair/0/low"], row["pair/0/high"]) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["xla", "graph", "eager"])
def test_updates_wait_for_the_initial_steps_and_fractions_carry_over(run, tmp_path, mode):
    agent = run(tmp_path, REPLAY, updates_per_step=0.1, initial_steps=20, mode=mode)
    rows = tiny.rows(tmp_path)
    assert [row["updates"] for row in rows] == [max(row["env_steps"] - 20, 0) // 10 for row in rows]
    assert ["loss" in row for row in rows] == [False] * 3 + [True, True, False] + [True] * 4
    assert agent.traces == (6 if mode == "eager" else 1)


@pytest.mark.slow
def test_an_agent_that_trains_on_many_steps_of_a_window_gets_fewer_windows(run, tmp_path):
    run(tmp_path, REPLAY, "Averager.trained_steps = 8", "ReplayBuffer.sample_size = 256", steps=8)
    assert tiny.rows(tmp_path)[-1]["batch/rows"] == 32


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["xla", "eager"])
def test_a_users_own_sample_gives_fewer_windows_too_and_keeps_its_size(tmp_path, mode):
    buffers = []

    class Own(ReplayBuffer):
        def sample(self, size=None):
            return super().sample(size)

    def replay(*arguments, **options):
        buffers.append(Own(*arguments, capacity=100, sample_size=256, **options))
        return buffers[-1]

    agent = functools.partial(tiny.Averager, window=2, trained_steps=8)
    training.train(tmp_path, agent, tiny.Noise, 10, 2, 5, replay, mode=mode)
    assert tiny.rows(tmp_path)[-1]["batch/rows"] == 32
    assert buffers[-1].sample_size == 256


def test_a_users_own_sample_needs_no_size_unless_the_agent_is_recurrent(tmp_path):
    class Own(ReplayBuffer):
        def sample(self):
            return super().sample()

    agent, replay = functools.partial(tiny.Averager, window=2), functools.partial(Own, capacity=100, sample_size=16)
    training.train(tmp_path, agent, tiny.Noise, 10, 2, 5, replay, mode="eager")
    assert tiny.rows(tmp_path)[-1]["batch/rows"] == 16


@pytest.mark.slow
def test_train_works_without_gin_and_refuses_another_factory(tmp_path):
    def train(rate):
        agent = functools.partial(tiny.Averager, rate=rate, window=2)
        replay = functools.partial(ReplayBuffer, capacity=100)
        return training.train(tmp_path, agent, tiny.Noise, 1e1, 2, 5, replay, mode="graph")

    level = float(train(0.5).policy.level)
    assert level > 0
    assert "train.env = 'tests.training.tiny:Noise'" in (tmp_path / "config.gin").read_text()
    assert float(train(0.5).policy.level) == level
    with pytest.raises(UsageError, match=r"train.agent: partial\(Averager, rate=0.5.* -> .*rate=0.7"):
        train(0.7)
    assert isinstance(training.load_policy(tmp_path), type(serving.load(tmp_path / "policy")))


def test_a_seed_is_passed_only_where_it_has_a_place():
    class OnHappo(agents.Happo):
        def __init__(self, *specs, **options):
            super().__init__(*specs, **options)

    class OnAverager(tiny.Averager):
        def __init__(self, *specs, **options):
            super().__init__(*specs, **options)

    takers = agents.Happo, OnHappo, functools.partial(agents.Happo, epochs=1), lambda *specs, **options: None
    others = tiny.Averager, OnAverager, functools.partial(agents.Happo, seed=1), lambda *specs: None
    assert list(map(_takes_seed, takers + others)) == [True] * 4 + [False] * 4


@pytest.mark.slow
def test_runs_in_one_process_leave_gin_as_it_was(run, tmp_path):
    gin.bind_parameter("Averager.note", "mine")
    before = gin.config_str()
    agent = run(tmp_path, "Averager.rate = 0.9", steps=8)
    assert (agent.rate, agent.note) == (0.9, "mine")
    assert gin.config_str() == before


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("train.agent = None", "`train.agent` is not set"),
        ("train.agent = 'Happo'", "class or a factory"),
        ("train.env = None", "--env"),
        ("train.num_envs = 0", "`num_envs`"),
        ("train.num_envs = 1e9", "from 1 to 500000"),
        ("train.mode = 'egaer'", "Did you mean 'eager'"),
        ("Averager.window = 2", "train.replay = @ReplayBuffer"),
        (f"{REPLAY}\ntrain.updates_per_step = 0", "updates_per_step"),
        (f"{REPLAY}\nReplayBuffer.capacity = 8", "does not fit"),
        ("Averager.rate = 'fast'", r"(?s)first iteration raised .*tiny.py, line"),
        ("Noise.agents = ('a-b', 'a_b')", "a-b"),
        ("critc/Averager.rate = 1", "Unknown scope 'critc'. Did you mean 'critic'"),
        ("PeriodicEvaluation.every_steps = 9\nPeriodicEvaluation.metric = 'return_team'", "'return_team_sum'"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(run, tmp_path, binding, message):
    with pytest.raises(UsageError, match=message):
        run(tmp_path / "new" / "run", binding)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_nan_from_the_environment_names_the_agent_and_the_field(run, tmp_path):
    with pytest.raises(NonFiniteError, match="reward of agent 'solo'"):
        run(tmp_path, "Noise.offset = 1e999")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_nan_from_training_is_named_and_reaches_no_checkpoint(run, tmp_path):
    with pytest.raises(NonFiniteError, match="in: loss"):
        run(tmp_path, "Averager.rate = 1e12", "Checkpointing.seconds = 0")
    assert [row["env_steps"] for row in tiny.rows(tmp_path)] == [8, 16]
    assert abs(float(training.load_policy(tmp_path).level)) < float("inf")


@pytest.mark.slow
def test_evaluation_keeps_the_best_policy_over_a_resume_and_changes_no_weight(run, finished, tmp_path):
    bindings = "PeriodicEvaluation.every_steps = 30", "PeriodicEvaluation.episodes = 2"
    bindings += ("PeriodicEvaluation.metric = 'episode_length'",)  # It never improves.
    run(tmp_path, *bindings, steps=40)
    run(tmp_path, *bindings)
    assert tiny.saved(tmp_path) == tiny.saved(finished)
    assert [row["env_steps"] for row in tiny.rows(tmp_path) if "eval_return_team_sum" in row] == [32, 40, 64, 80]
    assert json.loads((tmp_path / "best_policy/assets.extra/evaluation.json").read_text())["env_steps"] == 32
    serving.load(tmp_path / "best_policy")


class Crashing(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        if self.time > 250:  # Past the adapter's own trial.
            raise KeyError("a fault of the simulator's")
        return np.zeros(1, np.float32), 0.0, False, False, {}


def test_an_exception_in_the_environment_keeps_its_traceback_in_the_first_iteration_too(tmp_path):
    with training.configured("ppo"), pytest.raises(KeyError, match="simulator's") as caught:
        training.train(tmp_path / "run", env=Crashing, num_envs=1, rollout_steps=300, mode="graph")
    assert caught.traceback[-1].name == "step" and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_seed_reaches_a_keras_model_that_an_agent_builds(run, tmp_path):
    def agent(*specs):
        drawn.append(keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]).get_weights()[0].item())
        return tiny.Averager(*specs)

    drawn = []
    for index, seed in enumerate([0, 0, 1]):
        run(tmp_path / str(index), agent=agent, seed=seed, steps=1)
    assert drawn[0] == drawn[1] != drawn[2]
