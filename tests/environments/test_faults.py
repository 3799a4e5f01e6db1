"""What would spoil a result stops `train`, and `check` names the same fault. Benign habits pass both."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv

from tests.environments import faulty
from tests.environments.faulty import Boiler, Clock
from tests.environments.playing import crew, play
from tests.environments.scripted import Crew
from tests.environments.test_check import Counter
from tests.replay.test_stacks import stacked
from tf_marl import UsageError, specs, training
from tf_marl.agents import Agent, LossInfo
from tf_marl.cli import main
from tf_marl.drivers import Driver
from tf_marl.environments import check, load
from tf_marl.environments.survey.reuse import surveying_once
from tf_marl.evaluation import evaluate
from tf_marl.policies import RandomPolicy
from tf_marl.teams import Group, Team


class Idle(Agent):
    def __init__(self, time_step_spec, action_spec):
        policy = RandomPolicy(time_step_spec, action_spec)
        super().__init__(time_step_spec, action_spec, policy, policy, None)

    def _train(self, experience, weights):
        return LossInfo(0.0, ())


def train(root, make_env):
    return training.train(root, Idle, make_env, 16, 2, 8, mode="eager")


def driver(env, steps):
    return Driver(env, RandomPolicy(env.time_step_spec(), env.action_spec()), steps)


def masked(mask, step=0):
    return lambda: Crew(length=100, info=lambda env, _: {"action_mask": mask if env.time == step else [1, 1, 1]})


def growing_crew():
    return Crew(edit=lambda env, *_: env.action_spaces.update(scout_1=spaces.Discrete(3 + env.time)))


class Overflowing(Counter):
    def __init__(self):
        super().__init__()
        category = specs.BoundedTensorSpec([], tf.int32, 0, 1)
        self.team = Team({"a": Group(("a",), category, category)})

    def observe(self, state):
        return self.team.observation({"a": tf.cast(state, tf.int32)})


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: wrappers.NormalizeObservation(Boiler()), "`NormalizeObservation`"),
        (lambda: wrappers.TimeLimit(wrappers.NormalizeReward(Boiler()), 9), "`NormalizeReward`"),
        (lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Boiler] * 2)), "`NormalizeReward`"),
        (lambda: SyncVectorEnv([lambda: wrappers.NormalizeObservation(Boiler())]), "`NormalizeObservation`"),
        (faulty.Whitened, "`env.running_mean` and `env.running_var`"),
        (faulty.SelfScaling, "`env.scaler.mean` and `env.scaler.var`"),
        (faulty.Shelves, "give an `action_mask`"),
        (faulty.Valve, "has changed from Box(0.0, 1.0"),
        (lambda: SyncVectorEnv([lambda: faulty.Shelves(3)] * 2), "has changed from Discrete(6)"),
        (growing_crew, "'scout_1' has changed from Discrete(3)"),
        (Clock, "lies near 17000000"),
        (faulty.Shift, "Subtract an offset"),
        (masked([0, 1, 2], 40), "If it lists the legal actions"),
        (masked([1, -1, -1], 2), "If it lists the legal actions"),
        (masked([0, 0, 0], 3), "forbids every action"),
        (lambda: Crew(observation_space=spaces.Discrete(3), observe=lambda env, _: env.time), "unknown category"),
        (Overflowing, "unknown category"),
    ],
)
def test_train_stops_at_the_start_with_the_fault_that_check_names(make_env, message, tmp_path, eager):
    with pytest.raises(UsageError) as caught:
        train(tmp_path / "run", make_env)
    assert message in str(caught.value) and not (tmp_path / "run").exists()
    assert message in " ".join(check(make_env).faults)


def frozen():
    env = wrappers.NormalizeObservation(Boiler())
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(
    "make_env",
    [
        frozen,
        lambda: wrappers.TimeLimit(faulty.Weather(), 20),
        faulty.Market,
        lambda: faulty.Randomized(Boiler()),
        lambda: Clock(span=1e6),
        lambda: Clock(span=0),
        lambda: Clock(start=9.81, span=1e-8),
        masked([255, 0, 255]),
        lambda: Crew(observe=lambda *_: [100.5]),
        lambda: Crew(observation_space=spaces.Discrete(5), observe=lambda env, _: env.time),  # Outside only at the end.
    ],
)
def test_a_benign_habit_is_collected(make_env, eager):
    assert driver(load(make_env), 6).run().step_type.shape == (1, 7)


def test_a_fault_is_found_at_any_step(eager):
    with pytest.raises(UsageError, match="forbids every action"):
        driver(load(masked([0, 0, 0], 70)), 72).run()
    env = load(lambda: faulty.Shelves(after=1000))
    play(env, 900)
    with pytest.raises(UsageError, match="has changed"):
        play(env, 200)


def test_without_strict_a_fault_is_a_warning(caplog):
    play(load(lambda: wrappers.NormalizeReward(faulty.Shelves()), strict=False), 5)
    assert "`NormalizeReward`" in caplog.text and "has changed" in caplog.text


def test_a_stack_that_starts_otherwise_in_one_copy_is_refused_only_for_replay(eager):
    def make_env():
        made.append(None)
        return stacked("zero" if len(made) == 3 else "reset")

    made = []
    collect = driver(env := load(make_env, 2), 20)
    with pytest.raises(UsageError, match="find_stacks = False"):
        collect.run()
    env.is_replayed = False
    assert collect.run().step_type.shape == (2, 21)


def test_a_state_that_stops_repeating_the_observations_is_asked_for_again():
    def state(env):
        return np.float32([env.time % 50, env.time % 50 if env.time < 250 else -1])

    kind = type("Stateful", (Crew,), {"state": state})
    frames = play(load(lambda: kind(length=300, observe=lambda env, _: np.float32([env.time % 50]))), 290)
    assert frames.observation["state"][0, -1].tolist() == [40, -1]


def test_later_loads_reuse_the_survey_of_the_same_environment_and_settings():
    def make_env():
        made.append(Crew())
        return made[-1]

    made, steps = [], []
    with surveying_once():
        for options in {}, {}, {"time_limit": 3}:
            made.clear()
            load(make_env, **options)
            steps.append(sum(len(env.received) for env in made))
    assert steps[0] > 0 and steps[1] == 0 and steps[2] > 0


@pytest.mark.parametrize(
    ("make_env", "options"), [(faulty.Delivery, {"info": {"fine": "sum", "*": "last"}}), (faulty.Undecided, {})]
)
def test_a_rare_event_has_its_true_rate(make_env, options):
    result = evaluate("random", load(make_env, 50, **options), 100)
    collided, arrived = (x.mean() for x in np.divmod(result.returns, 1000))
    metrics = result.metrics()
    assert 0.1 < arrived < 0.3 and 0 < collided < 0.2
    assert (metrics["success"], metrics["info/is_success"]) == pytest.approx((arrived, arrived))
    if make_env is faulty.Delivery:
        numbers = [metrics[f"info/{key}"] for key in ("collision", "fine", "minutes")]
        assert numbers == pytest.approx([collided, 50 * collided, 30])


def test_training_counts_the_episodes_without_an_event(eager):
    collect = driver(load(lambda: faulty.Delivery(3), 30), 8)
    arrivals = collect.run().reward["agent"].numpy() % 1000
    assert 0 < np.nanmean(collect.info()["is_success"]) == int(arrivals.sum()) / 60 < 1


@pytest.mark.slow
def test_success_that_first_shows_after_the_survey_has_its_true_rate():
    result = evaluate("random", load(lambda: faulty.Delivery(210), 30), 30)
    arrived = (result.returns % 1000).mean()
    assert 0 < arrived < 0.5 and result.metrics()["info/is_success"] == pytest.approx(arrived)


def test_success_that_comes_after_the_survey_is_named(caplog):
    play(crew(length=210, info=lambda env, _: {"success": True} if env.time == 210 else {})[0], 210)
    assert "`Adapter.success = True`" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("name", "text"), [("Remote", "BrokenPipeError"), ("Quitter", "called sys.exit(0)")])
def test_a_simulator_that_goes_away_leaves_a_checkpoint_a_traceback_and_exit_code_1(name, text, tmp_path, capsys):
    settings = "num_envs = 1", "rollout_steps = 100", "mode = 'graph'"
    words = ["train", "ppo", f"--env={faulty.__name__}:{name}", "--steps=5000", f"--root_dir={tmp_path}"]
    assert main([*words, *(f"--gin_param=train.{x}" for x in settings)]) == 1
    errors = capsys.readouterr().err
    assert "Traceback" in errors and "in fail" in errors and text in errors
    assert training.Checkpoints(tmp_path / "checkpoints").steps[-1] > 200
