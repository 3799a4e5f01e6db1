"""Trains the competitive experiments, and judges their exports with the original packages' own code.

Poker needs the extra `open-spiel`.
"""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.harness import runs
from benchmarks.harness.results import Row
from benchmarks.harness.tables import show

SKEWED = "tests.seats.games:Skewed"
PLAYERS = "player_0", "player_1"


def signature(export, name):
    """Returns a function from one player's inputs to its outputs. The other player is shown the same."""
    import tensorflow as tf

    model = tf.saved_model.load(str(export))
    specs = model.signatures[name].structured_input_signature[1]

    def call(player, **fields):
        rows = len(fields["observation"])
        given = {
            f"{x}__{field}": value for x in {key.partition("__")[0] for key in specs} for field, value in fields.items()
        } | {"seed": [1, 2]}
        inputs = {
            key: tf.cast(given[key], x.dtype) if key in given else tf.zeros([rows, x.shape[1]])
            for key, x in specs.items()
        }
        return {
            key.partition("__")[2]: x.numpy() for key, x in model.signatures[name](**inputs).items() if player in key
        }

    return call


def tabular(game, export):
    from open_spiel.python import policy

    table, describe = policy.TabularPolicy(game), signature(export, "distribution")
    for number, player in enumerate(PLAYERS):
        rows = [index for index, state in enumerate(table.states) if state.current_player() == number]
        seen = np.array([table.states[row].information_state_tensor() for row in rows])
        odds = describe(player, observation=seen, action_mask=table.legal_actions_mask[rows])["probabilities"]
        table.action_probability_array[rows] = odds / odds.astype(float).sum(axis=1, keepdims=True)
    return table


def exploitability(name):
    def judge(root):
        import pyspiel
        from open_spiel.python.algorithms import exploitability, policy_aggregator

        from tf_marl.cli import main

        game = pyspiel.load_game(name)
        if not (root / "population.json").exists():
            return {"Exploitability": exploitability.exploitability(game, tabular(game, root / "policy"))}
        weights = np.array(list(json.loads((root / "population.json").read_text())["weights"].values()))
        used, members = np.flatnonzero(weights.any(axis=0)), []
        for index in used:
            main(["export", str(root), str(root / f"member_{index}"), "--member", str(index)])
            members.append(tabular(game, root / f"member_{index}"))
        mixture = policy_aggregator.PolicyAggregator(game).aggregate([0, 1], [members] * 2, weights[:, used].tolist())
        return {"Exploitability": exploitability.exploitability(game, mixture)}

    return judge


def distance_from_equilibrium(root):
    sample = signature(root / "policy", "sample")
    shares = [
        np.bincount(sample(x, observation=np.zeros([20_000, 1]))["action"], minlength=3) / 20_000 for x in PLAYERS
    ]
    return {"Largest error of a move's share": np.abs(np.subtract(shares, [0.25, 0.5, 0.25])).max()}


def at_random(env, random):
    return random.choice(np.flatnonzero(env.last()[0]["action_mask"]))


def two_ply(env, random):
    """Connect four: it wins if it can, and otherwise plays at random among the moves that allow no win in reply."""

    def after(board, column, piece):
        cell = max(cell for cell in range(column, 42, 7) if not board[cell])
        return [*board[:cell], piece, *board[cell + 1 :]]

    def can_win(board, piece):
        boards = {
            column: np.reshape(after(board, column, piece), [6, 7]) == piece for column in range(7) if not board[column]
        }
        return [column for column, own in boards.items() if has_four(own)]

    me = 1 + env.agents.index(env.agent_selection)
    legal = [column for column in range(7) if not env.board[column]]
    safe = (column for column in legal if not can_win(after(env.board, column, me), 3 - me))
    return random.choice(can_win(env.board, me) or list(safe) or legal)


def has_four(own):
    padded = np.pad(own, 3)
    lines = (
        [padded[3 + i * down :, 3 + i * right :][:6, :7] for i in range(4)]
        for down, right in [(0, 1), (1, 0), (1, 1), (1, -1)]
    )
    return any(np.all(line, axis=0).any() for line in lines)


def play(make, act, opponent, seat, games):
    """Returns what `act` earns in each of several games from one seat."""
    random, envs = np.random.default_rng(seat), [make() for _ in range(games)]
    for env in envs:
        env.reset()
    player = envs[0].possible_agents[seat]
    while going := [env for env in envs if not env.terminations[player]]:
        if going[0].agent_selection == player:
            seen = [env.observe(player) for env in going]
            moves = act(player, **{key: np.array([x[key] for x in seen]) for key in seen[0]})["action"]
        else:
            moves = [opponent(env, random) for env in going]
        for env, move in zip(going, moves, strict=True):
            env.step(int(move))
    return [env.rewards[player] for env in envs]


def board_game(make, opponents, games):
    """Returns a judge of the export's results against each opponent, from both seats, as served and greedily."""

    def judge(root):
        results = {}
        for how, name in ("as served", "serving_default"), ("greedily", "greedy"):
            act = signature(root / "policy", name)
            for rival, opponent in opponents.items():
                returns = np.array([play(make, act, opponent, seat, games) for seat in range(2)])
                for outcome, flags in ("Won", returns > 0), ("Lost", returns < 0):
                    results[f"{outcome} against {rival}, {how}"] = flags.mean()
        return results

    return judge


def tic_tac_toe(root):
    from pettingzoo.classic.tictactoe import tictactoe

    return board_game(tictactoe.raw_env, {"random play": at_random}, 1000)(root)


def connect_four(root):
    from pettingzoo.classic.connect_four import connect_four

    return board_game(connect_four.raw_env, {"random play": at_random, "a two-ply search": two_ply}, 200)(root)


# The configs, further flags, and the judge.
CASES = {
    "kuhn": ("kuhn_poker", "", exploitability("kuhn_poker")),
    "leduc": ("leduc_poker", "", exploitability("leduc_poker")),
    "kuhn_psro": ("psro", "--env tf_marl.environments:KuhnPoker --steps 3.5e5", exploitability("kuhn_poker")),
    "tic_tac_toe": ("ppo self_play", "--env pettingzoo.classic.tictactoe.tictactoe:env --steps 3e5", tic_tac_toe),
    "connect_four": ("connect_four", "", connect_four),
    "matrix_self_play": ("ppo self_play", f"--env {SKEWED} --steps 2e5", distance_from_equilibrium),
    "matrix_psro": ("psro", f"--env {SKEWED} --steps 2e5", distance_from_equilibrium),
}


def measure(case: str, seeds: Sequence[int] = (1, 2, 3), gin_param: Sequence[str] = ()) -> Iterator[Row]:
    configs, flags, judge = CASES[case]
    trained = runs.train_seeds(configs, seeds, *flags.split(), bindings=gin_param)
    for seed, run in zip(seeds, trained, strict=True):
        results = {name: round(float(value), 3) for name, value in judge(run.root).items()}
        yield {"seed": seed, "steps": run.rows[-1]["env_steps"], "seconds": round(run.seconds), "results": results}


def cells(case: str, row: Row) -> dict[str, str]:
    return {
        "Case": f"`{case}`",
        "Trains": f"`{CASES[case][0]}`",
        "Steps": f"{row['steps'][0] / 1e6:.3g}M",
        "Seeds": show(row["seed"]),
        "Seconds": "; ".join(map(show, row["seconds"])),
        "Result": "<br>".join(f"{name}: {show([x[name] for x in row['results']])}" for name in row["results"][0]),
    }
