"""What every agent must do, on a team with unequal groups, masks, images, and agents that come and go."""

import dataclasses
import functools
import re

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.agents.algorithms import (
    ALGORITHMS,
    actions_of,
    assert_same,
    build,
    changed,
    values,
)
from tests.agents.awkward import Awkward, as_batch, task_set
from tests.outside.messages import mean_message
from tests.reference import assert_close
from tests.xla import compilations
from tf_marl import compilation, serving
from tf_marl.agents import Actors, Autoencoder, DeepMdp, Distral, HipBmdp, LossInfo
from tf_marl.drivers import Driver
from tf_marl.networks import Attention, Memory, Messages, Mlp, VectorEncoder
from tf_marl.optim import FAMO, NashMTL
from tf_marl.policies import HeldActions
from tf_marl.teams import acts
from tf_marl.trajectories import TimeStep

eagerly = functools.partial(compilation.mode, "eager")
GRU, LSTM = (Memory(cell, 3, chunk_length=3, burn_in=1) for cell in ("gru", "lstm"))
BATCH_NORM = {"model": Mlp([6], "tanh", batch_norm=True)}


def auxiliary(*losses):
    return {"actors": functools.partial(Actors, auxiliary=losses), "vector_encoder": VectorEncoder(5, 3)}


@dataclasses.dataclass
class Subject:
    """A config, and the work that its checks share. `mode` is the one that is compared with eager mode."""

    name: str
    env: Awkward
    mode: str
    changes: dict

    def new(self, seed=0):
        return build(self.name, self.env, seed=seed, **self.changes)

    def fresh(self):
        """The agent that is used eagerly, as it was built."""
        agent, initial = self._eager
        for variable, value in zip(agent.variables, initial, strict=True):
            variable.assign(value)
        return agent

    @functools.cached_property
    def _eager(self):
        agent = self.new()
        return agent, values(agent.variables)

    @functools.cached_property
    def rollouts(self):
        with eagerly():
            driver = Driver(self.env, self.fresh().collect_policy, steps=8 if self.env.team.takes_turns else 6)
            return [driver.run() for _ in range(2)]

    @functools.cached_property
    def batches(self):
        return [as_batch(rollout, self._eager[0].train_sequence_length) for rollout in self.rollouts]

    @functools.cached_property
    def eager_run(self):
        """The result of each batch, and the variables after it."""
        batches, agent = self.batches, self.fresh()
        with eagerly():
            return [(agent.train(batch), values(agent.variables)) for batch in batches]

    @functools.cached_property
    def compiled_run(self):
        """The agent, the same as `eager_run` for 12 iterations, and XLA's compilations in the first and the rest."""
        agent, run = self.new(), []
        batches = [tree.map_structure(lambda x, n=n: np.roll(x, n // 2, 0), self.batches[n % 2]) for n in range(12)]

        def train(part):
            with compilation.mode(self.mode):
                run.extend((agent.train(batch), values(agent.variables)) for batch in part)

        return agent, run, (compilations(lambda: train(batches[:1])), compilations(lambda: train(batches[1:])))

    def trained(self):
        """The eager agent, after both batches."""
        after, agent = self.eager_run[-1][1], self.fresh()
        for variable, value in zip(agent.variables, after, strict=True):
            variable.assign(value)
        return agent


def config(name, label=None, *, mode="xla", images=False, state=False, turns=False, tasks=False, **changes):
    """The mode is named, since "auto" would keep an agent that trains a convolution out of XLA."""
    make = task_set if tasks else Awkward
    env = make(actions_of(name), images=images, state=state, turns=turns, sets=changes.get("sets", False))
    return f"{name}-{label}" if label else name, Subject(name, env, mode, changes)


QUICK = [
    config("happo", epochs=2, minibatches=2),
    config("qmix", state=True),
]
SLOW = [
    config("hasac", state=True, sees_time=True),
    config("hatd3"),
]
# To compile takes longer than all the other checks together, so CI leaves that out for these, and the export too.
SLOW_UNLESS_COMPILED = [
    config("coma", share_weights=True, minibatches=2, sees_time=True),
    config("had3qn"),
    config("pqn", minibatches=2),
    config("ippo", "gru-turns", turns=True, memory=GRU, teams="own"),
    config("haddpg", "shared", mode="graph", images=True, share_weights=True),
    config("hatrpo", state=True),
    config("mat", minibatches=2),
    config("haa2c", "messages", across=Messages(4), teams="groups"),
    config("mappo", "attention", state=True, model=Attention(8, mlp=Mlp([6], "tanh")), sets=True),
    config("iql", "turns", turns=True, teams="own", td_lambda=0.5),
    config("vdn", "shared-lstm", share_weights=True, memory=LSTM),
    config("maddpg", "turns", turns=True, teams="groups"),
    config("matd3"),
    config("discrete_hasac", "shared", share_weights=True),
    config("qplex", state=True),
    config("mappo_predicting", mode="graph", images=True),
    config("team_awr"),
    config("quantile_hasac", teams="groups", scale_values=True, policy_delay=2, exploration=HeldActions(4, 3)),
    config("bc", memory=GRU),
    config("offline", state=True, minibatches=2),
]
LONG = [
    config("happo", "images", images=True, epochs=2, minibatches=2),
    config("coma", "images", images=True, share_weights=True, minibatches=2, sees_time=True),
    config("qmix", "images", images=True, state=True),
    config("hasac", "images", images=True, state=True, sees_time=True),
    config("happo", "lstm", memory=LSTM),
    config("hatrpo", "gru", memory=GRU),
    config("coma", "gru-turns", turns=True, memory=GRU),
    config("qmix", "gru", memory=GRU),
    config("offline", "gru-turns", turns=True, memory=GRU, teams="groups"),
    config("qplex", "gru", state=True, memory=GRU),
    config("hasac", "batch-norm", state=True, critic_network=BATCH_NORM, scale_values=True),
    config("hatd3", "batch-norm-gru", memory=GRU, critic_network=BATCH_NORM),
    config("maddpg", "batch-norm-turns", turns=True, teams="groups", critic_network=BATCH_NORM),
    config("matd3", "gru", memory=GRU, sees_time=True),
    config("mappo_predicting", "lstm", mode="graph", images=True, memory=LSTM),
    config("qmix", "messages", across=mean_message, actors=ALGORITHMS["mappo_predicting"][2]["actors"]),
    config(
        "hasac", "autoencoder", mode="graph", images=True, share_encoder=True, **auxiliary(Autoencoder(), DeepMdp())
    ),
    config("happo", "distral", tasks=True, combiner=FAMO(), **auxiliary(Distral(1.0, Mlp([4], "tanh")))),
    config("vdn", "hipbmdp", tasks=True, share_weights=True, combiner=NashMTL(), **auxiliary(HipBmdp())),
]


def cases(slow, long):
    marked = (QUICK, ()), (slow, pytest.mark.slow), (long, pytest.mark.long)
    return [pytest.param(subject, id=label, marks=mark) for configs, mark in marked for label, subject in configs]


@pytest.fixture(scope="module", params=cases(SLOW + SLOW_UNLESS_COMPILED, LONG))
def subject(request):
    return request.param


@pytest.fixture(scope="module", params=cases(SLOW, SLOW_UNLESS_COMPILED + LONG))
def compiled(request):
    return request.param


def test_ci_covers_every_algorithm():
    assert {subject.name for _, subject in QUICK + SLOW + SLOW_UNLESS_COMPILED} == set(ALGORITHMS)


def test_the_count_of_compilations_sees_those_that_a_single_trace_hides():
    needs_a_constant = compilation.Compiled(lambda count: tf.reduce_sum(tf.range(count)))
    assert compilations(lambda: [needs_a_constant(tf.constant(count)) for count in (1, 2, 3, 3)]) == 3
    assert needs_a_constant.traces == 1


def test_spec_errors_name_the_leaf_and_change_nothing(subject):
    batch, agent = subject.batches[0], subject.fresh()
    before = values(agent.variables)
    narrow = tree.map_structure(lambda leaf: leaf, batch)
    seen = narrow.observation["groups"]["scouts"]["observation"]
    seen["vector"] = seen["vector"][..., :2]
    for call in agent.train, agent.loss:
        with pytest.raises(ValueError, match=r"scouts\.observation\.vector: expected shape \[batch, time, 2, 3\]"):
            call(narrow)
        with pytest.raises(TypeError, match=r"experience\.discount: .* float32, got .* float64"):
            call(batch._replace(discount=tf.cast(batch.discount, tf.float64)))
        with pytest.raises(ValueError, match="frames"):
            call(tree.map_structure(lambda leaf: leaf[:, :1], batch))
        with pytest.raises(TypeError, match="expected a Trajectory"):
            call(batch._asdict())
        with pytest.raises(ValueError, match="weights: expected a number or the shape"):
            call(batch, weights=[1.0, 2.0, 3.0])
    assert_same(agent.variables, before)


def test_a_weight_scales_the_loss_and_zero_removes_a_row(subject):
    batch, agent = subject.batches[0], subject.fresh()
    rows = batch.step_type.shape[0]
    # In batch statistics, the counted rows take the others' places, and so some of them count once more than the rest.
    tolerance = 1e-2 if subject.changes.get("critic_network") is BATCH_NORM else 1e-4
    with eagerly():
        half = agent.loss(tree.map_structure(lambda leaf: leaf[: rows // 2], batch)).loss
        assert_close(agent.loss(batch, weights=3 * (np.arange(rows) < rows // 2)).loss, 3 * half, tolerance)
        before = values(agent.trainable_variables)
        assert agent.train(batch, weights=0.0).loss == 0
    assert_same(agent.trainable_variables, before)


@pytest.mark.slow
def test_loss_changes_nothing_and_reaches_every_network_under_the_callers_tape(subject):
    batch, agent = subject.batches[0], subject.fresh()
    before = values(agent.variables)
    with tf.GradientTape() as tape:
        result = agent.loss(batch)
    assert isinstance(result, LossInfo)
    assert_same(agent.variables, before)
    weights = [x for x in agent.trainable_variables if x is not getattr(agent, "log_temperature", None)]
    for variable, gradient in zip(weights, tape.gradient(result.loss, weights), strict=True):
        assert gradient is not None and np.isfinite(gradient).all() and np.any(gradient), variable.name


def test_training_moves_every_network_and_counts_its_calls(subject):
    result, before = subject.eager_run[-1][0], values(subject.fresh().trainable_variables)
    agent = subject.trained()
    assert isinstance(result, LossInfo) and agent.train_step_counter == 2
    assert all(changed(agent.trainable_variables, before))


def test_compiled_equals_eager(compiled):
    _, run, (first_compilations, _) = compiled.compiled_run
    assert bool(first_compilations) == (compiled.mode == "xla")
    # A natural gradient divides small differences, and so magnifies rounding.
    tolerance = 1e-2 if compiled.name == "hatrpo" else 2e-4
    for got, eager in zip(run[:2], compiled.eager_run, strict=True):
        tree.map_structure(functools.partial(assert_close, tolerance=tolerance), got, eager)


def test_one_trace_and_one_compilation_serve_many_iterations(compiled):
    agent, run, (_, later_compilations) = compiled.compiled_run
    assert (len(run), agent._compiled_train.traces, later_compilations) == (12, 1, 0)


def test_one_seed_gives_one_result_and_another_another(subject):
    twin, other = subject.new(), subject.new(seed=1)
    kernels = [
        (x, y) for x, y in zip(twin.trainable_variables, other.trainable_variables, strict=True) if "kernel" in x.name
    ]
    assert kernels and not any(np.array_equal(*pair) for pair in kernels)
    with eagerly():
        twin.train(subject.batches[0])
    assert_same(twin.variables, subject.eager_run[0][1])


def test_a_restored_checkpoint_continues_identically(subject, tmp_path):
    (_, first), (result, second) = subject.eager_run
    saved, restored = subject.fresh(), subject.new(seed=1)
    for variable, value in zip(saved.variables, first, strict=True):
        variable.assign(value)
    path = tf.train.Checkpoint(agent=saved).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(agent=restored).read(path).assert_consumed()
    with eagerly():
        assert restored.train(subject.batches[1]).loss == result.loss
    assert_same(restored.variables, second)


def test_no_variable_is_int32_which_an_accelerator_could_not_reach(subject):
    driver = Driver(subject.env, subject.fresh().collect_policy, steps=2)
    assert tf.int32 not in {x.dtype for x in (*subject.fresh().variables, *driver.variables)}


def test_checkpoint_keys_follow_the_structure(subject, tmp_path):
    path = tf.train.Checkpoint(agent=subject.fresh()).write(str(tmp_path / "saved"))
    keys = {key.partition("/.ATTRIBUTES")[0] for key, _ in tf.train.list_variables(path) if key.startswith("agent/")}
    assert {f"agent/actor/{group}/model/layer_0/kernel" for group in subject.env.team.groups} <= keys
    assert not [key for key in keys if re.search(r"/(_|\d+(/|$)|dense)", key)]


def test_the_export_equals_the_live_policy(compiled, tmp_path):
    frames, agent = compiled.rollouts[0], compiled.trained()
    serving.export(agent.policy, tmp_path / "policy")
    policies = agent.policy, serving.load(tmp_path / "policy")
    states = [policy.get_initial_state(compiled.env.batch_size) for policy in policies]
    for time in range(4):
        frame = tree.map_structure(lambda leaf, time=time: leaf[:, time], frames)
        step = TimeStep(frame.step_type, frame.reward, frame.discount, frame.observation)
        with eagerly():
            live, loaded = (policy.action(step, state) for policy, state in zip(policies, states, strict=True))
        states = live.state, loaded.state
        for name, fields in frame.observation["groups"].items():
            alive = acts(fields).numpy()
            for got, want in zip(tree.flatten(loaded.action[name]), tree.flatten(live.action[name]), strict=True):
                assert_close(got.numpy()[alive], want.numpy()[alive])
