"""The base class, as someone who comes from TF-Agents would subclass it."""

import collections
import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp

from tests.reference import assert_close
from tests.xla import compilations
from tf_marl import compilation, trajectories
from tf_marl._errors import UsageError
from tf_marl.policies import EpsilonGreedyPolicy, GreedyPolicy, Policy, RandomPolicy
from tf_marl.specs import BoundedTensorSpec
from tf_marl.trajectories import PolicyStep, TimeStep

STEP_SPEC = trajectories.time_step_spec({"x": tf.TensorSpec([2])})
ACTION_SPEC = BoundedTensorSpec([2], tf.float32, -1, [1, 2])
COUNT_SPEC = tf.TensorSpec([], tf.int32)


def step(x=((0.0, 0.5), (3.0, 3.0)), step_type=(1, 1), **extra):
    zeros = tf.zeros(np.shape(step_type))
    return TimeStep(tf.constant(step_type), zeros, zeros, {"x": tf.constant(x), **extra})


class Acting(Policy):
    def __init__(self, act=lambda x, state: PolicyStep(x, state), **options):
        super().__init__(STEP_SPEC, ACTION_SPEC, **options)
        self.act = act

    def _action(self, time_step, policy_state, seed):
        self.keys, self.eager = list(time_step.observation), tf.executing_eagerly()
        return self.act(time_step.observation["x"], policy_state)


class Gaussian(Policy):
    def __init__(self, info=lambda x: (), **options):
        super().__init__(STEP_SPEC, ACTION_SPEC, **options)
        self.layer, self.info = keras.layers.Dense(2, kernel_initializer="identity"), info

    def _distribution(self, time_step, policy_state):
        x = time_step.observation["x"]
        return PolicyStep(tfp.distributions.Normal(self.layer(x), 1.0), policy_state, self.info(x))


class Counting(Policy):
    """Counts its steps, from 10."""

    def __init__(self, **options):
        super().__init__(STEP_SPEC, ACTION_SPEC, {"count": COUNT_SPEC}, **options)

    def _get_initial_state(self, batch_size):
        return {"count": tf.fill([] if batch_size is None else [batch_size], 10)}

    def _distribution(self, time_step, policy_state):
        action = tfp.distributions.Deterministic(time_step.observation["x"])
        return PolicyStep(action, {"count": policy_state["count"] + 1})


def test_the_constructor_takes_the_arguments_of_tf_agents_in_their_order():
    assert [(x.name, x.default) for x in inspect.signature(Policy).parameters.values()][2:8] == [
        ("policy_state_spec", ()),
        ("info_spec", ()),
        ("clip", True),
        ("emit_log_probability", False),
        ("automatic_state_reset", True),
        ("validate_args", True),
    ]


@pytest.mark.parametrize(("clip", "expected"), [(True, [1, 2]), (False, [3, 3])])
def test_actions_are_clipped_to_their_spec_unless_that_is_off(clip, expected):
    np.testing.assert_array_equal(Acting(clip=clip).action(step()).action, [[0, 0.5], expected])


@pytest.mark.parametrize(("validate_args", "keys"), [(True, ["x"]), (False, ["x", "extra"])])
def test_extra_keys_are_pruned_by_validation(validate_args, keys):
    policy = Acting(validate_args=validate_args)
    policy.action(step(extra=tf.zeros([7])))
    assert sorted(policy.keys) == sorted(keys)


def test_a_wrong_input_is_named():
    for call in Counting().action, Counting().distribution:
        with pytest.raises(ValueError, match=r"time_step.observation.x: expected shape \[batch, 2\] float32"):
            call(step([[0.0] * 3] * 2), {"count": tf.zeros([2], tf.int32)})
        with pytest.raises(TypeError, match=r"policy_state\.count"):
            call(step(), {"count": tf.zeros([2])})
        with pytest.raises(UsageError, match="get_initial_state"):
            call(step())


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda x, state: x, TypeError, "_action must return a PolicyStep"),
        (lambda x, state: PolicyStep(tf.cast(x, tf.float64)), TypeError, r"policy_step.action: .* got .* float64"),
        (lambda x, state: PolicyStep(x[:, :1]), ValueError, r"policy_step.action: expected shape \[batch, 2\]"),
        (lambda x, state: PolicyStep(x[:1]), ValueError, "outer shape"),
        (lambda x, state: PolicyStep(x, x), TypeError, r"policy_step\.state"),
        (lambda x, state: PolicyStep(x, (), {"x": x}), TypeError, r"policy_step\.info"),
    ],
)
def test_a_wrong_output_is_named(act, error, message):
    with pytest.raises(error, match=message):
        Acting(act).action(step())


def test_without_validation_outputs_are_not_checked():
    policy = Acting(lambda x, state: PolicyStep(tf.cast(x, tf.float64)), validate_args=False)
    assert policy.action(step()).action.dtype == tf.float64


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (tfp.distributions.Normal(0.0, 1.0), TypeError, "_distribution must return a PolicyStep"),
        (PolicyStep({"a": tfp.distributions.Normal(0.0, 1.0)}), ValueError, "Expected distributions for"),
    ],
)
def test_a_wrong_distribution_is_refused(result, error, message):
    class Wrong(Policy):
        def _distribution(self, time_step, policy_state):
            return result

    with pytest.raises(error, match=message):
        Wrong(STEP_SPEC, ACTION_SPEC).distribution(step())


