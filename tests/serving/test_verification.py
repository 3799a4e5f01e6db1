"""An export is run before it is put in place."""

import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.serving.cases import MIXED, SUFFIXES, actor, discrete, inputs, named, runner, time_step
from tf_marl import UsageError, agents, environments, trajectories
from tf_marl.networks import Architecture, Attention, Mlp, Transformer
from tf_marl.policies import GreedyPolicy, Policy
from tf_marl.serving import export, provenance
from tf_marl.teams import EntityRows, Group, Team
from tf_marl.trajectories import PolicyStep


class Rule(Policy):
    def __init__(self, rule):
        super().__init__(trajectories.time_step_spec(tf.TensorSpec([1])), tf.TensorSpec([1]))
        self.rule = rule

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(self.rule(time_step.observation))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda seen: seen + float(tf.executing_eagerly()), "gives another agent__action than the policy"),
        pytest.param(lambda seen: tf.reshape(seen, [1, 1]), "cannot run this policy", marks=pytest.mark.slow),
    ],
    ids=["differs", "one batch size"],
)
def test_an_export_that_is_wrong_is_refused_and_the_earlier_one_stays(rule, message, suffix, tmp_path):
    path = tmp_path / f"policy{suffix}"
    export(Rule(lambda seen: 2 * seen), path, provenance={"run": "first"})
    with pytest.raises(UsageError, match=f"Nothing was exported.*{message}"):
        export(Rule(rule), path)
    assert (provenance(path)["run"], list(tmp_path.iterdir())) == ("first", [path])


def test_a_policy_that_calls_python_is_refused(tmp_path):
    with pytest.raises(UsageError, match="calls Python"):
        export(Rule(lambda seen: tf.ensure_shape(tf.numpy_function(np.abs, [seen], tf.float32), [None, 1])), tmp_path)


def test_a_policy_that_draws_without_its_seed_is_still_exported(tmp_path):
    export(Rule(lambda seen: tf.random.normal(tf.shape(seen))), tmp_path)
    assert runner(tmp_path)(agent__observation=np.zeros([100, 1], "f"))["agent__action"].std() > 0.5


def test_litert_files_are_checked_without_the_extra_and_onnx_names_its_own(tmp_path, monkeypatch):
    for module in "ai_edge_litert.interpreter", "onnxruntime":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match="LiteRT gives another"):
        export(Rule(lambda seen: seen + float(tf.executing_eagerly())), tmp_path / "policy.tflite")
    with pytest.raises(UsageError, match=r"\.\[onnx\]"):
        export(Rule(tf.abs), tmp_path / "policy.onnx")


def attention(team):
    return actor(team, model=Attention(8, mlp=Mlp([8])), sets=True, share_weights=True)


def mat(env):
    network = Architecture(Mlp([8]), across=Transformer(8))
    return agents.Mat(env.time_step_spec(), env.action_spec(), network=network).policy


PICKS = Team({"crew": Group(("a",), tf.TensorSpec([6]), discrete(3), entities=(EntityRows("x", 0, 3, 2, 0),))})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: attention(environments.Battle(scenario="3m").team), "battle.tflite"),
        (lambda: attention(PICKS), "picks.tflite"),
        (lambda: mat(environments.KuhnPoker()), "mat_poker.tflite"),
        (lambda: mat(environments.Spread(agents=2)), "mat_separate.tflite"),
        (lambda: actor(Team({"scouts": MIXED.groups["scouts"]})), "images_and_masks.onnx"),
        (lambda: actor(PICKS, model=Mlp([8], activation="gelu")), "gelu.onnx"),
    ],
    ids=["battle", "picks from 0", "mat on poker", "mat with separate weights", "images in onnx", "gelu in onnx"],
)
def test_a_file_runs_and_agrees_with_the_policy(make, name, tmp_path, eager):
    policy = make()
    export(policy, tmp_path / name)
    team = Team.from_specs(policy.time_step_spec, policy.action_spec)
    step = time_step(team, 7)
    for fields in step.observation["groups"].values():
        fields |= {"acting": fields["alive"]} if team.takes_turns else {}
    given = inputs(team, step) | {f"{x}__alive": np.ones(7, bool) for x in team.agents if name.startswith("mat")}
    wanted = named(team, "action", GreedyPolicy(policy).action(step).action)
    got = runner(tmp_path / name)(**given)
    assert got.keys() == wanted.keys()
    for key, value in wanted.items():
        np.testing.assert_allclose(got[key], value, atol=1e-4, err_msg=key)
