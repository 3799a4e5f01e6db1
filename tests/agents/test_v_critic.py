import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.algorithms import assert_same, changed, values
from tests.agents.awkward import Awkward
from tests.agents.by_hand import FIRST, LAST, LAST_INPUT, MID, crew, frames, linear, one_more, raw
from tests.reference import assert_close
from tf_marl import compilation
from tf_marl._errors import NonFiniteError, UsageError
from tf_marl.agents import Objective, VCritic
from tf_marl.data_converter import AsTransition, DataContext
from tf_marl.drivers import Driver
from tf_marl.networks import Architecture, Memory, Mlp
from tf_marl.optim import UpdateRule
from tf_marl.policies import RandomPolicy

pytestmark = pytest.mark.usefixtures("eager")


def critic_for(team, model=LAST_INPUT, gamma=0.5, teams="one", rate=0.0, rule=None, **options):
    """By default, a critic that values a frame at the last number that it sees, and does not learn."""
    settings = {
        "network": raw(model),
        "update": rule or UpdateRule(keras.optimizers.SGD(rate), None),
        "view": "local",
        "gae_lambda": 1.0,
        "clip": None,
        "huber_delta": None,
        "normalize_returns": False,
        "loss_coefficient": 1.0,
        "epochs": 1,
        "minibatches": 1,
    }
    return VCritic(team.time_step_spec(), objective=Objective(gamma, teams), **settings | options)


def context(team):
    return DataContext(team.time_step_spec(), team.action_spec(), ())


def rollout(team, outer, **fields):
    return frames(context(team).trajectory_spec, outer, **fields)


def estimate(critic, experience):
    return critic.estimate(critic._teams.moves(experience))


def returns(critic, experience):
    """Each column's returns in the first row."""
    return estimate(critic, experience).returns[0].numpy().T


def bias(critic):
    return float(critic.trainable_variables[-1][0])


@pytest.mark.parametrize("view", ["state", "agent", "local"])
@pytest.mark.parametrize(("discount", "expected"), [(1, [17.29, 18.1, 19]), (0, [2.71, 1.9, 1])])
def test_a_time_limit_bootstraps_from_the_last_observation_and_a_termination_does_not(view, discount, expected):
    team, worth = crew(state=1), [[0, 0, 0, 20, -100, -100]]
    experience = rollout(
        team,
        [1, 6],
        step_type=[[FIRST, MID, MID, LAST, FIRST, MID]],
        next_step_type=[[MID, MID, LAST, FIRST, MID, MID]],
        discount=[[1, 1, discount, 1, 1, 1]],
        reward__crew=1,
        observation=worth,
        state=worth,
    )
    assert_close(returns(critic_for(team, gamma=0.9, view=view), experience)[0, :3], expected)


# Of three agents, b terminates after one step, and c is cut off then. Both report junk afterwards.
LEAVING = {
    "alive": [[[1, 1, 1], [1, 0, 0], [1, 0, 0]]],
    "terminated": [[[0, 0, 0], [0, 1, 0], [0, 1, 0]]],
    "reward__crew": [[[1, 10, 100], [2, 999, 999], [999, 999, 999]]],
    "observation": [[[0, 0, 0], [4, 40, 400], [8, 999, 999]]],
}


@pytest.mark.parametrize(
    ("teams", "expected"),
    [
        ("own", [1 + 0.5 * (2 + 0.5 * 8), 10, 100 + 0.5 * 400]),
        ("one", [111 + 0.5 * (2 + 0.5 * 8)] * 3),
        ([["a", "b"], ["c"]], [11 + 0.5 * (2 + 0.5 * 8)] * 2 + [100 + 0.5 * 400]),
    ],
)
def test_an_agent_that_leaves_shares_in_its_teams_future_or_bootstraps_if_it_was_cut_off(teams, expected):
    team = crew(3)
    assert_close(returns(critic_for(team, teams=teams), rollout(team, [1, 3], **LEAVING))[:, 0], expected)


def test_the_state_view_has_a_value_for_each_team():
    team = crew(3, state=1)
    critic = critic_for(team, teams=[["c"], ["a", "b"]], view="state")
    experience = rollout(team, [1, 3], state=[[0, 6, 8]], **LEAVING)
    assert_close(returns(critic, experience)[:, 0], [100 + 0.5 * 6, 11 + 0.5 * (2 + 0.5 * 8)])


def test_an_agent_that_joins_counts_from_then_on():
    team = crew(2)
    experience = rollout(team, [1, 3], alive=[[[1, 0], [1, 1], [1, 1]]], reward__crew=[[[0, 999], [0, 6], [0, 0]]])
    assert_close(critic_for(team, teams="own").loss(experience).loss, 0.5 * 6**2 / 3)


@pytest.mark.parametrize(
    ("teams", "message"),
    [
        ("all", "Unknown value of `teams`"),
        ([["a"]], r"leaves out the agents \['b'\]"),
        ([["crew"], ["b"]], "two teams"),
        ([["a"], ["bb"]], "Did you mean 'b'"),
        (["a", "b"], "must be a list"),
    ],
)
def test_bad_teams_are_refused(teams, message):
    with pytest.raises(UsageError, match=message):
        critic_for(crew(2), teams=teams)


