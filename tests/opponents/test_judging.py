import json

import numpy as np
import pytest

from tests.opponents.games import MATRIX
from tf_marl import UsageError, environments, evaluation, networks, policies, serving
from tf_marl.cli import main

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


def test_a_game_without_a_tree_is_refused():
    with pytest.raises(UsageError, match="whose tree is known"):
        evaluation.exploitability(mixed(environments.ConnectFour()), environments.ConnectFour())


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
