import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.agents.algorithms import assert_same, values
from tests.reference import assert_close, cases
from tf_marl import compilation, rng
from tf_marl._errors import UsageError
from tf_marl.optim import Combination, GradientCombiner, GradNorm, Mean, PCGrad, TrustRegion, Updater, UpdateRule
from tf_marl.optim._rows import minibatch_rows

optimizers = keras.optimizers


def plain(combiner=None, **options):
    """A rule whose step is the gradient."""
    return UpdateRule(**{"optimizer": optimizers.SGD(1.0), "max_grad_norm": None, "combiner": combiner} | options)


def gradient_of(rows, weights, task_ids=None, rule=None, tasks=0, name="weights", **options):
    """The step that an updater takes if each row of `rows` is that row's gradient, and its statistics."""
    rows = tf.constant(rows, tf.float32)
    variable = tf.Variable(tf.zeros(rows.shape[1]), name=name)
    task_ids = None if task_ids is None else tf.constant(task_ids, tf.int32)
    stats = Updater([variable], rule or plain(), tasks).fit(
        lambda x: tf.reduce_sum(x * (1 + variable), -1), rows, tf.constant(weights, tf.float32), task_ids, **options
    )
    return -variable.numpy(), stats


@cases("gradients", "task_loss")
@pytest.mark.parametrize("combiner", [None, Mean()], ids=["one_pass", "task_by_task"])
def test_task_losses_and_their_gradients_match_mtrl(case, combiner):
    losses, expected = np.float32(case["inputs"]["loss"]), case["expected"]
    tasks, present = case["params"]["num_tasks"], expected["present_tasks"]
    step, stats = gradient_of(np.diag(losses), np.ones_like(losses), case["inputs"]["task_ids"], plain(combiner), tasks)
    assert_close(stats["task_loss"].numpy()[present], expected["task_loss"])
    assert_close(stats["task_weight"], np.isin(range(tasks), present) / len(present))
    assert_close(step * len(present), losses * expected["grad_of_sum"])


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0.0, 1.0, 2.5])), min_size=1, max_size=13))
def test_any_order_and_share_of_tasks_gives_the_gradients_of_blocks(samples):
    task_ids, weights = map(np.array, zip(*samples, strict=True))
    rows, seen = np.random.default_rng(0).normal(size=[len(samples), 3]), []

    class Spy(Mean):
        def combine(self, gradients, losses, present, state, seed):
            seen.append(gradients)
            return super().combine(gradients, losses, present, state, seed)

    steps = [
        gradient_of(rows[order], weights[order], task_ids[order], plain(Spy()), 4)[0]
        for order in (np.arange(len(rows)), np.argsort(task_ids))
    ]
    shares = weights * (task_ids == np.arange(4)[:, None])
    assert_close(seen, [shares @ rows / np.maximum(np.count_nonzero(shares, 1), 1)[:, None]] * 2)
    assert_close(steps, [gradient_of(rows, weights, task_ids, plain(), 4)[0]] * 2)