def test_advantages_are_in_the_rewards_units_and_targets_in_the_critics():
    team = crew()
    critic = critic_for(team, linear(bias=0.5), gamma=0.0, normalize_returns=True)
    critic.return_moments.update(tf.constant([[90.0], [110.0]]), tf.ones([2, 1], tf.bool))
    experience = rollout(team, [1, 2], reward__crew=110)
    assert_close(critic.values(experience)["crew"], 105)
    assert_close(estimate(critic, experience).returns - estimate(critic, experience).values, 5)
    assert_close(critic.loss(experience).loss, 0.5 * (1 - 0.5) ** 2)


def test_the_normaliser_takes_in_a_batch_once_for_each_task_whatever_the_epochs_unlike_harl():
    team = crew(tasks=("small", "large"))
    critic = critic_for(team, linear(), gamma=0.0, normalize_returns=True, epochs=3)
    loss_info = critic.train(rollout(team, [2, 3], task_id=[0, 1], reward__crew=[[1, 3, 0], [100, 300, 0]]))
    assert_close(critic.return_moments.mean_and_std(tf.range(2)), [[[2], [200]], [[1], [100]]])
    assert_close(critic.return_moments.batches, 1)
    assert_close(loss_info.extra["critic_task_loss"], [0.5, 0.5])


@pytest.mark.parametrize(
    ("options", "loss", "norm", "step"),
    [
        ({}, 8, 4, 0.4),
        ({"huber_delta": 1.0}, 3.5, 1, 0.1),
        ({"loss_coefficient": 0.5}, 4, 2, 0.2),
        ({"rule": UpdateRule(keras.optimizers.SGD(0.1), max_grad_norm=1.0)}, 8, 4, 0.1),
        ({"epochs": 2}, (8 + 6.48) / 2, 3.8, 0.76),
        ({"minibatches": 2}, (8 + 6.48) / 2, 3.8, 0.76),
        ({"epochs": 2, "clip": 0.2}, (8 + 7.22) / 2, 2, 0.4),
    ],
    ids=["squared", "huber", "coefficient", "max_grad_norm", "epochs", "minibatches", "clip"],
)
def test_each_setting_shapes_the_update_and_its_report(options, loss, norm, step):
    team = crew()
    critic = critic_for(team, linear(), gamma=0.0, rate=0.1, **options)
    total, stats = critic.train(rollout(team, [1, 3], reward__crew=4))
    assert_close([total, stats["critic_loss"], stats["critic_grad_norm"], bias(critic)], [loss, loss, norm, step])


def test_weight_decay_is_decoupled_and_follows_the_falling_learning_rate():
    team, rule = crew(), UpdateRule(keras.optimizers.Adam(0.1, weight_decay=1.0), decay_steps=2)
    critic, seen = critic_for(team, linear(bias=1.0), rule=rule, loss_coefficient=0.0), []
    for _ in range(3):
        critic.train(rollout(team, [1, 2]))
        seen.append(bias(critic))
    assert_close(seen, [0.9, 0.9 * 0.95, 0.9 * 0.95])


@pytest.mark.parametrize("squeeze", [False, True])
def test_a_transition_is_learned_from_as_its_frames_are(squeeze):
    team = crew()
    experience = rollout(team, [2, 2], observation=[[1, 2], [3, 4]], reward__crew=5)
    transition = AsTransition(context(team), squeeze)(experience)
    assert_close(critic_for(team).train(transition).loss, 0.5 * (5**2 + 4**2) / 2)


def test_a_nan_reward_is_named_and_changes_nothing():
    team = crew(2)
    critic = critic_for(team, rate=0.1, normalize_returns=True, view="state")
    before = values([*critic.trainable_variables, *critic.return_moments.variables])
    with pytest.raises(NonFiniteError, match="reward of agent 'b'"):
        critic.train(rollout(team, [1, 2], reward__crew=[[[0, np.nan]]]))
    assert_same([*critic.trainable_variables, *critic.return_moments.variables], before)


@pytest.mark.slow
def test_it_learns_alone_and_compiled_from_any_policys_rollouts():
    env = Awkward()
    experience = Driver(env, RandomPolicy(env.time_step_spec(), env.action_spec()), 4).run()
    network = Architecture(Mlp([8]), Memory("gru", 2, chunk_length=3), normalize_observations=False)
    critic = critic_for(env.team, network=network, view="state", rate=0.02)
    before = values(critic.trainable_variables)
    with compilation.mode("xla"):
        losses = [critic.train(experience).loss for _ in range(60)]
        assert {name: x.shape for name, x in critic.values(experience).items()} == {
            "scouts": [4, 5, 2],
            "arms": [4, 5, 1],
        }
    assert losses[-1] < losses[0] / 2 and all(changed(critic.trainable_variables, before))


@pytest.mark.parametrize("share_weights", [False, True])
def test_each_agents_target_is_its_own_reward_when_all_axes_have_one_length(share_weights):
    team, network = crew(3), raw(LAST_INPUT, share_weights=share_weights, agent_id=False)
    reward = 10 * np.arange(3)[:, None, None] + 100 * np.arange(3)[:, None] + np.arange(3)
    critic, reward = critic_for(team, gamma=0.0, teams="own", network=network), one_more(reward)
    assert critic.train(rollout(team, [3, 4], reward__crew=reward, observation=reward)).loss == 0
    assert critic.train(rollout(team, [3, 4], reward__crew=reward.swapaxes(0, 2), observation=reward)).loss > 1
