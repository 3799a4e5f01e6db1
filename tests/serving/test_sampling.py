"""An export that samples by default."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tests.serving.cases import SUFFIXES, actor, discrete, runner, simple_team, time_step
from tf_marl import UsageError, environments, evaluation, rng
from tf_marl._runtime import portable
from tf_marl.networks import Mlp
from tf_marl.policies import GreedyPolicy, SamplingPolicy
from tf_marl.seats.mixture import Mixture
from tf_marl.serving import export, load
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team

ODDS = np.array([0.5, 0.3, 0.2])


def set_bias(policy, bias):
    """Makes a linear policy ignore what it sees."""
    kernel, own = policy.networks["crew"].variables[:2]
    kernel.assign(tf.zeros_like(kernel))
    own.assign(np.broadcast_to(np.float32(bias), own.shape))


def hands_and_pushes():
    action = {"hand": discrete(3), "push": BoundedTensorSpec([1], tf.float32, 10, 14)}
    policy = actor(Team({"crew": Group(("a",), tf.TensorSpec([1]), action, masked=True)}), model=Mlp([]))
    set_bias(policy, [*np.log(ODDS), 0])
    policy.networks["crew"].variables[2].assign([0])
    return policy


@pytest.fixture(scope="module", params=SUFFIXES)
def sampling_export(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("sampling") / f"policy{request.param}"
    tf.random.set_seed(7)  # A user's global seed must not end up in the export.
    try:
        export(SamplingPolicy(hands_and_pushes()), path)
    finally:
        tf.random.set_seed(None)
    return path


@pytest.mark.slow
def test_the_default_signature_draws_with_the_policys_probabilities_masks_and_bounds(sampling_export):
    act, mask = runner(sampling_export), np.repeat([[True, True, True], [False, True, True]], 10_000, axis=0)
    got = act(a__observation=np.zeros([20_000, 1], "f"), a__action_mask=mask)
    assert set(got) == {"a__action__hand", "a__action__push"}
    free, limited = (np.bincount(x, minlength=3) / 10_000 for x in np.split(got["a__action__hand"], 2))
    np.testing.assert_allclose([free, limited], [ODDS, [0, 0.6, 0.4]], atol=0.03)
    pushes = got["a__action__push"][:, 0]
    assert (limited[0], pushes.min(), pushes.max()) == (0, 10, 14)
    np.testing.assert_allclose(np.quantile(pushes, stats.norm.cdf([-1, 0, 1])), [11, 12, 13], atol=0.08)
    assert abs(np.corrcoef(pushes, got["a__action__hand"])[0, 1]) < 0.05


def test_successive_calls_draw_afresh(sampling_export):
    act, given = (
        runner(sampling_export),
        {"a__observation": np.zeros([1, 1], "f"), "a__action_mask": np.ones([1, 3], bool)},
    )
    hands = [act(**given)["a__action__hand"][0] for _ in range(600)]
    np.testing.assert_allclose(np.bincount(hands) / 600, ODDS, atol=0.12)


@pytest.mark.long
def test_each_process_draws_differently(sampling_export):
    start = {
        "": "import tensorflow as tf; model = tf.saved_model.load(path); act = model.signatures['serving_default']",
        ".tflite": "from ai_edge_litert.interpreter import Interpreter; act = Interpreter(path).get_signature_runner()",
        ".onnx": "import onnxruntime as o; act = lambda **x: o.InferenceSession(path).run(None, x)",
    }[sampling_export.suffix]
    call = "print(act(a__observation=np.zeros([9, 1], 'f'), a__action_mask=np.ones([9, 3], bool)))"
    command = [sys.executable, "-c", f"import sys, numpy as np; path = sys.argv[1]; {start}; {call}", sampling_export]
    first, second = (subprocess.run(command, check=True, capture_output=True).stdout for _ in range(2))
    assert first != second


@pytest.mark.slow
def test_the_action_mode_travels_with_the_policy(tmp_path, eager):
    team = simple_team()
    policy, step = actor(team), time_step(team, 50)
    loaded = export(SamplingPolicy(GreedyPolicy(policy)), tmp_path / "sampling")
    assert type(loaded) is SamplingPolicy
    np.testing.assert_equal(*(x.action(step, seed=3).action["crew"].numpy() for x in (loaded, policy)))
    np.testing.assert_equal(*(GreedyPolicy(x).action(step).action["crew"].numpy() for x in (loaded, policy)))
    first, again, unseeded = (
        load(tmp_path / "sampling", seed=x).action(step).action["crew"].numpy() for x in (1, 1, None)
    )
    assert (first == again).all() and (first != unseeded).any()
    assert (loaded.action(step).action["crew"].numpy() != unseeded).any()
    assert type(export(loaded, tmp_path / "greedy", act="greedy")) is GreedyPolicy
    with pytest.raises(UsageError, match="Did you mean 'sample'"):
        export(policy, tmp_path / "other", act="sampled")


def test_an_evaluation_names_a_sampling_policy_and_compares_it_with_the_greedy_one(eager):
    env = environments.MatrixGame()
    result = evaluation.evaluate(SamplingPolicy(actor(env.team)), env, 20, baselines=True)
    assert (result.actions, set(result.baselines)) == ("sampled", {"greedy", "random"})


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_mixture_draws_one_member_for_the_whole_team_and_episode(suffix, tmp_path):
    source = actor(simple_team(), model=Mlp([]))
    mixture = Mixture(source, 4)
    for member in range(3):
        set_bias(source, 50 * np.eye(4)[member])
        mixture.store(member)
    mixture.weights.assign([[*ODDS, 0]])
    export(mixture, tmp_path / f"policy{suffix}", act="sample")
    act, seen = runner(tmp_path / f"policy{suffix}"), {f"{x}__observation": np.zeros([5000, 3], "f") for x in "ab"}
    first = act(**seen, **{f"{x}__state": np.zeros([5000, 1], "f") for x in "ab"})
    second = act(**seen, **{f"{x}__state": first[f"{x}__state"] for x in "ab"})
    np.testing.assert_allclose(np.bincount(first["a__action"]) / 5000, ODDS, atol=0.04)
    for other in first["b__action"], second["a__action"], second["b__action"]:
        np.testing.assert_array_equal(other, first["a__action"])


def test_the_generator_of_litert_and_onnx_files_is_uniform_and_uncorrelated():
    with portable.tracing():
        draws = np.array([rng.uniform([20_000], seed) for seed in rng.split(tf.constant([0, 1]), 3)])
        assert set(rng.integers([200], tf.constant([-5, 2]), 3).numpy()) == {0, 1, 2}
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    pairs = np.histogram2d(draws[0, ::2], draws[0, 1::2], 10)[0]
    assert stats.chisquare(pairs.ravel()).pvalue > 0.01
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 0.03
