"""A run starts from what fits of another's weights, matched by name."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.agents.algorithms import assert_same, changed, values
from tests.agents.by_hand import choice, frames
from tests.reference import assert_close
from tests.training import tiny
from tf_marl import UsageError, networks, serving, training
from tf_marl.cli import main
from tf_marl.networks import Architecture, Memory, Mlp, TeamNetworks
from tf_marl.networks.transfer import take_networks
from tf_marl.policies.introspection import nested_policies
from tf_marl.teams import Group, Team

pytestmark = pytest.mark.usefixtures("eager")

SMALL = """
train.env = 'tests.training.tiny:Noise'
train.num_envs = 2
train.rollout_steps = 5
train.steps = 8
train.mode = 'eager'
Mlp.hidden = (4,)
"""


def built(architecture, agents="ab", tasks="xyz", seed=0, keys="p"):
    group = Group(tuple(agents), {key: tf.TensorSpec([2]) for key in keys}, choice(3))
    made = TeamNetworks(Team({"crew": group}, tasks=tuple(tasks)), architecture, 3, seed=seed)
    generator = np.random.default_rng(seed)
    for variable in made.variables:
        variable.assign_add(generator.uniform(0, 0.3, variable.shape).astype(np.float32))
    return made


def output(made, agent, task):
    team = made.team
    step = frames(team.time_step_spec(), [1, 2], p=0.7, task_id=team.tasks.index(task))
    return made(made.inputs(step.step_type, step.observation))["crew"][0, 1, team.agents.index(agent)]


MLP = Mlp([3, 9], layer_norm=True)
MODELS = [MLP, networks.MultiHead(MLP), networks.Film(MLP), networks.TaskEmbedding(MLP, 2)]
MODELS += [networks.SoftModularization(MLP, width=4), networks.Care(MLP, 2, 4)]


@pytest.mark.slow
@pytest.mark.parametrize("tasks", ["zxy", "ywzx"])
@pytest.mark.parametrize("model", MODELS, ids=lambda x: type(x).__name__)
def test_tasks_may_be_added_or_reordered(model, tasks):
    parent, child = built(Architecture(model)), built(Architecture(model), tasks=tasks, seed=1)
    assert all(take_networks(child, parent).values())
    for task in "xyz":
        assert_close(output(child, "b", task), output(parent, "b", task), 1e-4)


def test_a_layer_with_another_activation_is_not_taken():
    assert not any(take_networks(built(Architecture(Mlp([3], "tanh"))), built(Architecture(Mlp([3])))).values())


@pytest.mark.parametrize("memory", [None, Memory(size=2)], ids=["plain", "recurrent"])
@pytest.mark.parametrize(("before", "after"), [(False, False), (True, True), (True, False)])
def test_agents_and_observations_may_be_added_and_shared_weights_split(before, after, memory):
    parent = built(Architecture(Mlp([5]), memory, share_weights=before))
    child = built(Architecture(Mlp([5]), memory, share_weights=after), agents="bca", seed=1, keys="op")
    assert all(take_networks(child, parent).values())
    for agent in "ab":
        assert_close(output(child, agent, "y"), output(parent, agent, "y"), 1e-4)


def test_layers_are_taken_up_to_the_first_that_does_not_fit():
    taken = take_networks(built(Architecture(Mlp([5, 7, 4]))), built(Architecture(Mlp([5, 6, 4]))))
    assert list(taken.values()) == [True, False, False, False, True]  # The last is the normaliser.


def train(root, config, *words):
    return main(["train", config, "--root_dir", str(root), "--gin_param", SMALL, *words])


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    root = tmp_path_factory.mktemp("parent")
    assert not train(root, "ppo")
    return root


@pytest.mark.slow
def test_a_run_records_its_parent_says_what_it_took_and_resumes_without_it(parent, tmp_path, capsys):
    shutil.copytree(parent, gone := tmp_path / "parent")
    frozen = "--gin_param", "Adam.learning_rate = 0.0"
    assert not train(tmp_path / "run", "happo", "--init_from", str(gone), "--seed", "5", *frozen)
    assert "policy, critic. Afresh: the optimizers." in capsys.readouterr().out
    mine, theirs = (training.load_policy(x).trainable_variables for x in (tmp_path / "run", parent))
    assert_same(mine, values(theirs))
    shutil.rmtree(gone)
    assert not train(tmp_path / "run", "happo", "--steps", "16", "--seed", "5", *frozen)
    assert f"train.init_from = {str(gone)!r}" in (tmp_path / "run/config.gin").read_text()


@pytest.mark.long
def test_the_policy_waits_for_a_fresh_critic_also_after_a_resume(parent, tmp_path, capsys, monkeypatch):
    words = "--init_from", str(parent), "--gin_param", "critic/Mlp.hidden = (3,)\ntrain.critic_steps = 16"
    moved, theirs = [], training.load_policy(parent).trainable_variables[0]
    for code in 143, 143, 0:  # One iteration of 8 steps each time.
        with monkeypatch.context() as patch:
            if code:
                tiny.interrupt(patch, 1)
            assert train(tmp_path / "run", "ppo", *words, "--steps", "24") == code
        moved.append(bool(np.any(training.load_policy(tmp_path / "run").trainable_variables[0] != theirs)))
    assert moved == [False, False, True] and "Afresh: critic" in capsys.readouterr().out


@pytest.mark.slow
def test_targets_start_as_copies_of_what_was_taken_and_no_random_actions_are_held(parent, tmp_path):
    with training.configured("td3", bindings=[SMALL, "ReplayBuffer.capacity = 99", "train.critic_steps = 0"]):
        agent = training.train(tmp_path, init_from=parent, seed=3, initial_steps=0, updates_per_step=1e-6)
    assert [float(x.first_share) for x in nested_policies(agent.collect_policy) if hasattr(x, "first_share")] == [0]
    assert_same(agent.target_actors.weights[0], values(agent.actors.networks.weights[0]))
    assert_close(agent.actors.trainable_variables[0], training.load_policy(parent).trainable_variables[0])


def test_a_parent_of_which_nothing_fits_is_refused(parent, tmp_path):
    with training.configured("ppo", bindings=[SMALL]), pytest.raises(UsageError, match="Nothing of the policy"):
        training.train(tmp_path / "run", env="CartPole-v1", init_from=parent)
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_the_best_policy_may_be_chosen_by_sampled_play(tmp_path):
    def scores(sample):
        settings = (
            f"PeriodicEvaluation.every_steps = 8\nPeriodicEvaluation.episodes = 2\nPeriodicEvaluation.sample = {sample}"
        )
        assert not train(tmp_path / str(sample), "ppo", "--gin_param", settings)
        return tiny.rows(tmp_path / str(sample))[-1]

    greedy, sampled = scores(False), scores(True)
    assert greedy["loss"] == sampled["loss"] and greedy["eval_return_team_sum"] != sampled["eval_return_team_sum"]
    assert [serving.provenance(tmp_path / x / "best_policy")["act"] for x in ("False", "True")] == ["greedy", "sample"]


@pytest.mark.slow
def test_sac_keeps_its_critic_and_each_tasks_temperature_when_a_task_joins(tmp_path):
    def trained(name, tasks, **arguments):
        with training.configured("sac", bindings=[SMALL, "ReplayBuffer.capacity = 99", "train.updates_per_step = 0.2"]):
            return training.train(tmp_path / name, env=dict.fromkeys(tasks, tiny.Noise), **arguments)

    parent = trained("parent", "ab", initial_steps=1)
    child = trained("child", "bca", init_from=tmp_path / "parent", initial_steps=0, updates_per_step=1e-6)
    assert parent.train_step_counter > child.train_step_counter == 0
    assert_close(tf.gather(child.log_temperature, [2, 0]), parent.log_temperature, 0)
    assert_close(tf.gather(child.windows.reward_moments.mean, [2, 0]), parent.windows.reward_moments.mean, 0)


def test_agents_are_matched_as_a_log_spells_them():
    theirs, ours = (
        built(Architecture(Mlp((4,))), ["P_1", "P_2"]),
        built(Architecture(Mlp((4,))), ["P-2", "P-1"], seed=1),
    )
    take_networks(ours, theirs)
    assert_close(output(ours, "P-2", "x"), output(theirs, "P_2", "x"))


def test_what_makes_a_policy_unlike_its_parent_is_warned_of(parent, tmp_path, warnings):
    with (
        training.configured("ppo", bindings=[SMALL, "Mlp.hidden = (4, 3)", "Noise.agents = ('solo', 'other')"]),
        pytest.raises(UsageError, match=r"only after `train\.critic_steps`, which is 20,000"),
    ):
        training.train(tmp_path, init_from=parent)
    (unlike,) = warnings()
    assert "layer_1" in unlike and "it had no 'other'" in unlike and not list(tmp_path.iterdir())


@pytest.mark.long
def test_sac_holds_its_policy_and_temperature_while_its_batch_normalised_critic_adapts(tmp_path):
    class Stop(training.Callback):
        def on_iteration_end(self, run):
            run.stop()

    with training.configured("sac", bindings=[SMALL, "ReplayBuffer.capacity = 99", "train.initial_steps = 1"]):
        parent = training.train(tmp_path / "parent", updates_per_step=0.3)
        child = training.train(
            tmp_path / "child", init_from=tmp_path / "parent", updates_per_step=0.3, steps=100, callbacks=[Stop()]
        )
    assert child.train_step_counter > 0 and any(changed(child.critic.variables, values(parent.critic.variables)))
    assert_same([child.log_temperature], values([parent.log_temperature]))
    assert_same(child.policy.trainable_variables, values(parent.policy.trainable_variables))


@pytest.mark.parametrize(("extra", "fits"), [(2, True), (3, False)])
def test_a_critic_whose_action_inputs_change_does_not_count_as_taken(extra, fits):
    team = Team({"crew": Group(("a",), tf.TensorSpec([2]), choice(3))})
    ours, theirs = (TeamNetworks(team, Architecture(Mlp([4])), 1, view="state", extra=x) for x in (extra, 2))
    assert all(take_networks(ours, theirs).values()) == fits