def test_a_tasks_pass_covers_only_its_own_block():
    variable, seen = tf.Variable(1.0), []

    def loss_fn(rows):
        seen.append(rows.numpy().tolist())
        return rows * variable

    Updater([variable], plain(Mean()), 3).fit(loss_fn, tf.range(6.0), tf.ones(6), tf.range(6) // 2)
    assert seen == [[0, 1], [2, 3], [4, 5]]


@given(st.integers(1, 40), st.integers(1, 7), st.integers(0, 4), st.integers(0, 3), st.integers(0, 2**31))
def test_the_minibatches_of_an_epoch_are_a_partition(rows, count, blocks, epoch, seed):
    parts = [minibatch_rows(rows, count, epoch * count + index, rng.as_seed(seed), blocks) for index in range(count)]
    assert sorted(np.concatenate([chosen[real] for chosen, real in parts])) == list(range(rows))


def test_each_epoch_has_a_new_shuffle_with_an_equal_share_of_each_task():
    variable, seen = tf.Variable(1.0), []

    def loss_fn(rows):
        seen.append(frozenset(rows.numpy()))
        return rows * variable

    Updater([variable], plain(), 2).fit(
        loss_fn, tf.range(64.0), tf.ones(64), tf.range(64) // 32, epochs=3, minibatches=4
    )
    assert len(set(seen)) == 12 and all(sum(row < 32 for row in part) == 8 for part in seen)


def test_a_few_more_minibatches_than_rows_count_each_row_once_and_many_more_are_refused():
    with pytest.raises(UsageError, match="1,000 `minibatches` are more than the 3 rows"):
        gradient_of(np.eye(3), [1, 1, 1], minibatches=1000)
    step, stats = gradient_of(np.eye(3), [1, 1, 1], minibatches=4)
    assert_close(step, [1, 1, 1])
    assert stats["samples"] == 1


def test_the_gradient_is_clipped_and_its_norm_reported_before_that():
    step, stats = gradient_of([[3, 4]], [1], rule=plain(max_grad_norm=1.0))
    assert_close([*step, stats["grad_norm"]], [0.6, 0.8, 5])


def test_pcgrad_works_on_shared_weights_only_and_conflicts_are_reported():
    arguments = [[1, 0], [-1, 1]], [1, 1], [0, 1], plain(PCGrad()), 2
    step, stats = gradient_of(*arguments)
    assert_close([*step, stats["conflict"]], [0.25, 0.75, 1])
    assert_close(gradient_of(*arguments, name="per_task_head")[0], [0, 0.5])


@pytest.mark.slow
def test_a_users_combiner_keeps_its_state_when_compiled():
    class Alternating(GradientCombiner):
        def initial_state(self, tasks):
            return tf.one_hot(0, tasks)

        def combine(self, gradients, losses, present, state, seed):
            return Combination(tf.tensordot(state, gradients, 1), state, tf.roll(state, 1, 0))

    variable = tf.Variable([0.0, 0.0])
    updater = Updater([variable], plain(Alternating()), tasks=2)
    fit = compilation.Compiled(
        lambda: updater.fit(lambda x: x @ variable[:, None], tf.eye(2), tf.ones([2, 1]), tf.range(2))
    )
    assert_close([fit()["task_weight"] for _ in range(3)], [[1, 0], [0, 1], [1, 0]])
    assert_close(variable, [-2, -1])
    assert_close(updater.variables[0], [0, 1])


@pytest.mark.parametrize("combiner", [None, GradNorm()], ids=["plain", "gradnorm"])
@pytest.mark.parametrize(("value", "weight"), [(1.0, 0.0), (np.nan, 1.0)], ids=["no_samples", "nan"])
def test_a_step_without_samples_or_without_a_finite_gradient_changes_nothing(combiner, value, weight):
    variable = tf.Variable([1.0])
    updater = Updater([variable], UpdateRule(optimizers.Adam(0.1, weight_decay=0.1), combiner=combiner), 2)
    updater.fit(lambda x: x * variable, tf.constant([1.0, 2.0]), tf.ones(2), tf.range(2))
    before = values([variable, *updater.variables])
    updater.fit(lambda x: x * variable, tf.constant([1.0, value]), tf.fill([2], weight), tf.range(2))
    assert_same([variable, *updater.variables], before)


def excluding_biases():
    optimizer = optimizers.AdamW(0.1, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


OPTIMIZERS = {
    "weight_decay": lambda: optimizers.AdamW(0.1, weight_decay=0.5),
    "excluded_from_decay": excluding_biases,
    "schedule": lambda: optimizers.SGD(optimizers.schedules.ExponentialDecay(0.1, 1, 0.5), momentum=0.9),
    "clipnorm": lambda: optimizers.RMSprop(0.1, clipnorm=0.01),
    "accumulation": lambda: optimizers.SGD(0.1, gradient_accumulation_steps=2),
    "lamb": lambda: optimizers.Lamb(0.1),
    "adafactor": lambda: optimizers.Adafactor(0.1),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "constraint"), [*((name, None) for name in OPTIMIZERS), ("schedule", "non_neg")])
def test_compiled_steps_equal_those_of_the_keras_optimizer_itself(name, constraint):
    def new_layer():
        layer = keras.layers.Dense(2, kernel_constraint=constraint)
        layer.build([None, 2])
        layer.set_weights([np.float32([[0.1, 2], [3, 0.1]]), np.float32([1, -1])])
        return layer

    inputs, mine, theirs, optimizer = tf.constant([[1.0, 2], [0, 1]]), new_layer(), new_layer(), OPTIMIZERS[name]()
    updater = Updater(mine.trainable_variables, UpdateRule(OPTIMIZERS[name](), None))
    compilation.Compiled(lambda: updater.fit(lambda x: tf.square(mine(x)), inputs, tf.ones([2, 2]), epochs=4))()
    for _ in range(4):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(theirs(inputs)))
        optimizer.apply(tape.gradient(loss, theirs.trainable_variables), theirs.trainable_variables)
    assert_same(mine.variables, values(theirs.variables), 1e-4)


