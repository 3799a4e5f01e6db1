import numpy as np
import pytest
import tensorflow as tf
import tree
from ai_edge_litert.interpreter import Interpreter
from scipy import stats

from tests.serving.cases import MIXED, actor, discrete, inputs, simple_team, time_step
from tf_marl import compilation
from tf_marl.distributions import ActionValues, Deterministic, Squashed
from tf_marl.distributions.families import tfp
from tf_marl.networks import Memory
from tf_marl.policies import ActorPolicy, Policy, RandomPolicy
from tf_marl.serving import export, load
from tf_marl.specs import BoundedTensorSpec
from tf_marl.teams import Group, Team
from tf_marl.trajectories import PolicyStep

SEED = np.int32([3, 4])
PUSH = Team({"crew": Group(("a",), tf.TensorSpec([3]), BoundedTensorSpec([1], tf.float32, 10, 14))})


def served(path):
    def as_numpy(function):
        return lambda **given: {name: value.numpy() for name, value in function(**given).items()}

    return {name: as_numpy(function) for name, function in tf.saved_model.load(str(path)).signatures.items()}


def exported(policy, path, **options):
    export(policy, path, **options)
    return served(path)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    policy, path = actor(MIXED, memory=Memory(size=2)), tmp_path_factory.mktemp("mixed")
    step = time_step(MIXED, 50)
    scouts = step.observation["groups"]["scouts"]
    scouts["action_mask"] |= [True, False, False, False, False]
    given = inputs(MIXED, step) | {f"{x}__state": np.zeros([50, 2], "f") for x in ("Scout_1", "scout_2", "arm")}
    with compilation.mode("eager"):
        live = policy.distribution(step, policy.get_initial_state(50))
    return exported(policy, path), given, live, path, step


@pytest.mark.slow
def test_the_distribution_signature_gives_the_live_probabilities_means_and_scales(mixed):
    signatures, given, live, *_ = mixed
    got = signatures["distribution"](**given)
    np.testing.assert_allclose(got["scout_2__probabilities"], live.action["scouts"].probs_parameter()[:, 1], atol=1e-6)
    assert not got["scout_2__probabilities"][~given["scout_2__action_mask"]].any()
    grip = live.action["arms"]["grip"].probs_parameter().numpy()[:, 0]
    np.testing.assert_allclose(got["arm__probabilities__grip"], np.c_[grip[:, 0, :2], grip[:, 1]], atol=1e-6)
    np.testing.assert_allclose(got["arm__mean__push"], live.action["arms"]["push"].loc[:, 0], atol=1e-6)
    np.testing.assert_allclose(got["arm__scale__push"], live.action["arms"]["push"].scale[:, 0], atol=1e-6)
    np.testing.assert_allclose(got["arm__state"], live.state["arms"][:, 0], atol=1e-6)


@pytest.mark.slow
def test_a_sample_comes_with_its_log_probability_which_at_a_bound_is_that_of_the_tail(mixed):
    signatures, given, *_ = mixed
    odds, drawn = signatures["distribution"](**given), signatures["sample_with_log_probability"](**given, seed=SEED)
    for name, value in signatures["sample"](**given, seed=SEED).items():
        np.testing.assert_array_equal(drawn[name], value)
    chosen = odds["Scout_1__probabilities"][np.arange(50), drawn["Scout_1__action"] + 1]
    np.testing.assert_allclose(drawn["Scout_1__log_probability"], np.log(chosen), atol=1e-5)
    push, normal = drawn["arm__action__push"], stats.norm(odds["arm__mean__push"], odds["arm__scale__push"])
    assert 0 < np.mean(np.abs(push) > 0.1999) < 1
    pushes = np.select([push > 0.1999, push < -0.1999], [normal.logsf(push), normal.logcdf(push)], normal.logpdf(push))
    grips = np.take_along_axis(odds["arm__probabilities__grip"], drawn["arm__action__grip"] + [0, 2], axis=1)
    np.testing.assert_allclose(drawn["arm__log_probability"], pushes.sum(1) + np.log(grips).sum(1), atol=1e-4)


@pytest.mark.slow
def test_a_loaded_policy_has_the_distribution_and_the_signatures(mixed, eager):
    signatures, _, live, path, step = mixed
    loaded = load(path).wrapped_policy
    assert set(loaded.signatures) == set(signatures)
    got = loaded.distribution(step, loaded.get_initial_state(50))
    for ours, theirs in zip(tree.flatten(got.action), tree.flatten(live.action), strict=True):
        np.testing.assert_allclose(ours.log_prob(theirs.mode()), theirs.log_prob(theirs.mode()), atol=1e-4)


@pytest.mark.slow
def test_a_q_learner_gives_its_values_and_is_sure_of_the_best_that_is_allowed(tmp_path):
    team = Team({"crew": Group(("a",), tf.TensorSpec([3]), discrete(3), masked=True)})
    signatures = exported(actor(team, ActionValues()), tmp_path)
    given = {"a__observation": np.ones([3, 3], "f"), "a__action_mask": ~np.eye(3, dtype=bool)}
    got = signatures["distribution"](**given)
    best = np.where(given["a__action_mask"], got["a__q_values"], -np.inf).argmax(1)
    np.testing.assert_array_equal(got["a__probabilities"], np.eye(3)[best])
    assert signatures["sample_with_log_probability"](**given, seed=SEED)["a__log_probability"].tolist() == [0] * 3


