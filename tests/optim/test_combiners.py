import functools

import gin
import numpy as np
import pytest
import tensorflow as tf
import tree
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from tests.reference import assert_close, cases
from tf_marl import UsageError, rng
from tf_marl.optim import IMTLG, MGDA, CAGrad, GradNorm, Mean, NashMTL, PCGrad

COMBINERS = [Mean, PCGrad, GradNorm, CAGrad, MGDA, IMTLG, NashMTL]
AWKWARD = {
    "all zero": [[0, 0], [0, 0], [0, 0]],
    "parallel": [[1, 2], [1, 2], [3, 6]],
    "opposed": [[1, 2], [-1, -2], [0, 0]],
    "opposed beside a tiny one": [[1, 2], [-3, -6], [1e-9, 0]],
    "surrounding zero": [[1, 0], [-1, 1], [-1, -1]],
    "in one plane": [[1, 0], [0, 1], [1, 1]],
    "hugely unequal": [[1e25, 0], [-1e-25, 1e-25], [-1, 1]],
    "all tiny": [[1e-30, 0], [-1e-30, 1e-30], [0, 1e-30]],
}


def combine(combiner, gradients, losses=None, present=None, state=None, seed=0, function=None):
    tasks = len(gradients)
    return (function or combiner.combine)(
        tf.constant(np.float32(gradients)),
        tf.constant(np.float32(np.ones(tasks) if losses is None else losses)),
        tf.constant(np.ones(tasks, bool) if present is None else np.array(present, bool)),
        combiner.initial_state(tasks) if state is None else state,
        rng.as_seed(seed),
    )


@functools.cache
def compiled(kind):
    """`combine` with default settings under XLA, which compiles once for each shape."""
    combiner = kind()
    return functools.partial(
        combine, combiner, function=tf.function(combiner.combine, autograph=False, jit_compile=True)
    )


def random_gradients(seed, tasks, parameters):
    random = np.random.default_rng(seed)
    rows = random.normal(size=[tasks, parameters]) + random.uniform(0, 2) * random.normal(size=parameters)
    return np.float32(rows * 10 ** random.uniform(-1, 1, [tasks, 1])).astype(float)


@cases("gradients", where=lambda case: case["params"]["kind"] in ("mean", "mgda", "imtl_g", "cagrad"))
def test_combiners_match_the_reference(case):
    kind, c = case["params"]["kind"], case["params"].get("c", 0)
    combiner = {"mean": Mean(), "mgda": MGDA(), "imtl_g": IMTLG(), "cagrad": CAGrad(c)}[kind]
    got = combine(combiner, case["inputs"]["gradients"])
    assert_close(got.gradient, case["expected"]["combined"], 1e-3 if kind == "cagrad" else 1e-5)
    if "weights" in case["expected"]:
        assert_close(got.weights, case["expected"]["weights"])


@cases("gradients", "pcgrad")
def test_pcgrad_matches_the_reference_in_the_same_order(case):
    class InOrder(PCGrad):
        def _order(self, tasks, seed):
            return tf.constant(case["params"]["projection_order"], tf.int32)

    gradients = case["inputs"]["gradients"]
    assert_close(combine(InOrder("sum"), gradients).gradient, case["expected"]["combined_sum"])
    assert_close(combine(InOrder(), gradients).gradient, np.divide(case["expected"]["combined_sum"], len(gradients)))


def test_pcgrad_keeps_the_scale_of_a_plain_update_unless_asked_for_the_sum():
    assert_close(combine(PCGrad(), [[1, 0], [-1, 1]]).gradient, [0.25, 0.75])
    gin.parse_config("PCGrad.reduction = 'sum'")
    assert_close(combine(PCGrad(), [[1, 0], [-1, 1]]).gradient, [0.5, 1.5])


@pytest.mark.slow
def test_pcgrad_takes_its_order_from_the_seed():
    results = [tuple(compiled(PCGrad)([[1, 0], [-1, 2], [-2, -1]], seed=k % 50).gradient.numpy()) for k in range(100)]
    assert results[:50] == results[50:]
    assert len(set(results)) == 4  # The order matters to two of the tasks.