@pytest.mark.parametrize("name", ["Muon", "Lamb", "Adafactor", "Ftrl", "Adam"])
def test_any_optimizer_trains_plain_variables_and_a_checkpoint_of_the_updater_resumes_it(name, tmp_path):
    def learner():
        variable = tf.Variable([[1.0, 2], [3, 4]], name="model/kernel")
        updater = Updater([variable], UpdateRule(getattr(optimizers, name)(0.1)))
        return tf.train.Checkpoint(variable=variable, updater=updater)

    def step(each):
        each.updater.fit(lambda x: tf.square(x @ each.variable), tf.eye(2), tf.ones([2, 2]), epochs=2)

    first, second = learner(), learner()
    step(first)
    assert np.abs(first.variable).sum() < 10
    second.read(first.write(tmp_path / "learner")).assert_consumed()
    step(first)
    step(second)
    assert_same([first.variable, *first.updater.variables], values([second.variable, *second.updater.variables]), 0)


def test_the_learning_rate_falls_in_a_line_to_zero():
    variable, clock, steps = tf.Variable([0.0]), tf.Variable(0, dtype=tf.int64), []
    updater = Updater([variable], plain(decay_steps=4), clock=clock)
    for _ in range(6):
        variable.assign([0.0])
        updater.fit(lambda x: -x * variable, tf.ones(1), tf.ones(1))
        steps.append(variable[0])
        clock.assign_add(1)
    assert_close(steps, [1, 0.75, 0.5, 0.25, 0, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: UpdateRule("adam"), "Keras optimizer"),
        (lambda: UpdateRule(optimizers.SGD(-1.0)), "learning_rate"),
        (lambda: UpdateRule(max_grad_norm=0), "max_grad_norm"),
        (lambda: UpdateRule(combiner=PCGrad), "GradientCombiner"),
        (lambda: UpdateRule(OPTIMIZERS["schedule"](), decay_steps=5), "not both"),
        (lambda: Updater([tf.Variable(0.0)], plain(decay_steps=5)), "clock"),
        (lambda: gradient_of([[1]], [1], tasks=2), "needs `task_ids`"),
        (lambda: gradient_of([[1]], [[1]]), "shaped like its weights"),
        (lambda: TrustRegion(backtrack_factor=2), "backtrack_factor"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_a_trust_region_step_is_the_natural_gradient_on_the_limit():
    variable, fisher, gradient = tf.Variable([0.0, 0.0]), np.float32([4, 0.25]), np.float32([1, -1])
    stats = TrustRegion(0.01, iterations=2, damping=0.0, backtrack_factor=0.9999).step(
        [variable], lambda: (tf.reduce_sum(gradient * variable), 0.5 * tf.reduce_sum(fisher * variable**2))
    )
    direction = -gradient / fisher
    assert_close(variable, direction * np.sqrt(0.02 / (fisher @ direction**2)), 1e-3)
    assert stats["accepted"] == 1 and 0.0099 < stats["kl"] <= 0.01


def test_the_line_search_shortens_a_step_that_breaks_the_limit():
    variable = tf.Variable(0.0)
    stats = TrustRegion(0.5, damping=0.0, backtrack_factor=0.5).step(
        [variable], lambda: (-variable, 0.5 * variable**2 + 20 * variable**6)
    )
    assert_close(variable, 0.5, 1e-3)
    assert stats["kl"] <= 0.5


def test_an_optimizer_that_wraps_another_is_refused():
    with pytest.raises(UsageError, match="LossScaleOptimizer has no learning rate of its own"):
        UpdateRule(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()))
