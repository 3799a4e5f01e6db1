import dataclasses
import logging
import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.serving.cases import actor, discrete, simple_team
from tf_marl import UsageError, specs, trajectories
from tf_marl._runtime import replace
from tf_marl.distributions.families import tfp
from tf_marl.networks import Mlp
from tf_marl.policies import EpsilonGreedyPolicy, GreedyPolicy, Policy, RandomPolicy
from tf_marl.serving import export, load
from tf_marl.serving.interface import require_exportable
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team
from tf_marl.trajectories import PolicyStep

PLAIN = trajectories.time_step_spec(tf.TensorSpec([1]))


def served(policy, path, signature="serving_default", **options):
    export(policy, path, **options)
    function = tf.saved_model.load(str(path)).signatures[signature]
    return lambda **inputs: {name: value.numpy().tolist() for name, value in function(**inputs).items()}


def column(*values):
    return np.array(values, np.float32)[:, None]


def linear(observation, action, kernel, bias, masked=False):
    policy = actor(Team({"agent": Group(("agent",), observation, action, masked)}), model=Mlp([]))
    network = policy.networks["agent"]
    for variable, value in zip(network.variables, (kernel, bias), strict=False):
        variable.assign(value)
    return policy, network


def random_policy(team=None):
    team = team or simple_team()
    return RandomPolicy(team.time_step_spec(), team.action_spec())


class _Private(keras.layers.Dense):
    pass


class Gaussian(Policy):
    def __init__(self):
        super().__init__(PLAIN, BoundedTensorSpec([1], tf.float32, -5, 5))
        self.layer = _Private(1, kernel_initializer=keras.initializers.Constant(2))
        self.unused = keras.optimizers.Adam(), tf.Variable(tf.zeros([9]))

    def _distribution(self, time_step, policy_state):
        return PolicyStep(tfp().distributions.Normal(self.layer(time_step.observation), 0.1))


class Counter(Policy):
    """Counts its calls from 10, and has no distribution."""

    def __init__(self):
        super().__init__(PLAIN, discrete(100), {"calls": tf.TensorSpec([], tf.int32), "sum": tf.TensorSpec([1])})

    def _get_initial_state(self, batch_size):
        return {"calls": tf.fill([batch_size], 10), "sum": tf.zeros([batch_size, 1])}

    def _action(self, time_step, policy_state, seed):
        calls = policy_state["calls"]
        return PolicyStep(calls, {"calls": calls + 1, "sum": policy_state["sum"] + time_step.observation})


@pytest.mark.slow
def test_the_normaliser_travels(tmp_path):
    policy, _ = linear(tf.TensorSpec([1]), tf.TensorSpec([1]), [[1]], [0])
    (moments,) = policy.networks.normalizers
    moments.mean.assign([10])
    moments.variance.assign([4])
    act = served(GreedyPolicy(policy), tmp_path)
    assert all(act(agent__observation=column(14)) == {"agent__action": [[2]]} for _ in range(1000))


def test_actions_are_numbered_as_in_the_environment_and_masks_take_any_numpy_dtype(tmp_path):
    policy, _ = linear(tf.TensorSpec([1]), discrete(3, start=-1), [[0, 0, 0]], [0, 0, 9], masked=True)
    act, mask = served(policy, tmp_path), np.array([[1, 1, 1], [1, 0, 0]])
    for dtype in bool, np.int8, np.int64:
        got = act(agent__observation=np.zeros([2, 1], np.float64), agent__action_mask=mask.astype(dtype))
        assert got == {"agent__action": [1, -1]}


