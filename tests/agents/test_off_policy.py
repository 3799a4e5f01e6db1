import dataclasses
import itertools
import math

import keras
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import tensorflow as tf
import tree
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.agents.algorithms import actions_of, actor_networks, build, changed, values
from tests.agents.awkward import Awkward, collect
from tests.agents.by_hand import (
    ECHO,
    FIRST,
    LAST,
    LAST_INPUT,
    MID,
    box,
    choice,
    crew,
    echo_from,
    frames,
    linear,
    time_step,
)
from tests.reference import assert_close
from tf_marl import drivers, environments
from tf_marl._errors import UsageError
from tf_marl.agents import MonotonicMixer, Objective, QCritic, QValues, Sac, TargetUpdate, Td3, Teams, Temperature
from tf_marl.data_converter import AsTransition
from tf_marl.networks import Architecture, Memory, Mlp, MultiHead
from tf_marl.optim import PCGrad, UpdateRule

pytestmark = pytest.mark.usefixtures("eager")
COLD = Temperature(1e-6, 0.0)


def known(name, team, model, critic=None, **changes):
    """An agent with one-step targets, whose networks are `model`, or `critic` if that is given for its critic."""
    settings = {"normalize_observations": False, "n_steps": 1, "normalize_rewards": False}
    settings |= {"temperature": COLD} if "sac" in name else {}
    return build(name, team, model=model, critic_network={"model": critic or model}, **settings | changes)


def crew_for(name, size=1, **options):
    return crew(size, action=box() if actions_of(name) == "continuous" else choice(2), **options)


def statistic(agent, key, batch=1, **fields):
    stats = agent.loss(frames(agent.training_data_spec, [batch, agent.train_sequence_length], **fields)).extra
    return stats.get(f"q_{key}", stats.get(f"critic_{key}", stats.get(key)))


@pytest.mark.parametrize("name", ["iql", "vdn", "had3qn", "hasac", "hatd3"])
@pytest.mark.parametrize(("discount", "expected"), [(1, [17.29, 18.1, 19]), (0, [2.71, 1.9, 1])])
def test_n_step_targets_stop_at_the_episodes_end_and_bootstrap_only_at_a_time_limit(name, discount, expected):
    agent, worth = known(name, crew_for(name, state=1), LAST_INPUT, n_steps=4), [0, 0, 0, 20, -100, -100, -100]
    episode = {
        "step_type": [FIRST, MID, MID, LAST, FIRST, MID, MID],
        "next_step_type": [MID, MID, LAST, FIRST, MID, MID, MID],
        "discount": [1, 1, discount, 1, 1, 1, 1],
        "observation": worth,
        "state": worth,
    }
    windows = [{key: [value[start : start + 5]] for key, value in episode.items()} for start in range(3)]
    assert_close([statistic(agent, "target", reward__crew=1, **window) for window in windows], expected)


@pytest.mark.parametrize("name", ["iql", "vdn", "had3qn", "hasac", "hatd3"])
def test_each_agents_target_is_its_own_reward_when_all_axes_have_one_length(name):
    joint = 3 if actions_of(name) == "continuous" else 6
    agent = known(name, crew_for(name, 3, state=3), LAST_INPUT, echo_from(joint), n_steps=2, gamma=0.0, teams="own")
    reward = 10 * np.arange(3)[:, None, None] + 100 * np.arange(3)[:, None] + np.arange(3)
    assert statistic(agent, "loss", 3, reward__crew=reward, observation=reward, state=reward) == 0
    assert statistic(agent, "loss", 3, reward__crew=reward.T, observation=reward, state=reward) > 1


