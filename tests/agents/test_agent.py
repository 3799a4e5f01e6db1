"""The base class, as someone who comes from TF-Agents would subclass it."""

import collections
import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.algorithms import assert_same, changed, values
from tests.reference import assert_close
from tests.xla import compilations
from tf_marl import compilation, specs, trajectories
from tf_marl._errors import NonFiniteError
from tf_marl.agents import Agent, LossInfo
from tf_marl.data_converter import AsTransition
from tf_marl.policies import GreedyPolicy, Policy
from tf_marl.trajectories import PolicyStep

STEP_SPEC, ACTION_SPEC = trajectories.time_step_spec({"x": tf.TensorSpec([2])}), tf.TensorSpec([1])
Extra = collections.namedtuple("Extra", ["error"])


class Linear(Policy):
    def __init__(self):
        super().__init__(STEP_SPEC, ACTION_SPEC)
        self.layer = keras.layers.Dense(1, kernel_initializer="zeros")
        self.layer.build([None, 2])

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(self.layer(time_step.observation["x"]))


class Cloning(Agent):
    """Its optimizer makes its variables on the first call."""

    def __init__(self, length=None, **options):
        policy = Linear()
        super().__init__(STEP_SPEC, ACTION_SPEC, policy, policy, length, **options)
        self.optimizer = keras.optimizers.Adam(0.1)

    def _loss(self, experience, weights, scale=1.0):
        error = tf.reduce_mean(tf.square(self.policy.layer(experience.observation["x"]) - experience.action), [1, 2])
        return LossInfo(tf.reduce_mean(scale * error * (1.0 if weights is None else weights)), Extra(error))

    def _train(self, experience, weights, **kwargs):
        self.eager, variables = tf.executing_eagerly(), self.policy.layer.trainable_variables
        with tf.GradientTape() as tape:
            loss_info = self._loss(experience, weights, **kwargs)
        self.optimizer.apply(tape.gradient(loss_info.loss, variables), variables)
        return loss_info


class Mirror(Cloning):
    """Returns what its hooks were given."""

    def _train(self, experience, weights, **kwargs):
        return LossInfo(0.0, (experience, kwargs))

    _loss = _train


def batch(frames=3):
    return specs.sample(Linear().trajectory_spec, 0, [2, frames])


def test_the_constructor_takes_the_arguments_of_tf_agents_in_their_order():
    parameters = inspect.signature(Agent).parameters
    assert " ".join(parameters) == (
        "time_step_spec action_spec policy collect_policy train_sequence_length training_data_spec train_argspec "
        "validate_args train_step_counter"
    )
    assert [x.default for x in parameters.values()][-4:] == [None, None, True, None]


def test_the_properties_give_what_the_constructor_got():
    collect = Linear()
    greedy = GreedyPolicy(collect)
    agent = Agent(STEP_SPEC, ACTION_SPEC, greedy, collect, 3)
    assert (agent.policy, agent.collect_policy, agent.train_sequence_length) == (greedy, collect, 3)
    assert (agent.time_step_spec, agent.action_spec, agent.train_argspec) == (STEP_SPEC, ACTION_SPEC, {})
    assert agent.training_data_spec == agent.collect_data_spec == collect.trajectory_spec
    for call, hook in (agent.train, "_train"), (agent.loss, "_loss"):
        with pytest.raises(NotImplementedError, match=hook):
            call(batch())


@pytest.mark.slow
def test_training_changes_both_keras_weights_counts_its_calls_and_is_checkpointed(tmp_path):
    agent, resumed, experience = Cloning(), Cloning(), batch()
    before = values(agent.trainable_variables)
    losses = [agent.train(experience).loss for _ in range(3)]
    assert changed(agent.trainable_variables, before) == [True, True]
    assert losses[2] < losses[0] and agent.train_step_counter == 3
    tf.train.Checkpoint(agent=resumed).read(tf.train.Checkpoint(agent=agent).write(str(tmp_path / "agent")))
    for each in agent, resumed:
        each.train(experience)
    assert_same(resumed.variables, values(agent.variables))


def test_a_subclass_that_counts_for_itself_is_not_counted_twice():
    class Counting(Cloning):
        def _train(self, experience, weights):
            self.train_step_counter.assign_add(1)
            return LossInfo(0.0)

    agent = Counting()
    agent.train(batch())
    assert agent.train_step_counter == 1


def test_loss_changes_nothing_and_can_be_differentiated():
    agent, experience = Cloning(), batch()
    before = values(agent.variables)
    with tf.GradientTape() as tape:
        loss_info = agent.loss(experience)
    assert_close(tape.gradient(loss_info.loss, agent.policy.layer.bias), -2 * np.mean(experience.action))
    assert isinstance(loss_info.extra, Extra)
    assert_same(agent.variables, before)


@pytest.mark.parametrize("weights", [2, 0.5, [1, 0], np.float64([0.5, 3]), tf.constant([True, False])], ids=str)
def test_weights_are_a_number_or_one_for_each_row(weights):
    loss, (error,) = Cloning().loss(batch(), weights)
    assert_close(loss, np.mean(np.float32(weights) * error))


