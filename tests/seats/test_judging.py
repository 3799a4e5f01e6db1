import json

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.evaluation.countdown import Countdown
from tests.seats.games import MATRIX
from tf_marl import UsageError, compilation, environments, evaluation, networks, policies, serving
from tf_marl.cli import main
from tf_marl.environments.game_tree import END, GameTree
from tf_marl.seats.solvers import alpha_rank
from tf_marl.trajectories import PolicyStep

pytestmark = pytest.mark.usefixtures("eager")


def mixed(env, odds=None):
    """A policy that ignores what it sees."""
    network = networks.Architecture(networks.Mlp(()), share_weights=True)
    policy = policies.ActorPolicy(env.time_step_spec(), env.action_spec(), network)
    kernel, bias = policy.networks.weights[0]
    kernel.assign(0 * kernel)
    bias.assign(0 * bias if odds is None else np.log(np.float32(odds) + 1e-20))
    return policy


@pytest.mark.parametrize(
    ("game", "expected"), [(environments.KuhnPoker, 0.458333), (environments.LeducPoker, 2.373611)]
)
def test_the_uniform_policy_has_its_published_exploitability(game, expected):
    assert evaluation.exploitability(mixed(game()), game()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("odds", "expected"), [([1, 2, 1], 0), ([1, 0, 0], 1), ([0, 0, 1], 2)])
def test_a_matrix_game_is_exploitable_by_the_best_reply(odds, expected):
    env = environments.MatrixGame(1, MATRIX, zero_sum=True)
    assert evaluation.exploitability(mixed(env, odds), env) == pytest.approx(expected, abs=1e-5)


def test_exploitability_agrees_with_open_spiel_on_its_own_game():
    pyspiel = pytest.importorskip("pyspiel")
    from open_spiel.python import policy as their_policy
    from open_spiel.python.algorithms import exploitability

    game = pyspiel.load_game("kuhn_poker(players=3)")
    table = their_policy.TabularPolicy(game)
    table.action_probability_array[:] = [0.3, 0.7]
    with environments.load("open_spiel:kuhn_poker(players=3)") as env:
        ours = evaluation.exploitability(mixed(env, [0.3, 0.7]), env)
    assert ours == pytest.approx(exploitability.nash_conv(game, table) / 3, abs=1e-5)


def test_a_policy_is_judged_as_it_acts():
    env = environments.MatrixGame(1, MATRIX, zero_sum=True)
    greedy = policies.GreedyPolicy(mixed(env, [1, 2, 1]))
    always_the_middle = evaluation.exploitability(mixed(env, [0, 1, 0]), env)
    assert evaluation.exploitability(greedy, env) == pytest.approx(always_the_middle) and always_the_middle > 0.9
    assert evaluation.exploitability(policies.SamplingPolicy(greedy), env) == pytest.approx(0, abs=1e-5)
    with pytest.raises(UsageError, match="greedy or samples"):
        evaluation.exploitability(policies.EpsilonGreedyPolicy(greedy, 0.5), env)


def test_a_greedy_poker_player_that_leans_to_betting_always_bets():
    env = environments.KuhnPoker()
    assert evaluation.exploitability(policies.GreedyPolicy(mixed(env, [0.4, 0.6])), env) == pytest.approx(1 / 3)


@pytest.mark.slow
def test_a_game_that_maps_forbidden_actions_has_open_spiels_exploitability():
    pytest.importorskip("pyspiel")
    with environments.load("open_spiel:leduc_poker(action_mapping=True)") as env:
        assert evaluation.exploitability(mixed(env), env) == pytest.approx(1.845, abs=1e-3)


def test_a_best_response_remembers_a_move_that_its_info_state_does_not_show():
    # The player moves twice, sees the same after either first move, and earns 1 for repeating it.
    game = GameTree(
        player=np.array([0, 0, 0, END, END, END, END]),
        parent=np.array([0, 0, 0, 1, 1, 2, 2]),
        move=np.array([0, 0, 1, 0, 1, 0, 1]),
        chance=np.ones(7),
        returns=np.array([[0, 0, 0, 1, 0, 0, 1], [0] * 7]).T,
        info_state=np.array([0, 1, 1, -1, -1, -1, -1]),
        seen=np.eye(2),
        legal=np.ones([2, 2], bool),
    )
    assert game.exploitability([game.reach(0, np.full([2, 2], 0.5)), np.ones(7)]) == (1 - 0.5) / 2


@pytest.mark.parametrize(
    ("payoffs", "weights"),
    [
        ([[4, 0], [3, 3]], [0, 1]),  # The stag hunt, in which the hare is the safer choice.
        ([[9, 0], [3, 3]], [1, 0]),
        (np.diag([2, 3, 2.9]), [0, 1, 0]),
        (np.eye(2), [0.5, 0.5]),
    ],
)
def test_alpha_rank_chooses_the_equilibrium_that_is_hardest_to_leave(payoffs, weights):
    table = np.stack([payoffs, np.transpose(payoffs)], -1).astype(float)
    np.testing.assert_allclose(alpha_rank(table), [weights] * 2, atol=1e-6)


def test_a_game_without_a_tree_is_refused():
    with pytest.raises(UsageError, match="whose tree is known"):
        evaluation.exploitability(mixed(environments.ConnectFour()), environments.ConnectFour())