def test_a_subclass_with_keras_layers_exports_only_what_it_uses(tmp_path):
    policy = Gaussian()
    assert served(GreedyPolicy(policy), tmp_path)(agent__observation=column(1, 4)) == {"agent__action": [[2], [5]]}
    model = tf.saved_model.load(str(tmp_path))
    assert sorted(variable.shape.as_list() for variable in model.weights) == [[1], [1, 1]]
    first, again, other = (
        float(model.signatures["sample"](agent__observation=column(1), seed=np.int32([0, seed]))["agent__action"][0, 0])
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first == pytest.approx(2, abs=0.5)


def test_zeros_start_an_episode_whatever_the_initial_state_is(tmp_path):
    act = served(GreedyPolicy(Counter()), tmp_path)
    first = act(agent__observation=column(3), agent__state=np.zeros([1, 2], np.float32))
    second = act(agent__observation=column(4), agent__state=np.float32(first["agent__state"]))
    assert (first["agent__action"], second) == ([10], {"agent__action": [11], "agent__state": [[2, 7]]})


@pytest.mark.slow
def test_exploration_stays_out_but_a_custom_wrapper_stays_in(tmp_path):
    class Negated(GreedyPolicy):
        def _greedy(self, time_step, policy_state):
            return PolicyStep(-super()._greedy(time_step, policy_state).action)

    exploring = served(EpsilonGreedyPolicy(Gaussian(), 1.0), tmp_path, "sample")
    drawn = exploring(agent__observation=column(*[1] * 20), seed=np.int32([0, 0]))["agent__action"]
    np.testing.assert_allclose(drawn, 2, atol=0.5)
    assert served(Negated(Gaussian()), tmp_path)(agent__observation=column(1)) == {"agent__action": [[-2]]}


def test_a_policy_that_reads_what_an_export_lacks_is_refused(tmp_path):
    class Central(RandomPolicy):
        def _action(self, time_step, policy_state, seed):
            return PolicyStep({"crew": tf.cast(time_step.observation["state"], tf.int32)})

    team = simple_team(state=tf.TensorSpec([2]))
    with pytest.raises(UsageError, match=r"reads time_step\.observation\.state"):
        export(Central(team.time_step_spec(), team.action_spec()), tmp_path / "policy")
    assert not list(tmp_path.iterdir())


def test_a_state_that_belongs_to_no_agent_is_refused(tmp_path):
    team = simple_team()
    with pytest.raises(UsageError, match=r"policy_state\.plan belongs to none"):
        export(Policy(team.time_step_spec(), team.action_spec(), {"plan": tf.TensorSpec([5])}), tmp_path)


@pytest.mark.slow
def test_one_agent_holds_only_its_own_inputs_and_weights(tmp_path):
    policy = actor(simple_team("left arm", "right arm"), normalize_observations=False)
    export(policy, tmp_path, agent="right_arm")
    model = tf.saved_model.load(str(tmp_path))
    assert list(model.signatures["serving_default"].structured_input_signature[1]) == ["right_arm__observation"]
    own, saved = [x[1] for x in policy.networks["crew"].variables], model.weights
    assert sorted(x.numpy().tobytes() for x in saved) == sorted(x.numpy().tobytes() for x in own)
    assert load(tmp_path).action_spec == specs.stacked({"crew": discrete(4)}, 1)
    with pytest.raises(UsageError, match="Did you mean 'left arm'"):
        export(policy, tmp_path, agent="lft arm")
    with pytest.raises(UsageError, match="cannot be split by agent"):
        export(random_policy(), tmp_path, agent="a")


@pytest.mark.filterwarnings("error::UserWarning")
def test_export_is_quiet_and_needs_no_xla_or_global_state(tmp_path, capfd, caplog):
    with caplog.at_level(logging.WARNING):
        export(actor(simple_team()), tmp_path)
    assert (capfd.readouterr(), caplog.messages) == (("", ""), [])
    text = str(saved_model_pb2.SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()))
    assert "ReadVariableOp" in text
    assert not any(word in text for word in ("_XlaMustCompile", "AssignAddVariableOp", '"RandomUniform', "PyFunc"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agents": ("a-1", "a.1")}, "agent 'a-1' and agent 'a.1' would both be called 'a_1'"),
        ({"observation": {"x": {"y": discrete(2)}, "x__y": discrete(2)}}, "'a__observation__x__y'"),
        ({"action": {"x y": discrete(2), "x-y": discrete(2)}}, "'a__action__x_y'"),
        ({"agents": ("a", "a__observation"), "observation": {"state": discrete(2)}}, "'a__observation__state'"),
    ],
)
def test_clashing_names_are_refused(change, message):
    with pytest.raises(UsageError, match=message):
        require_exportable(Team({"crew": dataclasses.replace(simple_team().groups["crew"], **change)}))


@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.slow
def test_an_earlier_export_and_the_remains_of_a_killed_one_are_replaced(can_exchange, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(replace, "_exchanged", lambda *_: False)
    export(Counter(), tmp_path / "policy")
    (tmp_path / f".policy.partial-{os.getpid()}/new").mkdir(parents=True)
    export(Gaussian(), tmp_path / "policy")
    assert load(tmp_path / "policy").policy_state_spec == ()
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


@pytest.mark.parametrize("name", ["variables/variables.bak", "assets/notes.txt", "link"])
def test_an_export_with_a_users_file_or_link_in_it_is_not_replaced(name, tmp_path):
    export(Counter(), tmp_path)
    (tmp_path / name).symlink_to(tmp_path / "assets") if name == "link" else (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="is not just an exported SavedModel"):
        export(Counter(), tmp_path)
    assert (tmp_path / name).exists()


def test_a_failed_export_leaves_the_earlier_one(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    export(Counter(), tmp_path / "policy")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        export(Gaussian(), tmp_path / "policy")
    assert load(tmp_path / "policy").policy_state_spec
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


def test_a_saved_model_onto_a_full_disk_is_one_line_that_names_the_path(tmp_path, monkeypatch):
    def full_disk(root, path, *_):
        message = f"{{{{function_node SaveV2}}}} {path}/variables/part; No space left on device [Op:SaveV2]\nmore"
        raise tf.errors.ResourceExhaustedError(None, None, message)

    monkeypatch.setattr(tf.saved_model, "save", full_disk)
    with pytest.raises(OSError) as caught, replace.replacing(tmp_path / "policy") as hidden:
        export(Counter(), hidden)
    assert str(caught.value) == f"Cannot write {tmp_path / 'policy'}: No space left on device."
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("format", ["saved_model", "tflite", pytest.param("onnx", marks=pytest.mark.slow)])
def test_nothing_but_an_export_is_overwritten(format, tmp_path):
    for _ in range(2):
        export(Gaussian(), tmp_path / "out", format=format)
    notes = tmp_path / ("out/notes.txt" if format == "saved_model" else "notes.txt")
    notes.write_text("mine")
    for path in notes, notes.parent, notes / "below":
        with pytest.raises(UsageError, match=r"exists, and is not|is a file"):
            export(Gaussian(), path, format=format)
    assert notes.read_text() == "mine"