@pytest.mark.parametrize(("reset", "expected"), [(True, [11, 4]), (False, [4, 4])])
@pytest.mark.parametrize("wrap", [lambda x: x, GreedyPolicy, lambda x: EpsilonGreedyPolicy(x, 0.5)])
def test_a_first_step_starts_from_the_initial_state_unless_that_is_off(reset, expected, wrap):
    inner, arguments = Counting(automatic_state_reset=reset), (step(step_type=[0, 1]), {"count": tf.constant([3, 3])})
    np.testing.assert_array_equal(wrap(inner).action(*arguments).state["count"], expected)
    np.testing.assert_array_equal(inner.distribution(*arguments).state["count"], expected)


def test_a_policy_acts_without_a_batch_and_on_numpy():
    policy = Counting()
    result = policy.action(TimeStep(0, 0.0, 1.0, {"x": np.float32([0, 9])}), policy.get_initial_state())
    assert result.action.numpy().tolist() == [0, 2] and result.state["count"] == 11


def test_the_initial_state_is_zeros_by_default():
    state = Acting(policy_state_spec=(tf.TensorSpec([3]), COUNT_SPEC)).get_initial_state(2)
    assert [leaf.numpy().tolist() for leaf in state] == [[[0, 0, 0]] * 2, [0, 0]]


Info = collections.namedtuple("Info", ["x", "log_probability"])


@pytest.mark.slow
@pytest.mark.parametrize("info", [lambda x: (), lambda x: {"x": x}, lambda x: Info(x, ())])
def test_the_emitted_log_probability_is_that_of_the_action_returned(info):
    policy = Gaussian(info, info_spec=info(tf.TensorSpec([2])), emit_log_probability=True)
    action, _, got = policy.action(step())
    emitted = got["log_probability"] if isinstance(got, dict) else got.log_probability
    assert_close(emitted, np.sum(policy.distribution(step()).action.log_prob(action), -1))
    assert policy.trajectory_spec.policy_info == policy.info_spec


@pytest.mark.slow
def test_a_seed_fixes_the_action_and_no_seed_gives_new_ones_without_recompiling():
    policy, given = Gaussian(clip=False), step()
    drawn = [policy.action(given, seed=seed).action.numpy().tobytes() for seed in (1, 1, 2, None, None)]
    assert drawn[0] == drawn[1] and len(set(drawn)) == 4
    assert compilations(lambda: [policy.action(given, seed=seed) for seed in (3, tf.constant([4, 5]), None)]) == 0


def test_keras_weights_are_seen_differentiated_and_checkpointed(tmp_path):
    policy, other = Gaussian(), Gaussian()
    with tf.GradientTape() as tape:
        log_prob = policy.distribution(step()).action.log_prob(0.25)
    gradients = tape.gradient(log_prob, policy.trainable_variables)
    assert len(gradients) == 2 and all(np.all(gradient) for gradient in gradients)
    policy.layer.bias.assign([0.5, 0.5])
    other.distribution(step())
    tf.train.Checkpoint(policy=other).read(tf.train.Checkpoint(policy=policy).write(str(tmp_path / "policy")))
    assert_close(other.layer.bias.numpy(), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "compiled", "eager"), [("xla", 1, False), ("graph", 0, False), ("eager", 0, True)])
def test_one_switch_picks_xla_a_graph_or_eager_mode(mode, compiled, eager):
    policy = Acting()
    with compilation.mode(mode):
        assert (compilations(lambda: policy.action(step())), policy.eager) == (compiled, eager)


def test_a_subclass_that_forgot_the_constructor_is_told_so():
    class Forgetful(Policy):
        def __init__(self):
            pass

    for use in (lambda x: x.action(step()), lambda x: x.distribution(step()), lambda x: x.get_initial_state(1)):
        with pytest.raises(RuntimeError, match=r"Forgetful.__init__ must call super\(\).__init__"):
            use(Forgetful())


def test_a_missing_hook_is_named():
    with pytest.raises(NotImplementedError, match="Acting does not define `_distribution`"):
        Acting().distribution(step())


def test_a_greedy_policy_takes_the_mode_within_the_bounds():
    policy = GreedyPolicy(Gaussian(emit_log_probability=True))
    assert_close(policy.action(step()).action, [[0, 0.5], [1, 2]])
    assert_close(policy.distribution(step()).action.sample(), [[0, 0.5], [1, 2]])


def test_a_random_policy_fills_the_bounds():
    action = RandomPolicy(STEP_SPEC, ACTION_SPEC).action(step([[0.0, 0]] * 2000, [1] * 2000)).action
    assert_close([np.min(action, 0), np.max(action, 0)], [[-1, -1], [1, 2]], 0.01)


def test_epsilon_is_the_share_of_random_actions():
    action = EpsilonGreedyPolicy(Acting(), 0.25).action(step([[0.0, 0]] * 4000, [1] * 4000)).action
    assert np.mean(np.any(action, -1)) == pytest.approx(0.25, abs=0.03)


def test_epsilon_greedy_refuses_a_bad_epsilon_and_log_probabilities_that_it_would_falsify():
    with pytest.raises(UsageError, match="epsilon"):
        EpsilonGreedyPolicy(Acting(), 1.5)
    with pytest.raises(UsageError, match="log-probability"):
        EpsilonGreedyPolicy(Gaussian(emit_log_probability=True), 0.1)