@pytest.mark.slow
@pytest.mark.parametrize("head", [Squashed(), Deterministic(0.1)], ids=["squashed", "deterministic"])
def test_a_continuous_density_is_in_the_environments_units(head, tmp_path):
    signatures = exported(actor(PUSH, head), tmp_path)
    given = {"a__observation": np.zeros([4000, 3], "f")}
    greedy, odds = signatures["serving_default"](**given), signatures["distribution"](**given)
    np.testing.assert_allclose(odds["a__mean"], greedy["a__action"], atol=1e-5)
    drawn = signatures["sample_with_log_probability"](**given, seed=SEED)
    order = drawn["a__action"][:, 0].argsort()[1000:3000]
    area = np.trapezoid(np.exp(drawn["a__log_probability"][order]), drawn["a__action"][order, 0])
    assert area == pytest.approx(0.5, abs=0.03)


class Own(Policy):
    """`describe` turns each agent's first number into its distribution."""

    def __init__(self, team, describe):
        super().__init__(team.time_step_spec(), team.action_spec())
        self.describe = describe

    def _distribution(self, time_step, policy_state):
        crew = time_step.observation["groups"]["crew"]
        return PolicyStep({"crew": self.describe(crew["observation"], tf.cast(crew["alive"], tf.float32)[..., None])})


@pytest.mark.slow
def test_a_policy_of_ones_own_is_described_if_it_can_be(tmp_path):
    choosing = Own(
        simple_team(), lambda seen, _: tfp().distributions.Categorical(tf.pad(seen, [[0, 0], [0, 0], [0, 1]]))
    )
    seen = np.log([[1, 2, 4]], dtype="f")
    got = exported(choosing, tmp_path)["distribution"](a__observation=seen, b__observation=seen)
    np.testing.assert_allclose(got["b__probabilities"], [[1 / 8, 2 / 8, 4 / 8, 1 / 8]], atol=1e-6)
    laplace = Own(PUSH, lambda seen, _: tfp().distributions.Laplace(seen[..., :1], 1.0))
    for policy in laplace, RandomPolicy(PUSH.time_step_spec(), PUSH.action_spec()):
        assert set(exported(policy, tmp_path)) == {"serving_default", "greedy", "sample"}


TRIO = Team({"crew": Group(("a", "b", "c"), tf.TensorSpec([1]), tf.TensorSpec([1]))})


@pytest.mark.slow
def test_a_policy_that_pools_over_the_living_is_told_who_they_are(tmp_path, eager):
    def mean_of_the_living(seen, alive):
        mean = tf.reduce_sum(seen * alive, 1, keepdims=True) / tf.reduce_sum(alive, 1, keepdims=True)
        return tfp().distributions.Deterministic(tf.tile(mean, [1, 3, 1]))

    policy = Own(TRIO, mean_of_the_living)
    given = {"a__observation": 2, "b__observation": 6, "c__observation": np.nan}
    given = {name: np.float32([[value]]) for name, value in given.items()}
    given |= {f"{agent}__alive": np.array([agent != "c"]) for agent in "abc"}
    export(policy, tmp_path / "team")
    export(load(tmp_path / "team"), tmp_path / "again")
    export(policy, tmp_path / "team.tflite")
    lite = Interpreter(str(tmp_path / "team.tflite")).get_signature_runner()
    for act in served(tmp_path / "team")["serving_default"], served(tmp_path / "again")["serving_default"], lite:
        assert act(**given)["a__action"].tolist() == [[4]]
        assert np.isnan(act(**given | {"c__alive": np.array([True])})["a__action"]).all()


@pytest.mark.slow
def test_a_policy_that_reads_only_each_agents_own_presence_keeps_its_inputs(tmp_path):
    class Subclass(ActorPolicy):
        pass

    own = Own(TRIO, lambda seen, alive: tfp().distributions.Deterministic(seen * alive))
    for policy in own, Subclass(TRIO.time_step_spec(), TRIO.action_spec()):
        export(policy, tmp_path)
        assert not load(tmp_path).wrapped_policy.takes_alive


@pytest.mark.slow
def test_names_keep_their_script_where_ascii_cannot_tell_them_apart(tmp_path, eager):
    team = simple_team("红方", "蓝方")
    policy, step = actor(team), time_step(team, 5)
    seen = step.observation["groups"]["crew"]["observation"].numpy()
    given, wanted = {"红方__observation": seen[:, 0], "蓝方__observation": seen[:, 1]}, policy._greedy(step, ()).action
    export(policy, tmp_path / "team.tflite")
    lite = Interpreter(str(tmp_path / "team.tflite")).get_signature_runner()
    for act in exported(policy, tmp_path / "team")["serving_default"], lite:
        np.testing.assert_array_equal(act(**given)["蓝方__action"], wanted["crew"][:, 1])
    np.testing.assert_array_equal(load(tmp_path / "team").action(step).action["crew"], wanted["crew"])
    alone = exported(policy, tmp_path / "one", agent="红方")["serving_default"]
    assert list(alone(红方__observation=seen[:, 0])) == ["红方__action"]
