"""Schedules that are `%total_updates` long."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.training import tiny
from tf_marl import agents, environments, training
from tf_marl.environments.batching.pickling import LazyPickle
from tf_marl.optim import Updater, UpdateRule, value_at
from tf_marl.optim.schedules import Horizon
from tf_marl.seats.composite import learners_of

LINE = """
Averager.note = @PolynomialDecay()
PolynomialDecay.initial_learning_rate = 1.0
PolynomialDecay.end_learning_rate = 0.0
PolynomialDecay.decay_steps = %total_updates
"""
SMALL = """
train.mode = 'eager'
train.num_envs = 2
train.rollout_steps = 4
PeriodicEvaluation.share = 0
Mlp.hidden = (4,)
"""


class Watch(training.Callback):
    """Notes a number before each iteration."""

    def __init__(self, read=lambda agent: value_at(agent.note, agent.train_step_counter)):
        self.read, self.seen = read, []

    def on_iteration_begin(self, run):
        self.seen.append(float(self.read(run.agent)))


@pytest.mark.parametrize(
    ("binding", "expected"),
    [
        ("", [1, 0.8, 0.6, 0.4, 0.2]),  # Four updates are planned, and the resets make them five.
        ("total_updates = 2", [1, 0.5, 0, 0, 0]),
        ("PolynomialDecay.decay_steps = 4", [1, 0.75, 0.5, 0.25, 0]),
        ("train.replay = @ReplayBuffer\nAverager.window = 2\ntrain.initial_steps = 8", [1, 1, 0.75, 0.5, 0.25]),
    ],
)
@pytest.mark.slow
def test_a_schedule_spans_the_run_unless_its_length_is_a_number(run, tmp_path, binding, expected):
    run(tmp_path, LINE, binding, "train.mode = 'eager'", steps=40, callbacks=[watch := Watch()])
    assert watch.seen == pytest.approx(expected)


@pytest.mark.slow
def test_a_resume_goes_on_with_a_schedule_and_an_extension_stretches_it(run, tmp_path, monkeypatch, warnings):
    watch = Watch()
    tiny.interrupt(monkeypatch, after=2)
    with pytest.raises(SystemExit):
        run(tmp_path, LINE, steps=40, callbacks=[watch])
    for steps in 40, 64:
        agent = run(tmp_path, LINE, steps=steps, callbacks=[watch])
    assert watch.seen == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 3 / 8, 2 / 8, 1 / 8])
    assert "\ntotal_updates" not in (tmp_path / "config.gin").read_text()
    assert float(training.load_policy(tmp_path).level) == float(agent.policy.level) != 0
    assert not warnings()


@pytest.mark.long
@pytest.mark.parametrize(
    "decay",
    [
        "UpdateRule.decay_steps = 'auto'",
        "Adam.learning_rate = @CosineDecay()\nCosineDecay.initial_learning_rate = 0.1\n"
        "CosineDecay.decay_steps = %total_updates",
    ],
)
def test_every_update_learns_with_short_episodes_and_after_an_extension(tmp_path, warnings, decay):
    watch = Watch(lambda agent: sum(np.abs(x.numpy()).sum() for x in agent.policy.trainable_variables))
    bindings = [SMALL, decay, "train.env = 'tf_marl.environments:MatrixGame'\nHappo.epochs = 1\nVCritic.epochs = 1"]
    for steps in 16, 24:
        with training.configured("mappo", bindings=bindings):
            agent = training.train(tmp_path, steps=steps, callbacks=[watch])
    assert len({*watch.seen, watch.read(agent)}) == 7  # Twice the updates that were planned.
    assert not warnings()


@pytest.mark.long
def test_each_member_of_psro_has_a_whole_schedule(tmp_path):
    def epsilon(agent):
        policy = learners_of(agent)[0].collect_policy
        return next(x for x in (policy, *policy.submodules) if hasattr(x, "_epsilon"))._epsilon()

    bindings = "train.env = 'tf_marl.environments:KuhnPoker'\nPsro.every_steps = 30\nPsro.episodes = 2\nPqn.epochs = 1"
    steps = Watch(lambda agent: 0)
    steps.on_iteration_begin = lambda run: steps.seen.append(run.env_steps)
    with training.configured("pqn", "psro", bindings=[SMALL, bindings, "Pqn.exploration = 0.5\nPqn.minibatches = 1"]):
        training.train(tmp_path, steps=60, callbacks=[watch := Watch(epsilon), steps])
    assert watch.seen == pytest.approx([max(1 - 0.98 * (x % 30) / 15, 0.02) for x in steps.seen], abs=1e-6)
    assert max(steps.seen) > 45


def test_a_collector_gets_the_position_of_its_schedules_with_the_weights():
    env, horizon = environments.MatrixGame(), Horizon(10)

    def team_of_two(length):
        policies = [agents.Pqn(env.time_step_spec(), env.action_spec(), updates=copy.deepcopy(length)) for _ in "ab"]
        variables = {id(x): x for agent in policies for x in agent.collect_policy.variables}
        return policies[1].collect_policy, list(variables.values())

    (_, sent), (policy, received) = team_of_two(horizon), team_of_two(LazyPickle(horizon, "total_updates"))
    horizon.position.assign(1.0)
    for theirs, ours in zip(received, sent, strict=True):
        theirs.assign(ours)
    assert float(policy._epsilon()) == pytest.approx(0.51)


@pytest.mark.parametrize(
    ("bindings", "rate", "step"),
    [
        ("total_updates = 4", 1.0, 0.25),
        ("", 1.0, 1.0),
        ("total_updates = 4", keras.optimizers.schedules.PiecewiseConstantDecay([9], [0.5, 0.0]), 0.5),
    ],
    ids=["in a run", "in a loop of one's own", "with a schedule"],
)
def test_automatic_decay_spans_a_run_and_leaves_a_schedule_alone(eager, bindings, rate, step):
    weight, clock = tf.Variable(0.0), tf.Variable(3, dtype=tf.int64)
    with training.configured(bindings=bindings):
        updater = Updater([weight], UpdateRule(keras.optimizers.SGD(rate), decay_steps="auto"), clock=clock)
    updater.fit(lambda x: x * weight, -tf.ones([1]), tf.ones([1]))
    assert float(weight) == step