@pytest.mark.parametrize("name", ["iql", "vdn", "had3qn", "hatd3"])
def test_with_own_rewards_one_that_terminates_bootstraps_nothing_and_one_that_is_cut_off_its_value(name):
    agent = known(name, crew_for(name, 3, state=1), LAST_INPUT, n_steps=2, gamma=0.5, teams="own")
    fields = {
        "alive": [[[1, 1, 1], [1, 0, 0], [1, 0, 0]]],
        "terminated": [[[0, 0, 0], [0, 1, 0], [0, 1, 0]]],
        "reward__crew": [[[1, 10, 100], [2, 999, 999], [999, 999, 999]]],
    }
    targets = np.array([1 + 0.5 * 2 + 0.25 * 8, 10, 100 + 0.5 * 4])
    worth = {"observation": [[0, 4, 8]], "state": [[0, 4, 8]]}
    assert_close(statistic(agent, "loss", **fields, **worth), 0.5 * np.mean(targets**2))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("iql", {"duelling": False, "double_q": True}),
        ("vdn", {"duelling": False, "double_q": False}),
        ("had3qn", {}),
        ("discrete_hasac", {}),
    ],
)
def test_a_target_never_takes_a_forbidden_action(name, changes):
    team, worth = crew(1, 1, choice(3), masked=True), np.array([5, 100, 2])
    actor = linear(bias={"had3qn": [0, *worth], "discrete_hasac": 20 * worth}.get(name, worth))
    critic = linear(lambda inputs, outputs: np.pad(worth, (0, inputs - 3))[:, None])
    agent = known(name, team, actor, critic, **changes)
    assert_close(statistic(agent, "target", reward__crew=1, action_mask=[[[[1, 1, 1]], [[1, 0, 1]]]]), 5.5)


@pytest.mark.parametrize(("double_q", "expected"), [(True, 2), (False, 5)])
def test_double_q_lets_the_trained_network_choose_and_the_target_value(double_q, expected):
    agent = known("iql", crew(), linear(bias=[5, 2]), gamma=1.0, duelling=False, double_q=double_q)
    actor_networks(agent).trainable_variables[-1].assign([0.0, 9.0])
    assert statistic(agent, "target") == expected


@pytest.mark.parametrize(("name", "expected"), [("iql", (1 + 2) / 2), ("vdn", 1 + 2)])
def test_a_mixer_leaves_out_absent_agents(name, expected):
    agent = known(name, crew(3), linear(1.0, [0, 0, 0]))
    actor_networks(agent).trainable_variables[-1].assign([[0.0] * 3, [0.0] * 3, [77.0] * 3])
    assert_close(statistic(agent, "value", observation=[[[1, 2, 3]]], alive=[[[1, 1, 0]]]), expected)


NUMBERS = st.floats(-20, 20, width=32)


@pytest.mark.slow
@given(st.sampled_from(["one", "own", [["a", "c"], ["b"]]]), st.integers(0, 2), st.floats(0, 50, width=32), st.data())
def test_the_mixer_of_qmix_is_monotonic_in_each_agents_value_and_blind_to_other_teams(teams, agent, rise, data):
    credit = Teams(crew(3), Objective(teams=teams))
    mixer = MonotonicMixer(4)
    parameters, own = (
        data.draw(arrays(np.float32, [size], elements=NUMBERS, fill=st.nothing()))
        for size in (mixer.outputs(credit), 3)
    )
    alive, raised = data.draw(arrays(bool, [3])), own + np.float32(rise) * (np.arange(3) == agent)
    given = (
        QValues({}, tf.where(alive, x, 0.0), (), (), alive, lambda: tf.constant(parameters)) for x in (own, raised)
    )
    before, after = (mixer(q, credit).numpy() for q in given)
    touched = alive[agent] & (np.arange(credit.count) == credit.team_of[agent])
    assert np.all(after >= before) and np.all(after[~touched] == before[~touched])


def test_one_update_changes_every_variable_of_the_mixer():
    env = Awkward("discrete")
    agent = build("qmix", env)
    mixer = [x for x in agent.trainable_variables if not any(x is y for y in actor_networks(agent).variables)]
    before = values(mixer)
    agent.train(collect(env, agent))
    assert changed(mixer, before) == [True] * 4
    assert np.all(mixer[-1].numpy() != before[-1])


