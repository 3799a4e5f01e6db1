import types

import pytest
import tensorflow as tf

from tf_marl import UsageError, compilation
from tf_marl._runtime.tf_internals import is_tracing_for_xla
from tf_marl.compilation import Compiled


def current_mode():
    """The mode in which a new compiled function runs, as its body sees it."""
    seen = []

    def body():
        in_xla = tf.__internal__.get_enclosing_xla_context() is not None
        seen.append("eager" if tf.executing_eagerly() else "xla" if in_xla else "graph")

    Compiled(body)()
    return seen[0]


@pytest.mark.parametrize("name", ["xla", "graph", "eager"])
def test_a_mode_holds_inside_its_block_and_xla_returns_even_after_an_error(name):
    with pytest.raises(ZeroDivisionError), compilation.mode(name):
        assert current_mode() == name
        raise ZeroDivisionError
    assert current_mode() == "xla"


def test_tensorflows_own_eager_switch_is_obeyed():
    tf.config.run_functions_eagerly(True)
    try:
        assert current_mode() == "eager"
    finally:
        tf.config.run_functions_eagerly(False)


def test_a_function_is_traced_once_for_each_shape_and_takes_in_those_that_it_calls():
    inner = Compiled(lambda x: 2 * x)
    outer = Compiled(lambda x: inner(x) + 1)
    assert [int(outer(tf.constant(value))) for value in range(3)] == [1, 3, 5]
    assert (outer.traces, inner.traces) == (1, 0)
    outer(tf.constant([1, 2]))
    assert outer.traces == 2


def test_a_function_can_do_without_xla():
    assert Compiled(tf.strings.as_string, xla=False)(tf.constant(7)) == b"7"


@pytest.mark.parametrize(
    ("name", "trains", "in_xla"), [("auto", True, False), ("auto", False, True), ("xla", True, True)]
)
def test_by_default_only_training_a_convolution_leaves_xla(name, trains, in_xla):
    kernel = tf.Variable(tf.ones([2, 2, 1, 1]))

    def step(index):
        with tf.GradientTape() as tape:
            total = tf.reduce_sum(tf.nn.conv2d(tf.ones([1, 3, 3, 1]), kernel, 1, "VALID"))
        kernel.assign_add(tape.gradient(total, kernel) if trains else kernel * total)
        return [index + 1]

    def body():
        tf.while_loop(lambda index: index < 1, step, [tf.constant(0)])
        return tf.__internal__.get_enclosing_xla_context() is not None

    with compilation.mode(name):
        compiled = Compiled(body)
        assert bool(compiled()) == in_xla
    assert (compiled.traces, float(kernel[0, 0, 0, 0])) == (1, 5 if trains else 17)


def test_a_misspelt_mode_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'eager'"), compilation.mode("eagre"):
        pass


@pytest.mark.parametrize(("platform", "uses_xla"), [("darwin", False), ("linux", True)])
def test_auto_leaves_xla_on_a_macs_gpu_alone(monkeypatch, platform, uses_xla):
    function = compilation.Compiled(lambda: tf.constant(is_tracing_for_xla()))
    monkeypatch.setattr(compilation, "sys", types.SimpleNamespace(platform=platform))
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda *_: [tf.config.LogicalDevice("/GPU:0", "GPU")])
    assert bool(function()) == uses_xla