@pytest.mark.parametrize("kind", COMBINERS)
class TestEveryCombiner:
    @pytest.mark.slow
    def test_awkward_gradients_give_a_finite_and_bounded_result(self, kind):
        for name, gradients in AWKWARD.items():
            got = compiled(kind)(gradients)
            assert all(np.isfinite(leaf).all() for leaf in tree.flatten(got)), name
            assert np.abs(got.gradient).max() <= 2 * np.abs(gradients).max(), name

    @pytest.mark.slow
    def test_an_absent_task_changes_nothing_under_xla(self, kind):
        got = compiled(kind)([[1, 0], [0, 0], [-1, 3]], losses=[1, np.nan, 2], present=[1, 0, 1])
        want = combine(kind(), [[1, 0], [-1, 3]], losses=[1, 2])
        assert_close(got.gradient, want.gradient)
        assert_close(got.weights, np.insert(want.weights, 1, 0))
        for after, before, alone in zip(
            *map(tree.flatten, (got.state, kind().initial_state(3), want.state)), strict=True
        ):
            assert_close(np.float32(after), np.insert(np.float32(alone), 1, before[1]))

    def test_no_task_gives_no_gradient(self, kind):
        got = compiled(kind)(np.zeros([3, 2]), present=[0, 0, 0])
        assert not np.any(got.gradient) and not np.any(got.weights)
        tree.map_structure(np.testing.assert_array_equal, got.state, kind().initial_state(3))

    def test_one_task_keeps_its_gradient(self, kind):
        assert_close(combine(kind(), [[3, -4]]).gradient, np.multiply([3, -4], 1.4 if kind is CAGrad else 1))

    def test_a_zero_gradient_does_not_stall_the_others(self, kind):
        assert np.all(compiled(kind)([[1, 0], [0, 0], [0, 1]]).gradient > 0.33)

    def test_a_nan_is_passed_on_for_the_updater_to_see(self, kind):
        assert np.isnan(compiled(kind)([[1, 0], [np.nan, 0], [0, 1]]).gradient).any()

    def test_the_graph_does_not_grow_with_the_tasks(self, kind):
        def size(tasks):
            traced = tf.function(kind().combine, autograph=False).get_concrete_function
            graph = combine(kind(), np.ones([tasks, 2]), function=traced).graph.as_graph_def()
            nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
            return sum(node.op not in ("Const", "Fill") for node in nodes)

        assert size(50) == size(3)


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [5, 80])
@given(seed=st.integers(0, 10**6))
def test_mgda_finds_the_shortest_combination_of_fifty_tasks(parameters, seed):
    gradients = random_gradients(seed, 50, parameters)
    exact, _ = optimize.nnls(np.vstack([gradients.T, np.ones(50)]), np.eye(parameters + 1)[-1])
    assert_close(compiled(MGDA)(gradients).gradient, exact @ gradients / exact.sum(), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [5, 80])
@given(seed=st.integers(0, 10**6))
def test_cagrad_closes_the_duality_gap_for_fifty_tasks(parameters, seed):
    gradients = random_gradients(seed, 50, parameters)
    mean, got = gradients.mean(0), compiled(CAGrad)(gradients)
    radius, extra = 0.4 * np.linalg.norm(mean), got.weights.numpy() - np.float32(1 / 50)
    worst = extra @ gradients / extra.sum()
    assert extra.min() >= 0
    assert np.linalg.norm(got.gradient - mean) <= 1.001 * radius
    assert_close(np.min(gradients @ got.gradient.numpy()), worst @ mean + radius * np.linalg.norm(worst), 2e-3)


def test_nash_mtl_weighs_gradients_at_right_angles_by_the_inverse_of_their_lengths():
    assert_close(combine(NashMTL(), [[1, 0, 0], [0, 2, 0], [0, 0, 4]]).weights, np.array([4, 2, 1]) / 7)