@pytest.mark.slow
def test_a_tournament_rates_exports_from_both_seats(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    payoffs = [[1, 3, 5], [-1, 1, 3], [-3, -1, 1]]  # A lower move is better by 2, and the first seat by 1.
    env, names = environments.MatrixGame(1, payoffs, zero_sum=True), ["best", "./$middle$", "worst/"]
    for name, odds in zip(names, np.eye(3), strict=True):
        serving.export(mixed(env, odds), name)
    game = [
        "--env",
        "tf_marl.environments:MatrixGame",
        "--gin_param",
        f"MatrixGame.payoffs = {payoffs}\nMatrixGame.zero_sum = True",
    ]
    assert not main(["tournament", *names, *game, "--episodes", "4", "--json", "--out", "table.png"])
    result = json.loads(capsys.readouterr().out)
    assert result["ratings"] == pytest.approx(dict(zip(names, [4, 0, -4], strict=True)))
    assert result["table"]["best"] == pytest.approx({"./$middle$": 4, "worst/": 8})
    assert result["intervals"]["best"] == pytest.approx([4, 4])
    assert (len(result["matches"]), result["matches"][0]["wins"], result["cooperative"]) == (6, 1, False)
    assert (tmp_path / "table.png").read_bytes().startswith(b"\x89PNG")
    assert main(["tournament", "best", "best", *game]) == 2


@pytest.mark.slow
def test_partners_get_their_cross_play():
    env = environments.MatrixGame(1, np.diag([1.0, 2.0]))
    result = evaluation.tournament(
        {"left": mixed(env, [1, 0]), "right": mixed(env, [0, 1]), "either": mixed(env)}, env, 400
    )
    assert result.cooperative
    np.testing.assert_allclose(result.table, [[1, 0, 0.5], [0, 2, 1], [0.5, 1, 0.75]], atol=0.12)
    assert sorted(result.ratings, key=result.ratings.get) == ["left", "right", "either"]
    assert "with 3" in str(result)
    low, high = json.loads(result.to_json())["intervals"]["either"]
    assert low < result.ratings["either"] < high < low + 0.2


def test_a_tournament_plays_each_policy_as_it_is_served():
    env = environments.MatrixGame(1, np.diag([1.0, 2.0]))
    leaning = mixed(env, [0.4, 0.6])
    players = {"greedy": policies.GreedyPolicy(leaning), "sampling": policies.SamplingPolicy(leaning)}
    table = evaluation.tournament(players, env, 400, cooperative=True).table
    assert table[0, 0] == 2 and table[1, 1] == pytest.approx(0.4**2 + 2 * 0.6**2, abs=0.12)


class Paid(Countdown):
    """Pays each agent its action."""

    def step(self, state, action, seed):
        return super().step(state, action, seed)._replace(reward={"crew": tf.cast(action["crew"], tf.float32)})


class Counting(policies.Policy):
    """Plays `first`, and then each next move in turn. It counts how often it is traced."""

    def __init__(self, env, first):
        super().__init__(env.time_step_spec(), env.action_spec(), tf.TensorSpec([], tf.int32))
        self.first, self.traces = first, 0

    def _action(self, time_step, policy_state, seed):
        self.traces += 1
        move = (policy_state[:, None] + self.first) % 3
        return PolicyStep(
            tree.map_structure(lambda x: tf.tile(move, [1, *x.shape]), self.action_spec), policy_state + 1
        )


@pytest.mark.slow
def test_a_tournament_compiles_a_player_once_for_each_seat_and_shows_progress(capsys):
    env = Paid(lengths=(2,))
    players = {name: Counting(env, index % 3) for index, name in enumerate("abcd")}
    with compilation.mode("xla"):
        result = evaluation.tournament(players, env, 2, cooperative=False)
    assert [player.traces for player in players.values()] == [2] * 4
    np.testing.assert_array_equal(result.table[0, 1:], [-2, -1, 0])
    assert "/12" in capsys.readouterr().err


@pytest.mark.long
def test_scripts_and_policies_meet_in_a_python_environment():
    pytest.importorskip("pyspiel")
    with environments.load("open_spiel:kuhn_poker") as env:
        players = {
            "bets": mixed(env, [0, 1]),
            "passes": lambda *_: 0,
            "folds": lambda *_: 0,
            "quits": mixed(env, [1, 0]),
        }
        result = evaluation.tournament(players, env, 2, cooperative=False)
    assert result.table[0, 1:].tolist() == [2, 2, 2] and len(result.matches) == 12


def test_a_player_that_fits_no_seat_is_named():
    env = environments.MatrixGame(1, MATRIX, zero_sum=True)
    players = {"fits": mixed(env), "random": "random", "poker": mixed(environments.KuhnPoker())}
    with pytest.raises(UsageError, match=r"poker can play none of the others\. .+"):
        evaluation.tournament(players, env, 2, cooperative=False)


def test_evaluate_plays_another_source_on_the_same_episodes(tmp_path, capsys):
    (tmp_path / "rules.py").write_text(
        "def low(agent, seen):\n    return 0\n\n\ndef high(agent, seen):\n    return 1\n"
    )
    words = ["evaluate", f"{tmp_path}/rules.py:high", "--against", f"{tmp_path}/rules.py:low", "--episodes", "3"]
    words += ["--env", "tf_marl.environments:MatrixGame", "--gin_param", "MatrixGame.payoffs = [[1, 0], [0, 3]]"]
    assert not main([*words, "--no_baselines", "--json"])
    assert json.loads(capsys.readouterr().out)["difference"]["return_agent_mean"] == {"mean": 2, "low": 2, "high": 2}
    assert not main([*words, "--no_baselines"])
    assert "This player is better: return_team_sum is higher by 4.000" in capsys.readouterr().out
