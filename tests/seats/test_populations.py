import json

import numpy as np
import pytest
import tensorflow as tf

from tests.marks import long, slow
from tests.reference import assert_close
from tests.seats.games import MATRIX
from tests.training import tiny
from tests.xla import compilations
from tf_marl import agents, environments, evaluation, serving, training
from tf_marl.cli import main
from tf_marl.drivers import Driver
from tf_marl.seats.assignment import SeatAssignment
from tf_marl.seats.league import RunResources
from tf_marl.seats.solvers import SOLVERS

GAME = f"train.env = 'tf_marl.environments:MatrixGame'\nMatrixGame.payoffs = {MATRIX}\nMatrixGame.zero_sum = True"
SMALL = "Mlp.hidden = (4,)\ntrain.num_envs = 8\ntrain.rollout_steps = 8\nHappo.epochs = 1\nVCritic.epochs = 1"
EQUILIBRIUM = [0.25, 0.5, 0.25]


def population(env, **settings):
    with training.configured(bindings=["Mlp.hidden = ()"]):
        return SeatAssignment(agents.Happo, opponents=training.SelfPlay(**settings)).build(env.team)


def always(agent, move):
    bias = agent.learners["agent_0"].actors.networks._by_path()["agent", "model", "layer_0", "bias"]
    bias.assign(50 * tf.one_hot(move, 3))


def test_each_episode_meets_the_member_that_it_drew_and_only_the_learners_side_is_trained_on(eager):
    env = environments.MatrixGame(200, MATRIX, zero_sum=True)
    agent = population(env, capacity=2)
    for member in range(2):
        always(agent, member)
        agent.store(member)
    always(agent, 2)
    agent.odds.assign([[0.25] * 4] * 2)
    frames = Driver(env, agent.collect_policy, 1).run()
    (side, opponent), action = (
        (x[:, 0].numpy() for x in frames.policy_info["draw"]),
        frames.action["agent"][:, 0].numpy(),
    )
    own, other = action[range(200), side], action[range(200), 1 - side]
    assert set(own) == {2}
    assert [set(other[opponent == x]) for x in (0, 1, -2, -1)] == [{0}, {1}, {2}, {0, 1, 2}]
    learned = ~agent._view("agent_0", frames).is_boundary()[:, 0].numpy().reshape(2, 200)
    np.testing.assert_array_equal(learned, [(opponent == -2) | ((side == x) & (opponent >= 0)) for x in range(2)])


@pytest.mark.parametrize(
    ("env", "teams", "learners"),
    [
        (environments.Tag, "one", ["adversary", "agent"]),
        (lambda: environments.Spread(agents=4), [["agent_0", "agent_2"], ["agent_1", "agent_3"]], ["agent_0"]),
    ],
)
def test_sides_share_a_learner_where_their_spaces_allow(env, teams, learners):
    with training.configured(bindings=[f"Objective.teams = {teams!r}"]):
        agent = population(env())
    assert (len(agent.sides), list(agent.learners)) == (2, learners)


@pytest.mark.slow
def test_members_that_still_win_are_drawn_more_often(eager):
    env = environments.MatrixGame(100, MATRIX, zero_sum=True)
    agent, settings = population(env, capacity=3), training.SelfPlay(capacity=3, past=0.5, random=0.2)
    league = settings._league(agent, RunResources(agent, 100, [], None, None))
    for move in 0, 1:  # Against the learner's 2, the first wins and the second loses.
        always(agent, move)
        league._add_to_pool()
    always(agent, 2)
    totals = league.record(Driver(env, agent.collect_policy, 12).run(), 0, 1)
    odds = agent.odds.numpy()
    assert (odds[:, 1] > 20 * odds[:, 2]).all()
    assert_close([odds[0, :3].sum(), *odds[0, 3:]], [0.4, 0.4, 0.2])
    shares = [np.divide(*totals[f"{name}_against_random/agent_1"]) for name in ("wins", "draws", "losses")]
    np.testing.assert_allclose(shares, 1 / 3, atol=0.2)