@pytest.mark.slow
@given(seed=st.integers(0, 10**6))
def test_nash_mtl_gives_each_of_fifty_tasks_the_same_weighted_gain(seed):
    gradients = random_gradients(seed, 50, 80)
    got = compiled(NashMTL)(gradients)
    gains = got.weights.numpy() * (gradients @ got.gradient.numpy())
    assert_close(gains / gains.mean(), np.ones(50), 1e-3)
    assert gains.min() > 0


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [4096, 4097, 8192, 10_000])
def test_every_entry_of_a_long_gradient_counts_once(parameters):
    one, other = gradients = random_gradients(0, 2, parameters)
    gradients[0, [0, 4095, -1]] = 100 * np.abs(gradients).max()
    gradients[1] *= np.linalg.norm(one) / np.linalg.norm(other) * 0.8
    share = (other - one) @ other / np.sum((other - one) ** 2)
    assert_close(compiled(MGDA)(gradients).weights, [share, 1 - share], 1e-6)


def test_imtl_goes_downhill_where_weights_that_sum_to_one_would_not():
    gradients = np.array([[10, 0, 0], [0, 10, 0], [1, 1, 0.5]])
    reach = gradients @ combine(IMTLG(), gradients).gradient.numpy() / np.linalg.norm(gradients, axis=1)
    assert_close(reach, reach[0])
    assert reach[0] > 0


@cases("gradients", "gradnorm_step")
def test_gradnorm_moves_towards_the_reference_targets_and_takes_the_mean_for_the_sum(case):
    inputs, expected = case["inputs"], case["expected"]
    before, tasks = np.float32(inputs["weights"]), len(inputs["weights"])
    state = {"weights": before, "initial_losses": np.float32(inputs["initial_losses"]), "seen": np.ones(tasks, bool)}
    got = combine(GradNorm(case["params"]["alpha"], 0.1), inputs["gradients"], inputs["losses"], state=state)
    assert_close(got.gradient * before.sum(), expected["combined"])
    gaps = np.log(np.divide(expected["target_norms"], expected["weighted_norms"]))
    assert np.all(np.sign(gaps) == -np.sign(expected["grad_weights"]))
    moved = before * np.exp(0.1 * gaps.clip(-1, 1))
    assert_close(got.state["weights"], tasks * moved / moved.sum())


def run_gradnorm(gradients, losses):
    state = None
    for step in losses:
        got = compiled(GradNorm)(gradients, step, state=state)
        state = got.state
        assert np.min(got.weights) > 5e-5
        assert_close([np.sum(got.weights), np.sum(state["weights"])], 3)
    return got


def test_gradnorm_evens_out_scales_of_one_and_a_thousand():
    got = run_gradnorm([[1, 0], [0, 1000], [1, 0]], [[1, 1000, 1]] * 400)
    assert_close(got.weights * [1, 1000, 1], 1.5, 0.01)


def test_gradnorm_keeps_the_first_losses_unlike_mtrl_and_favours_the_task_that_lags():
    got = run_gradnorm([[1, 0], [0, 1], [1, 0]], [[2, 4, 8]] + [[1, 4, 4]] * 300)
    assert_close(got.state["initial_losses"], [2, 4, 8])
    assert_close(got.weights[1] / got.weights[0], 2**1.5, 0.01)


def test_gradnorm_only_evens_out_lengths_when_losses_are_zero_or_change_sign():
    noisy = np.random.default_rng(0).normal(size=[300, 3])
    got = run_gradnorm([[1, 0], [0, 2], [2, 0]], [[1e-12, 0, -1], *noisy])
    assert_close(got.weights, [1.5, 0.75, 0.75], 0.01)


def test_gradnorm_keeps_a_floor_under_a_weight_and_gives_nothing_to_a_zero_gradient():
    assert_close(run_gradnorm([[1, 0], [0, 1e12], [0, 0]], [[1, 1, 1]] * 300).weights, [2, 1e-4, 1], 1e-4)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [(PCGrad, "reduction", "max"), (CAGrad, "c", -1), (GradNorm, "alpha", -1), (GradNorm, "learning_rate", "fast")],
)
def test_a_bad_setting_is_named(kind, name, value):
    with pytest.raises(UsageError, match=name):
        kind(**{name: value})
