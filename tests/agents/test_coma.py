import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.algorithms import build
from tests.agents.awkward import Awkward, collect
from tests.agents.by_hand import ECHO, LAST, MID, choice, crew, echo_from, frames, linear, one_more
from tests.reference import assert_close, cases
from tf_marl.agents import TargetUpdate
from tf_marl.data_converter import AsTransition
from tf_marl.networks import Memory
from tf_marl.specs import BoundedTensorSpec

pytestmark = pytest.mark.usefixtures("eager")


def coma(team, critic, model=ECHO, **changes):
    settings = {"normalize": False, "normalize_observations": False, "entropy_coefficient": 0.0}
    return build("coma", team, model=model, critic_network={"model": critic}, **settings | changes)


def told(agents, actions, **changes):
    """An agent whose observation is its logits, and then its Q-values."""
    team = crew(agents, 2 * actions, choice(actions), masked=True, state=1)
    return coma(team, echo_from(agents * actions + 1 + actions), **changes)


@cases("coma", "policy")
def test_the_loss_and_its_gradient_match_epymarl_and_not_malibs_sign(case):
    given, expected = case["inputs"], case["expected"]
    batch, steps, agents, actions = np.shape(given["logits"])
    agent = told(agents, actions, entropy_coefficient=case["params"]["entropy_coef"])
    experience = frames(
        agent.training_data_spec,
        [batch, steps + 1],
        observation=one_more(np.concatenate([given["logits"], given["q_values"]], -1)),
        action_mask=one_more(given["available_actions"], 1),
        action__crew=one_more(given["actions"]),
        alive=one_more(given["mask"]),
    )
    seen = experience.observation["groups"]["crew"]["observation"]
    with tf.GradientTape() as tape:
        tape.watch(seen)
        stats = agent.loss(experience).extra
    assert_close(stats["coma_loss"], expected["loss"])
    assert_close(tape.gradient(stats["coma_loss"], seen)[:, :-1, :, :actions], expected["grad_logits"])
    for name, key in ("advantage_mean", "advantages"), ("actor_entropy", "entropy"):
        assert_close(stats[name], np.array(expected[key])[np.bool(given["mask"])].mean())


@cases("coma", "td_lambda")
def test_the_critic_learns_epymarls_td_lambda_targets(case):
    given, targets = {name: np.array(x) for name, x in case["inputs"].items()}, np.array(case["expected"]["targets"])
    agent, ends = (
        told(3, 1, gamma=case["params"]["gamma"], td_lambda=case["params"]["td_lambda"]),
        one_more(given["terminated"]),
    )
    experience = frames(
        agent.training_data_spec,
        ends.shape,
        observation=given["target_q_taken"],
        reward__crew=one_more(given["rewards"] / 3),
        step_type=np.where(one_more(given["mask"], 1), MID, LAST),
        next_step_type=np.where(ends, LAST, MID),
        discount=1 - ends,
    )
    stats, real = agent.loss(experience).extra, given["mask"] > 0
    predicted = given["target_q_taken"][:, :-1][real]
    assert_close([stats["target_q_mean"], stats["pred_q_mean"]], [targets[real].mean(), predicted.mean()])
    assert_close(stats["critic_loss"], 0.5 * np.mean((predicted - targets[real]) ** 2))


@pytest.mark.parametrize(("row", "advantage"), list(enumerate([-22.33, 14.67, 7.67])))
def test_advantages_in_the_climbing_game(row, advantage):
    payoffs = np.array([[11, -30, 0], [-30, 7, 6], [0, 0, 5]])
    # The critic reads the column from the joint action. The column player's own is hidden, so its advantage is zero.
    exact = linear(lambda inputs, outputs: np.pad(payoffs.T, [(3, inputs - 6), (0, 0)]))
    agent = coma(crew(2, action=choice(3)), exact, linear())
    stats = agent.loss(frames(agent.training_data_spec, [1, 2], action__crew=[[[row, 1]]])).extra
    assert 2 * stats["advantage_mean"].numpy() == pytest.approx(advantage, abs=0.01)


NEXT = {"observation": [50, 100, 0, 5, 100, 2], "action_mask": [1, 0, 1], "action__crew": 2, "reward__crew": 1}


def test_a_flat_transition_draws_the_next_action_from_the_policy_under_the_next_mask():
    agent = told(1, 3, gamma=0.9)
    fields = {key: [[[value]]] for key, value in NEXT.items()} | {"action_mask": [[[[1, 1, 1]], [[1, 0, 1]]]]}
    transition = AsTransition(agent.data_context, squeeze_time_dim=True)(
        frames(agent.training_data_spec, [8, 2], **fields)
    )
    assert_close(agent.train(transition).extra["target_q_mean"], 5.5)


def test_a_trajectory_uses_the_recorded_next_action_unlike_malib():
    agent = told(1, 3, gamma=0.9, td_lambda=0.0)
    experience = frames(agent.training_data_spec, [1, 3], **{key: [[[value]]] for key, value in NEXT.items()})
    for given in experience, AsTransition(agent.data_context)(experience):
        assert_close(agent.loss(given).extra["target_q_mean"], (1 + 0.9 * 2 + 5.5) / 2)


def test_a_vector_of_choices_has_a_value_for_each_combination():
    team = crew(action=BoundedTensorSpec([2], tf.int32, 0, [1, 2]), masked=True)
    agent = coma(team, linear(bias=np.arange(6)), linear())
    experience = frames(agent.training_data_spec, [1, 2], action__crew=[[[[1, 2]]]], action_mask=[[[[1, 1, 0, 1, 1]]]])
    assert_close(agent.loss(experience).extra["advantage_mean"], 5 - np.mean([1, 2, 4, 5]))


@pytest.mark.parametrize(
    ("target_update", "expected"), [(TargetUpdate(1.0, 2), [0, 0, 1, 1]), (TargetUpdate(0.5, 1), [0, 0.5, 0.75, 0.875])]
)
def test_the_target_critic_is_copied_at_an_interval_or_softly(target_update, expected):
    agent = coma(crew(), linear(), gamma=1.0, optimizer=keras.optimizers.SGD(0.0), target_update=target_update)
    agent.critic.trainable_variables[-1].assign([1.0, 1.0])
    experience = frames(agent.training_data_spec, [1, 2])
    assert_close([agent.train(experience).extra["target_q_mean"] for _ in range(4)], expected)


@pytest.mark.slow
def test_recurrent_chunks_give_the_losses_of_whole_rollouts_and_all_statistics_are_reported():
    env, memory = Awkward("discrete", state=True), Memory("gru", 3, chunk_length=2)
    agent = build("coma", env, memory=memory, share_weights=True, normalize=False, optimizer=keras.optimizers.SGD(0.0))
    experience = collect(env, agent)
    # `train` gives each network's mean the same weight, and `loss` each sample. With one network, they agree.
    experience.observation["groups"]["arms"]["alive"] &= False
    whole, chunked = agent.loss(experience).extra, agent.train(experience).extra
    for name in "coma_loss", "critic_loss", "advantage_mean", "pred_q_mean", "target_q_mean":
        assert_close(chunked[name], whole[name], 1e-6)
    assert chunked["actor_grad_norm"] > 0 and chunked["critic_grad_norm"] > 0