@pytest.mark.long
def test_a_growing_pool_compiles_once(tmp_path):
    counts = []

    class Counting(training.Iteration):
        def run(self):
            counts.append(compilations(lambda: counts.append(training.Iteration.run(self))))
            return counts.pop(-2)

    with training.configured(
        "ppo", "self_play", bindings=[GAME, SMALL, "SelfPlay.every_steps = 32\nSelfPlay.capacity = 3"]
    ):
        training.train(tmp_path, steps=160, iteration=Counting)
    assert [row["pool_size"] for row in tiny.rows(tmp_path)] == [2, 3, 3, 3, 3]
    assert counts[0] and not any(counts[1:])


@pytest.mark.parametrize("configs", [slow(["ppo", "self_play"]), long(["dqn", "psro"])], ids=" ".join)
def test_a_killed_population_run_ends_as_an_undisturbed_one(configs, tmp_path, monkeypatch):
    settings = "train.mode = 'graph'\ntrain.steps = 200\nCheckpointing.seconds = 0\ntrain.initial_steps = 0"
    league = "Psro.episodes = 4\nPsro.every_steps = 64" if "psro" in configs else "SelfPlay.every_steps = 64"
    with training.configured(*configs, bindings=[GAME, SMALL, settings, league]):
        training.train(tmp_path / "calm")
        tiny.interrupt(monkeypatch, after=4, action=lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            training.train(tmp_path / "killed")
        training.train(tmp_path / "killed")
    calm, killed = (
        tiny.saved(tmp_path / name, ["agent", "driver", "replay", "referee"]) for name in ("calm", "killed")
    )
    assert calm == killed
    assert tiny.rows(tmp_path / "calm") == tiny.rows(tmp_path / "killed")


@pytest.mark.parametrize(("solver", "tolerance"), [("nash", 1e-6), ("fictitious_play", 0.02)])
def test_a_solver_finds_the_equilibrium(solver, tolerance):
    table = np.stack([MATRIX, np.negative(MATRIX)], axis=-1).astype(float)
    np.testing.assert_allclose(SOLVERS[solver](table), [EQUILIBRIUM] * 2, atol=tolerance)


def test_alpha_rank_puts_its_weight_on_what_dominates_and_shares_it_around_a_cycle():
    dilemma = np.array([[[3, 3], [0, 5]], [[5, 0], [1, 1]]], float)
    np.testing.assert_allclose(SOLVERS["alpha_rank"](dilemma), [[0, 1]] * 2, atol=1e-4)
    cycle = np.sign(MATRIX).astype(float)
    for solver in "alpha_rank", "uniform":
        np.testing.assert_allclose(SOLVERS[solver](np.stack([cycle, -cycle], -1)), 1 / 3, atol=1e-4)


@pytest.mark.long
def test_psro_plays_only_the_missing_cells_and_exports_its_mixture_and_its_members(tmp_path, monkeypatch, capsys):
    played, play = [], evaluation.Evaluator.__call__
    monkeypatch.setattr(evaluation.Evaluator, "__call__", lambda self: played.append(0) or play(self))
    settings = "Psro.every_steps = 1000\nPsro.episodes = 2000\nAdam.learning_rate = 0.1\ntrain.mode = 'graph'"
    settings += "\nPeriodicEvaluation.share = 0"  # So that only the table is played.
    words = ["psro", "--steps", "6000", "--gin_param", f"{GAME}\n{SMALL}\n{settings}", "--root_dir", str(tmp_path)]
    assert not main(["train", *words])
    weights = json.loads((tmp_path / "population.json").read_text())["weights"]["agent_0"]
    assert len(played) == len(weights) ** 2 == 49

    signatures = tf.saved_model.load(str(tmp_path / "policy")).signatures
    assert "distribution" not in signatures
    seen = {f"agent_{i}__observation": tf.one_hot([i] * 4000, 2) for i in range(2)}
    first = signatures["sample"](
        **seen, agent_0__state=tf.zeros([4000, 1]), agent_1__state=tf.zeros([4000, 1]), seed=tf.constant([0, 1])
    )
    np.testing.assert_allclose(
        np.bincount(first["agent_0__state"].numpy().astype(int)[:, 0] - 1, minlength=7) / 4000, weights, atol=0.03
    )
    np.testing.assert_allclose(np.bincount(first["agent_0__action"]) / 4000, EQUILIBRIUM, atol=0.05)
    states = {name: value for name, value in first.items() if name.endswith("state")}
    assert_close(
        signatures["sample"](**seen, **states, seed=tf.constant([5, 6]))["agent_0__state"], states["agent_0__state"]
    )

    assert not main(["export", str(tmp_path), str(tmp_path / "member"), "--member", "1"])
    assert "distribution" in serving.load(tmp_path / "member").wrapped_policy.signatures
    assert main(["export", str(tmp_path), str(tmp_path / "member"), "--member", "7"]) == 2
    capsys.readouterr()
    assert not main(["evaluate", str(tmp_path), "--json", "--no_baselines"])
    assert json.loads(capsys.readouterr().out)["exploitability"] < 0.1


@pytest.mark.slow
def test_a_mixture_is_exported_from_a_game_with_a_global_state(tmp_path):
    with training.configured(bindings=["Mlp.hidden = ()"]):
        agent = SeatAssignment(agents.Happo, opponents=training.Psro()).build(environments.KuhnPoker().team)
    serving.export(agent.policy, tmp_path / "policy")
    assert "player_0__state" in tf.saved_model.load(str(tmp_path / "policy")).signatures["sample"].structured_outputs


@pytest.mark.parametrize("barrier", [0.0, 0.5])
def test_a_magnet_adds_its_fading_entropy_its_pull_and_its_barrier_to_the_gain(eager, barrier):
    env = environments.MatrixGame(2, np.zeros([2, 2]))
    magnet = agents.Magnet(entropy=0.4, updates=4, pull=2.0, rate=0.5, barrier=barrier)
    with training.configured(bindings=["Mlp.hidden = ()\nArchitecture.share_weights = True"]):
        agent = agents.Happo(env.time_step_spec(), env.action_spec(), entropy_coefficient=0.0, magnet=magnet)
    for networks, odds in (agent.actors.networks, [1.0, 3.0]), (agent.slow_copy.networks, [1.0, 1.0]):
        kernel, bias = networks.weights[0]
        kernel.assign(0 * kernel), bias.assign(np.log(odds))
    agent.train_step_counter.assign(1)
    entropy = -(0.25 * np.log(0.25) + 0.75 * np.log(0.75))
    loss = agent.loss(Driver(env, agent.collect_policy, 2).run()).extra["actor_loss"]
    from_uniform = 0.5 * np.log(0.5 / 0.25) + 0.5 * np.log(0.5 / 0.75)
    np.testing.assert_allclose(loss, -0.3 * entropy + 2 * (np.log(2) - entropy) + barrier * from_uniform, atol=1e-4)
    agent.slow_copy.follow()
    assert_close(agent.slow_copy.networks.weights[0][1], [0, np.log(3) / 2])


@pytest.mark.long
@pytest.mark.parametrize(("configs", "steps"), [("ppo self_play", 30_000), ("dqn self_play", 15_000)])
def test_self_play_learns_nim_from_both_seats(configs, steps, tmp_path):
    assert not main(
        [
            "train",
            *configs.split(),
            "--env",
            "tests.seats.games:Nim",
            "--steps",
            str(steps),
            "--root_dir",
            str(tmp_path),
        ]
    )
    # The default signature samples, and so plays a wrong move now and then.
    act = tf.saved_model.load(str(tmp_path / "policy")).signatures["greedy"]
    stones, mask = tf.constant([2, 4, 5, 7]), tf.ones([4, 2], tf.bool)
    actions = act(
        **{f"player_{i}__{field}": x for i in range(2) for field, x in [("observation", stones), ("action_mask", mask)]}
    )
    assert [actions[f"player_{i}__action"].numpy().tolist() for i in range(2)] == [[1, 0, 1, 0]] * 2
