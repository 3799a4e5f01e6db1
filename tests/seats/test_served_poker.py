"""OpenSpiel judges what the shipped poker config serves."""

import numpy as np
import pytest
import tensorflow as tf

from tf_marl import environments, evaluation, serving, training

DRAWS = 200_000


def exploitability_of_serving_default(export):
    import pyspiel
    from open_spiel.python import policy
    from open_spiel.python.algorithms import exploitability

    game = pyspiel.load_game("kuhn_poker")
    table, act = policy.TabularPolicy(game), tf.saved_model.load(str(export)).signatures["serving_default"]
    for row, state in enumerate(table.states):
        seen, mask = np.tile(np.float32(state.information_state_tensor()), [DRAWS, 1]), np.ones([DRAWS, 2], bool)
        inputs = {name: mask if name.endswith("mask") else seen for name in act.structured_input_signature[1]}
        actions = act(**inputs)[f"player_{state.current_player()}__action"].numpy()
        table.action_probability_array[row] = np.bincount(actions, minlength=2) / DRAWS
    return exploitability.exploitability(game, table)


@pytest.mark.long
def test_what_kuhn_poker_serves_is_as_hard_to_exploit_as_is_reported(tmp_path):
    with training.configured("kuhn_poker"):
        training.train(tmp_path)
    served = exploitability_of_serving_default(tmp_path / "policy")
    reported = evaluation.exploitability(serving.load(tmp_path / "policy"), environments.KuhnPoker())
    assert served < 0.02 and served == pytest.approx(reported, abs=0.002)