@pytest.mark.parametrize("name", ["qmix", "had3qn"])
def test_epsilon_follows_the_number_of_updates(name):
    team = crew()
    agent = known(name, team, linear(bias=0.0), epsilon=keras.optimizers.schedules.PolynomialDecay(1.0, 10, 0.2))
    for updates, epsilon in (0, 1), (5, 0.6), (50, 0.2):
        agent.train_step_counter.assign(updates)
        assert_close(np.mean(agent.collect_policy.action(time_step(team, 8000)).action["crew"]), epsilon / 2, 0.015)
    assert not np.any(agent.policy.action(time_step(team, 100)).action["crew"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qmix", "hasac", "hatd3"])
def test_a_burn_in_only_refreshes_the_memory_from_the_first_stored_state(name):
    agent = build(name, crew_for(name), memory=Memory("gru", 3, chunk_length=2, burn_in=2), n_steps=1)
    assert agent.train_sequence_length == 5
    usual, early = statistic(agent, "loss"), [[1, 0, 0, 0, 0]]
    assert statistic(agent, "loss", reward__crew=[[9, 9, 0, 0, 0]]) == usual
    assert statistic(agent, "loss", state=[[0, 1, 1, 1, 1]], critic_state__team=[[0, 1, 1, 1, 1]]) == usual
    assert statistic(agent, "loss", observation=early) != usual != statistic(agent, "loss", critic_state__team=early)
    restart = {"step_type": [[MID, LAST, FIRST, MID, MID]], "next_step_type": [[LAST, FIRST, MID, MID, MID]]}
    assert statistic(agent, "loss", observation=early, state=1, critic_state__team=1, **restart) == usual


@pytest.mark.parametrize(
    ("memory", "message"),
    [(Memory(chunk_length=None), "needs a `chunk_length`"), (Memory("gru", 2, 1, 1), "at least 2")],
)
def test_a_memory_that_windows_cannot_serve_is_refused(memory, message):
    with pytest.raises(UsageError, match=message):
        build("vdn", crew(), memory=memory)


def test_each_tasks_rewards_are_scaled_alike():
    agent = known("vdn", crew(tasks=("small", "large")), linear(), gamma=0.0, normalize_rewards=True)
    experience = frames(agent.training_data_spec, [4, 2], task_id=[0, 0, 1, 1], reward__crew=[0.1, 0, -300, 0])
    assert_close(agent.train(experience).extra["q_task_loss"], [0.25, 0.25])


@pytest.mark.slow
def test_a_flat_transition_serves_as_a_window_of_two_frames():
    env = Awkward()
    agent = build("hasac", env, n_steps=1)
    windows = collect(env, agent, steps=4)
    flat = AsTransition(agent.data_context, squeeze_time_dim=True)(windows)
    tree.map_structure(assert_close, agent.loss(flat), agent.loss(windows))


@pytest.mark.parametrize("name", ["hasac", "hatd3"])
def test_targets_take_the_lesser_of_twin_critics(name):
    biases = itertools.cycle([7.0, 3.0])
    agent = known(name, crew_for(name), linear(), lambda spec: linear(bias=next(biases))(spec), gamma=1.0)
    assert_close([statistic(agent, "target"), statistic(agent, "value")], [3, 5])


def test_sac_adds_entropy_to_the_target_and_takes_the_exact_expectation_over_choices():
    def sac(critic):
        return known("discrete_hasac", crew(), linear(), critic, gamma=0.5, temperature=Temperature(0.25))

    assert_close(statistic(sac(linear(bias=2.0)), "target", reward__crew=1), 1 + 0.5 * (2 + 0.25 * math.log(2)))
    by_action = linear(lambda inputs, outputs: np.pad([1, 3], (0, inputs - 2))[:, None])
    assert_close(statistic(sac(by_action), "actor_loss"), -2 - 0.25 * math.log(2))


@pytest.mark.parametrize(("share", "direction"), [(0.975, 1), (0.985, -1)])
def test_the_entropy_target_is_a_share_of_what_the_mask_allows(share, direction):
    chance = scipy.optimize.brentq(lambda p: scipy.stats.entropy([p, 1 - p], base=2) - share, 0.1, 0.5)
    team, temperature = crew(1, 1, choice(10), masked=True), Temperature(1.0, 0.01, discrete_target=0.98)
    agent = known(
        "discrete_hasac", team, linear(bias=np.log([chance, 1 - chance, *[1] * 8])), linear(), temperature=temperature
    )
    agent.train(frames(agent.training_data_spec, [1, 2], action_mask=[[[np.arange(10) < 2]]]))
    assert_close(agent.log_temperature[0, 0], [0.01 * direction, 0], 1e-4)


def test_each_task_and_agent_learns_its_own_temperature_while_it_is_present():
    team = crew(2, 1, box(), tasks=("x", "y", "z"))
    agent = known("hasac", team, linear(), temperature=Temperature(1.0, 0.01, continuous_target=-5.0))
    agent.train(frames(agent.training_data_spec, [2, 2], task_id=[0, 2], alive=[[[1, 1]], [[0, 1]]]))
    assert_close(agent.log_temperature[..., 1], [[-0.01, -0.01], [0, 0], [0, -0.01]], 1e-4)


def test_had3qn_fits_each_agents_values_to_the_critics_given_the_others_greedy_actions():
    critic = linear(lambda inputs, outputs: np.pad([1, 2, 10, 20], (0, inputs - 4))[:, None])
    agent = known("had3qn", crew(2), linear(), critic)
    assert_close(statistic(agent, "actor_loss", action__crew=1), 0.5 * np.mean(np.square([11, 12, 11, 21])))


@pytest.mark.parametrize("name", ["hasac", "hatd3"])
def test_each_actor_climbs_its_own_teams_value(name):
    # The first agent's team likes a high action of its own, and the second's a low one. Each likes the other's high.
    critic = linear(lambda inputs, outputs: np.pad([[1, 5], [5, -1]], [(0, inputs - 2), (0, 0)]))
    team = crew(2, 1, box())
    agent = known(name, team, linear(), critic, teams="own")
    agent.train(frames(agent.training_data_spec, [8, 2]))
    assert np.sign(agent.policy.action(time_step(team)).action["crew"]).ravel().tolist() == [1, -1]


@pytest.mark.slow
def test_td3_delays_its_actors_but_not_its_critics():
    agent, moved = build("hatd3", crew(2, 1, box()), policy_delay=3, n_steps=1), []
    experience = frames(agent.training_data_spec, [2, 2], reward__crew=1, observation=[1, 2])
    for _ in range(4):
        variables = [actor_networks(agent).trainable_variables[-1], agent.critic.trainable_variables[-1]]
        before = values(variables)
        agent.train(experience)
        moved.append(changed(variables, before))
    assert moved == [[True, True], [False, True], [False, True], [True, True]]


@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_td3_smooths_the_target_actors_action(noise):
    agent = known("hatd3", crew(1, 1, box()), linear(), ECHO, gamma=1.0, target_noise=noise)
    actor_networks(agent).trainable_variables[-1].assign([5.0])
    assert np.sqrt(2 * statistic(agent, "loss", 4000)) == pytest.approx(noise, abs=0.01)


@pytest.mark.parametrize(("name", "teammate"), [("maddpg", 0.5), ("matd3", 0.5), ("haddpg", 0.0)])
def test_simultaneous_actors_meet_their_teammates_replayed_actions(name, teammate):
    """The critic adds up the two actions, and each actor's own is 0."""
    sums = linear(lambda inputs, outputs: np.eye(inputs)[:, :2].sum(1, keepdims=True))
    agent = known(name, crew(2, 1, box()), linear(), sums)
    result = agent.loss(frames(agent.training_data_spec, [1, agent.train_sequence_length], action__crew=0.5))
    assert_close(result.extra["actor_loss"], -teammate)


@pytest.mark.slow
@pytest.mark.parametrize(("period", "expected"), [(1, [0, 2, 4]), (2, [2])])
def test_td3s_targets_move_with_the_delayed_actor_step(period, expected):
    agent = build("hatd3", crew(2, 1, box()), policy_delay=2, n_steps=1, target_update=TargetUpdate(0.3, period))
    experience = frames(agent.training_data_spec, [2, 2], reward__crew=1, observation=[1, 2])
    targets, moved = [agent.q.target.weights[0][-1], agent.target_actors.weights[0][-1]], []
    for _ in range(6):
        before = values(targets)
        agent.train(experience)
        moved.append(changed(targets, before))
    assert moved == [[step in expected] * 2 for step in range(6)]


@pytest.mark.slow
def test_td3_takes_a_users_own_target_update():
    class Copying(TargetUpdate):
        def apply(self, target, source, counter):
            target.follow(source)

    agent, equal = build("hatd3", crew(2, 1, box()), policy_delay=2, n_steps=1, target_update=Copying()), []
    experience = frames(agent.training_data_spec, [2, 2], reward__crew=1, observation=[1, 2])
    for _ in range(3):
        agent.train(experience)
        equal.append(np.array_equal(agent.q.target.weights[0][-1], agent.critic.weights[0][-1]))
    assert equal == [True, False, True]


def test_a_critic_that_sees_time_gets_each_frames_step_and_bootstraps_from_one_that_it_trains_on():
    env = environments.Spread(1, agents=2, episode_length=3)
    agent = build("hasac", env, sees_time=True, n_steps=6)
    driver = drivers.Driver(env, agent.collect_policy, 6)
    steps = [agent.windows.read(driver.run(), learn=False).time[0, :, 0].numpy().tolist() for _ in range(2)]
    assert steps == [[0, 1, 2, 2, 0, 1, 2], [2, 2, 0, 1, 2, 2, 0]]


def test_sac_delays_its_actors_and_temperatures_but_not_its_critics():
    agent, moved = build("hasac", crew(2, 1, box()), policy_delay=2, n_steps=1), []
    parts = actor_networks(agent).trainable_variables, [agent.log_temperature], agent.critic.trainable_variables
    for _ in range(3):
        before = list(map(values, parts))
        agent.train(frames(agent.training_data_spec, [2, 2], reward__crew=1, observation=[1, 2]))
        moved.append([any(changed(part, old)) for part, old in zip(parts, before, strict=True)])
    assert moved == [[True, True, True], [False, False, True], [True, True, True]]


@pytest.mark.parametrize(
    ("reward", "discount", "scale"),
    [([1, 1], 1, 25), ([1, -1], 1, 10), ([1, -1], 0, 1), ([0.01, 0], 1, 1)],
    ids=["constant", "varying", "one step", "faint"],
)
def test_a_critics_outputs_are_scaled_by_what_the_rewards_add_up_to(reward, discount, scale):
    frozen = {"optimizer": keras.optimizers.SGD(0.0), "gamma": 0.99, "scale_values": True}
    agent = known("hatd3", crew(action=box()), linear(), linear(bias=2.0), **frozen)
    experience = frames(agent.training_data_spec, [2, 2], reward__crew=reward, discount=discount)
    agent.train(experience)
    stats, targets = agent.loss(experience).extra, np.array(reward) + 0.99 * discount * 2 * scale
    assert_close([stats["critic_value"], stats["critic_target"]], [2 * scale, targets.mean()], 1e-4)
    assert_close(stats["critic_loss"], 0.5 * np.mean((targets / scale - 2) ** 2), 1e-4)


def test_a_target_is_normalised_by_the_batch_that_the_critics_train_on():
    agent = known("haddpg", crew_for("haddpg", state=1), linear(), Mlp((1,), "linear", batch_norm=True))
    for weight in [*agent.critic.variables, *agent.q.target.variables]:
        weight.assign(tf.ones(weight.shape))
    # The states 1 and 5 have a mean of 3 and a deviation of 2. The later ones are then 2 and 4, and each bias adds 1.
    assert statistic(agent, "target", 2, state=[[1, 7], [5, 11]]).numpy() == pytest.approx(0.9 * 5, abs=1e-3)
    assert all(np.all(x == 1) for x in agent.q.target.variables if "mean" in x.name or "variance" in x.name)
    agent.train(frames(agent.training_data_spec, [2, 2], state=[[1, 7], [5, 11]]))
    assert_close([x.numpy().item() for x in agent.critic["team"].variables[-2:]], [3, 4])


@pytest.mark.parametrize("model", [Mlp((4,), batch_norm=True), MultiHead(Mlp((4,), batch_norm=True))])
def test_a_critic_whose_batches_are_split_by_task_normalises_its_layers_instead(model, caplog):
    def normalizes_batches(combiner):
        team = crew(action=box(), tasks=("a", "b"))
        critic = QCritic(Architecture(model), UpdateRule(combiner=combiner))
        agent = Sac(team.time_step_spec(), team.action_spec(), critic=critic)
        return any("variance" in x.name for x in agent.critic["team"].variables)

    with caplog.at_level("INFO", "tf_marl"):
        assert normalizes_batches(None) and "in place of `Mlp.batch_norm`" not in caplog.text
        assert not normalizes_batches(PCGrad()) and "in place of `Mlp.batch_norm`" in caplog.text


def test_a_factory_that_hides_its_batch_normalisation_is_refused_under_a_combiner():
    team = crew(action=box(), tasks=("a", "b"))
    critic = QCritic(Architecture(lambda spec: Mlp((4,), batch_norm=True)(spec)), UpdateRule(combiner=PCGrad()))
    with pytest.raises(ValueError, match="splits each batch by task"):
        Sac(team.time_step_spec(), team.action_spec(), critic=critic)


def test_a_row_without_weight_stays_out_of_the_batch_statistics():
    agent = known("haddpg", crew_for("haddpg", state=1), linear(), Mlp((1,), "linear", batch_norm=True))
    for weight in [*agent.critic.variables, *agent.q.target.variables]:
        weight.assign(tf.ones(weight.shape))
    experience = frames(agent.training_data_spec, [4, 2], state=[[99, 99], [1, 7], [-70, 3], [5, 11]])
    assert agent.train(experience, [0, 1, 0, 1]).extra["critic_target"].numpy() == pytest.approx(0.9 * 5, abs=1e-3)
    assert_close([x.numpy().item() for x in agent.critic["team"].variables[-2:]], [3, 4])


def test_a_factory_that_makes_its_own_mlp_builds_a_critic():
    @dataclasses.dataclass
    class Own:
        width: int = 5

        def __post_init__(self):
            self.mlp = Mlp((self.width,))

        def __call__(self, spec):
            return self.mlp(spec)

    team = crew(action=box())
    agent = Sac(team.time_step_spec(), team.action_spec(), critic=QCritic(Architecture(Own())))
    assert [2, 5] in [x.shape for x in agent.critic["team"].variables]


@pytest.mark.long
def test_a_critic_that_sees_time_finds_the_value_of_short_episodes_that_a_time_limit_ends():
    network = Architecture(Mlp((32, 32), batch_norm=True))
    critic = QCritic(network, target_update=TargetUpdate(0.1), sees_time=True, scale_values=True)
    team = crew(action=box())
    agent = Td3(team.time_step_spec(), team.action_spec(), objective=Objective(0.9), critic=critic, critics=1)
    blank = frames(agent.training_data_spec, [64, 2], reward__crew=1)
    steps = np.arange(64)[:, None] % 2 + [0, 1]  # Episodes of two steps, in which a step is also its `StepType`.
    blank = blank._replace(
        step_type=tf.constant(steps, tf.int32),
        next_step_type=tf.constant((steps + 1) % 3, tf.int32),
        policy_info=blank.policy_info | {"episode_step": tf.constant(steps, tf.float32)},
    )

    @tf.function(autograph=False)
    def fit_critic(actions):
        window = agent.windows.read(blank._replace(action={"crew": actions}))
        targets = agent.q.targets(window, {"crew": {"continuous": actions[::-1, :1]}})
        value = agent.q.fit(window, targets, tf.constant([0, 0]))["critic_value"]
        agent.q.move_target()
        return value

    drawn = np.random.default_rng(0).uniform(-1, 1, [1000, *blank.action["crew"].shape]).astype(np.float32)
    assert [fit_critic(actions) for actions in drawn][-1].numpy() == pytest.approx(10, rel=0.15)