@pytest.mark.parametrize("method", ["train", "loss"])
class TestBothMethods:
    def test_a_hook_must_return_a_loss_info(self, method):
        careless = type("Careless", (Cloning,), {f"_{method}": lambda *arguments: (0.0, ())})
        with pytest.raises(TypeError, match=f"Careless._{method} must return a LossInfo, got tuple"):
            getattr(careless(), method)(batch())

    def test_extra_keys_are_pruned_by_validation(self, method):
        wide = batch()._replace(observation={"x": tf.zeros([2, 3, 2]), "y": tf.zeros([])})
        for validate_args, keys in (True, {"x"}), (False, {"x", "y"}):
            assert set(getattr(Mirror(validate_args=validate_args), method)(wide).extra[0].observation) == keys

    def test_the_sequence_length_and_the_weights_are_checked(self, method):
        call = getattr(Mirror(3), method)
        with pytest.raises(ValueError, match="expected 3 frames on the time axis, got 4"):
            call(batch(4))
        with pytest.raises(ValueError, match=r"weights: expected a number or the shape \[2\], got \[2, 3\]"):
            call(batch(), np.ones([2, 3]))
        assert getattr(Mirror(3, validate_args=False), method)(batch(4)).extra[0].action.shape == [2, 4, 1]

    def test_a_transition_arrives_as_one(self, method):
        agent = Mirror()
        for squeeze in False, True:
            given = AsTransition(agent.data_context, squeeze)(batch(2))
            assert_close(getattr(agent, method)(given).extra[0].action_step.action, given.action_step.action)

    def test_a_training_data_spec_replaces_trajectories(self, method):
        spec = {"pairs": (tf.TensorSpec([4]), tf.TensorSpec([], tf.int32))}
        agent = Mirror(3, training_data_spec=spec)
        call = getattr(agent, method)
        assert agent.training_data_spec is spec
        assert set(call(specs.zeros(spec, [2, 3]) | {"more": 1}).extra[0]) == {"pairs"}
        with pytest.raises(ValueError, match=r"outer shape \[batch, 3\]"):
            call(specs.zeros(spec, [2, 5]))
        with pytest.raises(TypeError, match="experience: expected a dict"):
            call(batch())

    def test_further_arguments_follow_the_argspec(self, method):
        call = getattr(Mirror(train_argspec={"hint": {"a": tf.TensorSpec([2])}}), method)
        assert set(call(batch(), hint={"a": tf.ones([2]), "b": 0}).extra[1]["hint"]) == {"a"}
        with pytest.raises(ValueError, match=r"asks for the arguments \['hint'\]"):
            call(batch())
        with pytest.raises(ValueError, match=r"hint\.a: expected shape"):
            call(batch(), hint={"a": tf.ones([3])})

    def test_a_subclass_that_forgot_the_constructor_is_told_so(self, method):
        forgetful = type("Forgetful", (Agent,), {"__init__": lambda self: None})
        with pytest.raises(RuntimeError, match=r"Forgetful.__init__ must call super\(\).__init__"):
            getattr(forgetful(), method)(batch())


@pytest.mark.slow
def test_new_values_of_an_argument_or_of_the_weights_do_not_recompile():
    agent, experience = Cloning(train_argspec={"scale": tf.TensorSpec([])}), batch()
    agent.train(experience, 1.0, scale=1.0)
    assert compilations(lambda: [agent.train(experience, x, scale=x) for x in (0.1, 0.2, 3)]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "compiled", "eager"), [("xla", 1, False), ("graph", 0, False), ("eager", 0, True)])
def test_one_switch_picks_xla_a_graph_or_eager_mode(mode, compiled, eager):
    agent, experience = Cloning(), batch()
    with compilation.mode(mode):
        assert (compilations(lambda: agent.train(experience)), agent.eager) == (compiled, eager)


@pytest.mark.slow
def test_training_becomes_part_of_the_callers_function():
    agent = Cloning()
    tf.function(lambda experience: [agent.train(experience) for _ in range(2)], autograph=False)(batch())
    assert agent.train_step_counter == 2


@pytest.mark.slow
def test_a_loss_that_is_not_finite_is_named_unless_validation_is_off():
    spoilt = batch()._replace(action=tf.fill([2, 3, 1], np.nan))
    with pytest.raises(NonFiniteError, match="error, loss"):
        Cloning().train(spoilt)
    assert np.isnan(Cloning(validate_args=False).train(spoilt).loss)


def test_bad_constructor_arguments_are_refused():
    with pytest.raises(TypeError, match="`collect_policy` must be a Policy"):
        Agent(STEP_SPEC, ACTION_SPEC, Linear(), None, None)
    with pytest.raises(TypeError, match="dict of nests of specs"):
        Cloning(train_argspec={"scale": 1.0})
    with pytest.raises(ValueError, match="cannot name"):
        Cloning(train_argspec={"weights": tf.TensorSpec([])})
